"""The `mcp` executor: calling a tool of an MCP server."""

from contextvars import ContextVar
from typing import Any

import anyio

from waystate.config.connections import Connection
from waystate.config.executors.mcp_requests import Peer, Progress
from waystate.config.executors.outputs import excerpt, parsed
from waystate.config.executors.upstream import Upstream
from waystate.config.failures import failure
from waystate.config.outcomes import Outcome, of_tool_error
from waystate.engine.extension import Extension
from waystate.values.strict import Json

SILENCE_SECONDS = 120.0


class Relay:
    """Relays progress and cancellation between a gateway client's request and the upstream calls that it causes.

    It is used on the upstreams' event loop.
    """

    def __init__(self, report: Progress) -> None:
        self.report = report
        self.cancelled = False
        self.scopes: set[anyio.CancelScope] = set()

    def cancel(self) -> None:
        """Cancel the upstream calls, because the client has cancelled its request."""
        self.cancelled = True
        for scope in self.scopes:
            scope.cancel()


RELAY: ContextVar[Relay | None] = ContextVar("relay", default=None)


def call(connection: Connection, tool: str, arguments: dict[str, Json], step: Any) -> Json:
    """Call the tool, and return its structured content, or else its content.

    Content blocks that this output lacks are stored in the attempt's notes.
    """
    attempt, relay, name = Extension(step), RELAY.get(), f"{tool!r} on {connection.name!r}"
    stopper = relay if relay is not None and _may_stop(attempt) else None
    silence = SILENCE_SECONDS if attempt.work.timeout is None else float("inf")

    async def request(peer: Peer) -> Json:
        async def heard(progress: float, total: float | None, message: str | None) -> None:
            scope.deadline = anyio.current_time() + silence
            if relay is not None:
                await relay.report(progress, total, message and connection.scrub(message))

        if stopper is not None and stopper.cancelled:
            raise failure(Outcome.NOT_SENDABLE, f"{name} was cancelled before it was sent.")
        scopes = set() if stopper is None else stopper.scopes
        with anyio.move_on_after(silence) as scope:
            scopes.add(scope)
            try:
                return await peer.request("tools/call", {"name": tool, "arguments": arguments}, heard)
            finally:
                scopes.discard(scope)
        raise TimeoutError

    upstream = connection.keep(Upstream)
    try:
        result = upstream.wait_for(upstream.ask(repr(tool), request), lambda: step.cancelled)
    except TimeoutError:
        if stopper is not None and stopper.cancelled:
            raise failure(Outcome.STOPPED, f"{name} was sent, and then cancelled by its caller.") from None
        raise failure(Outcome.TIMED_OUT, f"{name} was sent, and was silent for {silence:g} seconds.") from None
    blocks, output = result["content"], result.get("structuredContent")
    if result.get("isError"):
        said = text_of(blocks)
        raise failure(of_tool_error(said), f"{name} failed{excerpt(said, connection)}")
    if kept := [block for block in blocks if block["type"] != "text" or not _repeats(block["text"], output)]:
        attempt.notes["content"] = connection.hide(kept)
    return output if output is not None else {"content": blocks} if blocks else {}


def text_of(blocks: list[Json]) -> str:
    """The text blocks of a result, joined."""
    return "\n".join(block["text"] for block in blocks if block["type"] == "text")


def _may_stop(attempt: Extension) -> bool:
    """Whether the client may cancel the call: only if that refuses its own transition and does nothing more."""
    claim, work = attempt.task("tools").claim, attempt.work
    harmless = work.repeatable or attempt.definition.survives_unknown
    return bool(claim and claim["via"] == "caller" and harmless and work.fallback is None)


def _repeats(text: str, structured: Json) -> bool:
    """Whether a text block only repeats the structured output. Servers wrap a bare value in an object of one key."""
    if structured is None:
        return True
    said = [structured, *(structured.values() if isinstance(structured, dict) and len(structured) == 1 else ())]
    return text in said or parsed(text, text) in said
