"""The client, for async programs."""

import asyncio
import os
import ssl
from collections.abc import AsyncGenerator, Callable, Mapping, Sequence
from contextlib import aclosing
from datetime import datetime
from pathlib import Path
from typing import Any, Literal, TypedDict

from typing_extensions import Self, Unpack

from . import _json, wire
from ._agent import Agent, with_sub_agents
from ._errors import FermataError
from ._events import Event, stored
from ._host import Host, Hosting, drain_on_sigterm, put, until_signalled
from ._local import Local, Models, PathLike
from ._message import Method, Request, Response, micros, moment
from ._output import Output, T, schema_json
from ._pages import pages
from ._run import AsyncApproval, AsyncRun, get_approval, new_request_id, watch
from ._tool import Tool
from ._transport import Settings, Transport

IF_BUSY: dict[str, wire.IfBusy] = {
    "reject": "IF_BUSY_REJECT",
    "queue": "IF_BUSY_QUEUE",
    "steer": "IF_BUSY_STEER",
    "interrupt": "IF_BUSY_INTERRUPT",
}


class Options(TypedDict, total=False):
    agents: Sequence[Agent]
    """They and their sub-agents are put when the client opens, and served until it closes."""
    deploy: bool
    """With False, the agents are not put, and the token needs no deployer role."""
    host: bool
    """With False, other processes run their functions, and the token needs no worker role."""
    max_calls: int
    """How many functions run here at once. Default 16, at most 256."""
    drain_timeout: float
    """How many seconds those get to end when the client closes. Default 25."""
    token: str
    """Default: FERMATA_TOKEN."""
    tenant: str
    """For a token that leaves it open. Default: FERMATA_TENANT."""
    tls: ssl.SSLContext
    retry_for: float
    """For how many seconds an outage is waited out. Default 60. A worker never gives up."""


class AsyncFermata:
    """A client of one or more runners, and the worker for its agents' functions."""

    def __init__(self, url: str | Sequence[str] | None = None, **options: Unpack[Options]) -> None:
        """`url` defaults to FERMATA_RUNNER, and then to http://127.0.0.1:7420."""
        if unknown := options.keys() - Options.__annotations__.keys():
            raise TypeError(f"there is no option {', '.join(sorted(unknown))}")
        url = url or os.environ.get("FERMATA_RUNNER") or "http://127.0.0.1:7420"
        self._settings = Settings(
            urls=url.split(",") if isinstance(url, str) else url,
            token=options.get("token", os.environ.get("FERMATA_TOKEN", "")) or "",
            tenant=options.get("tenant", os.environ.get("FERMATA_TENANT", "")) or "",
            tls=options.get("tls"),
            retry_for=options.get("retry_for", 60),
        )
        self._options = options
        self._agents = with_sub_agents(options.get("agents", []))
        if not 1 <= options.get("max_calls", 1) <= 256:
            raise ValueError("max_calls must be between 1 and 256")
        self._versions: dict[str, str] = {}
        self._opening = asyncio.Lock()
        self._transport: Transport | None = None
        self._host: Host | None = None
        self._local: Local | None = None
        self._shares_loop = True
        self._undo_signals: Callable[[], None] = lambda: None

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
        client = cls(**options)
        client._local = Local(data, models, config, flags)
        return client

    @property
    def url(self) -> str:
        """The first runner's. For a local one, once the client is open."""
        return self._settings.urls[0]

    @property
    def pid(self) -> int | None:
        """Of the local executable."""
        return self._local.pid if self._local else None

    async def __aenter__(self) -> Self:
        await self._open()
        self._undo_signals = self._drain_on_sigterm()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    def _drain_on_sigterm(self) -> Callable[[], None]:
        return drain_on_sigterm(self._host.stop) if self._host else lambda: None

    async def _open(self) -> Transport:
        async with self._opening:
            if self._transport:
                return self._transport
            if self._local:
                await asyncio.to_thread(self._local.start)
                self._settings.urls = [self._local.url]
            try:
                self._transport = Transport(self._settings)
                await self._deploy(self._transport)
            except BaseException:
                await self.close()
                raise
            return self._transport

    async def _deploy(self, transport: Transport) -> None:
        agents, options = list(self._agents.values()), self._options
        for agent in agents if options.get("deploy", True) else []:
            self._versions[agent.name] = (
                await put(transport, agent, keep_newer=not self._local)
            ).version
        if agents and options.get("host", True):
            loop = asyncio.get_running_loop() if self._shares_loop else None
            hosting = Hosting(
                agents, options.get("max_calls", 16), options.get("drain_timeout", 25), loop
            )
            host = Host(self._settings, hosting, self._versions)
            try:
                await host.start()
                self._host = host
            except FermataError as error:
                # With no function to run, a worker would only show that this version is alive.
                if error.reason != "MISSING_ROLE" or any(agent.functions for agent in agents):
                    raise

    async def close(self) -> None:
        """Lets the calls that run here end, and then lets go. Runs go on."""
        host, transport, self._host = self._host, self._transport, None
        if host:
            await asyncio.to_thread(host.stop)
        self._transport = None
        self._undo_signals()
        if transport:
            await transport.close()
        if self._local and self._local.pid:
            await asyncio.to_thread(self._local.stop)

    async def serve(self) -> None:
        """Hosts the agents' functions until SIGTERM or Ctrl-C, and then closes."""
        with until_signalled() as is_stopped:
            await self._serve_until(is_stopped)

    async def _serve_until(self, is_stopped: Callable[[], bool]) -> None:
        try:
            await self._open()
            while not is_stopped() and self._transport:
                if self._host and self._host.worker.refusal:
                    raise self._host.worker.refusal
                await asyncio.sleep(0.05)
        finally:
            await self.close()

    async def call(self, method: Method[Request, Response], request: Request) -> Response:
        """Makes any RPC that is no stream, such as `wire.GET_SESSION`, with retries."""
        if getattr(request, "request_id", None) == "":
            request = request.model_copy(update={"request_id": new_request_id()})
        return await (await self._open()).call(method, request)

    async def start(
        self,
        agent: Agent | str,
        text: str,
        *,
        session: str = "",
        if_busy: Literal["reject", "queue", "steer", "interrupt"] = "reject",
        instructions: str = "",
        context: Mapping[str, Any] | None = None,
        labels: Mapping[str, str] | None = None,
        tools: Sequence[Tool[..., Any] | str] | None = None,
        client_tools: Sequence[wire.ClientTool] = (),
        attachments: Sequence[wire.Attachment | Path] = (),
        history: Sequence[wire.HistoryMessage] = (),
        output: Output[T] = None,
        not_before: datetime | None = None,
        max_steps: int = 0,
        max_total_tokens: int = 0,
        max_cost: float | None = None,
        request_id: str = "",
    ) -> AsyncRun[T]:
        """Gives a session a message, and returns once that is stored.

        Rules and tools see `context`, and the model does not. `tools` narrows the agent's tools,
        and each `max_` can lower its limit. `output` takes the place of the agent's.
        With a `request_id` of your own, even a restarted program starts the run only once.
        """
        if if_busy not in IF_BUSY:
            raise ValueError(f"if_busy is one of {', '.join(IF_BUSY)}")
        if tools is not None and (isinstance(tools, str) or not tools):
            raise ValueError("tools is a list of at least one name or glob")
        transport = await self._open()
        name = agent if isinstance(agent, str) else agent.name
        budget = wire.Budget(
            max_steps=max_steps, max_total_tokens=max_total_tokens, max_cost_micros=micros(max_cost)
        )
        request = wire.StartRunRequest(
            request_id=request_id or new_request_id(),
            session_id=session,
            agent=name,
            agent_version=self._versions.get(name, "") if agent is self._agents.get(name) else "",
            text=text,
            if_busy=IF_BUSY[if_busy],
            instructions=instructions,
            context_json="" if context is None else _json.dumps(context),
            labels=dict(labels or {}),
            tools=[it.name if isinstance(it, Tool) else it for it in tools or []],
            client_tools=list(client_tools),
            attachments=[
                wire.Attachment(name=it.name, data=it.read_bytes()) if isinstance(it, Path) else it
                for it in attachments
            ],
            history=list(history),
            output_schema_json=schema_json(output),
            not_before=moment(not_before),
            budget=None if budget == wire.Budget() else budget,
        )
        try:
            started = await transport.call(wire.START_RUN, request)
        except FermataError as error:
            if error.reason != "AGENT_NOT_FOUND" or not request.agent_version:
                raise
            # The store is new, or was restored from before this version.
            for lost in with_sub_agents([self._agents[name]]).values():
                await put(transport, lost, keep_newer=True)
            started = await transport.call(wire.START_RUN, request)
        known = agent if isinstance(agent, Agent) else self._agents.get(name)
        output = known.output if known and output is None else output
        return AsyncRun(transport, started.session_id, started.run_id, started.after_seq, output)

    async def attach(
        self, session: str, run_id: str = "", *, after_seq: int = 0, output: Output[T] = None
    ) -> AsyncRun[T]:
        """An earlier run. By default the session's current one, or else its latest.

        Here, and in `retry` and `fork`, `output` only reads the answer: the run has its schema.
        """
        transport = await self._open()
        if not run_id:
            stands = await self.get_session(session)
            run_id = stands.current_run_id
            async with aclosing(
                watch(transport, session, stands.last_seq - 1, follow=False)
            ) as last:
                run_id = run_id or (await anext(last)).run_id
        return AsyncRun(transport, session, run_id, after_seq, output)

    async def retry(
        self, session: str, *, output: Output[T] = None, request_id: str = ""
    ) -> AsyncRun[T]:
        """Goes on, with a fresh budget, from where the latest run failed or hit a limit."""
        reply = await self.call(
            wire.RETRY_RUN, wire.RetryRunRequest(session_id=session, request_id=request_id)
        )
        return AsyncRun(await self._open(), session, reply.run_id, reply.after_seq, output)

    async def fork(
        self,
        session: str,
        *,
        after_step: int,
        run_id: str = "",
        new_session: str = "",
        text: str = "",
        instructions: str = "",
        output: Output[T] = None,
        request_id: str = "",
    ) -> AsyncRun[T]:
        """Goes on from a step of a past run, in a new session, with the agent as it is now."""
        request = wire.ForkSessionRequest(
            request_id=request_id,
            session_id=session,
            after_step=after_step,
            run_id=run_id,
            new_session_id=new_session,
            text=text,
            instructions=instructions,
        )
        reply = await self.call(wire.FORK_SESSION, request)
        return AsyncRun(await self._open(), reply.session_id, reply.run_id, 0, output)

    async def call_tool(
        self,
        gateway: str,
        tool: str,
        arguments: Mapping[str, Any] | None = None,
        *,
        context: Mapping[str, Any] | None = None,
        request_id: str = "",
    ) -> AsyncRun[Any]:
        """Makes one call under a gateway's rules. `result().text` is the tool's result.

        With a `request_id` of your own, even a restarted program makes the call only once.
        """
        request = wire.CallToolRequest(
            request_id=request_id,
            gateway=gateway,
            tool=tool,
            arguments_json=_json.dumps(arguments or {}),
            context_json="" if context is None else _json.dumps(context),
        )
        reply = await self.call(wire.CALL_TOOL, request)
        return AsyncRun(await self._open(), reply.session_id, reply.run_id, 0, None)

    async def cancel(self, session: str, run_id: str = "", *, clear_queue: bool = False) -> None:
        await self.call(
            wire.CANCEL_RUN,
            wire.CancelRunRequest(session_id=session, run_id=run_id, clear_queue=clear_queue),
        )

    async def submit_tool_result(
        self,
        session: str,
        call_id: str,
        text: str,
        *,
        is_error: bool = False,
        attachments: Sequence[wire.Attachment] = (),
    ) -> None:
        """Answers a call of one of the run's `client_tools`."""
        request = wire.SubmitToolResultRequest(
            session_id=session,
            call_id=call_id,
            text=text,
            is_error=is_error,
            attachments=list(attachments),
        )
        await self.call(wire.SUBMIT_TOOL_RESULT, request)

    async def get_session(self, session: str) -> wire.Session:
        reply = await self.call(wire.GET_SESSION, wire.GetSessionRequest(session_id=session))
        return reply.session or wire.Session()

    async def events(
        self, session: str, *, after_seq: int = 0, follow: bool = False
    ) -> AsyncGenerator[Event[None], None]:
        """The stored events of all the session's runs and, with `follow`, each new one."""
        async with aclosing(watch(await self._open(), session, after_seq, follow)) as items:
            async for item in items:
                if isinstance(item, wire.Event):
                    yield stored(item)

    async def get_approval(self, approval_id: str) -> AsyncApproval:
        return await get_approval(await self._open(), approval_id)

    async def list_approvals(
        self,
        *,
        session: str = "",
        agent: str = "",
        state: wire.ApprovalState = "APPROVAL_STATE_PENDING",
    ) -> AsyncGenerator[AsyncApproval, None]:
        """Oldest first, through every page."""
        request = wire.ListApprovalsRequest(session_id=session, agent=agent, state=state)
        async for page in pages(await self._open(), wire.LIST_APPROVALS, request):
            for approval in page.approvals:
                yield AsyncApproval.of(approval, await self._open())

    async def list_sessions(
        self,
        *,
        state: wire.SessionState = "SESSION_STATE_UNSPECIFIED",
        agent: str = "",
        labels: Mapping[str, str] | None = None,
    ) -> AsyncGenerator[wire.Session, None]:
        """In the order of their ids, through every page."""
        request = wire.ListSessionsRequest(state=state, agent=agent, labels=dict(labels or {}))
        async for page in pages(await self._open(), wire.LIST_SESSIONS, request):
            for session in page.sessions:
                yield session

    async def list_runs(
        self,
        *,
        status: wire.RunStatus = "RUN_STATUS_UNSPECIFIED",
        session: str = "",
        agent: str = "",
        labels: Mapping[str, str] | None = None,
        since: datetime | None = None,
        until: datetime | None = None,
    ) -> AsyncGenerator[wire.Run, None]:
        """The runs that have ended, the latest first."""
        request = wire.ListRunsRequest(
            status=status,
            session_id=session,
            agent=agent,
            labels=dict(labels or {}),
            since=moment(since),
            until=moment(until),
        )
        async for page in pages(await self._open(), wire.LIST_RUNS, request):
            for run in page.runs:
                yield run

    async def watch_approvals(
        self, *, session: str = "", agent: str = ""
    ) -> AsyncGenerator[AsyncApproval, None]:
        """The pending approvals, and then each change, once: also those during a break."""
        transport = await self._open()
        request = wire.WatchApprovalsRequest(session_id=session, agent=agent)
        pending: dict[str, wire.Approval] = {}
        unconfirmed: set[str] = set()
        async with aclosing(transport.follow(wire.WATCH_APPROVALS, request)) as responses:
            async for response in responses:
                changed = [response.approval] if response and response.approval else []
                if response is None:
                    unconfirmed = set(pending)
                elif response.caught_up:
                    changed = [
                        await _as_it_ended(transport, pending[id]) for id in sorted(unconfirmed)
                    ]
                for approval in changed:
                    unconfirmed.discard(approval.id)
                    if pending.pop(approval.id, None) != approval:
                        yield AsyncApproval.of(approval, transport)
                    if approval.state == "APPROVAL_STATE_PENDING":
                        pending[approval.id] = approval

    async def list_agents(self) -> list[wire.Agent]:
        transport = await self._open()
        backoff = transport.backoff()
        while (
            reply := await transport.call(wire.LIST_AGENTS, wire.ListAgentsRequest())
        ).incomplete:
            await backoff.after(
                FermataError("unavailable", "STORE_UNAVAILABLE", "the store is out of reach")
            )
        return reply.agents

    async def get_usage(
        self, since: datetime | None = None, until: datetime | None = None
    ) -> wire.GetUsageResponse:
        """The tenant's tokens and cost, by agent and model. By default, this month's."""
        request = wire.GetUsageRequest(since=moment(since), until=moment(until))
        return await self.call(wire.GET_USAGE, request)

    async def list_schedules(self) -> list[wire.Schedule]:
        return (await self.call(wire.LIST_SCHEDULES, wire.ListSchedulesRequest())).schedules

    async def put_agent(self, agent: Agent) -> str:
        """Makes it and its sub-agents current, and gives its version. It hosts no function."""
        for it in with_sub_agents([agent]).values():
            reply = await put(await self._open(), it, keep_newer=False)
        return reply.version

    async def delete_agent(self, name: str) -> None:
        transport = await self._open()
        self._versions.pop(name, None)
        await transport.call(wire.DELETE_AGENT, wire.DeleteAgentRequest(name=name))


async def _as_it_ended(transport: Transport, known: wire.Approval) -> wire.Approval:
    try:
        reply = await transport.call(
            wire.GET_APPROVAL, wire.GetApprovalRequest(approval_id=known.id)
        )
        return reply.approval or known
    except FermataError as error:
        if error.reason != "APPROVAL_NOT_FOUND":
            raise
        return known.model_copy(update={"state": "APPROVAL_STATE_WITHDRAWN"})
