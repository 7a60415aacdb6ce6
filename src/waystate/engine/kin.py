"""The runs of one family in memory, and what an entry in one of them means for the others."""

from typing import TYPE_CHECKING

from waystate.definition.actor import SYSTEM
from waystate.definition.codec.writer import writing
from waystate.definition.compiled import Definition
from waystate.engine.live import Live
from waystate.journal.replay import Journal
from waystate.machine.commands import Cancel, Command, Fail, Note, Refit, Report, Resolve, Revive, Start
from waystate.machine.decide import decide
from waystate.machine.entry import Entry
from waystate.machine.graph import Node
from waystate.machine.results import awaiting
from waystate.values.errors import Refused, WaystateError, WorkError

if TYPE_CHECKING:
    from waystate.engine.engine import Engine

_DEEPEST = 100


class Kin:
    """A root and those of its descendants that were needed. Only the holder of the family's lock uses it."""

    def __init__(self, engine: "Engine", root: str) -> None:
        self.engine, self.root = engine, root
        self.lives: dict[str, Live] = {}
        self.epoch = 1
        # Since the last commit: the runs with new entries, and the tasks whose attempts must start or stop.
        self.touched: dict[str, Live] = {}
        self.starting: list[tuple[Live, Node]] = []
        self.stopping: list[tuple[str, str]] = []
        # The runs that may have something to do.
        self.agenda: dict[str, None] = {}

    def refresh(self) -> None:
        """Others may have written, so each run is to catch up when it is next used."""
        self.epoch += 1

    def forget(self) -> None:
        """What was recorded will not be committed."""
        if self.touched:
            self.lives.clear()
        self.touched, self.starting, self.stopping, self.agenda = {}, [], [], {}
        self.refresh()

    def find(self, id: str) -> Live:
        """A run as it stands. Its `seq` is 0 if there is none."""
        live = self.lives.get(id)
        if live is not None and live.synced == self.epoch:
            return live
        if live is None or not (live.entries or live.catch_up()):
            live = self.lives[id] = Live(self.engine, Journal(self.engine.store, id).load())
            live.read_summary()
        live.synced = self.epoch
        if live.run.parent is not None:
            live.parent = self.find(live.run.parent)
        return live

    def get(self, id: str) -> Live:
        """A run that must exist."""
        live = self.find(id)
        if not live.run.seq:
            raise self.engine.unknown(id)
        return live

    def blank(self, id: str, parent: Live | None = None) -> Live:
        """A run whose id is new."""
        live = self.lives[id] = Live(self.engine, Journal(self.engine.store, id), parent)
        live.synced = self.epoch
        return live

    def fit(self, live: Live, code: Definition | None = None) -> None:
        """Bring it under the loaded definition, or raise."""
        if code is None:
            code = self.engine.workflows.get(live.run.workflow) or self.engine.definition(live.run.workflow)
        if live.fitted is code:
            return
        live.now = self.engine.now()
        entries = decide(code, live.run, Refit(), live)
        if not live.run.ended:
            live.use(code)
        try:
            self.record(live, entries)
        except WorkError as error:
            self.forget()
            raise Refused("DEFINITION_CHANGED", f"Run {live.run.id} cannot be migrated. {error.message}") from None
        live.fitted = code
        if entries:
            live.use(code)

    def do(self, live: Live, command: Command) -> list[Entry]:
        """Decide and record."""
        entries = live.decide(command)
        if entries:
            self.record(live, entries)
        return entries

    def start(self, live: Live, definition: Definition, command: Start) -> None:
        """Create a run, unless it exists with this input."""
        if not live.run.seq:
            live.use(definition)
            live.fitted = definition
        live.now = self.engine.now()
        with writing(live):
            entries = decide(definition, live.run, command, live)
        self.record(live, entries)

    def record(self, live: Live, entries: list[Entry], report: bool = True) -> None:
        """Apply entries to their run, and carry what follows to its children and, with `report`, its parent."""
        run = live.run
        for entry in entries:
            known = run.id in self.touched
            self.touched[run.id] = live  # First, so that an interruption in the middle is undone too.
            try:
                live.record(entry)
            except WorkError:
                if not known:
                    del self.touched[run.id]
                raise
            self.agenda[run.id] = None
            if entry.kind == "began":
                task = run.graph.tasks[entry.data["task"]]
                if task.workflow is None:
                    self.starting.append((live, task))
                else:
                    self._raise_child(live, task)
            while run.graph.dropped:
                self._drop(live, run.graph.dropped.pop())
        if report and entries and live.parent is not None:
            self._report(live)

    def note(self, live: Live, note: Note) -> None:
        """Record it. What a child spends counts for its ancestors, even those that have gone on without it."""
        before = live.run.spent
        self.do(live, note)
        cost = round(live.run.spent - before, 12)
        while cost and (parent := live.parent) is not None and parent.run.seq:
            if awaiting(parent.run, live.run) is None:
                data = {"task": live.run.parent_task, "name": live.run.workflow, "attempt": 0, "cost": cost}
                self.do(parent, Note("spent", data | {"work": live.run.workflow}))
            live = parent

    def _report(self, child: Live) -> None:
        parent, task = child.parent, child.run.parent_task or ""
        assert parent is not None
        before = parent.run.seq
        try:
            while before and (entries := parent.decide(Report(child.definition, child.run))):
                self.record(parent, entries, report=False)
        except WorkError as error:  # Its final context is too large to be an output.
            self.do(parent, Fail(task, parent.run.graph.tasks[task].attempts, error))
        # Only now, or the grandparent would hear that the child has stopped before it hears why.
        if parent.run.seq != before and parent.parent is not None:
            self._report(parent)

    def _raise_child(self, parent: Live, task: Node) -> None:
        assert task.child is not None and task.workflow is not None
        try:
            if task.report is not None:
                self._report(self.get(task.child))
                return
            if len(parent.lineage) >= _DEEPEST:
                raise WorkError("TOO_LARGE", f"Child runs nest at most {_DEEPEST} deep.")
            run, definition = parent.run, self.engine.definition(task.workflow)
            given = run.graph.inputs(task)[0]
            start = Start(given, run.actor, self.engine.nonce(), run.labels, None, (run, task.id), task.timeout)
            self.start(self.blank(task.child, parent), definition, start._replace(checked=not task.refs))
        except (Refused, WorkError) as error:
            self.do(parent, Fail(task.id, task.attempts, WorkError(error.code, error.message)))

    def _drop(self, parent: Live, task: Node) -> None:
        if task.child is None:
            self.stopping.append((parent.run.id, task.id))
            return
        child = self.find(task.child)
        if not child.run.seq or child.run.ended:
            return
        if child.run.error is None or parent.run.cancelled:
            self.do(child, Cancel(SYSTEM))
            return
        # A child that failed stays for inspection. Nothing leads to its open children any more, so those end.
        for below in list(child.run.graph.children.values()):
            self._drop(child, below)

    def revive(self, live: Live, command: Revive | Resolve) -> None:
        """Revive it, with the children of the tasks that this reopens.

        That happens now, not when those tasks begin: by then a child may have failed anew, on an unknown outcome.
        """
        failed = [task for task in live.run.graph.children.values() if task.status == "failed"]
        self.do(live, command)
        for task in () if live.run.interrupting else failed:  # An interruption is about to drop them.
            if task.status == "pending" and (child := self.find(task.child or "")).run.error is not None:
                self.revive(child, Revive(SYSTEM))

    def revive_ancestors(self, live: Live, command: Revive) -> None:
        """Reopen the tasks above a child that was revived."""
        while live.parent is not None:
            parent, task = live.parent, live.parent.run.graph.tasks.get(live.run.parent_task or "")
            if task is None or task.child != live.run.id or (task.status in ("failed", "cancelled") and not task.fails):
                raise Refused(
                    "RUN_ENDED", f"Run {parent.run.id} has gone on without its child. Fork the child instead."
                )
            if task.fails:
                self.do(parent, command._replace(task=task.id))
            live = parent

    def problem(self, live: Live) -> WaystateError | None:
        """Fit it, or say why this process cannot act on it."""
        try:
            self.fit(live)
        except Refused as error:
            return error
        return None
