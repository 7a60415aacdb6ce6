"""A worker that takes its runs from Temporal, and sweeps the store for those that Temporal was never told of."""

import asyncio
from concurrent.futures import Future
from contextlib import suppress
from contextvars import Context
from datetime import timedelta
from typing import Any

import temporalio.worker
from temporalio import activity
from temporalio.common import WorkerDeploymentVersion
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory

from waystate.engine.takeover import Findings
from waystate.engine.temporal.dispatch import PATIENCE, Dispatch
from waystate.engine.temporal.workflow import ACTIVITY, FamilyWorkflow
from waystate.engine.waiting import Bell, Wait, Waiting
from waystate.engine.worker import Worker
from waystate.journal.store import Row
from waystate.values.errors import Refused, WaystateError

# A sweep looks at the front of the store's queue, and reminds Temporal of a run that stays there for this many sweeps.
# After the last time it is passed over for a while, so that it hides no others.
_SWEEP_EVERY, _FRONT = 1.0, 64
_REMINDERS, _PASSED_FOR = (2, 4, 8, 16), 300.0
_LONGEST_PAUSE = 365 * 86400.0


class TemporalWorker(Worker):
    """Drives runs just as `Worker` does. Leases still decide who may, so an activity that runs twice does no harm."""

    def __init__(self, dispatch: Dispatch, concurrency: int, grace: float) -> None:
        if not dispatch.usable and not dispatch.engine.closed:
            raise Refused("INVALID_ARGUMENT", "Temporal's client does not survive a fork. Open the Runtime after it.")
        super().__init__(dispatch.engine, concurrency, grace)
        self._dispatch = dispatch
        self._serving: Future[None] | None = None
        self._leaving: Future[None] = Future()
        self._left: Future[None] = Future()
        self._advances: dict[str, asyncio.Future[float | None]] = {}
        self._reminding: Future[None] | None = None
        self._swept = -_SWEEP_EVERY
        self._seen: dict[str, int] = {}
        self._passed: dict[str, float] = {}

    def working(self, until_idle: bool) -> Waiting[None]:
        """Work until stopped, or until nothing is due."""
        try:
            yield from super().working(until_idle)
        finally:
            self._left.set_result(None)
            if self._reminding is not None:
                self._reminding.cancel()
        if self._serving is not None:
            bell = Bell()
            self._serving.add_done_callback(lambda _: bell.ring())
            yield Wait(bell, PATIENCE)

    def _loop(self) -> Waiting[None]:
        try:
            yield from super()._loop()
        finally:
            self._leaving.set_result(None)

    def _take(self, findings: Findings) -> bool:
        """Take nothing, since that is for Temporal to say."""
        self._serving = self._serving or self._dispatch.spawn(self._serve())
        if self._serving.done():
            error = self._serving.exception() or RuntimeError("its worker stopped")
            raise error if isinstance(error, WaystateError) else self._dispatch.explain(error)
        now = self.engine.system.monotonic()
        if now - self._swept >= _SWEEP_EVERY and (self._reminding is None or self._reminding.done()):
            self._sweep(now)
        return False

    def _sweep(self, now: float) -> None:
        self._passed = {id: until for id, until in self._passed.items() if until > now}
        self._shunned = {id: until for id, until in self._shunned.copy().items() if until > now}
        self._seen = {id: self._seen.get(id, 0) + 1 for id in self._unattended(_FRONT, [*self._passed])}
        self._swept = now
        self._passed |= {id: now + _PASSED_FOR for id, sweeps in self._seen.items() if sweeps == _REMINDERS[-1]}
        if stayed := [id for id, sweeps in self._seen.items() if sweeps in _REMINDERS]:
            self._reminding = self._dispatch.spawn(self._dispatch.remind(stayed))

    async def _serve(self) -> None:
        worker = temporalio.worker.Worker(
            await self._dispatch.connect(),  # Its own, since a client can serve a queue only once.
            task_queue=self._dispatch.queue,
            workflows=[FamilyWorkflow],
            activities=[self._activity],
            max_concurrent_activities=self.concurrency,
            # How long a family waits for the worker that had it last, which may be gone.
            sticky_queue_schedule_to_start_timeout=timedelta(seconds=5),
            max_heartbeat_throttle_interval=timedelta(seconds=max(self.engine.lease / 3, 1)),
            # `run` ends the activities itself, once their work has finished or been handed back.
            graceful_shutdown_timeout=timedelta(seconds=self.grace + PATIENCE),
            # Without a version, the SDK would hash every loaded module to make one up.
            deployment_config=temporalio.worker.WorkerDeploymentConfig(
                WorkerDeploymentVersion("waystate", "unversioned"), use_worker_versioning=False
            ),
        )
        self._over = asyncio.wrap_future(self._left)
        running = asyncio.create_task(worker.run())
        await asyncio.wait([running, asyncio.wrap_future(self._leaving)], return_when=asyncio.FIRST_COMPLETED)
        if not running.done():
            await worker.shutdown()
        await running

    @activity.defn(name=ACTIVITY)
    async def _activity(self, root: str) -> float | None:
        """Advance a family until it waits. Returns the seconds until it next needs that, or None for never."""
        # An activity that Temporal gave up on may still be at it. What it finds may be old, so look again after it.
        earlier = self._advances.get(root)
        outcome = earlier or self._start(root)
        beat = (activity.info().heartbeat_timeout or timedelta(seconds=3)).total_seconds() / 4
        ends: list[asyncio.Future[Any]] = [outcome, self._over]
        with suppress(asyncio.CancelledError):  # Temporal gave up on this activity. The work goes on, under its lease.
            while not (await asyncio.wait(ends, timeout=beat, return_when=asyncio.FIRST_COMPLETED))[0]:
                activity.heartbeat()
        try:
            pause = outcome.result() if outcome.done() else 0
        except WaystateError as error:
            # Temporal tries again, perhaps elsewhere. It gets only the code, since a message can quote a run's data.
            raise ApplicationError(error.code, type=error.code, category=ApplicationErrorCategory.BENIGN) from None
        return 0 if earlier else pause

    def _start(self, root: str) -> asyncio.Future[float | None]:
        result: Future[float | None] = Future()

        def done(pause: float | None, error: BaseException | None) -> None:
            if error is None:
                result.set_result(pause)
            else:
                result.set_exception(error)

        outcome = self._advances[root] = asyncio.wrap_future(result)
        outcome.add_done_callback(lambda _: self._advances.pop(root).exception())
        self.engine.scheduler.start(self._advance(root), Context(), done, self.engine.pool.turns)
        return outcome

    def _advance(self, root: str) -> Waiting[float | None]:
        engine, store, monotonic = self.engine, self.engine.store, self.engine.system.monotonic
        row = store.row(root)
        if row is not None and self._pause(row) == 0:
            code = engine.catalog.definition(row.workflow)
            if row.summary.revision > code.version:
                raise Refused("DEFINITION_CHANGED", "The run is of a newer version.")
            if self._shunned.get(root, 0) < monotonic() and not self._leaving.done():
                self._dispatch.advancing.add(root)
                try:
                    yield from self._drive(self._take_on(root, crashed=False))
                finally:
                    self._dispatch.advancing.discard(root)
            if self._shunned.get(root, 0) > monotonic():
                raise Refused("CANNOT_CONTINUE", "This worker's log says why.")
            row = store.row(root)
        if row is None or (pause := self._pause(row)) is None:
            return None
        # A run that another process has is looked at again, since that process may yet die.
        doubted = row.holder in engine.takeovers.look().suspects
        return min(max(pause, 0 if not row.holder else 0.5 if doubted else engine.lease / 3), _LONGEST_PAUSE)

    def _pause(self, row: Row) -> float | None:
        ready, due = row.summary.ready, row.summary.due
        return 0 if ready else None if due is None else max(0, due - self.engine.now())
