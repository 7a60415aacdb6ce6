"""What really happened, kept outside the store: each call, each run of a user's function, and each commit."""

from dataclasses import dataclass, field
from math import inf
from typing import Any, NamedTuple

from waystate.journal.replay import unseal
from waystate.machine.apply import apply
from waystate.machine.state import RunState

_ENDINGS = ("completed", "transition", "returned", "attempt_failed", "interrupted")


@dataclass(eq=False)
class Call:
    """One call of the public API. `result` is what it returned, unless it raised an `error` of the type `raised`."""

    verb: str
    args: tuple = ()
    options: dict = field(default_factory=dict)
    process: Any = None
    is_done: bool = False
    result: Any = None
    error: Any = None
    raised: type | None = None
    # How many entries had landed when it was made, and when it was done.
    asked: int = 0
    landed: int = 0
    entries: list = field(default_factory=list)

    def __str__(self):
        given = [*map(repr, self.args), *(f"{name}={value!r}" for name, value in self.options.items())]
        return f"{self.verb}({', '.join(each if len(each) < 100 else '…' for each in given)}) in {self.process}"

    @property
    def is_under_way(self):
        return not self.is_done and self.process.is_alive


@dataclass(eq=False)
class Effect:
    """One run of a user's function. It leaves its `mark` in the context. `attempt` is None if none had been stored."""

    mark: int
    place: tuple
    attempt: Any
    kind: str
    tag: str
    key: str
    process: Any
    policy: dict
    # Whether its function has yet to return or raise, where a scenario keeps track of that.
    is_inside: bool = False
    # It has done what must not be done twice, and its result can never be stored.
    has_paid: bool = False
    is_lost: bool = False
    has_returned: bool = False
    has_raised: bool = False
    # Of a tool: its name, and what it really got and gave.
    tool: str | None = None
    arguments: dict | None = None
    result: Any = None
    spawns: int = 0
    choice: str | None = None
    spend: float | None = None
    emits: list = field(default_factory=list)

    def __str__(self):
        return "{!r} (run {}, task {}, attempt {}, in {})".format(self.kind, *self.place, self.process)


class Landed(NamedTuple):
    """An entry, the `index`th of all, and the run as it left it. `holder` had the lease before its commit."""

    index: int
    # The index of the first entry of its commit.
    commit: int
    entry: Any
    process: Any
    holder: str | None
    # Whether it is of the past that a fork began with.
    is_copy: bool
    state: str
    status: str

    def __str__(self):
        return f"entry {self.entry.seq} ({self.entry.kind}) of run {self.entry.run_id}"


@dataclass(eq=False)
class Attempt:
    """An attempt as the journal has it. One that was dropped or is running has no `ending`.

    One that was parked `began` when it was last woken. It was `over` at the entry that last stopped it in any way.
    """

    place: tuple
    began: Landed
    # The claim of its action, if it is one.
    claim: Any
    is_call: bool
    wakes: int = 0
    ending: Landed | None = None
    over: Landed | None = None
    effects: list = field(default_factory=list)


class Takeover(NamedTuple):
    """A lease went from one process to another. `is_working` if the first had attempts running."""

    time: float
    root: str
    loser: Any
    winner: Any
    is_working: bool
    # Until when the loser had last been paused or cut off, and whether it had begun to close.
    absent_until: float
    was_closing: bool


class Ledger:
    """`runs` has every run replayed from its first entry, with no snapshot. `trace` tells it all in words."""

    def __init__(self, scheduler, processes):
        self._scheduler, self._processes = scheduler, processes
        self.calls, self.effects, self.landed, self.takeovers, self.exceptions, self.trace = [], [], [], [], [], []
        self.runs, self.journals, self.attempts, self.holders = {}, {}, {}, {}
        # What each call, question and receive gave to the function that made it.
        self.heard = []
        # When each fault of the store or pause of a process ended, and how long it may delay a takeover.
        self.disturbances = []

    def tell(self, what):
        self.trace.append((self._scheduler.now, what))

    def called(self, step, kind, tag, policy):
        """A user's function begins."""
        place = (*step._attempt.place, step.attempt)
        effect = Effect(len(self.effects), place, self.attempts.get(place), kind, tag, step.key, step.deps, policy)
        self.effects.append(effect)
        if effect.attempt is not None:
            effect.attempt.effects.append(effect)
        self.tell(f"runs {effect}, mark {effect.mark}")
        return effect

    def committed(self, process, commit):
        """Take in a commit that has landed, and give its entries."""
        first = len(self.landed)
        for append in commit.appends:
            run = self.runs.setdefault(append.id, RunState(append.id))
            entries = [unseal(append.id, sealed) for sealed in append.entries]
            is_copy = any(entry.kind == "forked" for entry in entries)
            for entry in entries:
                self._add(run, entry, process, first, is_copy)
        if commit.lease is not None:
            self.leased(commit.lease.root, commit.lease.holder, process, first)
        return self.landed[first:]

    def _add(self, run, entry, process, commit, is_copy):
        ended = run.graph.active.get(entry.data.get("task")) if entry.kind in _ENDINGS else None
        running = [(run.id, task.id, task.attempts) for task in run.graph.active.values()]
        apply(run, entry)
        run.graph.dropped.clear()
        holder = self.holders.get(run.root)
        landed = Landed(len(self.landed), commit, entry, process, holder, is_copy, run.state, run.status)
        self.landed.append(landed)
        self.journals.setdefault(run.id, []).append(landed)
        self.tell(landed)
        for place in running:
            if place[1] not in run.graph.active:
                self.attempts[place].over = landed
        if ended is not None:
            self.attempts[run.id, ended.id, ended.attempts].ending = landed
        if "woken" in entry.data:
            attempt = self.attempts[run.id, entry.data["task"], run.graph.task(entry.data["task"]).attempts]
            attempt.began, attempt.wakes = landed, attempt.wakes + 1
        elif "began" in entry.data or (entry.kind == "began" and "child" not in entry.data):
            task = run.work if entry.kind == "transition" else run.graph.task(entry.data["task"])
            place = (run.id, task.id, task.attempts)
            self.attempts[place] = Attempt(place, landed, task.claim, task.call is not None)

    def leased(self, root, holder, process, before=inf):
        """`process` has left the lease to `holder`. Entries from the index `before` on came with that."""
        earlier = self.holders.pop(root, None)
        if holder is not None:
            self.holders[root] = holder
        if earlier != holder:
            self.tell(f"{process} moves the lease of {root} from {earlier} to {holder}")
        if earlier not in (None, process.name):
            loser = self._processes[earlier]
            cut_short = (each for each in self.attempts.values() if each.ending and each.ending.index >= before)
            is_working = any(each.began.process is loser for each in (*self.running(root), *cut_short))
            facts = (is_working, loser.absent_until, loser.is_closing)
            self.takeovers.append(Takeover(self._scheduler.now, root, loser, process, *facts))

    def family(self, root):
        return [run for run in self.runs.values() if run.root == root]

    def lineage(self, run):
        """The run, its parent, and so on."""
        return [run] if run.parent is None else [run, *self.lineage(self.runs[run.parent])]

    def needed(self, run):
        """The run, and those below it that it has not gone on without."""
        tasks = (task for task in run.graph.children.values() if task.is_wanted)
        return [run, *(each for task in tasks for each in self.needed(self.runs[task.child]))]

    def running(self, root):
        """The attempts that a family's journals show as running."""
        tasks = ((run, task) for run in self.family(root) for task in run.graph.active.values())
        return [self.attempts[run.id, task.id, task.attempts] for run, task in tasks]

    def was_blamed(self, effect):
        """Whether its task has ever failed with `CRASH_LOOP`."""
        run, task, _ = effect.place
        endings = (each.entry.data for each in self.journals[run] if each.entry.kind == "interrupted")
        return any(data["task"] == task and data.get("error", {}).get("code") == "CRASH_LOOP" for data in endings)
