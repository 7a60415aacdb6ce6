"""One invocation of a runtime's method on a run: it takes turns, and waits until the run waits or ends."""

from collections.abc import Callable
from contextlib import suppress
from types import TracebackType
from typing import Any, NamedTuple, Self, TypeVar

from waystate.engine.callers import Caller
from waystate.engine.engine import Engine
from waystate.engine.lease import Where
from waystate.engine.loops import on_a_loop
from waystate.engine.poller import Watch
from waystate.engine.reading import view
from waystate.engine.runner import Runner
from waystate.engine.step.attempt import INSIDE
from waystate.engine.step.running import call
from waystate.engine.takeover import LOOK_EVERY
from waystate.engine.waiting import Bell, Wait, Waiting
from waystate.machine.commands import Command
from waystate.machine.decide import decide
from waystate.machine.members import Decision, Member
from waystate.machine.run import Run
from waystate.machine.state import RunState
from waystate.values.errors import Refused, WorkError
from waystate.values.log import log

Result = TypeVar("Result")

# A caller that waits for another process is told of its commits. It also looks for itself, in case that one has died:
# soon at first, and the less often the more callers there are.
_FIRST_POLL, _LONGEST_POLL, _POLL_FOR_A_CALLER = 0.005, 0.2, 0.002
_UNTIL_WOKEN = float("inf")


class Shell(NamedTuple):
    """How invocations run: on the caller's thread if it `blocks`, where Ctrl-C reaches them if `interruptible`."""

    engine: Engine
    blocks: bool = True
    interruptible: bool = True


class Invocation:
    """The lead of a family waits until no run in it has work to do. Other invocations wait only for their own run.

    A worker's is not `patient`: it does not wait out a back-off, or wait for another process.
    """

    def __init__(
        self, shell: Shell, runner: Runner, id: str, patient: bool = True, workflow: str | None = None
    ) -> None:
        self.engine, self.runner, self.id = shell.engine, runner, id
        self._shell, self._patient, self._inside = shell, patient, INSIDE.get()
        if self._inside is not None and self._inside.task is None:
            raise Refused("GUARD_REJECTED", "A guard only reads, so it cannot act on a run.")
        tracer = self.engine.tracer
        self._span = None if tracer is None else tracer.invocation(self.engine.store, runner.root, id, workflow)
        # What a new run stores, so that the spans of later calls can link to this one.
        self.trace = None if self._span is None else self._span.__enter__()
        self.caller = Caller(id, lends_thread=shell.blocks)
        self.caller.blocks_a_loop = shell.blocks and on_a_loop()
        self._thread = self.engine.system.thread_id() if shell.blocks else None
        self._bell = Bell()

    def __enter__(self) -> Self:
        self.engine.guests[self] = None
        return self

    def wake(self) -> None:
        """Have it check again whether it can return."""
        self._bell.ring()

    def needs_store(self) -> bool:
        """Whether closing should wait for it. Not if its thread is in a step, or is the one that is closing."""
        return not self.caller.is_in_a_step and self._thread != self.engine.system.thread_id()

    def decide(self, command: Command) -> Decision:
        """Decide a command. Call this only within a turn."""
        return decide(self.runner.family, command, self.engine.now())

    def turn(self, request: Callable[[], Result] | None, drive: bool) -> Waiting[Result]:
        """Run `request` in a turn, and again after a conflict. With `drive`, take the lease too."""

        def again() -> "Result | None":
            self.caller.is_driving = drive
            return None if request is None else request()

        try:
            result: Result = yield from self._turn(again)
        except WorkError as error:
            raise Refused(error.code, error.message) from None
        return result

    def _turn(self, request: Callable[[], Any] | None) -> Waiting[Any]:
        if self._shell.blocks:
            return self.runner.turn(request, self.caller)
        return (yield from self.runner.batched_turn(request, self.caller))

    def hopeful_turn(self, request: Callable[[], Result]) -> Waiting[Result]:
        """As `patient_turn`, for a request that starts no work, reads only its own run, and usually writes to it.

        It is first tried on the run as it is in memory, which saves a read. A commit names the entry that it follows,
        so if it succeeds, nobody else had written.
        """
        runner = self.runner

        def attempt() -> tuple[Result, bool]:
            self.caller.is_driving = False
            return request(), self.id in runner.family.decision.changed

        if self._shell.blocks and self.id == runner.root and not runner.lease.is_held:
            with suppress(Refused, WorkError):
                result: Result
                result, has_written = runner.turn(attempt, self.caller, refresh=False)
                if has_written:
                    return result
        return (yield from self.patient_turn(request, drive=False))

    def patient_turn(self, request: Callable[[], Result], drive: bool) -> Waiting[Result]:
        """As `turn`. If the family is busy under a holder who may be gone, wait until that is known."""
        while True:
            try:
                return (yield from self.turn(request, drive))
            except Refused as error:
                if error.code != "BUSY" or self.runner.lease.where is not Where.DOUBTFUL or self.engine.closing:
                    raise
            yield Wait(Bell(), LOOK_EVERY)
            with self.runner.locked():
                self.runner.lease.look()
            self.runner.unlocked()

    def finish(self) -> Waiting[Run]:
        """Wait while there is work, and return the run."""
        return self.wait_for_run(self._view)

    def _view(self, member: Member) -> Run:
        return view(self.engine, member)

    def wait_for_run(
        self,
        result: Callable[[Member], Result],
        until: Callable[[Member], bool] | None = None,
        most: float | None = None,
    ) -> Waiting[Result]:
        """Wait while there is work, but only `until` that is true or for `most` seconds. Then get `result`."""
        runner, caller, monotonic = self.runner, self.caller, self.engine.system.monotonic
        poll, has_looked, end = _FIRST_POLL, True, None if most is None else monotonic() + most
        while True:
            if caller.handed is not None:
                self._run_lone_steps(until)
            if not self._shell.blocks:
                yield from runner.lock.until_free()
            try:
                with runner.locked():
                    if runner.fault is not None:
                        raise runner.fault
                    self._bell = runner.callers.wait(caller, self._wants_changes(until))
                    pause: float | None = _LONGEST_POLL
                    if not runner.is_unsure:
                        member = runner.family.get(self.id)
                        is_over = not caller.is_driving or (until is not None and until(member))
                        pause = (
                            None if is_over or (end is not None and monotonic() >= end) else self._pause(member, poll)
                        )
                    if pause is None:
                        return result(member)
            finally:
                runner.unlocked()
            if caller.handed is not None:
                continue
            if not has_looked and (not runner.lease.is_held or runner.callers.lead is None):
                yield from self._turn(None)
                poll, has_looked = min(poll * 1.5, self._longest_poll()), True
                continue
            yield from self._wait(pause if end is None else min(pause, end - monotonic()))
            has_looked = False

    def _run_lone_steps(self, until: Callable[[Member], bool] | None) -> None:
        runner, caller, interruptible = self.runner, self.caller, self._shell.interruptible
        while (attempt := caller.handed) is not None:
            if until is not None:
                try:
                    with runner.locked():
                        if not runner.is_unsure and until(runner.family.get(self.id)):
                            return
                finally:
                    runner.unlocked()
            caller.is_in_a_step = attempt.is_lent_a_thread = True
            caller.handed = None
            runner.bring(caller, attempt, call(attempt, interruptible))

    def _wants_changes(self, until: object) -> bool:
        """Whether to be woken by each turn. A lead that only waits for all work to end need not be."""
        return until is not None or self.runner.callers.lead is not self.caller

    def _wait(self, seconds: float) -> Waiting[None]:
        runner, poller = self.runner, self.engine.poller
        if runner.lease.is_held:
            yield Wait(self._bell, None if seconds == _UNTIL_WOKEN else seconds)
            return
        # A holder who is a suspect has to be looked at without a gap.
        longest = LOOK_EVERY if runner.lease.where is Where.DOUBTFUL else self._longest_poll()
        watch = Watch(runner.root, {runner.root: runner.seq}, self._bell.ring)
        try:
            poller.add(watch)
            yield Wait(self._bell, min(seconds, longest))
        finally:
            poller.remove(watch)

    def _longest_poll(self) -> float:
        return max(_LONGEST_POLL, _POLL_FOR_A_CALLER * len(self.engine.guests))

    def _pause(self, member: Member, poll: float) -> float | None:
        """How long to wait before looking again, or None to leave."""
        runner, engine, run = self.runner, self.engine, member.run
        is_lead = runner.callers.lead is self.caller
        if self._inside is not None and self._is_in_its_own_way():
            return None
        if runner.lease.is_held:
            if not is_lead and not (self._patient and run.status == "running"):
                return None
            return _UNTIL_WOKEN if self._inside is None else _LONGEST_POLL
        if not self._patient or engine.closing:
            return None
        if runner.lease.where is not Where.FREE:
            return poll if run.status == "running" else None
        root = runner.family.get(runner.root).run
        is_running = run.status == "running" and not any(owner.halted for _, owner in member.lineage)
        if not is_running and not (is_lead and self._has_work(root)):
            return None
        due, problem = runner.after_commit.due, runner.family.problem
        if problem is not None and (root.busy or due is None or due <= engine.now()):
            log().warning("%s", problem)
            return None
        if root.busy or due is None:
            return None if root.parked else poll
        if engine.clock is not None:
            engine.clock._skip_to(due)  # noqa: SLF001 (it is no part of a test clock's public face)
        return max(0.0, due - engine.now())

    def _has_work(self, run: RunState) -> bool:
        """Whether it or a descendant is running. The children of a run that failed go on without it."""
        if run.status == "running" or run.busy:
            return True
        if run.error is None or run.halted:
            return False
        timed = (task for task in run.graph.children.values() if task.report["due"] is not None)
        return any(self._has_work(self.runner.family.find(task.child or "").run) for task in timed)

    def _is_in_its_own_way(self) -> bool:
        """Whether the work that it would wait for cannot end before this call does."""
        runner, inside = self.runner, self._inside
        if inside is None or inside.task is None:
            return False
        if runner.attempts.get(inside.place) is inside:
            return any(run.id == self.id for _, run in runner.family.get(inside.run.id).lineage)
        if self.engine.loop.is_here() and any(each.work.is_async for each in runner.attempts.values()):
            log().warning("Run %s is left running: an async step can wait for it only by asyncio.to_thread.", self.id)
            return True
        return False

    def __exit__(self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None) -> None:
        runner = self.runner
        try:
            is_interrupted = error is not None and not isinstance(error, Exception)
            if is_interrupted and self._shell.blocks and runner.callers.lead in (self.caller, None):
                runner.hand_back()
        finally:
            runner.remove_caller(self.caller)
            self.engine.remember(runner)
            self.engine.guests.pop(self, None)
            if self._span is not None:
                self._span.__exit__(kind, error, _)
