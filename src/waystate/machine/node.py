"""One task of a run, as the machine sees it."""

from collections.abc import Sequence
from dataclasses import dataclass

from waystate.machine.failures import is_fatal
from waystate.values.strict import Json

ENDED = frozenset({"completed", "failed", "skipped", "cancelled"})


@dataclass(slots=True, eq=False, repr=False)
class Node:
    """A task as the journal leaves it. A state's step and a claimed action are the roots of their spawns."""

    id: str
    name: str = ""
    status: str = "pending"
    description: str | None = None
    work: str | None = None
    workflow: str | None = None
    parent: str | None = None
    # Whether it belongs to a claimed action, not to the state's step.
    moving: bool = False
    after: Sequence[str] = ()
    args: Sequence[Json] = ()
    # The paths in `args` of the fields that were left to their defaults.
    unset: Sequence[Json] = ()
    # Where in `args` the output of which task goes.
    refs: Sequence[tuple[Json, str]] = ()
    priority: float = 0
    optional: bool = False
    # Whether it only keeps the books, so that no limit applies to it and `run.tasks` leaves it out.
    internal: bool = False
    spawned: Sequence[str] = ()
    returned: bool = False
    output: Json = None
    error: Json = None
    attempts: int = 0
    failures: int = 0
    fallbacks: int = 0
    crashes: int = 0
    counted: bool = False
    not_before: float | None = None
    reserved: float = 0.0
    # Whether its running attempt must finish before anything interrupts it.
    fragile: bool = False
    # Whether it is an action that may run again. Every other fragile attempt must not.
    repeatable: bool = False
    # Whether its running attempt is one of several that have crashed before.
    shared: bool = False
    child: str | None = None
    timeout: float | None = None
    report: Json = None
    began: float | None = None
    ended: float | None = None
    held: str | None = None
    claim: Json = None

    @property
    def fails(self) -> bool:
        """Whether it failed in a way that its spawner must share."""
        return self.status == "failed" and (not self.optional or is_fatal(self.error))

    @property
    def is_wanted(self) -> bool:
        """Whether the run has not gone on without it."""
        return self.fails or self.status not in ("failed", "cancelled")

    @property
    def satisfies(self) -> bool:
        """Whether it ended in a way that lets its dependents run."""
        return self.status == "completed" or (self.optional and self.status in ("failed", "skipped") and not self.fails)
