"""Calling a tool of an MCP server."""

from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from typing import Any

import anyio
import httpx2
from mcp import ClientSession, MCPError
from mcp.shared.exceptions import ConnectionClosedError
from mcp.types import CONNECTION_CLOSED, PARSE_ERROR, CallToolResult

from waystate.config.connections import Connection
from waystate.config.failures import Lost, failure
from waystate.config.outputs import excerpt, parsed
from waystate.config.upstream import Upstream
from waystate.values.strict import Json

SILENCE_SECONDS = 120.0

_CLASSES = {
    "timeout": ("timeout", "timed out"),
    "rate_limited": ("rate limit",),
    "connection_error": ("connection", "closed", "broken pipe"),
}


class Relay:
    """Joins an MCP client's request to the tools that it sets off. It is used on the upstreams' loop."""

    def __init__(self, report: Callable[[float, float | None, str | None], Awaitable[None]]) -> None:
        self.report = report
        self.cancelled = False
        self.scopes: set[anyio.CancelScope] = set()

    def cancel(self) -> None:
        """The client no longer wants an answer."""
        self.cancelled = True
        for scope in self.scopes:
            scope.cancel()


RELAY: ContextVar[Relay | None] = ContextVar("relay", default=None)


def call(connection: Connection, tool: str, arguments: dict[str, Json], step: Any) -> Json:
    """The tool's structured content, or else its content. Blocks that the output would hide go in the notes."""
    attempt, relay, name = step._attempt, RELAY.get(), f"{tool!r} on {connection.name!r}"
    stopper = relay if relay is not None and _may_stop(attempt) else None
    silence = SILENCE_SECONDS if attempt.work.timeout is None else float("inf")

    async def request(session: ClientSession) -> CallToolResult:
        async def heard(progress: float, total: float | None, message: str | None) -> None:
            scope.deadline = anyio.current_time() + silence
            if relay is not None:
                await relay.report(progress, total, message and connection.scrub(message))

        if stopper is not None and stopper.cancelled:
            raise failure("permanent_error", f"{name} was cancelled before it was sent.")
        scopes = set() if stopper is None else stopper.scopes
        with anyio.move_on_after(silence) as scope:
            scopes.add(scope)
            try:
                return await session.call_tool(tool, arguments, progress_callback=heard)
            finally:
                scopes.discard(scope)
        raise TimeoutError

    try:
        result = connection.keep(Upstream).wait_for(request, lambda: step.cancelled)
    except TimeoutError:
        if stopper is not None and stopper.cancelled:
            raise Lost(f"{name} was sent, and then cancelled by its caller.", "permanent_error") from None
        raise Lost(f"{name} was sent, and was silent for {silence:g} seconds.", "timeout") from None
    except MCPError as error:
        raise _classed(error, name, connection) from None
    except (ValueError, RuntimeError):
        raise Lost(f"{name} was sent, and what came back is not a tool's result.", "permanent_error") from None
    blocks = [block.model_dump(mode="json", by_alias=True, exclude_none=True) for block in result.content]
    if result.is_error:
        said = "\n".join(block.get("text", "") for block in blocks)
        raise failure("permanent_error", f"{name} failed{excerpt(said, connection)}")
    output = result.structured_content
    if kept := [block for block in blocks if block["type"] != "text" or not _repeats(block["text"], output)]:
        attempt.notes["content"] = connection.hide(kept)
    return output if output is not None else {"content": blocks} if blocks else {}


def _may_stop(attempt: Any) -> bool:
    """Whether giving up would only refuse the caller's own move. Elsewhere it would fail the run, or go on."""
    claim, work = attempt.task.claim, attempt.work
    harmless = work.repeatable or attempt.definition.survives_unknown
    return bool(claim and claim["via"] == "caller" and harmless and work.fallback is None)


def _repeats(text: str, structured: Json) -> bool:
    """Whether the output has that text already. Servers wrap a bare value in an object of one key."""
    if structured is None:
        return True
    said = [structured, *(structured.values() if isinstance(structured, dict) and len(structured) == 1 else ())]
    return text in said or parsed(text, text) in said


def _classed(error: MCPError, name: str, connection: Connection) -> Exception:
    if isinstance(error.__cause__, httpx2.ConnectError | httpx2.ConnectTimeout | httpx2.ProxyError):
        return failure("connection_error", f"{name} cannot connect. Check that the server is up.")
    # A server's own errors share the code of a closed connection, so the SDK's words must tell them apart.
    if isinstance(error, ConnectionClosedError) or (error.code == CONNECTION_CLOSED and error.message[:4] == "SSE "):
        return Lost(f"{name} was sent, and the connection closed before the answer.")
    if error.code == PARSE_ERROR or error.message.startswith("Unexpected content type"):
        return Lost(f"{name} was sent, and the answer cannot be read.", "permanent_error")
    # An HTTP error with no MCP in it may come from a proxy that gave up while the tool ran.
    if error.message == "Server returned an error response":
        return Lost(f"{name} was sent, and only an HTTP error came back.", "transient_error")
    said = error.message.lower()
    found = (error_class for error_class, words in _CLASSES.items() if any(word in said for word in words))
    return failure(next(found, "transient_error"), f"{name} failed{excerpt(error.message, connection)}")
