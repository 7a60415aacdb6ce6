"""One turn of a family: take in a command and what the attempts left, go as far as can be, and commit once."""

from collections.abc import Callable, Mapping
from typing import Any

from waystate.engine.callers import Caller
from waystate.engine.inbox import Inbox
from waystate.engine.lease import Event, FamilyLease, Where
from waystate.engine.open_calls import OpenCalls
from waystate.engine.services import Services
from waystate.engine.source import StoredRuns
from waystate.engine.step.attempt import Attempt
from waystate.engine.step.calls import OpenCall
from waystate.journal.store import Commit
from waystate.machine.commands import Advance, Fail, Finish, Interrupt, Note, Outcome, Place
from waystate.machine.decide import decide
from waystate.machine.members import Decision, Family

_NO_PERMITS: Mapping[Place, bool] = {}


class Turn:
    """A family in memory, and the turn that is under way in it. Only the holder of the family's lock uses it.

    After `prepare` comes `undo`, or the commit and then `finish`.
    """

    def __init__(self, services: Services, root: str) -> None:
        self._services = services
        self.lease = FamilyLease(services, root)
        self.runs = StoredRuns(services, self.lease.driven)
        self.family = Family(self.runs, root)
        self.inbox = Inbox()
        self.attempts: dict[Place, Attempt] = {}
        # It is made when an attempt first makes a call.
        self.calls: OpenCalls | None = None
        # What `prepare` came to: the commit, whether it drives the family, and whether it keeps the lease.
        self.commit: Commit | None = None
        self.drives = self.keeps = self.is_fresh = False
        self.permits = _NO_PERMITS
        self._closed: list[Attempt] = []
        self._was_undone = False

    def prepare(self, request: Callable[[], Any] | None, caller: Caller | None, refresh: bool) -> Any:
        """Decide all, and give what `request` returns. With `refresh`, first read what others have written."""
        family, lease = self.family, self.lease
        self.is_fresh, self.permits = refresh or self._was_undone, _NO_PERMITS
        if self.is_fresh:
            family.refresh()
        result = None if request is None else request()
        if self.inbox.messages:
            self._read_inbox()
        self.drives = lease.is_held or (caller is not None and caller.is_driving and lease.look(self._is_new()))
        calls = self.calls if self.calls is not None and self.calls.asked else None
        if calls is not None:
            self._serve(calls)
        if self.drives and (family.agenda or self.is_fresh or family.suspects):
            decide(family, self._advance(caller), self._services.now())
        # Only now is it known which of the children that are called have anything running.
        while calls is not None and (parks := list(calls.parks())):
            for park in parks:
                decide(family, park, self._services.now())
            decide(family, self._advance(caller), self._services.now())
        self._make_commit()
        return result

    def _serve(self, calls: OpenCalls) -> None:
        now = self._services.now()
        for command in calls.commands(self._may_begin()):
            decide(self.family, command, now)
        for attempt, result in calls.finished():
            self._close(attempt, result, now)

    def _may_begin(self) -> bool:
        return not (self.lease.where is Where.YIELDING or self._services.closing)

    def _is_new(self) -> bool:
        root = self.family.decision.changed.get(self.family.root)
        return root is not None and root.lines[0][0] == 1

    def _read_inbox(self) -> None:
        family, now = self.family, self._services.now()
        for attempt, message in self.inbox.read():
            if isinstance(message, Note):
                if not attempt.fenced:
                    decide(family, message, now)
            elif isinstance(message, OpenCall):
                self.calls = self.calls or OpenCalls(self._services, family, self.attempts)
                self.calls.add(attempt, message)
            elif self.attempts.get(attempt.place) is attempt and not (
                self.calls and self.calls.holds(attempt, message)
            ):
                self._close(attempt, message, now)

    def _close(self, attempt: Attempt, result: Finish | Fail | Interrupt, now: float) -> None:
        self._closed.append(self.attempts.pop(attempt.place))
        # Its loop is shutting down, so nothing more should start here.
        if isinstance(result, Interrupt) and attempt.caller is None:
            self.lease.on(Event.ASKED_FOR)
        decide(self.family, Outcome(attempt.place[0], attempt.definition, result), now)

    def _advance(self, caller: Caller | None) -> Advance:
        services, root, lease = self._services, self.family.root, self.lease
        begin = self._may_begin()
        if not self.is_fresh:
            return Advance(self.attempts, _NO_PERMITS, begin, lease.crashed)
        self.permits = dict(services.quarantine.permits.get(root, ()))
        # Another process may have ended a child that is running here.
        also = [root, *(() if caller is None else (caller.run,)), *(id for id, _ in self.attempts)]
        if caller is None or lease.is_held:
            return Advance(self.attempts, self.permits, begin, lease.crashed, also)
        return Advance(self.attempts, self.permits, begin and caller.may_begin, lease.crashed or caller.saw_crash, also)

    def _make_commit(self) -> None:
        decision, stored_shapes = self.family.decision, self._services.catalog.stored
        if decision.stop:
            self._closed += [self.attempts.pop(place) for place in decision.stop if place in self.attempts]
        if decision.start and (decision.stop or len(decision.start) > 1):
            decision.start = [(member, task) for member, task in decision.start if task.id in member.run.graph.active]
        self.keeps = self.drives and bool(self.attempts or decision.start or self.family.suspects)
        lease = self.lease.condition(self.keeps, bool(decision.changed)) if self.drives else None
        appends = [self.runs.open[id].append(member, stored_shapes) for id, member in decision.changed.items()]
        self.commit = Commit(appends, lease) if appends or lease else None

    def undo(self) -> None:
        """Discard the decision, which will not be committed. The next turn reads the family afresh."""
        self._was_undone, self.commit = True, None
        self.inbox.put_back()
        self.attempts.update((attempt.place, attempt) for attempt in self._closed)
        self._closed = []
        if self.family.decision.changed:
            self.runs.open.clear()
        self.family.forget()

    def was_committed(self) -> bool:
        """Ask the store about a commit whose answer was lost."""
        assert self.commit is not None
        store, (appends, lease) = self._services.store, self.commit
        if appends:
            last = appends[0].entries[-1]
            return [entry.hash for entry in store.entries(appends[0].id, last.seq - 1, 1)] == [last.hash]
        return lease is not None and self.lease.is_stored_as_ours() == (lease.holder is not None)

    def finish(self) -> Decision:
        """The commit has succeeded, so end the attempts that it closed, and return the decision."""
        decision = self.family.decision
        for id, member in decision.changed.items():
            known = self.runs.open[id]
            known.latest, member.entries, member.lines = member.entries, [], []
            if member.patches:
                known.keep_up(member)
        closed, self._closed, self._was_undone = self._closed, [], False
        self.inbox.discard()
        self.family.committed()
        self.commit = None
        for attempt in closed:
            if decision.stop and attempt.place in decision.stop:
                attempt.cancel()
            attempt.committed()
        return decision
