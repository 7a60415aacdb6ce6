"""Calling a tool of an MCP server."""

from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from typing import Any

import anyio
import httpx2
from mcp import ClientSession, MCPError
from mcp.shared.exceptions import ConnectionClosedError
from mcp.types import CONNECTION_CLOSED, INVALID_REQUEST, CallToolResult

from waystate.config.connections import Connection
from waystate.config.executors.http_errors import status_failure
from waystate.config.executors.outputs import excerpt, parsed
from waystate.config.executors.upstream import HEARD, Heard, Upstream
from waystate.config.failures import ExecutorError, failure
from waystate.config.outcomes import Outcome, of_mcp_error, of_tool_error
from waystate.engine.extension import Extension
from waystate.values.strict import Json

SILENCE_SECONDS = 120.0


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
    attempt, relay, name = Extension(step), RELAY.get(), f"{tool!r} on {connection.name!r}"
    stopper = relay if relay is not None and _may_stop(attempt) else None
    silence = SILENCE_SECONDS if attempt.work.timeout is None else float("inf")
    http = Heard()

    async def request(session: ClientSession) -> CallToolResult:
        async def heard(progress: float, total: float | None, message: str | None) -> None:
            scope.deadline = anyio.current_time() + silence
            if relay is not None:
                await relay.report(progress, total, message and connection.scrub(message))

        if stopper is not None and stopper.cancelled:
            raise failure(Outcome.NOT_SENDABLE, f"{name} was cancelled before it was sent.")
        HEARD.set(http)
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
            raise failure(Outcome.STOPPED, f"{name} was sent, and then cancelled by its caller.") from None
        raise failure(Outcome.TIMED_OUT, f"{name} was sent, and was silent for {silence:g} seconds.") from None
    except MCPError as error:
        raise _sorted(error, http.response, name, connection) from None
    except (ValueError, RuntimeError):
        raise failure(Outcome.UNREADABLE, f"{name} was sent, and what came back is not a tool's result.") from None
    blocks = [block.model_dump(mode="json", by_alias=True, exclude_none=True) for block in result.content]
    if result.is_error:
        said = "\n".join(block.get("text", "") for block in blocks)
        raise failure(of_tool_error(said), f"{name} failed{excerpt(said, connection)}")
    output = result.structured_content
    if kept := [block for block in blocks if block["type"] != "text" or not _repeats(block["text"], output)]:
        attempt.notes["content"] = connection.hide(kept)
    return output if output is not None else {"content": blocks} if blocks else {}


def _may_stop(attempt: Extension) -> bool:
    """Whether giving up would only refuse the caller's own move. Elsewhere it would fail the run, or go on."""
    claim, work = attempt.task("tools").claim, attempt.work
    harmless = work.repeatable or attempt.definition.survives_unknown
    return bool(claim and claim["via"] == "caller" and harmless and work.fallback is None)


def _repeats(text: str, structured: Json) -> bool:
    """Whether the output has that text already. Servers wrap a bare value in an object of one key."""
    if structured is None:
        return True
    said = [structured, *(structured.values() if isinstance(structured, dict) and len(structured) == 1 else ())]
    return text in said or parsed(text, text) in said


def _sorted(error: MCPError, response: httpx2.Response | None, name: str, connection: Connection) -> ExecutorError:
    """The failure for an error of the server or of the SDK. `response` is the HTTP answer to the call, if one came."""
    # After a response, it is an attempt to resume its stream that could not connect.
    if response is None and isinstance(
        error.__cause__, httpx2.ConnectError | httpx2.ConnectTimeout | httpx2.ProxyError
    ):
        return failure(Outcome.UNREACHABLE, f"{name} cannot connect. Check that the server is up.")
    said, outcome = excerpt(error.message, connection), of_mcp_error(error.code, error.message)
    if response is not None and not response.is_success and outcome.effect != "happened":
        # The SDK's words for a redirect quote the address, which may hold a secret.
        return status_failure(name, response, said if response.is_error else ".")
    # A server's own errors share the code of a closed connection, so the SDK's words must tell them apart.
    if isinstance(error, ConnectionClosedError) or (error.code == CONNECTION_CLOSED and error.message[:4] == "SSE "):
        return failure(Outcome.CUT_OFF, f"{name} was sent, and the connection closed before the answer.")
    # The SDK makes up an invalid request for a 2xx that has no MCP in it.
    if outcome is Outcome.UNREADABLE or (response is not None and error.code == INVALID_REQUEST):
        return failure(Outcome.UNREADABLE, f"{name} was sent, and the answer cannot be read.")
    return failure(outcome, f"{name} failed{said}")
