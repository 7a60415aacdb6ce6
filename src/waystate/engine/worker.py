"""The worker: it claims runs that have work to do and drives many at once, sharing the store with other workers."""

from contextlib import suppress
from contextvars import Context
from dataclasses import dataclass

from waystate.engine.engine import Engine
from waystate.engine.invocation import Invocation, Shell
from waystate.engine.runner import Runner
from waystate.engine.services import Committed
from waystate.engine.signals import on_sigterm
from waystate.engine.takeover import DEAD, LOOK_EVERY, Findings
from waystate.engine.waiting import Bell, Wait, Waiting
from waystate.journal.store import Commit, Conflict, Lease
from waystate.values.errors import StoreError, WaystateError
from waystate.values.log import log

# A worker is woken by new work. It also looks this often, for dead holders and in case a wake-up was lost.
_LOOK_EVERY = 0.4
# How long a run may keep its place while others wait for one.
_TURN = 1.0
# How long a run is left to other workers: if this code cannot continue it, and if the store failed under it.
_SHUN, _SHUN_BRIEFLY = 60.0, 0.8
# It claims a few at a time, so that workers which wake together share what there is; more once it has many.
_FEWEST, _MOST = 16, 128
_PASSING = ("STORE_UNAVAILABLE", "STORE_LOCKED", "STORE_TIMEOUT", "STORE_FULL")


@dataclass(slots=True, eq=False, repr=False)
class Claim:
    """A family that a worker has taken on."""

    runner: Runner
    since: float
    crashed: bool


class Worker:
    """One call of `work`. `stop` may be called from any thread, and from a signal handler."""

    def __init__(self, engine: Engine, concurrency: int, grace: float) -> None:
        self.engine, self.concurrency, self.grace = engine, concurrency, grace
        self._claims: dict[Claim, None] = {}
        # Those that have not yet had their first turn.
        self._unopened: set[Claim] = set()
        self._shunned: dict[str, float] = {}
        # The runs that were left unfinished because the store failed.
        self._faults: dict[str, StoreError] = {}
        self._bell, self._thread = Bell(), 0
        self._stopped = self._until_idle = self._wants_room = self._will_find_strays = False
        self._weighed = float("-inf")

    def run(self, until_idle: bool) -> None:
        """Work on this thread."""
        self._thread = self.engine.system.thread_id()
        with on_sigterm(self.stop):
            self.engine.scheduler.block(self.working(until_idle))

    def stop(self) -> None:
        """Take no more runs, let running work finish, and return."""
        self._stopped = True
        self.wake()

    def wake(self) -> None:
        """Look for work now."""
        self._bell.ring()

    def needs_store(self) -> bool:
        """Whether closing should wait for it. Not if its own thread is closing, as from a signal handler."""
        return self._thread != self.engine.system.thread_id()

    def working(self, until_idle: bool) -> Waiting[None]:
        """Work until stopped, or until nothing is due."""
        engine, self._until_idle = self.engine, until_idle
        engine.listen(self._hear)
        if not until_idle:
            with suppress(RuntimeError):  # No thread can be had for that. The worker looks for itself too.
                engine.store.watch(self.wake)
        try:
            engine.guests[self] = None
            yield from self._loop()
            while self._unopened and not engine.closed:
                yield Wait(Bell(), 0.005)
            yield from engine.drain(self._runners, self.grace)
        finally:
            self._stopped = True
            engine.stop_listening(self._hear)
            engine.guests.pop(self, None)
            for runner in self._runners():
                runner.give_way()

    def _hear(self, committed: Committed) -> None:
        if (committed.summary.ready or committed.summary.due is not None) and committed.run.id not in self.engine.held:
            self.wake()

    def _runners(self) -> list[Runner]:
        return [claim.runner for claim in self._claims.copy()]

    def _loop(self) -> Waiting[None]:
        engine, is_failing = self.engine, False
        while not (self._stopped or engine.closing):
            self._bell = Bell()
            if self._stopped or engine.closing:  # It was woken by the bell before.
                return
            try:
                pause, is_failing = self._look(), False
            except StoreError as error:
                if engine.closing:
                    return
                self._find_strays_later()
                if self._until_idle or error.code not in _PASSING:
                    raise
                if not is_failing:
                    log().error("The worker will keep trying. %s", error)
                pause, is_failing = _LOOK_EVERY, True
            if pause is None:
                break
            if pause > 0:
                yield Wait(self._bell, pause)
        for fault in self._faults.copy().values() if not (self._stopped or engine.closing) else ():
            raise fault

    def _look(self) -> float | None:
        """Take on what there is, and say how long to wait before looking again. None is for not at all."""
        engine, was_idle = self.engine, not self._claims
        findings = engine.takeovers.look()
        if self._take(findings):
            return 0
        pause = min(_LOOK_EVERY if engine.clock is None else 0.02, LOOK_EVERY if findings.suspects else _LOOK_EVERY)
        if was_idle and self._until_idle:
            # A claim passes over a run that another process is writing to, who may not go on to drive it.
            if self._unattended(1, list(self._shunned.copy()), suspects_too=True):
                return min(pause, 0.05)
            if not self._claims:
                return None
        due = engine.store.next_due(now := engine.now())
        return pause if due is None else min(pause, due - now)

    def _versions(self) -> dict[str, int]:
        return {name: each.version for name, each in self.engine.catalog.workflows.items()}

    def _unattended(self, limit: int, skip: list[str], suspects_too: bool = False) -> list[str]:
        """The front of the store's queue."""
        findings = self.engine.takeovers.look(afresh=suspects_too)
        gone = {holder: verdict.cutoff for holder, verdict in findings.verdicts.items()}
        gone |= dict.fromkeys(findings.suspects if suspects_too else (), DEAD.cutoff)
        return self.engine.store.claimable(self.engine.now(), self._versions(), limit, gone, skip)

    def _take(self, findings: Findings) -> bool:
        """Claim some runs and begin to drive them. Says whether there were any."""
        engine, now = self.engine, self.engine.system.monotonic()
        for id, until in self._shunned.copy().items():
            if until <= now:
                del self._shunned[id]
        self._wants_room = True
        size = min(max(len(self._claims) // 8, _FEWEST), _MOST)
        room, skip = min(self.concurrency - len(self._claims), size), list(self._shunned.copy())
        if room <= 0:
            self._make_room(now, skip)
        if room <= 0 or len(self._unopened) >= size:
            return False
        self._wants_room = False
        # Those who are known to be alive go apart, since what they leave behind has not crashed.
        for crashed in (False, True):
            gone = {holder: each.cutoff for holder, each in findings.verdicts.items() if each.crashed is crashed}
            if gone or crashed:
                ids = engine.store.claim(engine.holder, engine.lease, engine.now(), self._versions(), room, gone, skip)
                for id in ids:
                    engine.scheduler.start(
                        self._drive(self._take_on(id, crashed)), Context(), lambda *_: None, engine.pool.turns
                    )
                if ids:
                    return True
        return False

    def _make_room(self, now: float, skip: list[str]) -> None:
        """If runs wait for a place, those that have had their turn give way."""
        if now - self._weighed >= _TURN / 4:
            self._weighed = now
            waiting = self._unattended(_MOST, skip)
            for claim in list(self._claims.copy())[: len(waiting) * _FEWEST]:
                if now - claim.since > _TURN:
                    claim.runner.give_way()

    def _take_on(self, root: str, crashed: bool) -> Claim:
        claim = Claim(self.engine.runner(root), self.engine.system.monotonic(), crashed)
        self._claims[claim] = None
        self._unopened.add(claim)
        return claim

    def _drive(self, claim: Claim) -> Waiting[None]:
        engine, runner, shun = self.engine, claim.runner, 0.0
        self._faults.pop(runner.root, None)
        try:
            with Invocation(Shell(engine, blocks=False), runner, runner.root, patient=False) as invocation:
                invocation.caller.may_begin, invocation.caller.saw_crash = not self._stopped, claim.crashed
                yield from invocation.turn(lambda: runner.family.get(runner.root), drive=True)
                self._opened(claim)
                yield from invocation.wait_for_run(bool)
            if runner.family.problem is not None:
                log().warning("%s", runner.family.problem)
                shun = _SHUN
        except Exception as error:
            shun = self._give_up(runner, error)
        finally:
            if shun:
                self._shunned[runner.root] = engine.system.monotonic() + shun
            del self._claims[claim]
            self._opened(claim)
            if self._wants_room or not self._claims:
                self.wake()

    def _opened(self, claim: Claim) -> None:
        self._unopened.discard(claim)
        if self._wants_room and len(self._unopened) == _FEWEST // 2:
            self.wake()

    def _give_up(self, runner: Runner, error: Exception) -> float:
        """Say why, leave the run to others, and give the seconds to leave it for."""
        engine = self.engine
        if not engine.closing:
            log().error("Run %s: %s", runner.root, error, exc_info=not isinstance(error, WaystateError))
        self._release(runner)
        if not (isinstance(error, StoreError) and error.code in _PASSING):
            return _SHUN
        if self._until_idle:
            self._faults[runner.root] = error
        return _SHUN_BRIEFLY

    def _release(self, runner: Runner) -> None:
        """Give up a lease that was claimed, and that no turn has kept."""
        try:
            with suppress(Conflict), runner.locked():
                if not runner.lease.is_held and not runner.is_unsure:
                    self.engine.store.commit(Commit([], Lease(runner.root, self.engine.holder, None)))
        except StoreError:
            self._find_strays_later()
        runner.unlocked()

    def _find_strays_later(self) -> None:
        """Release leases that it holds unawares: a claim that raised may have committed, and others would wait long."""
        engine = self.engine
        if not self._will_find_strays and not engine.closing:
            self._will_find_strays = True
            engine.alarms.after(_LOOK_EVERY, lambda: engine.pool.submit(engine.pool.calls, self._find_strays))

    def _find_strays(self) -> None:
        engine, self._will_find_strays = self.engine, False
        in_use = [*engine.held.copy(), *(runner.root for runner in self._runners())]
        try:
            roots = engine.store.claimable(engine.now(), self._versions(), _MOST, {engine.holder: DEAD.cutoff}, in_use)
            strays = [root for root, (_, holder) in engine.store.heads(roots).items() if holder == engine.holder]
        except StoreError:
            self._find_strays_later()
            return
        for root in strays:
            self._release(engine.runner(root))
