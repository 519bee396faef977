"""How a Python agent talks to the model and the tools."""

import functools
import json
import os
from typing import Any

import aiohttp

Json = dict[str, Any]


@functools.cache
def _client() -> aiohttp.ClientSession:
    connector = aiohttp.TCPConnector(limit=0, keepalive_timeout=300)
    return aiohttp.ClientSession(os.environ["WORLD"], connector=connector, raise_for_status=True)


async def chat(messages: list[Json]) -> Json:
    """Makes one streamed model call and returns the assistant's message."""
    message: Json = {"role": "assistant", "content": ""}
    request = {"model": "scripted", "stream": True, "messages": messages}
    async with _client().post("/v1/chat/completions", json=request) as response:
        async for line in response.content:
            if not line.startswith(b"data: {"):
                continue
            delta = json.loads(line.removeprefix(b"data: "))["choices"][0]["delta"]
            message["content"] += delta.get("content") or ""
            for part in delta.get("tool_calls", []):
                calls, index = message.setdefault("tool_calls", []), part.pop("index")
                if "id" in part:
                    calls.append(part)
                else:
                    calls[index]["function"]["arguments"] += part["function"]["arguments"]
    return message


async def call_tool(call: Json) -> str:
    tool = call["function"]
    headers = {"Idempotency-Key": call["id"], "Content-Type": "application/json"}
    async with _client().post(
        f"/tools/{tool['name']}", data=tool["arguments"], headers=headers
    ) as response:
        return await response.text()


def needs_approval(call: Json) -> bool:
    return bool(call["function"]["name"] == "deploy")


def tool_result(call: Json, content: str) -> Json:
    return {"role": "tool", "tool_call_id": call["id"], "content": content}
