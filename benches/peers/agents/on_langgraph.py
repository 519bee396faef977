"""The agent as a LangGraph graph: a model node, a tool node, and interrupt() for the approval."""

import operator
import os
from collections.abc import Sequence
from typing import Annotated, Any, TypedDict

import aiosqlite
import front
import uvloop
import world
from langchain_core.messages import convert_to_openai_messages
from langchain_core.runnables import RunnableConfig
from langgraph.channels.delta import DeltaChannel
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.graph import END, START, StateGraph
from langgraph.types import Command, interrupt


def extend(messages: list[Any], writes: Sequence[Any]) -> list[Any]:
    """DeltaChannel turns dicts into LangChain's messages, and this turns them back."""
    added = [message for write in writes for message in write]
    return messages + [
        item if isinstance(item, dict) else convert_to_openai_messages(item) for item in added
    ]


class State(TypedDict):
    messages: Annotated[list[Any], DeltaChannel(extend) if os.environ["DELTA"] else operator.add]


async def model(state: State) -> State:
    return {"messages": [await world.chat(state["messages"])]}


async def tool(state: State) -> State:
    call = state["messages"][-1]["tool_calls"][0]
    allowed = not world.needs_approval(call) or interrupt(call) == "approve"
    result = await world.call_tool(call) if allowed else "denied"
    return {"messages": [world.tool_result(call, result)]}


async def after_model(state: State) -> str:
    return "tool" if "tool_calls" in state["messages"][-1] else END


def thread(id: str) -> RunnableConfig:
    return {"configurable": {"thread_id": id}, "recursion_limit": 10_000}


async def main() -> None:
    saver = AsyncSqliteSaver(await aiosqlite.connect(os.environ["STORE"]))
    await saver.setup()
    builder = StateGraph(State).add_node(model).add_node(tool)
    builder.add_edge(START, "model").add_edge("tool", "model")
    graph = builder.add_conditional_edges("model", after_model).compile(checkpointer=saver)

    async def invoke(id: str, command: State | Command[Any]) -> str:
        state = await graph.ainvoke(command, thread(id), durability="sync")
        return "interrupted" if "__interrupt__" in state else str(state["messages"][-1]["content"])

    async def run(id: str, prompt: str) -> str:
        return await invoke(id, {"messages": [{"role": "user", "content": prompt}]})

    async def submit(id: str, prompt: str) -> str:
        return await run(id, prompt)

    async def decide(id: str, decision: str) -> str:
        return await invoke(id, Command(resume=decision))

    async def pending() -> list[str]:
        """The library cannot list threads or interrupts, so this reads every checkpoint."""
        ids = {saved.config["configurable"]["thread_id"] async for saved in saver.alist(None)}
        return [id for id in ids if (await graph.aget_state(thread(id))).interrupts]

    await front.serve(run, submit, decide, pending)


uvloop.run(main())
