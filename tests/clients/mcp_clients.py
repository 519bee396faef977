"""The official Python MCP client, and the OpenAI Agents SDK on a scripted model.

python3 mcp_clients.py http|stdio|agents TOKEN
"""

import asyncio
import json
import os
import re
import sys

from mcp import Client, StdioServerParameters
from mcp.client.streamable_http import streamable_http_client
from mcp.shared._httpx_utils import create_mcp_http_client

KIND, TOKEN = sys.argv[1:]
URL = os.environ["FERMATA_RUNNER"] + "/mcp/desk"
HEADERS = {"authorization": f"Bearer {TOKEN}"}


def cue(name):
    print(f"cue: {name}", file=sys.stderr, flush=True)


def connect():
    if KIND == "http":
        return Client(streamable_http_client(URL, http_client=create_mcp_http_client(HEADERS)))
    variables = {"FERMATA_RUNNER": os.environ["FERMATA_RUNNER"], "FERMATA_TOKEN": TOKEN}
    program = os.environ["FERMATA_BIN"]
    return Client(StdioServerParameters(command=program, args=["mcp", "desk"], env=variables))


async def with_the_client():
    async with connect() as client:
        assert client.protocol_version == "2026-07-28"
        assert [it.name for it in (await client.list_tools()).tools] == ["refund", "fermata_wait"]
        waiting = await client.call_tool("refund", {"order": 7})
        assert waiting.is_error and "has not run yet" in waiting.content[0].text
        assert await client.call_tool("refund", {"order": 7}) == waiting

    cues = ["waiting"]
    result = None
    while result is None or result.is_error:
        try:
            async with connect() as client:
                while cues:
                    cue(cues.pop())
                result = await client.call_tool("fermata_wait", {"id": waiting.meta["fermata/id"]})
        except Exception:
            # The runner was killed.
            await asyncio.sleep(0.05)
    assert [it.text for it in result.content] == ["refund done"]


async def with_an_agent():
    """It keeps the SDK's limit of five seconds, so its first wait times out."""
    from agents import Agent, Model, ModelResponse, RunConfig, Runner, Usage, UserError
    from agents.mcp import MCPServerStreamableHttp
    from openai.types.responses import (
        ResponseFunctionToolCall,
        ResponseOutputMessage,
        ResponseOutputText,
    )

    class Impatient(Model):
        """Repeats the call once, and then waits for as long as it takes."""

        async def get_response(self, system_instructions, input, *_, **__):
            results = [json.dumps(it["output"]) for it in input if "output" in it]
            # Once the runner is killed, every call on the old connection fails.
            if len(results) > 3 and "output" in input[-1]:
                said = "Refunded." if "refund done" in results[-1] else "I lost the connection."
                text = ResponseOutputText(type="output_text", text=said, annotations=[])
                item = ResponseOutputMessage(
                    id="m", type="message", role="assistant", status="completed", content=[text]
                )
                return ModelResponse([item], Usage(), None)
            name, arguments = "refund", {"order": 7}
            if len(results) >= 2:
                name, arguments = "fermata_wait", {"id": re.search(r"gw_[\w-]+", results[0])[0]}
            if len(results) == 3:
                cue("waiting")
            item = ResponseFunctionToolCall(
                type="function_call",
                call_id=f"call_{len(results)}",
                name=name,
                arguments=json.dumps(arguments),
            )
            return ModelResponse([item], Usage(), None)

        def stream_response(self, *_, **__):
            raise NotImplementedError

    params, config = {"url": URL, "headers": HEADERS}, RunConfig(tracing_disabled=True)
    history, said = [], None
    while said != "Refunded.":
        try:
            async with MCPServerStreamableHttp(params, cache_tools_list=True) as desk:
                agent = Agent("clerk", model=Impatient(), mcp_servers=[desk])
                asked = [*history, {"role": "user", "content": "Refund order 7"}]
                result = await Runner.run(agent, asked, run_config=config)
                history, said = result.to_input_list(), result.final_output
        except UserError:
            # It could not connect.
            await asyncio.sleep(0.1)


asyncio.run(with_an_agent() if KIND == "agents" else with_the_client())
cue("the end")
