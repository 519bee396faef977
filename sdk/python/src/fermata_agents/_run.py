"""A run and its approvals, for async programs."""

import asyncio
import uuid
from collections import deque
from collections.abc import AsyncGenerator, Mapping
from contextlib import aclosing
from typing import Any, Generic, TypedDict

import httpx
from pydantic import PrivateAttr
from typing_extensions import Self, Unpack

from . import _json, wire
from ._errors import FermataError, RunError, is_failed_call
from ._events import Event, Turn, stored
from ._output import Finished, Output, T, typed
from ._transport import SILENCE_SECONDS, Transport


def new_request_id() -> str:
    return f"req_{uuid.uuid4().hex}"


class Deciding(TypedDict, total=False):
    on_behalf_of: str
    """The person for whom a token with the delegate role speaks."""
    request_id: str


class ApprovalFields(wire.Approval):
    @property
    def arguments(self) -> dict[str, Any]:
        """What runs if it is approved, with every digit."""
        arguments: dict[str, Any] = _json.loads(self.arguments_json)
        return arguments

    @property
    def is_pending(self) -> bool:
        return self.state == "APPROVAL_STATE_PENDING"


class AsyncApproval(ApprovalFields):
    """A call to decide, or a `question`. An answer is about this revision, and gives the next."""

    _transport: Transport = PrivateAttr()

    @classmethod
    def of(cls, approval: wire.Approval | None, transport: Transport) -> Self:
        bound = cls.model_construct(None, **vars(approval or wire.Approval()))
        bound._transport = transport
        return bound

    async def approve(
        self,
        *,
        arguments: Mapping[str, Any] | None = None,
        remember: bool = False,
        reason: str = "",
        **who: Unpack[Deciding],
    ) -> "AsyncApproval":
        """`arguments` run in place of the model's. `remember` lifts the rule in this session."""
        edit = "" if arguments is None else _json.dumps(arguments)
        return await self._decide(
            wire.DecideRequest(
                verdict="VERDICT_APPROVE", arguments_json=edit, remember=remember, reason=reason
            ),
            **who,
        )

    async def deny(self, reason: str = "", **who: Unpack[Deciding]) -> "AsyncApproval":
        """The model sees the reason."""
        return await self._decide(wire.DecideRequest(verdict="VERDICT_DENY", reason=reason), **who)

    async def respond(self, result: str, **who: Unpack[Deciding]) -> "AsyncApproval":
        """The tool does not run, and the model gets this as its result."""
        return await self._decide(
            wire.DecideRequest(verdict="VERDICT_RESPOND", result=result), **who
        )

    async def answer(self, answer: object, **who: Unpack[Deciding]) -> "AsyncApproval":
        """Answers a `question`. What is no string goes as JSON. `deny` declines to answer."""
        return await self.respond(answer if isinstance(answer, str) else _json.dumps(answer), **who)

    async def _decide(
        self, request: wire.DecideRequest, *, on_behalf_of: str = "", request_id: str = ""
    ) -> "AsyncApproval":
        request.approval_id, request.revision = self.id, self.revision
        request.on_behalf_of, request.request_id = on_behalf_of, request_id or new_request_id()
        reply = await self._transport.call(wire.DECIDE, request)
        return AsyncApproval.of(reply.approval, self._transport)


async def get_approval(transport: Transport, approval_id: str) -> AsyncApproval:
    reply = await transport.call(
        wire.GET_APPROVAL, wire.GetApprovalRequest(approval_id=approval_id)
    )
    return AsyncApproval.of(reply.approval, transport)


async def watch(
    transport: Transport, session_id: str, after_seq: int, follow: bool = True
) -> AsyncGenerator[wire.Event | wire.Delta, None]:
    """Each event once and in order, through any break."""
    request = wire.WatchSessionRequest(session_id=session_id, after_seq=after_seq, follow=follow)
    async with aclosing(transport.follow(wire.WATCH_SESSION, request, endless=follow)) as responses:
        async for response in responses:
            if response and response.event:
                request.after_seq = response.event.seq
                yield response.event
            elif response and response.delta:
                yield response.delta


class AsyncRun(Generic[T]):
    """The work from one message to its end. It goes on whether or not anyone holds this."""

    def __init__(
        self, transport: Transport, session_id: str, run_id: str, after_seq: int, output: Output[T]
    ) -> None:
        self._output = output
        self.session_id = session_id
        self.id = run_id
        self._transport = transport
        self._after_seq = after_seq
        self._turn = Turn(session_id, run_id)
        self._unread: deque[Event[AsyncApproval]] = deque()
        self._finished: wire.RunFinished | None = None

    async def __aiter__(self) -> AsyncGenerator[Event[AsyncApproval], None]:
        """Text as it streams, and events, to the run's end. A second loop resumes the first."""
        async with aclosing(watch(self._transport, self.session_id, self._after_seq)) as items:
            while self._unread or not self._finished:
                if self._unread:
                    yield self._unread.popleft()
                elif (item := await anext(items)).run_id == self.id:
                    await self._take(item)

    async def _take(self, item: wire.Event | wire.Delta) -> None:
        if isinstance(item, wire.Delta):
            return self._unread.extend(self._turn.add(item))
        event = stored(item)
        if item.approval_requested and item.approval_requested.approval:
            # The log may be read long after, and nobody is to be asked twice.
            approval = await get_approval(self._transport, item.approval_requested.approval.id)
            event.approval = approval if approval.is_pending else None
        if item.model_responded:
            self._unread.extend(self._turn.finish(item.model_responded))
        if item.run_finished:
            self._unread.extend(self._turn.void())
        self._unread.append(event)
        self._after_seq, self._finished = item.seq, item.run_finished

    async def wait(self) -> wire.WaitRunResponse:
        """Returns once the run has ended, or waits for someone."""
        request = wire.WaitRunRequest(session_id=self.session_id, run_id=self.id)
        backoff = self._transport.backoff()
        while True:
            try:
                return await self._transport.once(wire.WAIT_RUN, request, SILENCE_SECONDS)
            except FermataError as error:
                if isinstance(error.__cause__, httpx.ReadTimeout):
                    backoff = self._transport.backoff()
                else:
                    await backoff.after(error)

    async def result(self, timeout: float | None = None) -> Finished[T]:
        """Waits for the run's end, through any approvals. Raises RunError unless it completed."""
        try:
            finished = self._finished or await asyncio.wait_for(self._end(), timeout)
        except asyncio.TimeoutError:
            raise TimeoutError(
                f"the run has not ended after {timeout} seconds; it goes on"
            ) from None
        if finished.status != "RUN_STATUS_COMPLETED" or is_failed_call(finished):
            raise RunError(finished)
        return typed(finished, self._output)

    async def _end(self) -> wire.RunFinished:
        stood = await self.wait()
        if stood.finished:
            return stood.finished
        last_seq = stood.session.last_seq if stood.session else 0
        async with aclosing(watch(self._transport, self.session_id, last_seq)) as items:
            while True:
                item = await anext(items)
                if isinstance(item, wire.Event) and item.run_id == self.id and item.run_finished:
                    return item.run_finished

    async def cancel(self) -> None:
        request = wire.CancelRunRequest(
            request_id=new_request_id(), session_id=self.session_id, run_id=self.id
        )
        await self._transport.call(wire.CANCEL_RUN, request)
