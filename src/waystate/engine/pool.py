"""The threads of one runtime, and the jobs that queue for them."""

import math
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from threading import Lock as Mutex

from waystate.engine.alarms import Alarms
from waystate.engine.system import Lock, System
from waystate.values.log import log

_IDLE_SECONDS = 5
# A full lane that takes on fewer jobs than this in that time is held up, as by a user's slow validator, and widens.
_BRISK, _WATCH_EVERY, _WIDEST = 3, 0.05, 24


class Lane:
    """Jobs of one kind, of which at most `limit` run at once. That is `usual`, unless they have been slow."""

    __slots__ = ("is_watched", "jobs", "limit", "running", "taken", "usual")

    def __init__(self, limit: float) -> None:
        self.jobs: deque[Callable[[], object]] = deque()
        self.limit = self.usual = limit
        self.running = self.taken = 0
        self.is_watched = False


class Pool:
    """A thread that takes a job wakes the next, so quick jobs share one. If no more threads can be had, jobs queue."""

    def __init__(self, system: System, alarms: Alarms, turns: int) -> None:
        self._system, self._alarms = system, alarms
        # Heartbeats and looks at the store; turns with no thread of their own; other awaited calls; users' functions.
        self.upkeep, self.turns, self.calls, self.work = Lane(4), Lane(turns), Lane(4), Lane(math.inf)
        # What blocks for long and must not queue behind users' functions, such as closing.
        self.apart = Lane(math.inf)
        self._lanes = (self.upkeep, self.turns, self.calls, self.apart, self.work)
        # Whether the last thread that was asked for could not be had.
        self.is_starved = False
        self.on_starved: Callable[[], object] = bool
        self._threads = 0
        self._busy: dict[int, Lane] = {}
        self._idle: list[Lock] = []
        self._mutex = Mutex()
        self._waking = False

    @property
    def is_stranded(self) -> bool:
        """Whether it has jobs, and no thread at all."""
        return not self._threads and any(lane.jobs for lane in self._lanes)

    def submit(self, lane: Lane, job: Callable[[], object]) -> None:
        """Run it soon."""
        lane.jobs.append(job)
        if not self._waking and lane.running < lane.limit:
            with self._mutex:
                self._wake()
        if not lane.is_watched and len(lane.jobs) + lane.running > lane.limit:
            self._watch(lane)

    def is_here(self) -> bool:
        """Whether the caller is one of its jobs."""
        return self._system.thread_id() in self._busy

    def _watch(self, lane: Lane) -> None:
        lane.is_watched = True
        self._alarms.after(_WATCH_EVERY, partial(self._adjust, lane, lane.taken))

    def _adjust(self, lane: Lane, taken: int) -> None:
        with self._mutex:
            if lane.jobs and lane.taken - taken < _BRISK:
                lane.limit = min(2 * lane.limit, _WIDEST)
                self._wake()
            elif not lane.jobs or lane.taken - taken > _WIDEST:
                lane.limit = max(lane.limit // 2, lane.usual)
        lane.is_watched = False
        if lane.jobs or lane.limit > lane.usual:
            self._watch(lane)

    @contextmanager
    def aside(self) -> Iterator[None]:
        """Wrap a user's function inside a job. It may be slow, so meanwhile the job leaves its place in the lane."""
        lane = self._busy.get(self._system.thread_id())
        if lane is None or lane.limit == math.inf:
            yield
            return
        with self._mutex:
            lane.running -= 1
            if lane.jobs:
                self._wake()
        try:
            yield
        finally:
            with self._mutex:
                lane.running += 1

    def run_queued(self) -> None:
        """Run what is queued, on a thread that would only wait for it. The main one does so only as a last resort."""
        if not (self._threads and self._system.is_main_thread()):
            for lane in self._lanes:
                for _ in range(len(lane.jobs)):
                    with self._mutex:
                        job = lane.jobs.popleft() if lane.jobs else None
                    if job is not None:
                        _run(job)

    def _wake(self) -> None:
        if self._waking:
            return
        try:
            self._waking = True
            if self._idle:
                self._idle.pop().release()
            elif not self._start_thread():
                self._waking = False
        except BaseException:
            self._waking = False
            raise

    def _start_thread(self) -> bool:
        try:
            self._system.start_thread(self._serve, "waystate")
        except RuntimeError:
            self.is_starved = True
            self.on_starved()
            return False
        self._threads += 1
        self.is_starved = False
        return True

    def _serve(self) -> None:
        gate, me, lane = self._system.lock(), self._system.thread_id(), None
        gate.acquire()
        while True:
            with self._mutex:
                if lane is None:
                    self._waking = False
                else:
                    lane.running -= 1
                lane = self._next_lane()
                if lane is None:
                    self._busy.pop(me, None)
                    self._idle.append(gate)
                else:
                    job, self._busy[me] = lane.jobs.popleft(), lane
                    lane.running += 1
                    lane.taken += 1
                    if not self._waking and self._has_more():
                        self._wake()
            if lane is not None:
                _run(job)
                del job
            elif not self._rest(gate):
                return

    def _next_lane(self) -> Lane | None:
        for lane in self._lanes:
            if lane.jobs and lane.running < lane.limit and (lane is not self.work or self._has_spare()):
                return lane
        return None

    def _has_more(self) -> bool:
        for lane in self._lanes:  # noqa: SIM110 (a generator costs more than the check)
            if lane.jobs and lane.running < lane.limit:
                return True
        return False

    def _has_spare(self) -> bool:
        """Users' functions never take the last thread, since they may be waiting for what that one does."""
        return self._threads - self.work.running > 1 or self._start_thread() or not self.work.running

    def _rest(self, gate: Lock) -> bool:
        """Wait to be woken, or say that this thread is no longer needed."""
        while not gate.acquire(timeout=_IDLE_SECONDS):
            with self._mutex:
                is_spare = self.work.running > 0 and self._threads - self.work.running == 1
                if gate in self._idle and not is_spare:
                    self._idle.remove(gate)
                    self._threads -= 1
                    return False
        return True


def _run(job: Callable[[], object]) -> None:
    try:
        job()
    except BaseException:
        log().exception("A background job failed.")
