"""One line of a run's journal. docs/journal.md says what each kind holds."""

from datetime import UTC, datetime
from typing import NamedTuple

from waystate.definition.actor import Actor
from waystate.values.strict import Json

VERSIONED = frozenset({"transition", "completed", "migrated"})
# The kinds that a run's path is read from.
MOVING = ("started", "transition", "migrated")


class Entry(NamedTuple):
    """What happened to a run. `seq` counts from 1, and `version` is the run's after it."""

    seq: int
    version: int
    kind: str
    time: float
    actor: Actor
    data: Json
    run_id: str

    @property
    def at(self) -> datetime:
        """When, in UTC."""
        return datetime.fromtimestamp(self.time, UTC)
