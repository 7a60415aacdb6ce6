"""Hearing of a runtime's commits. The engine goes on changing a run's state, so what is needed of it is copied."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from waystate.definition.compiled import Definition
from waystate.engine.host import Host
from waystate.machine.entries import Entry
from waystate.machine.state import RunState


class Commit(NamedTuple):
    """A run's new entries, and how they leave it."""

    id: str
    workflow: str
    state: str
    status: str
    version: int
    definition: Definition
    entries: Sequence[Entry]


def on_commit(host: Host, hear: Callable[[Commit], None]) -> Callable[[], None]:
    """Call `hear` on the engine's thread, where it must be quick. Gives the function that stops that."""

    def listener(run: RunState, definition: Definition, entries: Sequence[Entry]) -> None:
        hear(Commit(run.id, run.workflow, run.state, run.status, run.version, definition, tuple(entries)))

    return host.listen(listener)
