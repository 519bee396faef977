"""The worker: it takes offers, claims them, and reports results. It lives on a loop of its own,
so that nothing that the program does delays its heartbeat."""

import asyncio
import math
import time
import uuid
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from contextlib import aclosing, suppress
from dataclasses import dataclass, field

from . import _json, wire
from ._agent import Agent
from ._calls import Functions
from ._errors import FermataError
from ._tool import Call
from ._transport import Backoff, Settings, Transport, log, unreachable

HEARTBEAT_SECONDS = 1.0
HEARTBEAT_PATIENCE = 2.0
# The runner sends an empty response every two seconds.
SILENCE_SECONDS = 6.0
# A grant that was this long on its way may have been given up since, so it is asked for again.
FRESH_SECONDS = 2.0
MAX_LOOKS = 3
REFUSED_PAUSE = 3.0
MOST_OFFERS = 256
# Of results in one report, in characters. With one more result, JSON's escapes still fit a request.
REPORT_SIZE = 1 << 20


@dataclass
class Job:
    offer: wire.OfferedCall
    ref: wire.CallRef
    looks: int = 0
    call: Call | None = None
    stop: asyncio.Event = field(default_factory=asyncio.Event)


class Worker:
    def __init__(
        self,
        settings: Settings,
        agents: Sequence[Agent],
        versions: Sequence[str],
        functions: Functions,
        max_calls: int,
    ) -> None:
        self.refusal: FermataError | None = None
        """Why the runner refuses this worker, while it does."""
        self._transport = Transport(settings)
        self._functions = functions
        self._max_calls = max_calls
        self._self = wire.Worker(id=f"wrk_{uuid.uuid4().hex}", versions=list(versions))
        self._agents = [
            wire.AgentDefinition(
                name=agent.name, worker_tools=[it.declared for it in agent.functions]
            )
            for agent in agents
        ]
        self._offers: deque[wire.OfferedCall] = deque(maxlen=MOST_OFFERS)
        # By their offer's id: the calls that take up room, from claim to function's end.
        self._jobs: dict[str, Job] = {}
        self._results: deque[wire.WorkerResult] = deque()
        self._to_report = asyncio.Event()
        self._tasks: set[asyncio.Future[None]] = set()

    async def start(self, upkeep: Callable[[Transport], Awaitable[None]]) -> None:
        """Returns once its stream is open. `upkeep` then runs beside it."""
        opened = asyncio.get_running_loop().create_future()
        self._spawn(self._listen(opened))
        await opened
        self._upkeep = asyncio.ensure_future(upkeep(self._transport))
        for work in (self._report(), self._beat(), self._upkeep):
            self._spawn(work)

    async def drain(self, seconds: float) -> None:
        """Takes no more calls, and waits for the results of those that it has to be stored."""
        self._self.draining = True
        self._offers.clear()
        self._upkeep.cancel()
        deadline = time.monotonic() + seconds
        await self._heartbeat()
        while self._results or not all(job.stop.is_set() for job in self._jobs.values()):
            if time.monotonic() >= deadline:
                log.warning(
                    "calls are still in flight at the deadline; their outcomes will be unknown"
                )
                break
            await asyncio.sleep(0.02)

    async def close(self) -> None:
        for job in self._jobs.values():
            self._stop(job)
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        await self._transport.close()

    def _spawn(self, work: Awaitable[None]) -> None:
        task = asyncio.ensure_future(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    def _described(self) -> wire.Worker:
        return self._self.model_copy(update={"has_room": len(self._jobs) < self._max_calls})

    async def _listen(self, opened: asyncio.Future[None]) -> None:
        backoff = self._transport.backoff()
        while True:
            self._self.link += 1
            request = wire.WorkRequest(
                worker=self._described(), agents=self._agents, max_calls=self._max_calls
            )
            is_open = False
            try:
                async with aclosing(
                    self._transport.stream(wire.WORK, request, SILENCE_SECONDS)
                ) as stream:
                    async for response in stream:
                        if not is_open:
                            is_open, backoff, self.refusal = True, Backoff(math.inf), None
                            if not opened.done():
                                opened.set_result(None)
                        if response and response.offers and not self._self.draining:
                            self._offers.extend(response.offers)
                            self._to_report.set()
                raise unreachable("the runner ended the stream")
            except FermataError as error:
                try:
                    # A token that was changed ends its streams, and may well open another.
                    await backoff.after(unreachable(error.message) if is_open else error)
                except FermataError as refusal:
                    if not opened.done():
                        return opened.set_exception(refusal)
                    self.refusal = refusal
                    log.error("the runner refuses this worker: %s", refusal)
                    await asyncio.sleep(REFUSED_PAUSE)

    async def _report(self) -> None:
        """One request at a time, with all that has come up meanwhile."""
        while True:
            await self._to_report.wait()
            self._to_report.clear()
            while self._offers and len(self._jobs) < self._max_calls:
                offer = self._offers.popleft()
                if offer.call:
                    self._jobs.setdefault(offer.call.offer_id, Job(offer, offer.call))
            claims = [job for job in self._jobs.values() if job.call is None]
            results = self._next_results()
            if not claims and not results:
                continue
            request = wire.ReportWorkRequest(
                worker=self._described(), claims=[job.ref for job in claims], results=results
            )
            began = time.monotonic()
            try:
                reply = await self._transport.call(wire.REPORT_WORK, request, Backoff(math.inf))
            except FermataError as error:
                log.error("the runner refuses this worker's report: %s", error)
                await asyncio.sleep(REFUSED_PAUSE)
            else:
                for _ in results:
                    self._results.popleft()
                for job in claims:
                    self._take_answer(
                        job, job.ref.offer_id in reply.granted, time.monotonic() - began
                    )
            self._to_report.set()

    def _next_results(self) -> list[wire.WorkerResult]:
        results: list[wire.WorkerResult] = []
        size = 0
        for result in self._results:
            if size > REPORT_SIZE or len(results) == self._max_calls:
                break
            results.append(result)
            size += len(result.text) + sum(len(image.data or b"") for image in result.attachments)
        return results

    def _take_answer(self, job: Job, is_granted: bool, took: float) -> None:
        job.looks += 1
        if not is_granted:
            del self._jobs[job.ref.offer_id]
        elif took < FRESH_SECONDS or job.looks > MAX_LOOKS:
            offer = job.offer
            context = _json.loads(offer.context_json or "{}")
            job.call = Call(
                job.ref.call_id,
                job.ref.session_id,
                offer.run_id,
                offer.tenant,
                offer.attempt,
                context,
                offer.traceparent,
            )
            self._spawn(self._run(job, job.call))

    async def _run(self, job: Job, call: Call) -> None:
        result = await self._functions.run(job.offer, call, job.stop)
        del self._jobs[job.ref.offer_id]
        if not job.stop.is_set():
            self._results.append(result)
        self._to_report.set()

    def _stop(self, job: Job) -> None:
        job.stop.set()
        if job.call:
            job.call.cancelled.set()

    async def _beat(self) -> None:
        while True:
            await asyncio.sleep(HEARTBEAT_SECONDS)
            await self._heartbeat()

    async def _heartbeat(self) -> None:
        running = [job.ref for job in self._jobs.values() if job.call and not job.stop.is_set()]
        request = wire.ReportWorkRequest(worker=self._described(), running=running)
        # The stream reports an outage, and the next beat tries again.
        with suppress(FermataError):
            reply = await self._transport.once(wire.REPORT_WORK, request, HEARTBEAT_PATIENCE)
            for offer_id in reply.closed:
                if job := self._jobs.get(offer_id):
                    self._stop(job)
