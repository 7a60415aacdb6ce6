"""Listening to a runtime's commits. Each listener gets a copy, since the engine keeps changing a run's state."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from waystate.definition.compiled import Definition
from waystate.engine.host import Host
from waystate.machine.entries import Entry
from waystate.machine.state import RunState


class Commit(NamedTuple):
    """A run's new entries, and its state after them."""

    id: str
    workflow: str
    state: str
    status: str
    version: int
    definition: Definition
    entries: Sequence[Entry]


def on_commit(host: Host, hear: Callable[[Commit], None]) -> Callable[[], None]:
    """Call `hear` after each commit, on the engine's thread, so it must be quick. Returns a function to stop."""

    def listener(run: RunState, definition: Definition, entries: Sequence[Entry]) -> None:
        hear(Commit(run.id, run.workflow, run.state, run.status, run.version, definition, tuple(entries)))

    return host.listen(listener)
