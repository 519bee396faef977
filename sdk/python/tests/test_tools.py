"""From a function to a tool, and from its outcome to a result."""

import asyncio
import enum
import functools
import json
import sys
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from typing import Annotated, Literal

import pytest
from pydantic import BaseModel, Field

from fermata_agents import Agent, Call, FermataError, Result, Rule, tool, wire
from fermata_agents.testing import call


class Colour(enum.Enum):
    RED = "red"


class Address(BaseModel):
    city: str


@dataclass
class Receipt:
    total: Decimal
    day: date


def test_the_schema_comes_from_the_hints_and_the_docstring():
    @tool
    def ship(
        call: Call,
        schema: Annotated[int, Field(gt=0)],
        to: Address,
        speed: Literal["slow", "fast"] = "slow",
        _note=None,
    ):
        """Ship an order.

        Args:
            schema: The order's number.
        """
        return schema

    schema = json.loads(ship.declared.parameters_json)
    assert (ship.declared.description, schema["required"]) == ("Ship an order.", ["schema", "to"])
    assert list(schema["properties"]) == ["schema", "to", "speed", "_note"]
    assert schema["properties"]["schema"] == {
        "description": "The order's number.",
        "exclusiveMinimum": 0,
        "type": "integer",
    }
    assert ship(Call(), 7, Address(city="Bonn")) == 7


@pytest.mark.parametrize(
    ("make", "says"),
    [
        (lambda: tool(lambda *args: 0), "by name"),
        (lambda: tool(lambda self: 0), "needs its object"),
        (lambda: tool("args.amount > 1"), "ask="),
        (lambda: tool(ask=None), "CEL"),
        (lambda: tool(ask=""), "CEL"),
        (lambda: tool(aprovers=["ann"]), "aprovers"),
        (lambda: tool(approvers="ann"), "approvers"),
        (lambda: tool(ask=False, quorum=2), "nobody approves"),
        (lambda: tool(deny=True), "CEL"),
        (lambda: tool(expires_after="24h"), "number of seconds"),
        (lambda: tool(functools.partial(print)), "no name"),
        (lambda: Agent("a", tools=[print]), "@tool"),
    ],
)
def test_a_mistake_is_named_at_once(make, says):
    with pytest.raises((TypeError, ValueError), match=says):
        make()


def test_arguments_arrive_in_their_types_with_every_digit(scripted):
    got = []

    @tool
    def pay(
        order: int, rate: Decimal, tip: float, colour: Colour, to: Address, day: date, call: Call
    ):
        got.append((order, rate, tip, colour, to, day, call))
        return Receipt(rate, day)

    order, rate = 123456789012345678901234567890, Decimal("0.10000000000000000001")
    arguments = {
        "order": 1,
        "rate": rate,
        "tip": 0.1,
        "colour": "red",
        "to": {"city": "Köln"},
        "day": "2027-01-02",
    }
    agent = Agent("shop", tools=[pay])
    run = scripted(agent, call(pay, **arguments), "{result}").start(
        agent, "Go", context={"id": order}
    )
    approval = next(event.approval for event in run if event.approval)
    assert approval.arguments == arguments
    approval.approve(arguments={**approval.arguments, "order": order})

    edit_note, _, result = run.result().text.rpartition("\n")
    assert str(order) in edit_note
    assert json.loads(result) == {"total": str(rate), "day": "2027-01-02"}
    [(*values, context)] = got
    assert values == [order, rate, 0.1, Colour.RED, Address(city="Köln"), date(2027, 1, 2)]
    assert (context.idempotency_key, context.context, context.attempt) == (
        approval.call_id,
        {"id": order},
        1,
    )


def test_a_decimal_is_a_number_with_its_scale_and_a_strict_model_takes_json():
    class Terms(BaseModel, strict=True):
        day: date
        colour: Colour

    @tool
    def pay(amount: Annotated[Decimal, Field(gt=0)], terms: Terms, call: Annotated[Call, "ours"]):
        return str(amount), terms.day

    amount = json.loads(pay.declared.parameters_json)["properties"]["amount"]
    assert amount == {"type": "number", "exclusiveMinimum": 0}
    arguments = '{"amount": 19.90, "terms": {"day": "2027-01-02", "colour": "red"}}'
    assert pay.invoke(arguments, Call()) == ("19.90", date(2027, 1, 2))


def test_a_condition_decides_who_is_asked(scripted):
    @tool(ask="args.amount > 100", deny="args.amount > 1000", summary="Pay {args.amount}")
    def refund(amount: int) -> str:
        return f"paid {amount}"

    agent = Agent("shop", tools=[refund], rules=[Rule("refund", "deny", when="args.amount == 13")])
    turns = [call(refund, amount=amount) for amount in (5, 13, 500, 5000)]
    run = scripted(agent, *turns, "Done.").start(agent, "Go")
    outcomes = []
    for event in run:
        if event.approval:
            assert event.approval.summary == "Pay 500"
            outcomes.append(event.approval.respond("by hand").arguments)
        if event.tool_call_finished:
            outcomes.append(event.tool_call_finished.text[:7])
    assert outcomes == ["paid 5", "The cal", {"amount": 500}, "by hand", "The cal"]


def test_whatever_a_function_does_gives_one_result(scripted):
    image = wire.Attachment(media_type="image/png", data=bytes(range(256)))

    async def exit_later():
        sys.exit(4)

    behaviours = {
        "none": (lambda: None, "OK", "Done."),
        "raises": (lambda: 1 / 0, "ERROR", "ZeroDivisionError"),
        "exits": (lambda: sys.exit(3), "ERROR", "SystemExit(3)"),
        "exits later": (exit_later, "ERROR", "SystemExit(4)"),
        "awaits": (lambda: asyncio.sleep(0, "later"), "OK", "later"),
        "odd": (lambda: object(), "OK", "<object"),
        "surrogate": (lambda: "a\udcffb\u2028", "OK", "a?b\u2028"),
        "huge": (lambda: "\x01é" * (4 << 20), "OK", "was cut.]"),
        "image": (lambda: Result("See.", [image]), "OK", "See."),
        "refuses": (lambda: Result("No.", is_error=True), "ERROR", "No."),
    }

    @tool(ask=False)
    def act(how: str):
        return behaviours[how][0]()

    agent = Agent("odd", tools=[act])
    run = scripted(agent, *(call(act, how=how) for how in behaviours), "Done.").start(agent, "Go")
    results = [event.tool_call_finished for event in run if event.tool_call_finished]
    for (_, outcome, text), result in zip(behaviours.values(), results, strict=True):
        assert result.outcome == f"OUTCOME_{outcome}" and text in result.text
    assert results[-2].attachments == [image]


def test_an_unsound_agent_is_refused_and_a_likely_slip_is_logged(scripted, caplog):
    def refund(amount: int): ...

    with pytest.raises(FermataError, match="when") as refusal:
        scripted(Agent("shop", tools=[tool(refund, ask="args.amount >")]), "Hello.")
    assert refusal.value.reason == "INVALID_AGENT"
    scripted(Agent("shop", tools=[tool(refund, ask="args.amout > 1")]), "Hello.")
    assert "amout" in caplog.text
