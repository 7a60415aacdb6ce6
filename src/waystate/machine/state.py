"""A run as its entries leave it. `apply` changes it, `decide` reads it, and users see a frozen `Run`."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, fields

from waystate.definition.actor import SYSTEM, Actor, actor_from, actor_json
from waystate.definition.policy import Limits
from waystate.machine.entry import VERSIONED, Entry
from waystate.machine.graph import ENDED, Graph, Node
from waystate.values.merge import Writes
from waystate.values.patch import Document
from waystate.values.strict import Json

_new_entry = tuple.__new__


@dataclass(slots=True, eq=False, repr=False)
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
    parked: bool = False
    cancelled: bool = False
    error: Json = None
    # The error that will fail the run as soon as nothing is running.
    fatal: Json = None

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
    # For each action and arguments that have not yet succeeded, the task whose key they keep.
    keys: Mapping[str, str] = field(default_factory=dict)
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

    # Set while running attempts may have to merge with what was committed since they began. No snapshot holds it.
    writes: Writes | None = None

    # These are changed in place.
    context: Document = field(default_factory=lambda: Document(None))
    memory: dict[str, Document] = field(default_factory=dict)
    graph: Graph = field(default_factory=Graph)
    shown: list[Node] = field(default_factory=list)

    def entry(self, time: float, kind: str, data: Json, actor: Actor = SYSTEM) -> Entry:
        """The entry that would come next."""
        return _new_entry(Entry, (self.seq + 1, self.version + (kind in VERSIONED), kind, time, actor, data, self.id))

    @property
    def ended(self) -> bool:
        """Whether it is over for good, which a failed run is not."""
        return self.cancelled or (self.terminal and self.work is None and self.error is None)

    @property
    def status(self) -> str:
        """As `Run.status`."""
        if self.cancelled:
            return "cancelled"
        if self.error is not None:
            return "failed"
        if self.terminal and self.work is None:
            return "completed"
        graph = self.graph
        return "running" if self._stirring() or graph.running_children or graph.wakes() is not None else "waiting"

    @property
    def busy(self) -> bool:
        """Whether it or a descendant has work to do now."""
        if self.error is not None and self.failing:
            return True
        if self.graph.busy_children:
            return self.graph.running > 0 or not self.halted
        return self.error is None and not self.parked and self._stirring()

    @property
    def failing(self) -> bool:
        """Whether it is about to fail, which one that failed at a limit does again for a child's unknown outcome."""
        return self.fatal is not None and (self.error is None or supersedes(self.fatal, self.error))

    @property
    def interrupting(self) -> bool:
        """Whether an interruption is under way, so that no other work may start in it or below it."""
        move = self.move
        return move is not None and "interrupts" in move.claim and move.not_before is None and move.status != "waiting"

    @property
    def halted(self) -> bool:
        """Whether it failed during an interruption, which holds its descendants until an operator acts."""
        return self.error is not None and self.interrupting

    def _stirring(self) -> bool:
        if self.graph.active or self.fatal or self.graph.upcoming():
            return True
        first = self.move or self.work
        return self.chaining if first is None else first.status in ENDED

    def key(self, task: Node) -> str:
        """The idempotency key of a step, task or action."""
        number = task.claim.get("repeats", task.id) if task.claim else task.id
        return f"{self.nonce}{int(number):08x}"

    def snapshot(self) -> Json:
        """All of it as JSON, which shares its values and must be serialised at once."""
        stored = {key: value for key, value in _changed(self).items() if key not in ("id", "graph", "writes")}
        open_tasks = self.graph.tasks
        return stored | {
            "context": self.context.root,
            "memory": {name: document.root for name, document in self.memory.items()},
            "actor": actor_json(self.actor),
            "caller": actor_json(self.caller),
            "limits": self.limits and asdict(self.limits),
            "work": self.work and self.work.id,
            "move": self.move and self.move.id,
            "open": [_changed(task) for task in open_tasks.values()],
            "shown": [task.id if task.id in open_tasks else _changed(task) for task in self.shown],
        }

    @classmethod
    def restore(cls, id: str, stored: Json) -> "RunState":
        """The run of a snapshot."""
        tasks = {each["id"]: Node(**each) for each in stored.pop("open")}
        run = cls(id, **stored)
        run.graph.tasks = tasks
        run.context = Document(stored["context"])
        run.memory = {name: Document(value) for name, value in stored["memory"].items()}
        run.actor, run.caller = actor_from(stored["actor"]), actor_from(stored["caller"])
        run.limits = stored["limits"] and Limits(**stored["limits"])
        run.work, run.move = tasks.get(stored["work"]), tasks.get(stored["move"])
        run.shown = [tasks[each] if isinstance(each, str) else Node(**each) for each in stored["shown"]]
        run.graph.rebuild(run.updated)
        return run


def supersedes(later: Json, earlier: Json) -> bool:
    """Whether a failure must be told afresh. Whoever raised the limit would repeat an unknown outcome unawares."""
    return bool(earlier and later and (earlier["code"], later["code"]) == ("LIMIT_REACHED", "OUTCOME_UNKNOWN"))


def _changed(record: RunState | Node) -> dict[str, Json]:
    """The fields that differ from their defaults, which keeps a snapshot small. JSON makes a tuple a list."""
    return {
        name: value
        for name, default in _DEFAULTS[type(record)].items()
        if (value := getattr(record, name)) != default and not (type(default) is tuple and tuple(value) == default)
    }


_DEFAULTS = {kind: {each.name: each.default for each in fields(kind)} for kind in (RunState, Node)}
