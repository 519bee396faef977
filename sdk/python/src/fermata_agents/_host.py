"""Puts a program's agents, and keeps a worker for their tools until the program stops."""

import asyncio
import atexit
import math
import os
import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from . import wire
from ._agent import Agent
from ._calls import Functions
from ._errors import FermataError
from ._loop import LoopThread
from ._transport import Backoff, Settings, Transport, log
from ._worker import Worker

TAKE_OVER_SECONDS = 5.0


@dataclass
class Hosting:
    agents: Sequence[Agent]
    max_calls: int
    drain_timeout: float
    loop: asyncio.AbstractEventLoop | None
    """Where async functions run."""


async def put(transport: Transport, agent: Agent, keep_newer: bool) -> wire.PutAgentResponse:
    request = wire.PutAgentRequest(agent=agent.definition(), keep_newer=keep_newer)
    reply = await transport.call(wire.PUT_AGENT, request)
    for warning in reply.warnings:
        log.warning("the agent %s: %s", agent.name, warning)
    return reply


class Host:
    def __init__(self, settings: Settings, hosting: Hosting, versions: dict[str, str]) -> None:
        """`versions` are those of the agents that this program has put, by name."""
        self._hosting = hosting
        self._versions = versions
        self._thread = LoopThread("fermata-worker")
        self._functions = Functions(hosting.agents, hosting.max_calls, hosting.loop)
        self.worker = Worker(
            settings, hosting.agents, list(versions.values()), self._functions, hosting.max_calls
        )
        self._stopping = threading.Lock()
        self._is_running = False

    async def start(self) -> None:
        try:
            await asyncio.wrap_future(self._thread.submit(self.worker.start(self._stand_by)))
        except BaseException:
            await asyncio.to_thread(self._close)
            raise
        self._is_running = True
        atexit.register(self.stop)

    async def _stand_by(self, transport: Transport) -> None:
        """After a rollback, this version takes over once the newer one's workers are gone."""
        while True:
            for agent in self._hosting.agents:
                if agent.name in self._versions:
                    request = wire.PutAgentRequest(agent=agent.definition(), take_over=True)
                    with suppress(FermataError):
                        await transport.call(wire.PUT_AGENT, request, Backoff(math.inf))
            await asyncio.sleep(TAKE_OVER_SECONDS)

    def stop(self) -> None:
        """Blocks until the calls in flight have ended, or their time is up."""
        with self._stopping:
            if self._is_running:
                self._is_running = False
                atexit.unregister(self.stop)
                with suppress(RuntimeError):
                    self._thread.run(self.worker.drain(self._hosting.drain_timeout))
                    self._close()

    def _close(self) -> None:
        self._thread.run(self.worker.close())
        self._thread.stop()
        self._functions.close()


def on_signals(numbers: Sequence[int], handler: Callable[[], None]) -> Callable[[], None]:
    """Handles the first of these signals, if this is the main thread. Gives what undoes that."""
    if threading.current_thread() is not threading.main_thread():
        return lambda: None
    earlier = {number: signal.getsignal(number) for number in numbers}

    def undo() -> None:
        if threading.current_thread() is threading.main_thread():
            for number, was in earlier.items():
                if signal.getsignal(number) in (handle, signal.SIG_DFL):
                    signal.signal(number, was)

    def handle(number: int, frame: object) -> None:
        # A second signal ends the program at once.
        for each in numbers:
            signal.signal(each, signal.SIG_DFL)
        handler()

    for number in numbers:
        signal.signal(number, handle)
    return undo


@contextmanager
def until_signalled() -> Iterator[Callable[[], bool]]:
    """Gives what tells whether SIGTERM or SIGINT has come."""
    signalled: list[bool] = []
    undo = on_signals([signal.SIGTERM, signal.SIGINT], lambda: signalled.append(True))
    try:
        yield lambda: bool(signalled)
    finally:
        undo()


def drain_on_sigterm(drain: Callable[[], None]) -> Callable[[], None]:
    """Unless the program handles SIGTERM itself, it still dies of that, but after `drain`."""

    def drain_and_die() -> None:
        drain()
        os.kill(os.getpid(), signal.SIGTERM)

    if signal.getsignal(signal.SIGTERM) != signal.SIG_DFL:
        return lambda: None
    return on_signals([signal.SIGTERM], threading.Thread(target=drain_and_die).start)
