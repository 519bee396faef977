"""Runs a worker's functions, and turns what comes of each into a result."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

from . import _json, wire
from ._agent import Agent
from ._loop import LoopThread
from ._tool import Call, Result
from ._transport import log

# A little above what the runner keeps, so that it is the runner that notes the cut.
TEXT_BYTES = 1 << 20
IMAGE_BYTES = 2 << 20


class Functions:
    def __init__(
        self, agents: Sequence[Agent], max_calls: int, loop: asyncio.AbstractEventLoop | None
    ) -> None:
        """Async functions run on `loop` or, with none, on one that they have to themselves."""
        self._tools = {(agent.name, it.name): it for agent in agents for it in agent.functions}
        self._threads = ThreadPoolExecutor(max_calls, "fermata-tool")
        self._own_loop = None if loop else LoopThread("fermata-async-tools")
        self._loop = loop or self._own_loop.loop  # type: ignore[union-attr]

    def close(self) -> None:
        self._threads.shutdown(wait=False)
        if self._own_loop:
            self._own_loop.stop()

    async def run(
        self, offer: wire.OfferedCall, call: Call, stop: asyncio.Event
    ) -> wire.WorkerResult:
        """Returns only once the function has, so that a stopped call keeps its room until then."""
        try:
            tool = self._tools[offer.agent, offer.tool]
            value: object
            if tool.is_async:
                value = _later(lambda: tool.invoke(offer.arguments_json, call))
            else:
                value = await asyncio.wrap_future(
                    self._threads.submit(_guarded, tool.invoke, offer.arguments_json, call)
                )
            if inspect.isawaitable(value):
                value = await self._await(value, stop)
            result = value if isinstance(value, Result) else Result(_text_of(value))
            return _fitted(offer, result)
        except Exception as error:
            if not stop.is_set():
                log.warning("the tool %s failed", offer.tool, exc_info=error)
            return _fitted(offer, Result(f"{type(error).__name__}: {error}", is_error=True))

    async def _await(self, work: Awaitable[object], stop: asyncio.Event) -> object:
        tasks: list[asyncio.Task[object] | None] = []

        async def guarded() -> object:
            tasks.append(asyncio.current_task())
            try:
                return await work
            except (asyncio.CancelledError, SystemExit) as error:
                raise RuntimeError(f"the function ended with {error!r}") from error

        async def cancel_on_stop() -> None:
            await stop.wait()
            # Behind the start, which is queued on the same loop.
            asyncio.run_coroutine_threadsafe(cancel(), self._loop)

        async def cancel() -> None:
            for task in filter(None, tasks):
                task.cancel()

        running = asyncio.wrap_future(asyncio.run_coroutine_threadsafe(guarded(), self._loop))
        canceller = asyncio.create_task(cancel_on_stop())
        try:
            return await running
        finally:
            canceller.cancel()


async def _later(start: Callable[[], Awaitable[object]]) -> object:
    """So that even the check of the arguments runs on the function's loop."""
    return await start()


def _guarded(invoke: Callable[[str, Call], object], arguments_json: str, call: Call) -> object:
    try:
        return invoke(arguments_json, call)
    except (SystemExit, KeyboardInterrupt, StopIteration, asyncio.CancelledError) as error:
        # These would stop the worker's own loop, or never reach it.
        raise RuntimeError(f"the function ended with {error!r}") from error


def _text_of(value: object) -> str:
    if value is None or isinstance(value, str):
        return "Done." if value is None else value
    try:
        return _json.dumps(value)
    except (TypeError, ValueError, RecursionError):
        # The function has done its work, so this must not pass for its failure.
        return str(value)


def _fitted(offer: wire.OfferedCall, result: Result) -> wire.WorkerResult:
    text, images = str(result.text), list(result.attachments)
    if sum(len(image.data or b"") for image in images) > IMAGE_BYTES:
        text, images = (
            f"[The result's images were left out: they are over {IMAGE_BYTES} bytes.]\n{text}",
            [],
        )
    text = text.encode(errors="replace")[:TEXT_BYTES].decode(errors="ignore")
    return wire.WorkerResult(
        call=offer.call, text=text, is_error=result.is_error, attachments=images
    )
