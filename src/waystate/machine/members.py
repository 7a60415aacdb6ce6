"""What `decide` works on: a family of runs in memory, with the entries that it has gained since its last commit."""

from collections import OrderedDict
from collections.abc import Callable, Iterable, Sequence
from enum import Enum, auto
from typing import Any, Protocol, TypeAlias, TypeVar

from waystate.definition.actor import SYSTEM, Actor, actor_json
from waystate.definition.codec import Codec
from waystate.definition.compiled import Definition, Edge, Guard
from waystate.definition.question import QUESTION, question
from waystate.machine.answers import Permit
from waystate.machine.apply import apply, begin_plainly
from waystate.machine.commands import Answer, Finish, Place
from waystate.machine.entries import Entry
from waystate.machine.node import Node
from waystate.machine.state import RunState
from waystate.values.errors import Refused, WorkError
from waystate.values.patch import Patch, shortened
from waystate.values.size import check_size
from waystate.values.strict import MAX_BYTES, Json, Path, dumps

Result = TypeVar("Result")

Line: TypeAlias = tuple[int, int, str, float, str | None, str]
"""An entry as it will be stored: seq, version, kind, time, and the actor and the data as JSON text."""

# So many operations that each fit can be spelt out together before they are measured.
_FEW = 4


def as_text(data: Json) -> str:
    """An entry's data as it is stored, or `TOO_LARGE`."""
    text = dumps(data)
    if len(text) > MAX_BYTES // 4 and len(text.encode()) > MAX_BYTES:
        size = f"{len(text.encode()) / 2**20:.1f} MB, over the limit of {MAX_BYTES // 2**20} MB"
        raise WorkError("TOO_LARGE", f"The change would take {size}. Store large data elsewhere, and its name here.")
    return text


class Driven(Enum):
    """Where a family's attempts are running."""

    HERE = auto()
    ELSEWHERE = auto()
    NOWHERE = auto()


class Source(Protocol):
    """All that a decision may ask of the world. The same answers give the same decision."""

    def read(self, id: str) -> RunState:
        """A run as it is stored, with a `seq` of 0 if there is none. It is the same object while it only grows."""

    def create(self, id: str) -> RunState:
        """An empty run, for an id that is new."""

    def shape(self, run: RunState) -> Definition:
        """The definition that the run was last executed under."""

    def code(self, workflow: str) -> Definition:
        """The loaded definition, or `UNKNOWN_WORKFLOW`."""

    def unknown(self, id: str) -> Refused:
        """The error for a run that is not there."""

    def past(self, id: str) -> Iterable[Entry]:
        """A run's stored start, transitions and migrations."""

    def entry(self, id: str, seq: int) -> Entry:
        """A stored entry."""

    @property
    def deps(self) -> Any:
        """What the runtime was given for users' code."""

    def consult(self, member: "Member", function: Callable[[], Result]) -> Result:
        """Run a function that calls users' conditions. Like a guard, those can only read."""

    def has_key(self, id: str, key: str) -> bool:
        """Whether a submit or a send with this idempotency key was committed."""

    def failed_below(self, id: str) -> Iterable[str]:
        """The descendants of a run that are stored as failed."""

    def driven(self) -> Driven:
        """Who has the family's lease."""

    def is_held_by_layout_1(self, root: str) -> bool:
        """Whether waystate 0.1.0 holds the lease. It would report a newer kind of entry as corruption."""

    def judge(
        self, member: "Member", guard: Guard, edge: Edge, facts: Json, actor: Actor, result: Finish | None
    ) -> str | None:
        """Call a user's guard. See `Member.judge`."""

    def time_of(self, member: "Member", edge: Edge) -> float | None:
        """Call the `at` function of a timer. Whatever is wrong with its answer raises a `WorkError`."""

    def warn(self, workflow: str, path: Path, problem: str) -> None:
        """A value that a caller gave will not behave the same when it is read back."""


class Member:
    """One run of a family. `definition` is its stored shape until it is `fitted` to the loaded code."""

    __slots__ = (
        *("_own", "checked", "definition", "entries", "fitted", "lines", "now"),
        *("parent", "patches", "read_at", "run", "source", "uses"),
    )
    definition: Definition

    def __init__(self, source: Source, run: RunState, parent: "Member | None" = None) -> None:
        self.source, self.run, self.parent = source, run, parent
        self.fitted: Definition | None = None
        # The time of the decision that is being made.
        self.now = 0.0
        # The family's epochs in which it was last read, and in which its attempts were last checked.
        self.read_at = self.checked = 0
        self.entries: list[Entry] = []
        self.lines: list[Line] = []
        # For those who keep drafts: what changed in the context (None) or a state's memory, and a count of `use`.
        self.patches: list[tuple[str | None, Patch]] = []
        self.uses = 0
        if run.seq:
            self.use(source.shape(run))

    def use(self, definition: Definition) -> None:
        """Go by this definition from now on."""
        self.definition, self._own = definition, ((definition, self.run),)
        self.uses += 1

    @property
    def lineage(self) -> Sequence[tuple[Definition, RunState]]:
        """The run, its parent, and so on to the root."""
        return self._own if self.parent is None else (*self._own, *self.parent.lineage)

    def add(self, entry: Entry) -> None:
        """Apply a new entry. One that is too large raises, and changes nothing."""
        run, data, entries = self.run, entry.data, self.entries
        if entry.kind == "began" and len(data) == 2 and entries and self._folds_into(entries[-1], data["task"]):
            return
        state, patch, memory = run.state, data.get("patch"), data.get("memory")
        if patch and "task" in data and "resolved" not in data:  # Only a lease's holder can be sure who reads it.
            data["patch"] = shortened(patch, run.context.root)
        if memory and state in run.memory:
            data["memory"] = shortened(memory, run.memory[state].root)
        if patch and len(patch) > _FEW:  # They may all share one large value.
            check_size(data["patch"])
        self.copy(entry)
        entries.append(entry)
        if patch:
            self.patches.append((None, patch))
        if memory:
            self.patches.append((state, memory))

    def _folds_into(self, last: Entry, task: str) -> bool:
        """The plain first attempt at a step or a call is only a mark on the entry that made its task."""
        made_it = last.kind == "called" or (last.kind == "transition" and "step" in last.data)
        if not made_it or task != str(self.run.numbered):
            return False
        last.data["began"] = True
        seq, version, kind, time, actor, text = self.lines[-1]
        self.lines[-1] = (seq, version, kind, time, actor, text[:-1] + ',"began":true}')
        begin_plainly(self.run, last)
        return True

    def copy(self, entry: Entry) -> None:
        """Apply an entry and keep its text, with nothing more made of it."""
        seq, version, kind, time, who, data, _ = entry
        text = as_text(data)
        actor = None if who is SYSTEM or who == SYSTEM else dumps(actor_json(who))
        self.lines.append((seq, version, kind, time, actor, text))
        apply(self.run, entry)

    def judge(self, guard: Guard, edge: Edge, facts: Json, actor: Actor, result: Finish | None) -> str | None:
        """Why a guard refuses, or None if it passes, on the run as it would be after `result`.

        `facts` has the move's `arguments`, if any, and which fields of them are `unset`.
        """
        return self.source.judge(self, guard, edge, facts, actor, result)

    def code(self) -> Definition:
        """The loaded definition that the run is to go by, or `UNKNOWN_WORKFLOW`."""
        run = self.run
        return question(run.input) if run.workflow == QUESTION else self.source.code(run.workflow)

    def entry(self, seq: int) -> Entry:
        """One of the run's entries, committed or not."""
        back = self.run.seq - seq
        return self.entries[-1 - back] if back < len(self.entries) else self.source.entry(self.run.id, seq)

    def past(self) -> Iterable[Entry]:
        """The run's start, transitions and migrations, with those that are not yet committed."""
        committed = self.run.seq - len(self.entries)
        return [*(entry for entry in self.source.past(self.run.id) if entry.seq <= committed), *self.entries]

    def warn(self, path: Path, problem: str) -> None:
        """Warn about a value that a caller gave. With `stored`, this makes a member a codec's `Writer`."""
        self.source.warn(self.definition.name, path, problem)

    def stored(self) -> Iterable[tuple[Codec, Json]]:
        """Nothing: what a caller gives is new, and must pass its validators now."""
        return ()


class Decision:
    """What follows from the commands since the last commit. None of it holds until all of it is committed."""

    __slots__ = ("answer", "changed", "permit", "start", "stop")

    def __init__(self) -> None:
        # The runs that have new entries.
        self.changed: dict[str, Member] = {}
        self.start: list[tuple[Member, Node]] = []
        self.stop: list[Place] = []
        # What the latest submit is told, and the latest who asked for a permit.
        self.answer: Answer | None = None
        self.permit: Permit | None = None


class Family:
    """A root and those of its descendants that were needed."""

    def __init__(self, source: Source, root: str) -> None:
        self.source, self.root = source, root
        self.members: dict[str, Member] = {}
        self.decision = Decision()
        self.now = 0.0
        self.epoch = 1
        # The runs that may have something to do, and those that have a task for the next free slot.
        self.agenda: dict[str, None] = {}
        self.crowded_out: OrderedDict[str, None] = OrderedDict()
        # For each run, how often those of its tasks have crashed that wait for a permit.
        self.suspects: dict[str, dict[Place, int]] = {}
        # Why the loaded code cannot take some run further.
        self.problem: Refused | None = None

    def refresh(self) -> None:
        """Others may have written, so each run is to be read again when it is next used."""
        self.epoch += 1

    def committed(self) -> Decision:
        """Take the decision, which now holds, and begin the next. Its members keep their `entries` for the caller."""
        decision, self.decision = self.decision, Decision()
        self.agenda.clear()
        return decision

    def forget(self) -> None:
        """The decision will not be committed."""
        if self.decision.changed:
            self.members.clear()
        self.decision, self.agenda = Decision(), {}
        self.refresh()

    def find(self, id: str) -> Member:
        """A run as it stands. Its `seq` is 0 if there is none."""
        member = self.members.get(id)
        if member is None or member.read_at != self.epoch:
            if member is None or not member.lines:
                run = self.source.read(id)
                if member is None or member.run is not run:
                    member = self.members[id] = Member(self.source, run)
            member.read_at = self.epoch
            if member.run.parent is not None:
                member.parent = self.find(member.run.parent)
        member.now = self.now
        return member

    def get(self, id: str) -> Member:
        """A run that must exist."""
        member = self.find(id)
        if not member.run.seq:
            raise self.source.unknown(id)
        return member

    def create(self, id: str, parent: Member | None = None) -> Member:
        """A run whose id is new."""
        member = self.members[id] = Member(self.source, self.source.create(id), parent)
        member.read_at, member.now = self.epoch, self.now
        return member
