"""The refund desk's two command tools, over a SQLite ledger in the working folder."""

import json
import os
import sqlite3
import sys
from decimal import Decimal

# Order: customer, item, price in cents.
ORDERS: dict[str, tuple[str, str, int]] = {
    "A-100": ("c-1", "Kettle", 3990),
    "A-101": ("c-1", "Espresso machine", 48000),
    "A-102": ("c-1", "Range cooker", 215000),
    "A-200": ("c-2", "Toaster", 2900),
}


def dollars(cents: int) -> str:
    return f"${cents // 100}.{cents % 100:02}"


def list_orders(ledger: sqlite3.Connection, customer: str) -> str:
    refunded = dict(ledger.execute("SELECT order_id, cents FROM refunds"))
    lines = [
        f"{order}: {item}, {dollars(price)}, refunded {dollars(refunded.get(order, 0))}"
        for order, (owner, item, price) in ORDERS.items()
        if owner == customer
    ]
    return "\n".join(lines) or "This customer has no orders."


def refund(ledger: sqlite3.Connection, customer: str, key: str) -> str:
    arguments = json.load(sys.stdin, parse_float=Decimal, parse_int=Decimal)
    order, amount = arguments["order"], arguments["amount"]
    if order not in ORDERS or ORDERS[order][0] != customer:
        sys.exit("This customer has no such order.")
    price = ORDERS[order][2]
    if not 0 < amount <= Decimal(price) / 100 or amount != round(amount, 2):
        sys.exit(f"The amount must be in whole cents, and at most {dollars(price)}.")
    cents = int(amount * 100)

    # The payment and its key are one row, so a crash cannot store one without the other.
    # One refund an order also keeps a model from splitting a large refund into small ones.
    with ledger:
        ledger.execute(
            "INSERT OR IGNORE INTO refunds VALUES (?, ?, ?, ?)",
            (key, order, cents, arguments["reason"]),
        )
    paid = ledger.execute("SELECT order_id, cents FROM refunds WHERE key = ?", (key,)).fetchone()
    if paid is None:
        sys.exit("This order has been refunded before.")
    return f"Refunded {dollars(paid[1])} for order {paid[0]}."


def main() -> None:
    customer = json.loads(os.environ["FERMATA_CONTEXT"])["customer_id"]
    ledger = sqlite3.connect("ledger.sqlite", timeout=30)
    ledger.execute(
        "CREATE TABLE IF NOT EXISTS refunds"
        " (key TEXT PRIMARY KEY, order_id TEXT UNIQUE, cents INTEGER, reason TEXT)"
    )
    if sys.argv[1] == "refund":
        print(refund(ledger, customer, os.environ["FERMATA_IDEMPOTENCY_KEY"]))
    else:
        print(list_orders(ledger, customer))


if __name__ == "__main__":
    main()
