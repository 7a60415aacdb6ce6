"""The machine's `Source`: how `decide` reads the store and calls users' guards and conditions."""

from collections.abc import Callable, Iterable, Sequence
from contextvars import Context, copy_context
from typing import Any, TypeVar

from waystate.definition.actor import Actor
from waystate.definition.compiled import Definition, Edge, Guard
from waystate.engine.draft.lending import Drafts
from waystate.engine.services import Services
from waystate.engine.step.running import consult, judge, time_of
from waystate.journal.holder import is_of_layout_1
from waystate.journal.replay import Journal, history, unseal
from waystate.journal.store import Append, Identity, Query, Store, Summary
from waystate.journal.summary import summary_of
from waystate.machine.commands import Finish
from waystate.machine.entries import MOVING, Entry
from waystate.machine.members import Driven, Member
from waystate.machine.state import RunState
from waystate.values.errors import Refused
from waystate.values.strict import Json, Path

Result = TypeVar("Result")


class OpenRun:
    """What the engine keeps of a run between turns: its journal, its row in the index, and its drafts."""

    __slots__ = ("_drafts", "_uses", "is_hidden", "journal", "latest", "summary")

    def __init__(self, journal: Journal) -> None:
        self.journal = journal
        self.summary: Summary | None = None
        self.is_hidden = True
        # Its latest commit from this process, so that a caller need not read back what it has just written.
        self.latest: Sequence[Entry] = ()
        self._drafts: dict[str | None, Drafts] = {}
        self._uses = 0

    def read_summary(self) -> None:
        """Learn what the index says, so as to write only what differs."""
        row = self.journal.store.row(self.journal.id) if self.journal.run.seq else None
        self.summary, self.is_hidden = row and row.summary, row is None or row.hidden

    def catch_up(self) -> bool:
        """Take in what others have appended. False means that it must be read afresh."""
        entries = self.journal.catch_up()
        if entries is None or any(entry.kind in ("started", "redefined", "migrated") for entry in entries):
            return False
        for entry in entries:
            patch = entry.data.get("patch", ())
            if any(op[0] == "text" for op in patch):  # A draft takes in only whole values.
                self._drafts.pop(None, None)
            elif patch and None in self._drafts:
                self._drafts[None].advance(patch)
            if "memory" in entry.data:
                self._drafts = {name: drafts for name, drafts in self._drafts.items() if name is None}
        if entries:
            self.read_summary()
        return True

    def keep_up(self, member: Member) -> None:
        """Bring the drafts past what has been decided."""
        if self._uses != member.uses:
            self._drafts, self._uses = {}, member.uses
        for state, patch in member.patches:
            if state in self._drafts:
                self._drafts[state].advance(patch)
        member.patches.clear()

    def drafts(self, member: Member, state: str | None) -> Drafts:
        """The drafts of the context, or of that state's memory."""
        if member.patches or self._uses != member.uses:
            self.keep_up(member)
        drafts = self._drafts.get(state)
        if drafts is None:
            codec = member.definition.context if state is None else member.definition.states[state].memory
            assert codec is not None
            drafts = self._drafts[state] = Drafts(codec)
        return drafts

    def rest(self) -> None:
        """Let go of what only parallel work needed."""
        for drafts in self._drafts.values():
            drafts.trim()

    def append(self, member: Member, stored_shapes: set[str]) -> Append:
        """A run's new entries, with all that is stored beside them."""
        run, journal, definition = member.run, self.journal, member.definition
        summary = summary_of(definition, run, self.summary, member.parent.run if member.parent else None)
        changed = None if summary is self.summary and self.is_hidden else summary
        self.summary, self.is_hidden = summary, True
        keys, shapes = [], []
        for entry in member.entries:
            if "key" in entry.data and entry.kind in ("transition", "sent"):
                keys.append(entry.data["key"])
            if "shape" in entry.data and definition.digest not in stored_shapes:
                shapes = [(definition.digest, definition.name, definition.shape)]
        after, sealed = journal.head, journal.seal(member.lines)
        identity = Identity(run.workflow, run.parent, run.root, run.labels) if sealed[0].seq == 1 else None
        snapshot = journal.snapshot(is_resting=summary.status in ("waiting", "failed"))
        return Append(run.id, after, sealed, changed, identity, snapshot, keys, shapes)


class StoredRuns:
    """The `Source` of one family. See that for what each method means."""

    def __init__(self, services: Services, driven: Callable[[], Driven] = lambda: Driven.NOWHERE) -> None:
        self._services, self._driven = services, driven
        self.open: dict[str, OpenRun] = {}
        # The context variables that the family's work runs with, if a caller has given it any.
        self.variables: Context | None = None

    def read(self, id: str) -> RunState:
        known = self.open.get(id)
        seq = 0 if known is None else known.journal.run.seq
        if known is None or not known.catch_up():
            self.open.pop(id, None)
            known = OpenRun(Journal(self._services.store, id).load())
            known.read_summary()
            self.open[id] = known
        if known.journal.run.seq != seq:
            self._services.poller.stir(known.journal.run.root)
        return known.journal.run

    def create(self, id: str) -> RunState:
        known = self.open[id] = OpenRun(Journal(self._services.store, id))
        return known.journal.run

    def shape(self, run: RunState) -> Definition:
        return self._services.catalog.shape(run)

    def code(self, workflow: str) -> Definition:
        return self._services.catalog.definition(workflow)

    def unknown(self, id: str) -> Refused:
        return self._services.unknown(id)

    def past(self, id: str) -> Iterable[Entry]:
        return history(self._services.store, id, kinds=MOVING)

    def entry(self, id: str, seq: int) -> Entry:
        return unseal(id, self._services.store.entries(id, seq - 1, 1)[0])

    @property
    def deps(self) -> Any:
        return self._services.deps

    def consult(self, member: Member, function: Callable[[], Result]) -> Result:
        with self._services.pool.aside():
            variables = copy_context() if self.variables is None else self.variables.copy()
            return variables.run(consult, self._services, member, self.open[member.run.id].drafts, function)

    def has_key(self, id: str, key: str) -> bool:
        return self._services.store.has_key(id, key)

    def failed_below(self, id: str) -> Iterable[str]:
        store = self._services.store
        root = self.open[id].journal.run.root
        failed = {row.id for row in store.rows(Query(root=root, statuses=("failed",)))} - {id}
        return [below for below in descendants(store, id) if below in failed] if failed else ()

    def driven(self) -> Driven:
        return self._driven()

    def is_held_by_layout_1(self, root: str) -> bool:
        row = self._services.store.row(root)
        return row is not None and row.holder is not None and is_of_layout_1(row.holder)

    def judge(
        self, member: Member, guard: Guard, edge: Edge, facts: Json, actor: Actor, result: Finish | None
    ) -> str | None:
        services = self._services
        given = (services, member, self.open[member.run.id].drafts, guard, edge, facts, actor, result)
        with services.pool.aside():
            # A caller's own transition is judged on that caller's thread, and with its variables.
            if self.variables is None or facts.get("via") == "caller":
                return judge(*given)
            return self.variables.copy().run(judge, *given)

    def time_of(self, member: Member, edge: Edge) -> float | None:
        with self._services.pool.aside():
            variables = copy_context() if self.variables is None else self.variables.copy()
            return variables.run(time_of, self._services, member, self.open[member.run.id].drafts, edge)

    def warn(self, workflow: str, path: Path, problem: str) -> None:
        self._services.cautions.warn(f"workflow {workflow!r}", path, problem)


def descendants(store: Store, id: str) -> list[str]:
    """A run's id, and those of all below it."""
    row = store.row(id)
    children: dict[str | None, list[str]] = {}
    for each in store.rows(Query(root=row.root)) if row else ():
        children.setdefault(each.parent, []).append(each.id)
    ids = [id]
    for parent in ids:
        ids += children.get(parent, ())
    return ids
