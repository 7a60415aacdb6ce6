"""One proxied tool call: getting its permit, forwarding it, and recording its outcome."""

from collections.abc import Callable
from functools import partial

import anyio
from mcp import MCPError
from mcp.types import HEADER_MISMATCH, MISSING_REQUIRED_CLIENT_CAPABILITY, UNSUPPORTED_PROTOCOL_VERSION

from waystate.config.executors.mcp import text_of
from waystate.config.failures import ExecutorError
from waystate.config.outcomes import of_tool_error
from waystate.engine.host import Host
from waystate.gateway.imports import Imported
from waystate.gateway.transparent.client import Request
from waystate.gateway.transparent.eras import for_upstream
from waystate.gateway.transparent.exposed import Exposed
from waystate.gateway.transparent.menu import Tool
from waystate.gateway.transparent.permits import Ending, Permits, seen_by_rules
from waystate.gateway.transparent.wording import text_block, tool_error
from waystate.values.errors import Refused, WaystateError
from waystate.values.strict import Json, dumps

# These are about the gateway's own exchange with an upstream. A client would take them to be about its own.
_OF_ONE_HOP = (HEADER_MISMATCH, MISSING_REQUIRED_CLIENT_CAPABILITY, UNSUPPORTED_PROTOCOL_VERSION)
_CUT_OFF = Ending(error="The call was interrupted before its answer came.", unknown=True)


class Calls:
    """Makes tool calls. Any number run at once, unless the rules forbid that.

    `current` looks a tool up by name just before it runs, since a reload may happen while the call waits for approval.
    """

    def __init__(self, host: Host, permits: Permits, exposed: Exposed, current: Callable[[str], Tool | None]) -> None:
        self._host, self._permits, self._exposed, self._current = host, permits, exposed, current
        self._running: set[anyio.CancelScope] = set()

    async def make(self, request: Request, tool: Tool) -> Json:
        """Return the tool's result, or raise its server's error. Raises `Refused` if the rules refuse the call."""
        permit = await self._permits.obtain(request, tool)
        if not permit.allowed:
            raise Refused("TOOL_REFUSED", permit.message)
        answer: Json | MCPError = tool_error(f"The gateway stopped during this call of {tool.name}. It may have run.")
        ending = _CUT_OFF
        try:
            with anyio.CancelScope() as scope:
                self._running.add(scope)
                answer, ending = await self._run(request, tool.name, permit.arguments)
        finally:
            self._running.discard(scope)
            await self._permits.end(request.run, permit.call_id, ending)
        if isinstance(answer, MCPError):
            raise answer
        if edits := _edits(request, tool, permit.arguments):
            told = text_block(f"A person changed these arguments before the call: {dumps(edits)}")
            return answer | {"content": [*answer["content"], told]}
        return answer

    async def _run(self, request: Request, name: str, arguments: Json) -> tuple[Json | MCPError, Ending]:
        if (tool := self._current(name)) is None:
            gone = f"The gateway no longer has the tool {name}, so it was not called."
            return tool_error(gone), Ending(error=gone)
        if tool.reads is not None:
            return await self._host.in_thread(partial(self._read, request, tool.reads, arguments))
        if tool.imported is None:
            return await self._exposed.call(request, name, arguments)
        return await _forwarded(request, tool.imported, arguments)

    def _read(self, request: Request, reads: Callable[..., str], arguments: Json) -> tuple[Json, Ending]:
        try:
            text = reads(self._host.runtime.get(request.run), **arguments)
        except WaystateError as error:
            return tool_error(error.message), Ending(error=error.message)
        return {"content": [text_block(text)]}, Ending(text)

    def cut_off(self) -> None:
        """Cancel the calls that are running."""
        for scope in self._running:
            scope.cancel()


def _edits(request: Request, tool: Tool, arguments: Json) -> Json:
    """The arguments that a person changed. Defaults that an exposed tool's schema added do not count."""
    if arguments == (given := request.params.get("arguments") or {}):
        return {}
    given = tool.signature.accept(given)
    return {name: value for name, value in arguments.items() if name not in given or given[name] != value}


async def _forwarded(request: Request, tool: Imported, arguments: Json) -> tuple[Json | MCPError, Ending]:
    """Call the upstream. The client gets its result unchanged, and the journal gets it with secrets hidden."""
    name, connection = tool.listed["name"], tool.upstream.connection
    params = for_upstream(request.params, name=name) | ({"arguments": arguments} if arguments else {})
    report = request.report if request.wants_progress else None
    try:
        result = await tool.upstream.ask(repr(name), lambda peer: peer.request("tools/call", params, report))
    except ExecutorError as error:
        unknown, message = error.outcome.effect != "did not happen", connection.scrub(error.message)
        told = tool_error(f"{message} It may have run." if unknown else message)
        return servers_own(error) or told, Ending(error=message, unknown=unknown)
    if not result.get("isError"):
        return result, Ending(connection.hide(seen_by_rules(result)))
    said = text_of(result["content"])
    return result, Ending(error=connection.hide(said), unknown=of_tool_error(said).effect != "did not happen")


def servers_own(error: ExecutorError) -> MCPError | None:
    """The protocol error to pass on, if the upstream answered with one."""
    cause = error.__cause__
    return cause if isinstance(cause, MCPError) and cause.code not in _OF_ONE_HOP else None
