"""The one engine: a turn takes in commands and results, goes as far as it can, commits, and starts what began.

A run and its descendants are a family, with one lock in this process and one lease in the store. Any thread may take
a turn, and results that arrive during one share the commit of the next.
"""

from collections import OrderedDict, deque
from collections.abc import Callable
from threading import Condition, Lock
from typing import TYPE_CHECKING, Any, TypeAlias

from waystate.engine.kin import Kin
from waystate.engine.launch import launch
from waystate.engine.live import Live
from waystate.engine.step.attempt import Attempt, Emitted
from waystate.engine.threads import log
from waystate.journal.holder import is_dead
from waystate.journal.store import Commit, Conflict, Lease, LeaseLost
from waystate.machine.budget import crowded
from waystate.machine.commands import Advance, Fail, Finish, Interrupt, Note
from waystate.values.errors import StoreError, WaystateError, WorkError

if TYPE_CHECKING:
    from contextvars import Context

    from waystate.engine.drive import Drive
    from waystate.engine.engine import Engine

Letter: TypeAlias = tuple[Attempt, Finish | Fail | Interrupt | Note | Emitted]

_BEGIN, _SETTLE = Advance(begin=True), Advance(begin=False)
_BATCH_BYTES = 2**19


class Family:
    """It holds the lease exactly while it has attempts running."""

    def __init__(self, engine: "Engine", root: str) -> None:
        self.engine, self.root = engine, root
        self.kin = Kin(engine, root)
        self.lock = Lock()
        self.inbox: deque[Letter] = deque()
        self.attempts: dict[tuple[str, str], Attempt] = {}
        self.held = False
        # Whether another live process held the lease at the last look.
        self.foreign = False
        # Start nothing new, so that the lease is soon given up.
        self.yielding = False
        # The caller who stays until it rests, whether that thread is free for a lone step, and the step it is to run.
        self.host: Drive | None = None
        self.host_free = False
        self.handed: Attempt | None = None
        self.variables: Context | None = None
        # Why this process cannot take some run further, and why the last turn could not be stored.
        self.problem: WaystateError | None = None
        self.fault: Exception | None = None
        self.due: float | None = None
        self.seq = self.turns = self.waiters = 0
        self.poked = False
        self.turned = Condition(Lock())
        self._blocked: OrderedDict[str, None] = OrderedDict()
        self._taken: list[Letter] = []
        self._closed: list[Attempt] = []
        self._holder: str | None = None
        self._keeping = Lease(root, engine.holder, engine.holder)
        self._crashed = True
        # The last turn failed, so the next must look afresh: its commit may even have landed.
        self._undone = False

    def turn(self, act: Callable[[], Any] | None = None, drive: "Drive | None" = None, refresh: bool = True) -> Any:
        """Do `act` and all that follows, in one commit. For a `drive` that goes on, take the lease too."""
        try:
            with self.lock:
                return self._turn(act, drive, refresh)
        finally:
            if self.inbox and self.fault is None:
                self.engine.pool.submit(self.pump)

    def bring(self, drive: "Drive", letter: Letter) -> None:
        """The host returns with the result of the step that it ran."""
        with self.lock:
            self.inbox.append(letter)
            self.host_free = True
            self._turn(None, drive, not self.held)
        if self.inbox:
            self.engine.pool.submit(self.pump)

    def pump(self, patiently: bool = False) -> None:
        """Take turns while there is mail. Unless `patiently`, leave that to a thread that is already at it."""
        while self.inbox and self.lock.acquire(patiently):
            try:
                self._turn(None, None, not self.held)
            except Exception as error:
                self._report_fault(error)
                return
            finally:
                self.lock.release()
            patiently = False

    def poke(self) -> None:
        """Look at the clock, the lease and what others wrote."""
        try:
            self.turn(self._check_lease)
        except Exception as error:
            self._report_fault(error)
        finally:
            self.poked = False

    def hand_back(self) -> None:
        """Give up the running attempts and the lease. This is no crash, so it counts against no task."""

        def let_go() -> None:
            finished = {attempt for attempt, letter in self.inbox if isinstance(letter, Finish | Fail)}
            for key, attempt in list(self.attempts.items()):
                if attempt not in finished:
                    attempt.cancel()
                    del self.attempts[key]

        with self.lock:
            self.yielding, self._crashed, self.handed = True, False, None
            try:
                self.kin.forget()
                row = self.engine.store.row(self.root)
                if row is not None and row.holder == self.engine.holder:
                    self.held = True
                    self._turn(let_go, None, True)
            except StoreError as error:
                log().error("Run %s could not be handed back, and will count as crashed. %s", self.root, error)
            finally:
                self._lose()
                self.yielding, self._crashed = False, True
                self._notify()

    def wait(self, turns: int, seconds: float | None) -> None:
        """Until there has been a turn since that count."""
        with self.turned:
            self.waiters += 1
            try:
                if self.turns == turns:
                    self.turned.wait(seconds)
            finally:
                self.waiters -= 1

    def obtainable(self) -> bool:
        """Whether the lease is ours or can be."""
        if self.held:
            return True
        live = self.kin.touched.get(self.root)
        row = None if live and live.entries[0].seq == 1 else self.engine.store.row(self.root)
        holder = self._holder = row and row.holder
        self.foreign = bool(row and holder and holder != self.engine.holder and not row.expired and not is_dead(holder))
        return not self.foreign

    def _turn(self, act: Callable[[], Any] | None, drive: "Drive | None", refresh: bool) -> Any:
        kin = self.kin
        while True:
            try:
                refresh = refresh or self._undone
                if refresh:
                    kin.refresh()
                result = None if act is None else act()
                if self.inbox:
                    self._read_mail()
                driving = self.held or (drive is not None and drive.going and self.obtainable())
                if driving:
                    if refresh:
                        kin.agenda[self.root] = self.problem = None
                        if drive is not None:
                            kin.agenda[drive.id] = None
                        for id, _ in self.attempts:  # Another process may have ended a child that is running here.
                            kin.agenda[id] = None
                    self._advance()
                self._commit(driving)
                self._undone = False
                break
            except BaseException as error:
                self.inbox.extendleft(reversed(self._taken))
                self.attempts.update((attempt.place, attempt) for attempt in self._closed)
                self._taken, self._closed, self._undone = [], [], True
                kin.forget()
                if isinstance(error, LeaseLost):
                    self._lose()
                elif not isinstance(error, Conflict):
                    raise
        if driving and drive is not None and drive.going and self.host is None:
            self.host, self.host_free, self.variables = drive, True, drive.variables
        self._follow_through()
        return result

    def _read_mail(self) -> None:
        batches: dict[Attempt, tuple[list[Any], list[int]]] = {}
        for _ in range(len(self.inbox)):
            attempt, letter = pair = self.inbox.popleft()
            self._taken.append(pair)
            if type(letter) is Emitted:
                items, size = batches.setdefault(attempt, ([], [0]))
                items.append(letter.data)
                size[0] += letter.size
                if size[0] > _BATCH_BYTES:
                    self._emitted(attempt, batches.pop(attempt)[0])
                continue
            if attempt in batches:
                self._emitted(attempt, batches.pop(attempt)[0])
            if type(letter) is Note:
                self._note(attempt, letter)
            elif self.attempts.get(attempt.place) is attempt:
                self._closed.append(self.attempts.pop(attempt.place))
                self._result(attempt, letter)
        for attempt, (items, _) in batches.items():
            self._emitted(attempt, items)

    def _emitted(self, attempt: Attempt, items: list[Any]) -> None:
        data = {"task": attempt.place[1], "name": attempt.name, "attempt": attempt.number, "items": items}
        self._note(attempt, Note("emitted", data))

    def _note(self, attempt: Attempt, note: Note) -> None:
        live = self.kin.find(attempt.run.id)
        if live.run.nonce == attempt.run.nonce and not attempt.fenced:
            self.kin.note(live, note)

    def _result(self, attempt: Attempt, result: Any) -> None:
        kin = self.kin
        live = kin.find(attempt.run.id)
        if live.fitted is None:  # Loaded afresh. The result is judged by the code that produced it.
            if live.run.shape != attempt.definition.digest or attempt.place[1] not in live.run.graph.active:
                return
            live.use(attempt.definition)
            live.fitted = attempt.definition
        if type(result) is Interrupt:
            self.yielding = True
            if result.task not in live.run.graph.active:
                return
        try:
            kin.do(live, result)
        except WorkError as error:
            kin.do(live, Fail(result.task, attempt.number, error, returned=type(result) is Finish))

    def _advance(self) -> None:
        kin, blocked = self.kin, self._blocked
        command = _SETTLE if self.yielding or self.engine.closing else _BEGIN
        while True:
            while kin.agenda:
                self._advance_run(kin.find(next(iter(kin.agenda))), command)
            if not blocked:
                return
            root = kin.find(self.root)
            for _ in range(len(blocked)) if root.run.seq and not crowded(root) else ():
                self._advance_run(kin.find(blocked.popitem(last=False)[0]), command)
                if kin.agenda:
                    break
            if not kin.agenda:
                return

    def _advance_run(self, live: Live, command: Advance) -> None:
        kin, run = self.kin, live.run
        if live.reconciled != kin.epoch:
            self._reconcile(live)
        if live.fitted is not None and run.seq:
            while entries := live.decide(command):
                try:
                    kin.record(live, entries)
                except WorkError as error:
                    raise StoreError(error.code, f"Run {run.id} cannot go on. {error.message}") from None
            if run.parent is not None and run.graph.upcoming(live.now) is not None:
                self._blocked[run.id] = None
        kin.agenda.pop(run.id, None)

    def _reconcile(self, live: Live) -> None:
        """Make the journal's running attempts and this process's agree, and find the children that have work."""
        kin, run, graph = self.kin, live.run, live.run.graph
        live.reconciled = kin.epoch
        for (id, number), attempt in list(self.attempts.items()):
            if id == run.id and (number not in graph.active or graph.active[number].attempts != attempt.number):
                attempt.cancel()
                del self.attempts[id, number]
        if run.seq and not run.ended and not (live.fitted and graph.active) and (problem := kin.problem(live)):
            self.problem, live.fitted = problem, None
        if live.fitted is not None:
            begun = {task.id for other, task in kin.starting if other is live}
            for task in list(graph.active):
                if (run.id, task) not in self.attempts and task not in begun and task in graph.active:
                    kin.do(live, Interrupt(task, self._crashed))
        now, first = self.engine.now(), graph.children_due()
        overdue = () if first is None or first > now else graph.children.values()
        for each in (*graph.busy_children.values(), *(each for each in overdue if _is_due(each.report["due"], now))):
            kin.agenda[each.child or ""] = None

    def _commit(self, driving: bool) -> None:
        kin, engine = self.kin, self.engine
        if kin.stopping:
            self._closed += [self.attempts.pop(key) for key in kin.stopping if key in self.attempts]
        if kin.starting and (kin.stopping or len(kin.starting) > 1):
            kin.starting = [(live, task) for live, task in kin.starting if task.id in live.run.graph.active]
        lease, keep = None, bool(self.attempts or kin.starting)
        if self.held:
            lease = self._keeping if keep else Lease(self.root, engine.holder, None)
        elif driving and (keep or self._holder is not None or kin.touched):
            lease = Lease(self.root, self._holder, engine.holder if keep else None, engine.lease if keep else None)
        if kin.touched or (lease is not None and not (self.held and keep)):
            appends = [*map(Live.append, kin.touched.values())]
            engine.store.commit(Commit(appends, lease))
            for append in appends:
                if append.shapes:
                    engine.stored_shapes.add(append.shapes[0][0])
        self.yielding = self.yielding and keep
        if keep != self.held:
            self.held = keep
            engine.keep(self, keep)

    def _follow_through(self) -> None:
        """Do what the commit has made safe to do."""
        kin, engine = self.kin, self.engine
        touched, starting, closed, stopping = kin.touched, kin.starting, self._closed, kin.stopping
        kin.touched, kin.starting, kin.stopping, self._taken, self._closed, self.fault = {}, [], [], [], [], None
        kin.agenda.clear()
        for attempt in closed:
            if stopping and attempt.place in stopping:
                attempt.cancel()
            attempt.committed()
        for live in touched.values():
            live.landed, live.entries = live.entries, []
        fresh = []
        for live, task in starting:
            fresh.append(attempt := Attempt.at(self, live, task))
            self.attempts[attempt.place] = attempt
        if engine.risking == self.root and not any(_is_suspect(attempt) for attempt in self.attempts.values()):
            engine.risking = None
        root = kin.lives.get(self.root)
        if root is not None and root.summary is not None:
            self.due, self.seq = root.summary.due, root.run.seq
        for live in touched.values():
            engine.announce(live, live.landed)
            if live.parent is not None and live.run.ended:
                kin.lives.pop(live.run.id, None)
            elif not self.held:
                live.rest()
        for attempt in fresh:
            launch(self, attempt)
        self._notify()

    def _notify(self) -> None:
        self.turns += 1
        # While work is running, a host that only waits for it to rest has nothing to learn from a turn.
        idle = self.held and self.host_free and self.fault is None and self.host is not None and self.host.dozing
        if self.waiters > idle:
            with self.turned:
                self.turned.notify_all()

    def _check_lease(self) -> None:
        row = self.engine.store.row(self.root) if self.held else None
        if self.held and (row is None or row.holder != self.engine.holder):
            self._lose()

    def _lose(self) -> None:
        for attempt in self.attempts.values():
            attempt.fenced = True
            attempt.cancel()
        self.attempts.clear()
        self.held = self.yielding = False
        self.engine.keep(self, False)
        if self.handed is not None:
            self.handed, self.host_free = None, True
        if self.engine.risking == self.root:
            self.engine.risking = None

    def _report_fault(self, error: Exception) -> None:
        """The mail stays in the inbox, and is tried again for as long as the runtime is open."""
        if self.fault is None and not self.engine.closed:
            log().error("Run %s cannot be stored: %s", self.root, error, exc_info=not isinstance(error, StoreError))
        self.fault = error
        self._notify()


def _is_due(time: float | None, now: float) -> bool:
    return time is not None and time <= now


def _is_suspect(attempt: Attempt) -> bool:
    return attempt.task is not None and attempt.task.crashes >= 2
