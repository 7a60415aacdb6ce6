"""Requests to a connected MCP server, as plain JSON, since the SDK's models drop the keys that they do not know."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from itertools import count
from typing import Any, TypeAlias

import anyio
import httpx2
from mcp import ClientSession, MCPError
from mcp.shared.dispatcher import ProgressFnT
from mcp.shared.exceptions import ConnectionClosedError
from mcp.types import (
    CONNECTION_CLOSED,
    HEADER_MISMATCH,
    INVALID_REQUEST,
    CallToolResult,
    GetPromptResult,
    PaginatedRequestParams,
    ReadResourceResult,
    Request,
)
from mcp.types.version import MODERN_PROTOCOL_VERSIONS
from pydantic import BaseModel, TypeAdapter

from waystate.config.connections import Connection
from waystate.config.executors.http_errors import status_failure
from waystate.config.executors.outputs import excerpt
from waystate.config.failures import ExecutorError, failure
from waystate.config.outcomes import Outcome, of_mcp_error
from waystate.values.strict import Json

Progress: TypeAlias = ProgressFnT

_MOST_PAGES = 10_000
_FIRST_PAUSE, _LONGEST_PAUSE = 0.05, 1.0
_RESULTS: dict[str, type[BaseModel]] = {
    "tools/call": CallToolResult,
    "resources/read": ReadResourceResult,
    "prompts/get": GetPromptResult,
}
_AS_IT_IS: TypeAdapter[Any] = TypeAdapter(Any)
_Request: Any = Request[dict[str, Any] | None, str]


class Peer:
    """One session with a server."""

    def __init__(self, session: ClientSession, over_http: bool) -> None:
        self.session = session
        self.is_modern = session.protocol_version in MODERN_PROTOCOL_VERSIONS
        # Over HTTP, the 2026 protocol repeats some arguments in headers. A tool's schema says which.
        self._has_headers = over_http and self.is_modern
        self._knows_headers = False

    def offers(self, capability: str) -> bool:
        """Whether the server said that it has `resources`, `prompts` or `completions`."""
        return getattr(self.session.server_capabilities, capability, None) is not None

    async def request(self, method: str, params: Json, progress: Progress | None = None) -> Json:
        """Send a request and return its result. If the server says to ask again, poll until the caller cancels."""
        result, pause = await self._first(method, params, progress), _FIRST_PAUSE
        for rounds in count():
            if result.get("resultType") != "input_required":
                break
            if result.get("inputRequests"):
                outcome = Outcome.STOPPED if rounds else Outcome.INVALID_CALL
                raise failure(outcome, "The server asks for a person's or a model's input, which is not passed on.")
            await anyio.sleep(pause)
            pause, state = min(2 * pause, _LONGEST_PAUSE), result.get("requestState")
            try:
                result = await self._send(method, params | ({} if state is None else {"requestState": state}), progress)
            except MCPError as error:  # Whatever it says of this request, the first may have set work going.
                raise failure(Outcome.CUT_OFF, f"The server began, and then failed with {error.code}.") from None
        if self.is_modern and method in _RESULTS:  # The SDK takes any result for one that asks for input.
            _RESULTS[method].model_validate(result, by_name=False)
        return result

    async def _first(self, method: str, params: Json, progress: Progress | None) -> Json:
        if not (self._has_headers and method == "tools/call"):
            return await self._send(method, params, progress)
        if not self._knows_headers:
            await self._learn_headers()
        try:
            return await self._send(method, params, progress)
        except MCPError as error:
            if error.code != HEADER_MISMATCH:
                raise
        await self._learn_headers()  # The tool has changed, and has not run.
        return await self._send(method, params, progress)

    async def _send(self, method: str, params: Json, progress: Progress | None = None) -> Json:
        request = _Request(method=method, params=params)
        return await self.session.send_request(request, _AS_IT_IS, progress_callback=progress)

    async def _learn_headers(self) -> None:
        """List the tools through the SDK, which is how it learns which arguments to repeat in headers."""

        async def page(cursor: str | None) -> Json:
            listed = await self.session.list_tools(params=PaginatedRequestParams(cursor=cursor))
            return {"nextCursor": listed.next_cursor}

        with suppress(MCPError, ValueError, ExecutorError):  # Most tools need none, so the call is still worth making.
            await _pages(page)
            self._knows_headers = True

    async def listed(self, method: str, key: str, identity: str) -> list[Json]:
        """The items under `key` on all pages of a list, without duplicates by their `identity` field."""
        pages = await _pages(lambda cursor: self._send(method, None if cursor is None else {"cursor": cursor}))
        return list({item[identity]: item for page in pages for item in page[key]}.values())


async def _pages(page: Callable[[str | None], Awaitable[Json]]) -> list[Json]:
    """Fetch every page. An empty cursor is valid, but some servers end with one and then refuse it or start over."""
    pages, seen = [await page(None)], set[str]()
    while (cursor := pages[-1].get("nextCursor")) is not None:
        if cursor in seen and "" in seen:
            break
        if cursor in seen or len(seen) > _MOST_PAGES:
            raise failure(Outcome.UNREADABLE, "The server's list has no last page.")
        seen.add(cursor)
        try:
            pages.append(await page(cursor))
        except MCPError as error:
            if cursor or type(error) is not MCPError:
                raise
            break
    return pages


def is_servers_own(error: MCPError, response: httpx2.Response | None) -> bool:
    """Whether the server sent this error. The SDK also raises `MCPError` for failures of the transport."""
    is_lost = isinstance(error, ConnectionClosedError) or error.__cause__ is not None or _is_lost_stream(error)
    return not is_lost and not _is_unreadable(error, response) and (response is None or response.is_success)


def sorted_error(error: MCPError, response: httpx2.Response | None, name: str, connection: Connection) -> ExecutorError:
    """The failure for an error of the server or of the SDK. `response` is the HTTP answer to the call, if one came."""
    # After a response, it is an attempt to resume its stream that could not connect.
    if response is None and isinstance(
        error.__cause__, httpx2.ConnectError | httpx2.ConnectTimeout | httpx2.ProxyError
    ):
        return failure(Outcome.UNREACHABLE, f"{name} cannot connect. Check that the server is up.")
    said, outcome = excerpt(error.message, connection), of_mcp_error(error.code, error.message)
    if response is not None and not response.is_success and outcome.effect != "happened":
        # The SDK's words for a redirect quote the address, which may hold a secret.
        return status_failure(name, response, login_advice(response) or (said if response.is_error else "."))
    if isinstance(error, ConnectionClosedError) or _is_lost_stream(error):
        return failure(Outcome.CUT_OFF, f"{name} was sent, and the connection closed before the answer.")
    if _is_unreadable(error, response):
        return failure(Outcome.UNREADABLE, f"{name} was sent, and the answer cannot be read.")
    return failure(outcome, f"{name} failed{said}")


def login_advice(response: httpx2.Response) -> str:
    """Advice to end an error message with if the response is a 401, and otherwise ""."""
    if response.status_code != 401:
        return ""
    if "authorization" in response.request.headers:
        return ": it does not accept the credentials. Renew those in the connection's headers."
    return ": it wants credentials. Put a token in the connection's headers, since waystate does no OAuth login."


def _is_lost_stream(error: MCPError) -> bool:
    """Whether the SSE stream was lost. A server's own errors can have the same code, so the SDK's text decides."""
    return error.code == CONNECTION_CLOSED and error.message[:4] == "SSE "


def _is_unreadable(error: MCPError, response: httpx2.Response | None) -> bool:
    """Whether the response was not MCP. For such a 2xx response, the SDK reports an invalid request."""
    is_made_up = response is not None and error.code == INVALID_REQUEST
    return is_made_up or of_mcp_error(error.code, error.message) is Outcome.UNREADABLE
