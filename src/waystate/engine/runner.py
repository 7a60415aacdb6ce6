"""The runner of one family: when its turns are taken and on which thread, and what happens when one fails.

A family has one lock in this process and one lease in the store. A caller takes its turn on its own thread. Other turns
are jobs of the pool, and results that arrive during one turn share the next.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial
from typing import Any

from waystate.engine.after_commit import AfterCommit
from waystate.engine.callers import Caller, Callers
from waystate.engine.family_lock import FamilyLock
from waystate.engine.lease import Event, Where
from waystate.engine.services import Services
from waystate.engine.step.attempt import Attempt, Message
from waystate.engine.step.emits import Emits
from waystate.engine.turn import Turn
from waystate.engine.waiting import Bell, Wait, Waiting
from waystate.journal.store import Conflict, LeaseLost
from waystate.machine.commands import Fail, Finish
from waystate.values.errors import StoreError
from waystate.values.log import log

# How soon a turn that failed is tried again.
_RETRY = 0.2


class Runner:
    """Takes the turns of one family. `fault` is why its last turn in the background could not be stored."""

    def __init__(self, services: Services, root: str) -> None:
        self.services, self.root = services, root
        turn = self._turn = Turn(services, root)
        self.family, self.runs, self.lease, self.attempts = turn.family, turn.runs, turn.lease, turn.attempts
        self.callers = Callers()
        self.after_commit = AfterCommit(services, turn, self.callers)
        self.fault: Exception | None = None
        # A commit failed, and may have landed all the same. Until that is known, the family must not be read.
        self.is_unsure = False
        self.lock = FamilyLock(services)
        # What the next turn in the background is for, and whether that is on its way.
        self._wants_turn = self._wants_refresh = self._is_queued = self._has_emits = self._is_retrying = False

    @property
    def seq(self) -> int:
        """The `seq` of the root run, as of the last turn."""
        return self.after_commit.seq

    def locked(self) -> AbstractContextManager[object]:
        """Its lock, for a `with`. Call `unlocked` afterwards."""
        return self.lock.for_this_thread()

    def unlocked(self) -> None:
        """Wake the next in the lock's queue, and start a turn that was put off because the lock was taken."""
        self.lock.pass_on()
        if self._wants_turn and not (self._is_queued or self._is_retrying or self.services.closed):
            self._is_queued = True
            self.services.pool.submit(self.services.pool.turns, self._take_queued_turn)

    def turn(self, request: Callable[[], Any] | None = None, caller: Caller | None = None, refresh: bool = True) -> Any:
        """Do `request` and all that follows, in one commit. After a conflict it is done again."""
        try:
            with self.locked():
                return self._take_turn(request, caller, refresh)
        finally:
            self.unlocked()

    def batched_turn(self, request: Callable[[], Any] | None, caller: Caller) -> Waiting[Any]:
        """As `turn`, for a caller with no thread of its own."""
        while True:
            bell = Bell()
            errors: list[BaseException | None] = []
            while not self.lock.plain.acquire(False):
                yield from self.lock.until_free()
            result = self._begin_batched(request, caller, True, partial(_note_and_ring, errors, bell))
            if not bell.has_rung:
                yield Wait(bell)
            if (error := errors.pop()) is None:
                return result
            if not isinstance(error, Conflict):
                raise error

    def bring(self, caller: Caller, attempt: Attempt, result: Message) -> None:
        """Commit the result of the step that the lead ran on its own thread."""
        try:
            with self.locked():
                self._turn.inbox.messages.append((attempt, result))
                caller.is_in_a_step = False
                self._take_turn(None, caller, refresh=not self.lease.is_held)
        finally:
            self.unlocked()

    def bring_back(self, attempt: Attempt, result: Message) -> Attempt | None:
        """Queue a result from a thread of the pool. If the lock is free, commit it, and return a lone next step."""
        self._turn.inbox.messages.append((attempt, result))
        self._wants_turn = True
        following: list[Attempt] = []
        if not self._is_retrying and self.lock.plain.acquire(False):
            try:
                self.after_commit.next_step = None if self.services.pool.is_starved else following
                self._take_turn(None, None, refresh=not self.lease.is_held)
            except BaseException as error:
                self._report_unless_conflict(error)
            finally:
                self.after_commit.next_step = None
                self.lock.plain.release()
        self.unlocked()
        return following[0] if following else None

    def remove_caller(self, caller: Caller) -> None:
        """A caller leaves. If it was the lead, the step that it was handed runs without it, and another may lead."""
        self.callers.stop_waiting(caller)
        if self.callers.lead is caller:
            with self.locked():
                left, self.callers.lead, caller.handed = caller.handed, None, None
                if left is not None:
                    self.after_commit.launch(left)
                if not self.lease.is_held:
                    self.runs.variables = None
                self.callers.wake()
            self.unlocked()

    def empty(self) -> None:
        """Forget the runs in memory. Only at the start of a turn."""
        self.family.members.clear()
        self.runs.open.clear()

    def post(self, attempt: Attempt, message: Message) -> None:
        """Queue a message for a turn in the background. This never blocks."""
        self._turn.inbox.messages.append((attempt, message))
        if not isinstance(message, Emits):
            self.ask_for_turn()
        elif not self._has_emits:
            self._has_emits = True
            self.services.batches.later(self._store_emits)

    def deliver(self, attempt: Attempt, message: Message) -> None:
        """As `post`, from a job of the lane for turns, which goes on to take the turn."""
        self._turn.inbox.messages.append((attempt, message))
        self._wants_turn = True
        if not self._is_retrying:
            self._take_batched_turn()

    def store(self, attempt: Attempt, message: Message) -> None:
        """As `post`, and take the turn on this thread."""
        self._turn.inbox.messages.append((attempt, message))
        self.flush()

    def flush(self, then: Callable[[], object] = bool) -> None:
        """Store what has been posted, and `then` read the family. If the store fails, what was posted is kept."""
        try:
            with self.locked():
                try:
                    if self._turn.inbox.messages or self.is_unsure:
                        self._take_turn(None, None, refresh=not self.lease.is_held)
                except Exception as error:
                    self._report(error)
                then()
        finally:
            self.unlocked()

    def ask_for_turn(self) -> None:
        """Have a turn taken in the background."""
        self._wants_turn = True
        self.unlocked()

    def poke(self) -> None:
        """Ask for a turn in the background that checks the clock, the lease and what other processes wrote."""
        self._wants_refresh = True
        self.ask_for_turn()

    def doubt(self, seq: int) -> bool:
        """The store is not at `seq`. Unless a turn of this runner explains that, refresh, and return True."""
        is_news = seq == self.seq and not self.lock.plain.locked()
        if is_news:
            self.poke()
        return is_news

    def give_way(self) -> None:
        """Start nothing new, so that the lease is soon given up."""
        if self.lease.where is Where.HELD:
            self.lease.on(Event.ASKED_FOR)
            if self.family.suspects:
                self.ask_for_turn()

    def hand_back(self) -> None:
        """Give up the running attempts and the lease. This is no crash, so it counts against no task."""
        with self.locked():
            try:
                if self.is_unsure:
                    self._settle(may_launch=False)
                self._turn.undo()
                if self.lease.is_stored_as_ours():
                    self.lease.on(Event.KEPT)
                    self.lease.on(Event.ASKED_FOR)
                    self.lease.crashed = False
                    self._take_turn(self._let_go, None, refresh=True)
            except StoreError as error:
                log().error("Run %s could not be handed back, and will count as crashed. %s", self.root, error)
            finally:
                self.after_commit.lose()
        self.lock.pass_on()

    def _let_go(self) -> None:
        finished = {attempt for attempt, left in self._turn.inbox.messages.copy() if isinstance(left, Finish | Fail)}
        for place, attempt in list(self.attempts.items()):
            if attempt not in finished:
                attempt.cancel()
                del self.attempts[place]

    def _store_emits(self) -> None:
        self._has_emits = False
        if self._turn.inbox.messages:
            self.ask_for_turn()

    def _take_turn(self, request: Callable[[], Any] | None, caller: Caller | None, refresh: bool) -> Any:
        turn = self._turn
        while True:
            is_sent = False
            try:
                result = self._prepare(request, caller, refresh)
                if turn.commit is not None:
                    is_sent = True
                    self.services.store.commit(turn.commit)
                    is_sent = False
                self._follow_through(caller)
                return result
            except BaseException as error:
                self._failed(error, is_sent)
                if not isinstance(error, Conflict):
                    raise

    def _take_queued_turn(self) -> None:
        self._is_queued = False
        if self._wants_turn:
            self._take_batched_turn()

    def _take_batched_turn(self) -> None:
        """If another has the lock, that one sees to the turn afterwards."""
        if self.lock.plain.acquire(False):
            self._begin_batched(None, None, not self.lease.is_held, self._report_unless_conflict)

    def _report_unless_conflict(self, error: BaseException | None) -> None:
        if error is not None and not isinstance(error, Conflict):
            # Such as a guard's SystemExit, which must not end the thread of a caller who merely waits.
            self._report(
                error if isinstance(error, Exception) else RuntimeError(f"A guard or a validator raised {error!r}.")
            )

    def _begin_batched(
        self,
        request: Callable[[], Any] | None,
        caller: Caller | None,
        refresh: bool,
        done: Callable[[BaseException | None], None],
    ) -> Any:
        """Prepare a turn, whose commit joins others. The lock is taken, and is released after `done`."""

        def conclude(error: "BaseException | None", is_sent: bool = True) -> None:
            try:
                if error is None:
                    self._follow_through(caller)
            except Exception as raised:
                error, is_sent = raised, False
            try:
                if error is not None:
                    self._failed(error, is_sent)
                done(error)
            finally:
                self.lock.plain.release()
            self.unlocked()

        try:
            result = self._prepare(request, caller, refresh)
        except BaseException as error:
            conclude(error, is_sent=False)
            return None
        if self._turn.commit is None:
            conclude(None)
        else:
            self.services.batches.add(self._turn.commit, conclude)
        return result

    def _prepare(self, request: Callable[[], Any] | None, caller: Caller | None, refresh: bool) -> Any:
        self._wants_turn = False
        if self.is_unsure:
            self._settle(may_launch=not self.services.closing)
            refresh = True
        if self._wants_refresh:
            self._wants_refresh, refresh = False, True
            if self.lease.is_held and not self.lease.is_stored_as_ours():
                self.after_commit.lose()
        return self._turn.prepare(request, caller, refresh)

    def _failed(self, error: BaseException, is_sent: bool) -> None:
        """Whatever the attempts left stays in the inbox, and is tried again for as long as the runtime is open."""
        is_conflict = isinstance(error, Conflict)
        self.is_unsure = self.is_unsure or (is_sent and not is_conflict)
        if not self.is_unsure:
            self._turn.undo()
        if isinstance(error, LeaseLost):
            self.after_commit.lose()
        if self.is_unsure or self.lease.is_held or self._turn.inbox.messages:
            self._wants_turn = True
            if (is_sent or isinstance(error, StoreError)) and not is_conflict:
                self._retry_later()

    def _report(self, error: Exception) -> None:
        if self.fault is None and not self.services.closed:
            log().error("Run %s cannot be stored: %s", self.root, error, exc_info=not isinstance(error, StoreError))
        self.fault = error
        self._retry_later()
        self.callers.wake()

    def _retry_later(self) -> None:
        def retry() -> None:
            self._is_retrying = False
            self.poke()

        if not self._is_retrying and not self.services.closed:
            self._is_retrying = True
            self.services.alarms.after(_RETRY, retry)

    def _settle(self, may_launch: bool) -> None:
        """Find out whether the commit that failed has landed, so that nothing is stored twice or left unstarted."""
        turn = self._turn
        if not turn.was_committed():
            self.is_unsure = False
            turn.undo()
            return
        is_ours = turn.keeps and self.lease.is_stored_as_ours()
        if not (is_ours and may_launch):
            self.family.decision.start.clear()
        self.is_unsure = False
        self._follow_through(None)
        self.services.heartbeat.renew_all()
        if turn.keeps and not is_ours:
            self.after_commit.lose()

    def _follow_through(self, caller: Caller | None) -> None:
        self.fault = None
        self.after_commit.follow_through(self, caller)


def _note_and_ring(errors: list[BaseException | None], bell: Bell, error: BaseException | None) -> None:
    errors.append(error)
    bell.ring()
