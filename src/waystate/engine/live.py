"""A run in memory: its journal, its definition and its drafts. It is also the scope of decisions about it."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from waystate.definition.actor import Actor
from waystate.definition.codec import Codec
from waystate.definition.compiled import Definition, Edge, Guard
from waystate.engine.draft.lending import Drafts
from waystate.engine.step.attempt import Attempt
from waystate.journal.replay import Journal, history
from waystate.journal.store import Append, Identity, Summary
from waystate.machine.commands import Command, Finish
from waystate.machine.decide import decide
from waystate.machine.entry import Entry
from waystate.machine.moves import offered
from waystate.machine.progress import due
from waystate.machine.state import RunState
from waystate.values.strict import Json, Path

if TYPE_CHECKING:
    from waystate.engine.engine import Engine


class Live:
    """`definition` is the loaded one once the run is `fitted` to it, and until then the run's stored shape."""

    definition: Definition

    def __init__(self, engine: "Engine", journal: Journal, parent: "Live | None" = None) -> None:
        self.engine, self.journal, self.run, self.parent = engine, journal, journal.run, parent
        self.now = engine.now()
        self.fitted: Definition | None = None
        # The last of its family's refreshes that it has caught up with, and that its attempts were checked after.
        self.synced = self.reconciled = 0
        self.summary: Summary | None = None
        self.entries: list[Entry] = []
        # Its latest commit from this process, so that a caller need not read back what it has just written.
        self.landed: list[Entry] = []
        self._lineage: Sequence[tuple[Definition, RunState]] = ()
        self._drafts: dict[str | None, Drafts] = {}
        if self.run.seq:
            self.use(engine.shape(self.run))

    def use(self, definition: Definition) -> None:
        """Go by this definition from now on."""
        self.definition, self._drafts = definition, {}
        self._lineage = ((definition, self.run),)

    def decide(self, command: Command) -> list[Entry]:
        """What follows from a command, now."""
        self.now = self.engine.now()
        return decide(self.definition, self.run, command, self)

    def record(self, entry: Entry) -> None:
        """Apply an entry that will be committed."""
        state, data, entries = self.run.state, entry.data, self.entries
        if entry.kind == "began" and len(data) == 2 and entries and entries[-1].kind == "transition":
            work = self.run.work
            if "step" in entries[-1].data and work is not None and work.id == data["task"]:
                self.journal.mark_begun(entries[-1])
                return
        self.journal.record(entry)
        entries.append(entry)
        if "patch" in data and None in self._drafts:
            self._drafts[None].advance(data["patch"])
        if "memory" in data and state in self._drafts:
            self._drafts[state].advance(data["memory"])

    def catch_up(self) -> bool:
        """Take in what others have appended. False means that it must be loaded afresh."""
        entries = self.journal.catch_up()
        if entries is None or any(entry.kind in ("started", "redefined", "migrated") for entry in entries):
            return False
        for entry in entries:
            if "patch" in entry.data and None in self._drafts:
                self._drafts[None].advance(entry.data["patch"])
            if "memory" in entry.data:
                self._drafts = {name: drafts for name, drafts in self._drafts.items() if name is None}
        if entries:
            self.read_summary()
        return True

    def read_summary(self) -> None:
        """Learn what the index says, so as to write only what differs."""
        row = self.engine.store.row(self.run.id) if self.run.seq else None
        self.summary = row and row.summary

    def drafts(self, state: str | None) -> Drafts:
        """Those of the context, or of a state's memory."""
        drafts = self._drafts.get(state)
        if drafts is None:
            codec = self.definition.context if state is None else self.definition.states[state].memory
            assert codec is not None
            drafts = self._drafts[state] = Drafts(codec)
        return drafts

    def rest(self) -> None:
        """Let go of what only parallel work needed."""
        for drafts in self._drafts.values():
            drafts.trim()

    def append(self) -> Append:
        """Its recorded entries, with all that is stored beside them."""
        run, journal, definition = self.run, self.journal, self.definition
        state, is_root = definition.states.get(run.state), run.parent is None
        awaiting = None
        if state is not None and state.asks_human and any(edge.human for edge in offered(state, run)):
            # A loop of steps that a person may interrupt keeps its first time, or each turn would rewrite the index.
            before = self.summary
            awaiting = (before and before.status == run.status == "running" and before.awaiting) or run.entered
        ready, time = (run.busy, due(definition, run)) if is_root else (False, None)
        summary = (run.revision, run.state, run.status, awaiting, ready, time)
        changed = None
        if summary != self.summary:
            changed = self.summary = Summary(*summary)
        keys, shapes = [], []
        for entry in self.entries:
            if "key" in entry.data and entry.kind == "transition":
                keys.append(entry.data["key"])
            if "shape" in entry.data and definition.digest not in self.engine.stored_shapes:
                shapes = [(definition.digest, definition.name, definition.shape)]
        after, sealed = journal.head, journal.seal()
        identity = Identity(run.workflow, run.parent, run.root, run.labels) if sealed[0].seq == 1 else None
        return Append(run.id, after, sealed, changed, identity, journal.snapshot(), keys, shapes)

    @property
    def lineage(self) -> Sequence[tuple[Definition, RunState]]:
        """The run and its ancestors."""
        return self._lineage if self.parent is None else (*self._lineage, *self.parent.lineage)

    def judge(self, guard: Guard, edge: Edge, facts: Json, actor: Actor, result: Finish | None) -> str | None:
        """Why a guard refuses, or None."""
        return Attempt.judge(self, guard, edge, facts, actor, result)

    def warn(self, path: Path, problem: str) -> None:
        """A value that a caller gave it will not behave the same when it is read back."""
        self.engine.cautions.warn(f"workflow {self.definition.name!r}", path, problem)

    def stored(self) -> Iterable[tuple[Codec, Json]]:
        """Nothing: what a caller gives is new, and must pass its validators now."""
        return ()

    def past(self) -> Iterable[Entry]:
        """The run's start, transitions and migrations."""
        stored = history(self.engine.store, self.run.id, kinds=("started", "transition", "migrated"))
        return [*(entry for entry in stored if entry.seq <= self.run.seq - len(self.entries)), *self.entries]

    def may_risk(self) -> bool:
        """Whether a task that crashed twice may start now."""
        return self.engine.risk(self.run.root)
