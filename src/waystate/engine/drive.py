"""One caller's stay with a run: it acts, runs lone steps on its own thread, and waits until the run rests."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from contextvars import copy_context
from threading import get_ident
from types import TracebackType
from typing import TYPE_CHECKING, TypeVar

from waystate.engine.family import Family
from waystate.engine.launch import launch
from waystate.engine.live import Live
from waystate.engine.step.attempt import INSIDE
from waystate.engine.threads import log
from waystate.machine.run import Run
from waystate.machine.state import RunState
from waystate.values.errors import Refused, WorkError

if TYPE_CHECKING:
    from waystate.engine.engine import Engine

Result = TypeVar("Result")

_FIRST_POLL, _LONGEST_POLL = 0.005, 0.2


class Drive(AbstractContextManager["Drive"]):
    """The first to drive a family is its host, and stays until all of it rests. Others stay for their own run.

    One that is not `patient` is a worker's: it leaves a back-off or another holder to itself.
    """

    def __init__(self, engine: "Engine", family: Family, id: str, patient: bool = True) -> None:
        self.engine, self.family, self.id, self.patient = engine, family, id, patient
        self._inside = INSIDE.get()
        if self._inside is not None and self._inside.task is None:
            raise Refused("GUARD_REJECTED", "A guard only reads, so it cannot act on a run.")
        # Whether the next turn should take the lease and go on, and whether it waits only for the family to rest.
        self.going = True
        self.dozing = False
        # Whether its thread is inside a step.
        self.calling = False
        self._trace = None if engine.tracer is None else engine.tracer.drive(self)
        # What a new run stores, so that the spans of later drives can link to this one.
        self.trace = None if self._trace is None else self._trace.__enter__()
        self.variables = copy_context()

    def __enter__(self) -> "Drive":
        self.engine.callers[self] = get_ident()
        return self

    def act(self, act: Callable[[Live], Result], going: bool = True) -> Result:
        """Do something to the run, in one commit with all that follows at once. After a conflict it is done again."""

        def attempt() -> Result:
            self.going = going
            return act(self.family.kin.get(self.id))

        return self.turn(attempt)

    def turn(self, act: Callable[[], Result]) -> Result:
        """As `act`, for a run that may not exist yet."""
        try:
            result: Result = self.family.turn(act, self)
        except WorkError as error:
            raise Refused(error.code, error.message) from None
        return result

    def finish(self, until: Callable[[Live], bool] | None = None) -> Run:
        """Stay while there is work, or `until` something holds of the run, and return how the run stands."""
        family, poll = self.family, _FIRST_POLL
        interruptible = self.patient and self.engine.interruptible
        while True:
            while family.host is self and (attempt := family.handed) is not None:
                if until is not None:
                    with family.lock:
                        if until(family.kin.get(self.id)):
                            break
                family.handed, self.calling = None, True
                result = attempt.call(interruptible)
                self.calling = False
                family.bring(self, (attempt, result))
            with family.lock:
                turns = family.turns
                if family.fault is not None:
                    raise family.fault
                live = family.kin.get(self.id)
                over = not self.going or (until is not None and until(live))
                pause = None if over else self._pause(live, poll)
                if pause is None:
                    run = self.engine.view(live)
            if family.inbox:
                self.engine.pool.submit(family.pump)
            if pause is None:
                return run
            if family.handed is None or family.host is not self:
                self.dozing = family.host is self and until is None
                family.wait(turns, pause)
                self.dozing = False
                if not family.held or family.host is None:
                    family.turn(None, self)
                    poll = min(poll * 1.5, _LONGEST_POLL)

    def _pause(self, live: Live, poll: float) -> float | None:
        """How long to wait before looking again, or None to leave."""
        family, engine, run = self.family, self.engine, live.run
        if self._in_its_own_way():
            return None
        if family.held:
            return _LONGEST_POLL if family.host is self or (self.patient and run.status == "running") else None
        if not self.patient or engine.closing:
            return None
        if family.foreign:
            return poll if run.status == "running" else None
        root = family.kin.get(family.root).run
        own = run.status == "running" and not any(owner.halted for _, owner in live.lineage)
        if not own and not (family.host is self and self._has_work(root)):
            return None
        if family.problem is not None and (root.busy or family.due is None or family.due <= engine.now()):
            log().warning("%s", family.problem)
            return None
        if root.busy or family.due is None:
            return None if root.parked else poll
        if engine.clock is not None:
            engine.clock._skip_to(family.due)
        return max(0.0, min(family.due - engine.now(), _LONGEST_POLL))

    def _has_work(self, run: RunState) -> bool:
        """Whether it or a descendant is running. The children of a run that failed go on without it."""
        if run.status == "running" or run.busy:
            return True
        if run.error is None or run.halted:
            return False
        timed = (task for task in run.graph.children.values() if task.report["due"] is not None)
        return any(self._has_work(self.family.kin.find(task.child or "").run) for task in timed)

    def _in_its_own_way(self) -> bool:
        """Whether the work that it would wait for cannot end before this call does."""
        family, caller = self.family, self._inside
        if caller is None or caller.task is None:
            return False
        if caller.family is family and caller in family.attempts.values():
            return any(run.id == self.id for _, run in family.kin.get(caller.run.id).lineage)
        if self.engine.loop.is_here() and any(each.work.is_async for each in family.attempts.values()):
            log().warning("Run %s is left running: an async step can wait for it only by asyncio.to_thread.", self.id)
            return True
        return False

    def __exit__(self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None) -> None:
        family = self.family
        try:
            if error is not None and not isinstance(error, Exception) and family.host in (self, None):
                family.hand_back()
        finally:
            if family.host is self:
                with family.lock:
                    left, family.host, family.host_free, family.handed = family.handed, None, False, None
                    if left is not None:
                        launch(family, left)
                if family.inbox and family.fault is None:
                    self.engine.pool.submit(family.pump)
            self.engine.remember(family)
            self.engine.callers.pop(self, None)
            if self._trace is not None:
                self._trace.__exit__(kind, error, _)
