"""A run as its entries leave it. `apply` changes it, `decide` reads it, and users see a frozen `Run`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, TypeAlias, get_args

from waystate.definition.actor import SYSTEM, Actor
from waystate.definition.policy import Limits
from waystate.machine.failures import supersedes
from waystate.machine.graph import Graph
from waystate.machine.node import ENDED, Node
from waystate.machine.tool_history import History
from waystate.values.merge import Writes
from waystate.values.patch import Document
from waystate.values.strict import Json, fingerprint

RunStatus: TypeAlias = Literal["running", "waiting", "completed", "failed", "cancelled"]
STATUSES: tuple[RunStatus, ...] = get_args(RunStatus)
# A failed run has not ended, since it can be retried.
OPEN_STATUSES, ENDED_STATUSES = ("running", "waiting", "failed"), ("completed", "cancelled")


@dataclass(slots=True, weakref_slot=True, eq=False, repr=False)
class RunState:
    """Its lists and dicts are replaced, never changed, so that attempts and views can share them."""

    id: str
    seq: int = 0
    version: int = 0
    workflow: str = ""
    revision: int = 1
    shape: str = ""
    # The validators that its context and memories have passed, by name.
    validators: Sequence[str] = ()
    nonce: str = ""
    fingerprint: str = ""
    input: Json = None
    # The data of its first entry, or the text of that. No snapshot holds it.
    opening: Json = None
    labels: Mapping[str, str] = field(default_factory=dict)
    parent: str | None = None
    parent_task: str | None = None
    root: str = ""
    created: float = 0.0
    updated: float = 0.0
    deadline: float | None = None
    expires: float | None = None
    evidence: Sequence[Json] = ()
    # How many of the latest versions are migrations, which make no caller's `expected_version` stale.
    migrations: int = 0
    # A fork stands still until it is resumed.
    parked: bool = False
    # Whether its work stands still because an ancestor is `halted`.
    held: bool = False
    cancelled: bool = False
    error: Json = None
    # The error that will fail the run as soon as nothing is running.
    fatal: Json = None
    # Those that wait, oldest first: the `seq`, `time`, `actor`, `name` and `arguments` of each.
    messages: Sequence[Json] = ()

    # This visit to this state.
    state: str = ""
    entered: float = 0.0
    entered_by: Sequence[str] = ()
    arguments: Json = None
    # The paths of the fields of those arguments that the caller left to their defaults.
    unset: Sequence[Json] = ()
    actor: Actor = SYSTEM
    caught: Json = None
    terminal: bool = False
    stepped: bool = False
    chaining: bool = False
    stalled: Json = None
    timers: Mapping[str, float | None] = field(default_factory=dict)
    # The timers whose functions have yet to give their times.
    undated: Sequence[str] = ()
    # For each action and arguments that have not yet succeeded, the task whose key they keep.
    keys: Mapping[str, str] = field(default_factory=dict)
    # For the `call_id` of each permit that a person has been asked about, its task.
    permits: Mapping[str, str] = field(default_factory=dict)
    work: Node | None = None
    move: Node | None = None

    # Over its life, children included.
    caller: Actor = SYSTEM
    limits: Limits | None = None
    numbered: int = 0
    steps: int = 0
    tasks: int = 0
    transitions: int = 0
    spent: float = 0.0
    spenders: Sequence[str] = ()
    # Limits on steps and tasks count from `since`, which has both totals as of the latest of its `resets`.
    resets: int = 0
    since: Sequence[int] = (0, 0)
    chained: int = 0
    shown_root: str | None = None
    called_root: str | None = None

    # Set while running attempts may have to merge with what was committed since they began. No snapshot holds it.
    writes: Writes | None = None

    # These are changed in place.
    context: Document = field(default_factory=lambda: Document(None))
    memory: dict[str, Document] = field(default_factory=dict)
    graph: Graph = field(default_factory=Graph)
    # The calls of the latest state that made any, which outlive its work.
    called: list[Node] = field(default_factory=list)
    tools: History | None = None

    @property
    def shown(self) -> list[Node]:
        """The tasks of the latest state that spawned any."""
        return self.graph.shown

    @property
    def ended(self) -> bool:
        """Whether it is over for good, which a failed run is not."""
        return self.cancelled or (self.terminal and self.work is None and self.error is None)

    @property
    def status(self) -> RunStatus:
        """As `Run.status`."""
        if self.cancelled:
            return "cancelled"
        if self.error is not None:
            return "failed"
        if self.terminal and self.work is None:
            return "completed"
        return "running" if not self.held and self.has_work else "waiting"

    @property
    def has_work(self) -> bool:
        """Whether it or a child would go on with no caller, now or after a back-off."""
        graph = self.graph
        return bool(graph.active or self._stirring() or graph.running_children) or graph.wakes() is not None

    @property
    def busy(self) -> bool:
        """Whether it or a descendant has work to do now. One that is held has, as soon as it is driven again."""
        if self.error is not None and self.failing:
            return True
        if self.graph.busy_children:
            return self.graph.running > 0 or not self.halted
        return self.error is None and not self.parked and (self.held or self._stirring())

    @property
    def failing(self) -> bool:
        """Whether it is about to fail. A run that failed at a limit fails again for a child's unknown outcome."""
        return self.fatal is not None and (self.error is None or supersedes(self.fatal, self.error))

    @property
    def interrupting(self) -> bool:
        """Whether an interruption is under way, so that no other work may start in it or below it."""
        move = self.move
        return move is not None and "interrupts" in move.claim and move.not_before is None and move.status != "waiting"

    @property
    def halted(self) -> bool:
        """Whether it failed during an interruption. Its descendants then start no work until an operator acts."""
        return self.error is not None and self.interrupting

    @property
    def notifying(self) -> bool:
        """Whether its claim is a notification: the action of a timer that stays put. That holds up no decision."""
        return self.move is not None and self.move.claim["via"] == "timer" and "interrupts" not in self.move.claim

    def _stirring(self) -> bool:
        if self.graph.active or self.fatal or self.undated or self.graph.upcoming():
            return True
        first = self.move or self.work
        return self.chaining if first is None else first.status in ENDED

    def reset_limits(self) -> None:
        """Limits on steps and tasks count from now."""
        self.since, self.chained = (self.steps, self.tasks), 0
        self.resets += 1

    def key(self, task: Node) -> str:
        """The idempotency key of a step, task, action or call."""
        if task.call is not None:
            return fingerprint([self.key(self.graph.task(task.parent or "")), task.call])
        number = task.claim.get("repeats", task.id) if task.claim else task.id
        return f"{self.nonce}{int(number):08x}"
