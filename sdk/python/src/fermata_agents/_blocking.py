"""The client for programs that are not async. Each method runs its async twin on another thread."""

import functools
import threading
from collections.abc import AsyncGenerator, Callable, Coroutine, Generator, Sequence
from contextlib import suppress
from typing import Any, Concatenate, Generic, ParamSpec, Protocol, TypeVar, overload

from pydantic import PrivateAttr
from typing_extensions import Self, Unpack

from ._client import AsyncFermata, Options
from ._events import Event
from ._host import until_signalled
from ._local import Models, PathLike
from ._loop import LoopThread
from ._message import Method, Request, Response
from ._output import Finished
from ._output import T as Answer
from ._run import ApprovalFields, AsyncApproval, AsyncRun

P = ParamSpec("P")
T = TypeVar("T")
Later = Coroutine[Any, Any, T]


class _Twin(Protocol):
    _twin: Any
    _thread: LoopThread


def _converted(value: Any, thread: LoopThread) -> Any:  # noqa: ANN401
    if isinstance(value, AsyncRun):
        return Run(value, thread)
    if isinstance(value, AsyncApproval):
        approval = Approval.model_construct(None, **vars(value))
        approval._twin, approval._thread = value, thread
        return approval
    if isinstance(value, Event) and value.approval:
        value.approval = _converted(value.approval, thread)
    return value


@overload
def _blocking(
    method: Callable[Concatenate[Any, P], Later[AsyncRun[Answer]]],
) -> Callable[Concatenate[Any, P], "Run[Answer]"]: ...
@overload
def _blocking(
    method: Callable[Concatenate[Any, P], Later[AsyncApproval]],
) -> Callable[Concatenate[Any, P], "Approval"]: ...
@overload
def _blocking(
    method: Callable[Concatenate[Any, P], Later[T]],
) -> Callable[Concatenate[Any, P], T]: ...
def _blocking(method: Callable[..., Later[Any]]) -> Callable[..., Any]:
    @functools.wraps(method)
    def blocking(self: _Twin, /, *args: object, **kwargs: object) -> object:
        return _converted(self._thread.run(method(self._twin, *args, **kwargs)), self._thread)

    return blocking


Items = Generator[T, None, None]


@overload
def _iterating(
    method: Callable[Concatenate[Any, P], AsyncGenerator[AsyncApproval, None]],
) -> Callable[Concatenate[Any, P], Items["Approval"]]: ...
@overload
def _iterating(
    method: Callable[Concatenate[Any, P], AsyncGenerator[T, None]],
) -> Callable[Concatenate[Any, P], Items[T]]: ...
def _iterating(method: Callable[..., AsyncGenerator[Any, None]]) -> Callable[..., Any]:
    @functools.wraps(method)
    def iterating(self: _Twin, /, *args: object, **kwargs: object) -> Items[object]:
        return _items(method(self._twin, *args, **kwargs), self._thread)

    return iterating


def _items(items: AsyncGenerator[Any, None], thread: LoopThread) -> Items[Any]:
    async def take() -> object:
        return await anext(items, None)

    async def close() -> None:
        # After a KeyboardInterrupt, its cancellation may be what closes it.
        with suppress(RuntimeError):
            await items.aclose()

    try:
        while (item := thread.run(take())) is not None:
            yield _converted(item, thread)
    finally:
        # Not awaited: the garbage collector may get here on any thread, or after the close.
        with suppress(RuntimeError):
            thread.submit(close())


class Approval(ApprovalFields):
    """A call to decide, or a `question`. An answer is about this revision, and gives the next."""

    _twin: AsyncApproval = PrivateAttr()
    _thread: LoopThread = PrivateAttr()

    approve = _blocking(AsyncApproval.approve)
    deny = _blocking(AsyncApproval.deny)
    respond = _blocking(AsyncApproval.respond)
    answer = _blocking(AsyncApproval.answer)


class Run(Generic[Answer]):
    """The work from one message to its end. It goes on whether or not anyone holds this."""

    def __init__(self, twin: AsyncRun[Answer], thread: LoopThread) -> None:
        self._twin, self._thread = twin, thread
        self.session_id, self.id = twin.session_id, twin.id

    def __iter__(self) -> Items[Event[Approval]]:
        """Text as it streams, and events, to the run's end. A second loop resumes the first."""
        return _items(self._twin.__aiter__(), self._thread)

    def result(self, timeout: float | None = None) -> Finished[Answer]:
        """Waits for the run's end, through any approvals. Raises RunError unless it completed."""
        return self._thread.run(self._twin.result(timeout))

    wait = _blocking(AsyncRun.wait)
    cancel = _blocking(AsyncRun.cancel)


class Fermata:
    """A client of runners, and the worker for its agents' functions. Threads may share it."""

    def __init__(self, url: str | Sequence[str] | None = None, **options: Unpack[Options]) -> None:
        """`url` defaults to FERMATA_RUNNER, and then to http://127.0.0.1:7420."""
        self._adopt(AsyncFermata(url, **options))

    def _adopt(self, twin: AsyncFermata) -> None:
        self._twin, self._lock = twin, threading.Lock()
        self._started: LoopThread | None = None
        twin._shares_loop = False

    @property
    def _thread(self) -> LoopThread:
        """Started on first use, so that a client may be made before a server forks."""
        with self._lock:
            self._started = self._started or LoopThread("fermata-client")
            return self._started

    @classmethod
    def local(
        cls,
        data: PathLike = "fermata-data",
        *,
        models: Models | None = None,
        config: PathLike | None = None,
        flags: Sequence[str] = (),
        **options: Unpack[Options],
    ) -> Self:
        """Runs the executable on a data folder for as long as the client is open.

        `models` holds `[models.NAME]` tables, and `config` names a whole file. With neither, the
        model "main" is the one that `fermata init` chooses. `flags` go to `fermata dev`.
        """
        client = cls.__new__(cls)
        client._adopt(
            AsyncFermata.local(data, models=models, config=config, flags=flags, **options)
        )
        return client

    @property
    def url(self) -> str:
        """The first runner's. For a local one, once the client is open."""
        return self._twin.url

    @property
    def pid(self) -> int | None:
        """Of the local executable."""
        return self._twin.pid

    def __enter__(self) -> Self:
        try:
            self._thread.run(self._twin._open())
        except BaseException:
            self.close()
            raise
        # Here, since only the main thread can handle signals.
        self._twin._undo_signals = self._twin._drain_on_sigterm()
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Lets the calls that run here end, and then lets go. Runs go on."""
        thread = self._thread
        thread.run(self._twin.close())
        self._twin._undo_signals()
        self._started = None
        thread.stop()

    def serve(self) -> None:
        """Hosts the agents' functions until SIGTERM or Ctrl-C, and then closes."""
        with until_signalled() as is_stopped:
            self._thread.run(self._twin._serve_until(is_stopped))

    def call(self, method: Method[Request, Response], request: Request) -> Response:
        """Makes any RPC that is no stream, such as `wire.GET_SESSION`, with retries."""
        return self._thread.run(self._twin.call(method, request))

    start = _blocking(AsyncFermata.start)
    attach = _blocking(AsyncFermata.attach)
    retry = _blocking(AsyncFermata.retry)
    fork = _blocking(AsyncFermata.fork)
    call_tool = _blocking(AsyncFermata.call_tool)
    cancel = _blocking(AsyncFermata.cancel)
    submit_tool_result = _blocking(AsyncFermata.submit_tool_result)
    get_session = _blocking(AsyncFermata.get_session)
    events = _iterating(AsyncFermata.events)
    get_approval = _blocking(AsyncFermata.get_approval)
    list_approvals = _iterating(AsyncFermata.list_approvals)
    list_sessions = _iterating(AsyncFermata.list_sessions)
    list_runs = _iterating(AsyncFermata.list_runs)
    watch_approvals = _iterating(AsyncFermata.watch_approvals)
    list_agents = _blocking(AsyncFermata.list_agents)
    get_usage = _blocking(AsyncFermata.get_usage)
    list_schedules = _blocking(AsyncFermata.list_schedules)
    put_agent = _blocking(AsyncFermata.put_agent)
    delete_agent = _blocking(AsyncFermata.delete_agent)
