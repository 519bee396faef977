"""The agent as a DBOS workflow: every call is a step, the approval a message."""

import os

import front
import uvloop
import world
from dbos import DBOS, SetWorkflowID

DBOS(
    config={
        "name": "agent",
        "system_database_url": os.environ["STORE"],
        "log_level": "WARNING",
        "enable_otlp": False,
    }
)
chat = DBOS.step()(world.chat)
call_tool = DBOS.step()(world.call_tool)


async def approved() -> bool:
    await DBOS.update_workflow_attributes_async(str(DBOS.workflow_id), {"pending": True})
    decision = await DBOS.recv_async("decision", timeout_seconds=86_400)
    await DBOS.update_workflow_attributes_async(str(DBOS.workflow_id), None)
    return bool(decision == "approve")


@DBOS.workflow()
async def agent(prompt: str) -> str:
    messages: list[world.Json] = [{"role": "user", "content": prompt}]
    while "tool_calls" in (reply := await chat(messages)):
        call = reply["tool_calls"][0]
        allowed = not world.needs_approval(call) or await approved()
        messages += [reply, world.tool_result(call, await call_tool(call) if allowed else "denied")]
    return str(reply["content"])


async def run(id: str, prompt: str) -> str:
    with SetWorkflowID(id):
        return await agent(prompt)


async def submit(id: str, prompt: str) -> None:
    with SetWorkflowID(id):
        await DBOS.start_workflow_async(agent, prompt)


async def decide(id: str, decision: str) -> None:
    await DBOS.send_async(id, decision, "decision")


async def pending() -> list[str]:
    found = await DBOS.list_workflows_async(attributes={"pending": True}, load_input=False)
    return [status.workflow_id for status in found]


async def main() -> None:
    DBOS.launch()
    await front.serve(run, submit, decide, pending)


uvloop.run(main())
