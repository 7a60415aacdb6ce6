"""What happens after a turn's commit: keep or drop the lease, start the attempts that began, and wake who waits."""

from collections.abc import Callable
from functools import partial
from typing import Protocol

from waystate.engine.alarms import Alarm
from waystate.engine.callers import Caller, Callers
from waystate.engine.launch import launch
from waystate.engine.lease import Event
from waystate.engine.services import Committed, Services
from waystate.engine.step.attempt import Attempt, Mailbox
from waystate.engine.step.calls import OpenCall
from waystate.engine.step.running import call as run_here
from waystate.engine.turn import Turn
from waystate.journal.store import Append
from waystate.machine.commands import Place
from waystate.machine.entries import Entry
from waystate.machine.members import Member
from waystate.values.log import log

# How soon to look again at a stored time that has come, but could not be acted on.
_OVERDUE = 0.1
_NONE: frozenset[Place] = frozenset()


class Owner(Mailbox, Protocol):
    """The family's runner."""

    def poke(self) -> None: ...


class AfterCommit:
    """The effects of a family's commits. Only the holder of the family's lock uses it."""

    __slots__ = ("_callers", "_is_quarantined", "_permitted", "_services", "_timer", "_turn", "due", "next_step", "seq")

    def __init__(self, services: Services, turn: Turn, callers: Callers) -> None:
        self._services, self._turn, self._callers = services, turn, callers
        # The root's, as of the last turn.
        self.seq = 0
        self.due: float | None = None
        # Where to leave a lone step, if the turn is taken by a thread of the pool that is free to run it.
        self.next_step: list[Attempt] | None = None
        self._timer: Alarm | None = None
        self._permitted, self._is_quarantined = _NONE, False

    def follow_through(self, owner: Owner, caller: Caller | None) -> None:
        """Carry out what the turn decided, now that it is committed."""
        turn, callers, runs = self._turn, self._callers, self._turn.runs
        appends = () if turn.commit is None else turn.commit.appends
        decision = turn.finish()
        if turn.keeps != turn.lease.is_held:
            self._hold(owner if turn.keeps else None)
        if caller is not None and callers.lead is None and turn.drives and caller.is_driving:
            callers.lead, runs.variables = caller, caller.variables
        fresh, called = [], []
        for member, task in decision.start:
            if task.call is not None and turn.calls is not None:
                above, call = turn.calls.begun(member.run.id, task)
                attempt = above.for_call(member, task, call)
                called.append((attempt, call))
            else:
                attempt = Attempt.at(self._services, owner, member, runs.open[member.run.id].drafts, task)
                fresh.append(attempt)
            turn.attempts[attempt.place] = attempt
        if (root := runs.open.get(turn.family.root)) is not None and root.summary is not None:
            self.seq = root.journal.run.seq
            if root.summary.due is not None or self.due is not None:
                self._set_timer(root.summary.due, owner.poke)
        for append in appends:
            self._announce(decision.changed[append.id], append)
        if turn.family.suspects or self._is_quarantined:
            self._report_suspects(owner.poke)
        for attempt in fresh:
            self.launch(attempt)
        for attempt, call in called:
            self._launch_call(attempt, call)
        if turn.calls is not None and turn.calls.asked:
            turn.calls.tell(owner.poke)
        callers.wake(decision.changed if turn.keeps else None)

    def launch(self, attempt: Attempt) -> None:
        """Start an attempt. A lone `def` step goes to a thread that would otherwise be idle."""
        work, lead = attempt.work, self._callers.lead
        is_lone = len(self._turn.attempts) == 1 and attempt.task is not None and attempt.task.parent is None
        if is_lone and not work.is_async and work.timeout is None and self._callers.hand(attempt):
            return
        attempt.variables = self._turn.runs.variables
        attempt.is_beside_a_loop = lead is not None and lead.blocks_a_loop
        if is_lone and not work.is_async and self.next_step is not None:
            self.next_step.append(attempt)
        else:
            launch(self._services, attempt)

    def _launch_call(self, attempt: Attempt, call: OpenCall) -> None:
        """A `def` without a timeout runs on the thread that would only wait for it."""
        if call.is_inline and not call.is_left:
            call.handed = (attempt, partial(run_here, attempt, attempt.top.is_interruptible))
            call.bell.ring()
        else:
            launch(self._services, attempt)

    def lose(self) -> None:
        """The lease is no longer ours, so nothing that is running here may be stored."""
        turn = self._turn
        for attempt in turn.attempts.values():
            attempt.fenced = True
            attempt.cancel()
        turn.attempts.clear()
        if turn.calls is not None:
            turn.calls.clear()
        turn.family.suspects.clear()
        turn.family.refresh()
        self._hold(None)
        self._set_timer(self.due, bool)
        if self._callers.lead is not None:
            self._callers.lead.handed = None
        if self._is_quarantined:
            self._services.quarantine.forget(turn.family.root)
        self._permitted, self._is_quarantined = _NONE, False
        self._callers.wake()

    def _hold(self, owner: Owner | None) -> None:
        services, turn = self._services, self._turn
        turn.lease.on(Event.ENDED if owner is None else Event.KEPT)
        turn.lease.crashed = False
        if owner is not None:
            services.held[turn.family.root] = owner
            services.heartbeat.start()
            services.poller.start()
        else:
            services.held.pop(turn.family.root, None)
            if self._callers.lead is None:
                turn.runs.variables = None

    def _announce(self, member: Member, append: Append) -> None:
        services, turn, known = self._services, self._turn, self._turn.runs.open[append.id]
        if append.shapes:
            services.catalog.stored.add(append.shapes[0][0])
        for entry in known.latest:
            if "final" in entry.data and "child" not in entry.data and not _may_be_caught(member, entry):
                self._log_failure(entry)
        if services.listeners and known.summary is not None:
            services.announce(Committed(member.run, member.definition, known.latest, append.entries, known.summary))
        if member.parent is not None and member.run.ended:
            del turn.family.members[append.id], turn.runs.open[append.id]
        elif turn.keeps:
            known.latest = ()  # Nobody is about to ask, and thousands of runs would each keep theirs.
        else:
            known.rest()

    def _log_failure(self, entry: Entry) -> None:
        error = entry.data["error"]
        log().error("Run %s: %s", entry.run_id, f"{error['message']}\n{error.get('traceback', '')}".rstrip())
        if error["code"] == "CRASH_LOOP":
            self._services.quarantine.culprit_found()

    def _set_timer(self, due: float | None, poke: Callable[[], object]) -> None:
        """While it holds the lease, nobody else fires the family's timers."""
        turn, alarms = self._turn, self._services.alarms
        if self._timer is not None:
            if self._timer.is_set and due == self.due and turn.lease.is_held:
                return
            self._timer.cancel()
        self.due, self._timer = due, None
        if due is not None and turn.lease.is_held:
            is_stuck = turn.is_fresh and due <= turn.family.now
            self._timer = alarms.after(_OVERDUE, poke) if is_stuck else alarms.at(due, poke)

    def _report_suspects(self, poke: Callable[[], None]) -> None:
        """Tell the quarantine which suspects wait, and which of its permits have been used and are finished."""
        turn = self._turn
        waiting = {place: crashes for each in turn.family.suspects.values() for place, crashes in each.items()}
        self._permitted = self._permitted.union(turn.permits)
        over = self._permitted.difference(turn.attempts)
        self._permitted -= over
        self._is_quarantined = self._services.quarantine.report(turn.family.root, waiting, over, poke)


def _may_be_caught(member: Member, entry: Entry) -> bool:
    """The failure of a call is its step's to handle."""
    return "fatal" not in entry.data["error"] and any(call.id == entry.data["task"] for call in member.run.called[::-1])
