"""Serves Python functions over HTTP: POST /NAME with their keyword arguments as JSON."""

import asyncio
import os
from collections.abc import Awaitable, Callable

from aiohttp import web


async def health() -> bool:
    return True


async def serve(*functions: Callable[..., Awaitable[object]]) -> None:
    by_name = {function.__name__: function for function in (*functions, health)}

    async def handle(request: web.Request) -> web.Response:
        return web.json_response(await by_name[request.match_info["name"]](**await request.json()))

    app = web.Application()
    app.add_routes([web.post("/{name}", handle)])
    runner = web.AppRunner(app, access_log=None)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", int(os.environ["PORT"]), backlog=1024).start()
    await asyncio.Event().wait()
