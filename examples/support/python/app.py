"""A support backend: customers chat, and staff approve the larger refunds."""

import json
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Annotated, Literal
from urllib.parse import quote

import httpx
from fastapi import Body, FastAPI, HTTPException, Request
from fastapi.responses import JSONResponse, StreamingResponse
from pydantic import Field
from starlette.background import BackgroundTask

from fermata_agents import Agent, AsyncFermata, Call, FermataError, tool

# In place of a database: what each customer has paid for each order, and the refunds by their key.
PAID = {"ada": {7: 150}}
refunds: dict[str, tuple[int, int]] = {}


@tool(ask=False)
async def list_orders(call: Call) -> dict[int, int]:
    """The customer's orders, with what they paid."""
    return PAID.get(call.context["customer"], {})


# Safe to run again after a crash, since it pays once for each key.
@tool(ask="args.amount > 100", if_unknown="retry")
async def refund(order: int, amount: Annotated[int, Field(gt=0)], call: Call) -> str:
    """Refund some or all of an order."""
    if call.idempotency_key not in refunds:
        earlier = sum(paid for its, paid in refunds.values() if its == order)
        if earlier + amount > (await list_orders(call)).get(order, 0):
            raise ValueError("that is more than the customer has paid for this order")
        refunds[call.idempotency_key] = (order, amount)
    return f"Refunded {amount} EUR for order {order}."


support = Agent("support", instructions="You help our customers.", tools=[list_orders, refund])
fermata = AsyncFermata(agents=[support])
# The runner writes at least every 15 seconds.
runner = httpx.AsyncClient(timeout=60, limits=httpx.Limits(max_connections=None), trust_env=False)


@asynccontextmanager
async def lifespan(_: FastAPI) -> AsyncIterator[None]:
    async with fermata, runner:
        yield


app = FastAPI(lifespan=lifespan)


@app.exception_handler(FermataError)
async def refuse(_: Request, error: FermataError) -> JSONResponse:
    status = 503 if error.is_transient else 404 if error.code == "not_found" else 409
    return JSONResponse({"reason": error.reason, "message": error.message}, status)


@app.post("/customers/{customer}/messages")
async def chat(customer: str, text: Annotated[str, Body(embed=True)]) -> StreamingResponse:
    run = await fermata.start(
        support, text, session=f"customer-{customer}", context={"customer": customer}
    )

    async def lines() -> AsyncIterator[str]:
        async for event in run:
            if event.text or event.void:
                yield json.dumps({event.kind: event.text or event.void}) + "\n"
            elif event.approval:
                yield json.dumps({"waiting_for": event.approval.id}) + "\n"
            elif event.run_finished:
                yield json.dumps({"status": event.run_finished.status}) + "\n"

    return StreamingResponse(lines(), media_type="application/x-ndjson")


@app.post("/customers/{customer}/chat/{protocol}")
@app.get("/customers/{customer}/chat/{protocol}/{chat}/{view}")
async def front_end(
    request: Request,
    customer: str,
    protocol: Literal["ai-sdk", "ag-ui"],
    chat: str = "",
    view: Literal["stream", "messages"] = "stream",
) -> StreamingResponse:
    """For `useChat` and AG-UI. A customer reaches only the chat that has their name."""
    session, path = f"customer-{customer}", f"/chat/support/{protocol}"
    body = await request.json() if request.method == "POST" else None
    if (body.get("id" if protocol == "ai-sdk" else "threadId") if body else chat) != session:
        raise HTTPException(403, f"your chat's id is {session}")
    if not body:
        path += f"/{quote(session, safe='')}/{view}"
    headers = {
        # A token with only the role `caller`, so that customers cannot approve.
        "authorization": f"Bearer {os.environ.get('FERMATA_CHAT_TOKEN', 'none')}",
        "fermata-context": json.dumps({"customer": customer}),
    }
    url = f"{fermata.url}{path}?wait"
    reply = await runner.send(
        runner.build_request(request.method, url, json=body, headers=headers), stream=True
    )
    close = BackgroundTask(reply.aclose)
    return StreamingResponse(reply.aiter_raw(), reply.status_code, reply.headers, background=close)


@app.get("/approvals")
async def pending() -> list[dict[str, str]]:
    approvals = fermata.list_approvals(agent=support.name)
    return [
        {"id": it.id, "tool": it.tool, "arguments": it.arguments_json} async for it in approvals
    ]


@app.post("/approvals/{id}")
async def decide(id: str, approve: Annotated[bool, Body(embed=True)]) -> dict[str, str]:
    approval = await fermata.get_approval(id)
    return {"state": (await (approval.approve() if approve else approval.deny())).state}
