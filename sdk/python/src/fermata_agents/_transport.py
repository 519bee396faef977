"""Requests and streams over the HTTP API, with retries and failover."""

import asyncio
import logging
import random
import ssl
import time
from collections.abc import AsyncGenerator, Iterator, Sequence
from contextlib import aclosing, contextmanager
from dataclasses import dataclass

import httpx
from httpx_sse import EventSource
from pydantic import ValidationError

from ._errors import FermataError
from ._message import Method, Request, Response

log = logging.getLogger("fermata_agents")

CONNECT_SECONDS = 3.0
# Doubles with each try, in case the runner is slow and not gone.
REPLY_SECONDS = (5.0, 40.0)
# The runner sends a comment every 15 seconds.
SILENCE_SECONDS = 40.0
PAUSE_SECONDS = (0.02, 1.0)
# A runner that has never answered is more likely a wrong address than an outage.
FIRST_CONTACT_SECONDS = 10.0
LOOPBACK = ("localhost", "127.0.0.1", "::1")


@dataclass
class Settings:
    urls: Sequence[str]
    token: str
    tenant: str
    tls: ssl.SSLContext | None
    retry_for: float


class Backoff:
    """The tries at one request."""

    def __init__(self, seconds: float) -> None:
        self.seconds = seconds
        self.failures = 0
        self._since = 0.0

    async def after(self, error: FermataError) -> None:
        """Waits before the next try, or raises the error if there is to be none."""
        if self.failures == 0:
            self._since = time.monotonic()
        if not error.is_transient or time.monotonic() - self._since >= self.seconds:
            raise error
        if self.failures == 4:
            log.warning("%s; trying again", error.message)
        least, most = PAUSE_SECONDS
        await asyncio.sleep(min(least * 2 ** min(self.failures, 10), most) * random.uniform(0.5, 1))
        self.failures += 1


class Transport:
    """Stays with one runner until that fails, and then moves to the next. For one event loop."""

    def __init__(self, settings: Settings) -> None:
        self._urls = [_checked(url) for url in settings.urls]
        if not self._urls:
            raise ValueError("give at least one runner's URL")
        self._current = 0
        self._has_answered = False
        self._retry_for = settings.retry_for
        headers = {"content-type": b"application/json"}
        if settings.token.strip():
            headers["authorization"] = _header("the token", f"Bearer {settings.token.strip()}")
        if settings.tenant:
            headers["fermata-tenant"] = _header("the tenant", settings.tenant)
        self._http = httpx.AsyncClient(
            headers=[(name.encode(), value) for name, value in headers.items()],
            # Loading the system's certificates is slow, and plain HTTP has no use for them.
            verify=settings.tls or any(url.scheme == "https" for url in self._urls),
            # No proxy reaches this machine's own ports.
            trust_env=not all(url.host in LOOPBACK for url in self._urls),
            limits=httpx.Limits(max_connections=None, max_keepalive_connections=32),
        )

    async def close(self) -> None:
        await self._http.aclose()

    def backoff(self) -> Backoff:
        first_contact = min(self._retry_for, FIRST_CONTACT_SECONDS)
        return Backoff(self._retry_for if self._has_answered else first_contact)

    async def call(
        self, method: Method[Request, Response], request: Request, backoff: Backoff | None = None
    ) -> Response:
        """Tries until there is an answer. A mutation must have its `request_id` by now."""
        backoff = backoff or self.backoff()
        while True:
            least, most = REPLY_SECONDS
            try:
                return await self.once(
                    method, request, min(least * 2 ** min(backoff.failures, 3), most)
                )
            except FermataError as error:
                await backoff.after(error)

    async def once(
        self, method: Method[Request, Response], request: Request, seconds: float
    ) -> Response:
        with self._attempt(method, request, seconds) as sent:
            reply = await self._http.send(sent)
            self._check(reply)
            return method.response.model_validate_json(reply.content)

    async def stream(
        self, method: Method[Request, Response], request: Request, silence: float = SILENCE_SECONDS
    ) -> AsyncGenerator[Response | None, None]:
        """One connection's responses, after a None that says that it is open."""
        with self._attempt(method, request, silence) as sent:
            async with aclosing(await self._http.send(sent, stream=True)) as reply:
                if not reply.is_success:
                    await reply.aread()
                self._check(reply)
                yield None
                async with aclosing(EventSource(reply).aiter_sse()) as events:
                    async for event in events:
                        if event.event == "error":
                            raise _refusal(event.json())
                        if event.data:
                            yield method.response.model_validate_json(event.data)

    async def follow(
        self, method: Method[Request, Response], request: Request, endless: bool = True
    ) -> AsyncGenerator[Response | None, None]:
        """As `stream`, and opens it anew whenever it breaks, with the request as it is then."""
        backoff = self.backoff()
        while True:
            try:
                async with aclosing(self.stream(method, request)) as responses:
                    opened = time.monotonic()
                    async for response in responses:
                        if response is not None:
                            backoff = self.backoff()
                        yield response
                if not endless:
                    return
                raise unreachable("the runner ended the stream")
            except FermataError as error:
                # A stream that was quiet for long, and then broke, begins a new outage.
                if time.monotonic() - opened > SILENCE_SECONDS + CONNECT_SECONDS:
                    backoff = self.backoff()
                await backoff.after(error)

    @contextmanager
    def _attempt(
        self, method: Method[Request, Response], request: Request, seconds: float
    ) -> Iterator[httpx.Request]:
        url = self._urls[self._current]
        try:
            try:
                yield self._http.build_request(
                    "POST",
                    url.copy_with(
                        path=f"{url.path.rstrip('/')}/fermata.v1.RunnerService/{method.name}"
                    ),
                    content=request.model_dump_json(exclude_defaults=True),
                    timeout=httpx.Timeout(seconds, connect=CONNECT_SECONDS),
                )
            except httpx.TransportError as error:
                raise unreachable(
                    f"{_shown(url)} is out of reach: {str(error) or type(error).__name__}"
                ) from error
            except ValidationError as error:
                raise _stranger(url, "an answer that is not Fermata's") from error
        except FermataError as error:
            if error.is_transient and url is self._urls[self._current]:
                self._current = (self._current + 1) % len(self._urls)
            raise

    def _check(self, reply: httpx.Response) -> None:
        if reply.is_success:
            self._has_answered = True
            return
        try:
            raise _refusal(reply.json())
        except (ValueError, KeyError, TypeError):
            pass
        if reply.status_code in (408, 429) or reply.is_server_error:
            raise unreachable(f"{_shown(reply.url)} answered HTTP {reply.status_code}")
        raise _stranger(reply.url, f"HTTP {reply.status_code}")


def unreachable(message: str) -> FermataError:
    return FermataError("unavailable", "RUNNER_UNREACHABLE", message)


def _refusal(body: dict[str, str]) -> FermataError:
    return FermataError(body["code"], body["reason"], body["message"])


def _stranger(url: httpx.URL, answer: str) -> FermataError:
    message = f"{_shown(url)} gave {answer}; is that a runner's address?"
    return FermataError("unknown", "NOT_A_RUNNER", message)


def _shown(url: httpx.URL) -> str:
    return f"{url.scheme}://{url.netloc.decode()}"


def _checked(url: str) -> httpx.URL:
    parsed = httpx.URL(url.strip() if "://" in url else f"http://{url.strip()}")
    if parsed.scheme not in ("http", "https") or not parsed.host:
        raise ValueError("a runner's URL looks like http://127.0.0.1:7420")
    return parsed


def _header(what: str, value: str) -> bytes:
    if not value.isprintable():
        raise ValueError(f"{what} holds a control character")
    return value.encode()
