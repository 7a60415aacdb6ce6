"""Reading the transitions that a call caused, and the content blocks that their tools returned.

These functions block.
"""

from collections.abc import Iterable
from itertools import dropwhile

from waystate import Entry, Run
from waystate.engine.host import Host
from waystate.journal.replay import unseal
from waystate.values.strict import Json


def latest_moves(host: Host, run: Run, count: int) -> list[Entry]:
    """A run's latest `count` transitions, oldest first."""
    committed = host.latest_commit(run.id)
    known = (
        [each for each in committed if each.kind == "transition"] if committed and committed[-1].seq == run.seq else []
    )
    if len(known) >= count:
        return known[len(known) - count :]
    stored = host.store.entries(run.id, 0, count, ("transition",), run.seq + 1)
    return [unseal(run.id, each) for each in stored]


def own_moves(host: Host, run: Run, version: int, key: str | None = None) -> list[Entry]:
    """The transition that a caller took after `version`, or the one with `key`, and the automatic ones after it."""
    moves = [each for each in latest_moves(host, run, run.version - version) if each.version > version]
    if key is not None:
        moves = list(dropwhile(lambda each: each.data.get("key") != key, moves))
    # Only one caller's move can follow a version, so the first is this one's, and the second another's.
    callers = (at for at, each in enumerate(moves) if each.data["via"] == "caller")
    first, second = next(callers, len(moves)), next(callers, len(moves))
    return moves[first:second]


def blocks_of(moves: Iterable[Entry]) -> list[Json]:
    """The content blocks that these transitions' `mcp` executors returned besides their output."""
    return [block for each in moves for block in each.data.get("notes", {}).get("content", ())]
