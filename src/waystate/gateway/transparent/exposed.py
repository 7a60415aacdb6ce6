"""Calling a tool of `proxy.expose`. Its executor, guards and retries need a run, so it uses a run of the proxy."""

from functools import partial
from uuid import uuid4

from waystate import Entry, Run
from waystate.config.compiler import PROXY
from waystate.engine.host import Host
from waystate.gateway.blocks import is_block
from waystate.gateway.front import Front
from waystate.gateway.moves import blocks_of, own_moves
from waystate.gateway.transparent.client import Request
from waystate.gateway.transparent.permits import Ending, seen_by_rules
from waystate.gateway.transparent.wording import text_block, tool_error
from waystate.journal.replay import unseal
from waystate.values.errors import Refused, recorded
from waystate.values.strict import Json, dumps
from waystate.views.facts import stored_context

SERVES_LABEL = "mcp.run"


class Exposed:
    """Calls exposed tools. A proxy run takes one call at a time, so each conversation has a pool of such runs."""

    def __init__(self, host: Host, front: Front) -> None:
        self._host, self._front = host, front
        self._idle: dict[str, list[tuple[str, int]]] = {}

    async def call(self, request: Request, tool: str, arguments: Json) -> tuple[Json, Ending]:
        """Return the result for the client, and the outcome to record for the rules."""
        host, idle, key = self._host, self._idle.setdefault(request.run, []), uuid4().hex
        id, version = idle.pop() if idle else await host.in_thread(partial(self._start, request))
        submit = partial(host.runtime.submit, id, tool, arguments, request.actor, key=key)
        try:
            run = await self._front.relayed(request.report, submit)
        except Refused as refused:
            if "claim" in recorded(refused) or refused.code == "GUARD_REJECTED":  # Else the run may be of no more use.
                idle.append((id, version))
            return _failed(refused.code, refused.message, recorded(refused).get("details"))
        while run.status == "running" or run.pending:  # A child run may wait for people.
            await host.moved_on(id, run.seq)
            run = await host.in_thread(partial(host.runtime.get, id))
        answer = await host.in_thread(partial(self._outcome, run, version, key))
        if run.status == "waiting":
            idle.append((id, run.version))
        return answer

    def _start(self, request: Request) -> tuple[str, int]:
        run = self._host.runtime.start(PROXY, {}, actor=request.actor, labels={SERVES_LABEL: request.run})
        return run.id, run.version

    def _outcome(self, run: Run, version: int, key: str) -> tuple[Json, Ending]:
        if moves := own_moves(self._host, run, version, key):
            result = _result(stored_context(run).get("lastResult"), moves[0])
            return result, Ending(seen_by_rules(result))
        refusals = self._host.store.entries(run.id, 0, 1, ("refused",), run.seq + 1) if run.status == "waiting" else ()
        said = unseal(run.id, refusals[0]).data["message"] if refusals else f"The run {run.id} is {run.status}."
        return _failed("OUTCOME_UNKNOWN", said, None)  # A child may have done some of its work.


def _result(output: Json, move: Entry) -> Json:
    blocks, is_map = blocks_of([move]), isinstance(output, dict)
    is_mcp = move.data.get("notes", {}).get("executor", {}).get("kind") == "mcp"
    if is_mcp and is_map and output.keys() == {"content"} and _are_blocks(output["content"]):
        return {"content": output["content"]}
    return {"content": [text_block(dumps(output)), *blocks]} | ({"structuredContent": output} if is_map else {})


def _are_blocks(value: Json) -> bool:
    return isinstance(value, list) and all(map(is_block, value))


def _failed(code: str, message: str, details: Json) -> tuple[Json, Ending]:
    unknown = code == "OUTCOME_UNKNOWN" or "effect" in (details or {})
    return tool_error(message), Ending(error=message, unknown=unknown)
