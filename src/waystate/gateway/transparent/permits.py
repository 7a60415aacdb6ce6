"""Getting a permit for a tool call, waiting for approval if needed, and recording the call's outcome."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple, TypeVar

import anyio

from waystate import Permit
from waystate.config.executors.mcp import text_of
from waystate.engine.host import Host
from waystate.gateway.front import stopping
from waystate.gateway.transparent.approvals import Approvals
from waystate.gateway.transparent.client import Request
from waystate.gateway.transparent.menu import Tool
from waystate.values.errors import Refused, StoreError, WaystateError
from waystate.values.log import log
from waystate.values.strict import Json

Result = TypeVar("Result")

# When an open call of a gateway that cannot be seen from here counts as abandoned.
_ABANDONED_AFTER = 600


class Ending(NamedTuple):
    """The outcome of a call, for the rules. With `unknown`, it may have had its effect whatever `error` says."""

    result: Json = None
    error: str | None = None
    unknown: bool = False


def seen_by_rules(result: Json) -> Json:
    """A tool's structured content, or else its text, or else its blocks."""
    if (structured := result.get("structuredContent")) is not None:
        return structured
    blocks = result["content"]
    return text_of(blocks) if all(block["type"] == "text" for block in blocks) else blocks


class Permits:
    """Gets permits and records outcomes. It survives a restart: a question is found again by its tool and arguments.

    `is_alone` says whether the current request is all that the event loop has to do.
    """

    def __init__(self, host: Host, is_alone: Callable[[], bool]) -> None:
        self._host, self._is_alone, self.approvals = host, is_alone, Approvals(host)
        # By run and call id, the endings that the store has yet to take.
        self._unrecorded: dict[tuple[str, str], Ending] = {}

    async def obtain(self, request: Request, tool: Tool) -> Permit:
        """A permit or a refusal.

        An allowed permit is returned even after a cancellation, and the caller must `end` it.
        """
        while (permit := await self._ask(request, tool)).pending is not None:
            await self.approvals.wait(request, tool.name, permit.pending)
        return permit

    async def end(self, run: str, call_id: str, ending: Ending) -> None:
        """Record an outcome.

        If the store fails, the client still gets the tool's result, and the next call tries again.
        """
        try:
            await self._commit(partial(self._record, run, call_id, ending))
        except WaystateError as error:
            log().error("The outcome of call %s in run %s is not recorded yet. %s", call_id, run, error)
            if isinstance(error, StoreError):
                self._unrecorded[run, call_id] = ending

    def close_abandoned(self, run: str) -> bool:
        """End the calls that a gateway left open when it died, and say whether there were any. This blocks."""
        abandoned = self._host.abandoned_calls(run, _ABANDONED_AFTER)
        for call_id in abandoned:
            self._record(run, call_id, Ending(error="The gateway that made this call is gone.", unknown=True))
        return bool(abandoned)

    async def _ask(self, request: Request, tool: Tool) -> Permit:
        if self.approvals.is_draining:
            raise stopping()
        while self._unrecorded:
            (run, call_id), ending = self._unrecorded.popitem()
            await self.end(run, call_id, ending)
            if (run, call_id) in self._unrecorded:
                break
        await anyio.lowlevel.checkpoint_if_cancelled()
        return await self._commit(partial(self._decide, request, tool))

    async def _commit(self, write: Callable[[], Result]) -> Result:
        """Write to the store, shielded from cancellation.

        A lone request writes on the loop, since switching to a thread and back costs a tenth of a call.
        """
        if self._is_alone():
            return write()
        with anyio.CancelScope(shield=True):
            result = await self._host.in_thread(write)
        return result  # noqa: RET504 (a scope could swallow an error, for all that mypy knows)

    def _decide(self, request: Request, tool: Tool) -> Permit:
        arguments = request.params.get("arguments")
        ask = partial(self._host.permit, request.run, tool.name, arguments, request.actor, tool.signature)
        permit = ask()
        # A call that will never be recorded would hold up a rule with `since` for good.
        return ask() if permit.code == "TOOL_REFUSED" and self.close_abandoned(request.run) else permit

    def _record(self, run: str, call_id: str, ending: Ending) -> None:
        try:
            self._host.record(run, call_id, *ending)
        except Refused as error:
            if ending.result is None:
                raise
            log().warning("The result of call %s in run %s is not stored. %s", call_id, run, error.message)
            self._host.record(run, call_id, *ending._replace(result=None))
