"""Goes through a listing."""

from collections.abc import AsyncGenerator
from typing import TypeVar

from . import wire
from ._errors import FermataError
from ._message import Method
from ._transport import Transport

Request = TypeVar(
    "Request", bound=wire.ListApprovalsRequest | wire.ListSessionsRequest | wire.ListRunsRequest
)
Page = TypeVar(
    "Page", bound=wire.ListApprovalsResponse | wire.ListSessionsResponse | wire.ListRunsResponse
)


async def pages(
    transport: Transport, method: Method[Request, Page], request: Request
) -> AsyncGenerator[Page, None]:
    backoff = transport.backoff()
    while True:
        page = await transport.call(method, request)
        if isinstance(page, wire.ListRunsResponse) and page.incomplete:
            why = "the store is still indexing older runs"
            await backoff.after(FermataError("unavailable", "STORE_UNAVAILABLE", why))
            continue
        yield page
        if not page.next_page_token:
            return
        request.page_token = page.next_page_token
