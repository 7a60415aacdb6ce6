"""The calls that a family's running attempts wait for. Only the holder of the family's lock uses it."""

from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

from waystate.engine.services import Services
from waystate.engine.step.attempt import Attempt
from waystate.engine.step.calls import OpenCall
from waystate.machine.calls import find, is_blocked
from waystate.machine.commands import Command, Fail, Finish, Interrupt, Outcome, Park, Place
from waystate.machine.members import Family
from waystate.machine.node import Node
from waystate.machine.parking import has_result

Waits: TypeAlias = list[tuple[Attempt, list[str]]]
"""Attempts that only wait, the innermost first, each with the ids of its calls."""

# How soon to look again at a call whose time has come, and which could not go on.
_OVERDUE = 0.1


class OpenCalls:
    """`asked` has each attempt's calls, by their keys. A call stays there until the one who waited for it has left."""

    def __init__(self, services: Services, family: Family, attempts: dict[Place, Attempt]) -> None:
        self._services, self._family, self._attempts = services, family, attempts
        self.asked: dict[Attempt, dict[str, OpenCall]] = {}
        # The results of attempts that have ended while calls of theirs are still running.
        self._outcomes: dict[Attempt, Finish | Fail] = {}

    def add(self, attempt: Attempt, call: OpenCall) -> None:
        """An attempt has come to a call."""
        self.asked.setdefault(attempt, {})[call.command.call["call"]] = call

    def holds(self, attempt: Attempt, result: Finish | Fail | Interrupt) -> bool:
        """Keep back an attempt's result while its calls run. If interrupted, they would run twice or end unknown."""
        if (
            attempt not in self.asked
            or isinstance(result, Interrupt)
            or (isinstance(result, Fail) and result.timed_out)
        ):
            return False
        self._outcomes.setdefault(attempt, result)
        return True

    def commands(self, begin: bool) -> Iterator[Command]:
        """What lets each call go on that can, and what cuts off those that nobody waits for any more."""
        for attempt, calls in list(self.asked.items()):
            if not self._is_live(attempt):
                continue
            for key, call in list(calls.items()):
                if call.ended is not None and call.is_left:
                    del calls[key]
                    continue
                running = self._running(attempt, call)
                if running is None and (call.is_left or (call.loop is not None and call.loop.is_closed())):
                    del calls[key]
                elif running is None and call.ended is None and attempt not in self._outcomes:
                    call.command.begin = begin
                    yield call.command
                elif running is not None and call.is_left and self._may_be_cut_off(running):
                    yield Outcome(attempt.run.id, attempt.definition, Interrupt(running.place[1], crash=False))
                    self._family.decision.stop.append(running.place)

    def _may_be_cut_off(self, attempt: Attempt) -> bool:
        graph = self._family.find(attempt.run.id).run.graph
        tree = graph.tree(graph.task(attempt.place[1]))
        return not attempt.has_returned and not any(each.fragile and each.id in graph.active for each in tree)

    def finished(self) -> Iterator[tuple[Attempt, Finish | Fail]]:
        """The results that were held, and need wait no longer."""
        for attempt, result in reversed(list(self._outcomes.items())):
            running = [self._running(attempt, call) for call in self.asked[attempt].values()]
            if self._is_live(attempt) and not any(each and self._is_busy(each) for each in running):
                yield attempt, result

    def _is_busy(self, attempt: Attempt) -> bool:
        return not (attempt.work.is_async and _has_stopped(attempt.loop)) and self._waits(attempt) is None

    def parks(self) -> Iterator[Park]:
        """A `Park` command for each step, task or action that does nothing but wait."""
        for attempt in [each for each in self.asked if each.caller is None and self._is_live(each)]:
            waits = self._waits(attempt)
            if waits is not None and _stands_still(attempt, waits):
                yield Park(attempt.run.id, [(each.place[1], ids, each.own_calls().spends) for each, ids in waits])

    def _is_live(self, attempt: Attempt) -> bool:
        place = attempt.place
        if self._attempts.get(place) is not attempt or place in self._family.decision.stop:
            return False
        return place[1] in self._family.find(place[0]).run.graph.active

    def _node(self, call: OpenCall) -> Node | None:
        return find(self._family.find(call.command.run).run, call.command)

    def _running(self, attempt: Attempt, call: OpenCall) -> Attempt | None:
        node = None if call.ended is not None else self._node(call)
        return None if node is None or node.status != "running" else self._attempts.get((attempt.run.id, node.id))

    def _is_withheld(self, attempt: Attempt, call: OpenCall) -> bool:
        """A forgetful runtime gives each result only to the next replay."""
        return self._services.forgets and attempt.may_wait and not call.is_left

    def _waits(self, attempt: Attempt, but_for_results: bool = False) -> Waits | None:
        """What an attempt waits for, or None unless it has calls and all of them are blocked."""
        waits: Waits = []
        ids = []
        for call in self.asked.get(attempt, {}).values():
            if call.ended is not None and (call.is_left or but_for_results):
                continue
            running, node = self._running(attempt, call), self._node(call)
            if (call.is_left and running is None) or (
                _has_stopped(call.loop) and not (running and self._is_busy(running))
            ):
                continue
            if node is None or attempt in self._outcomes:
                return None
            if running is not None:
                if (inner := self._waits(running, but_for_results)) is None:
                    return None
                waits += inner
            elif not (is_blocked(node, attempt.may_wait) or (has_result(node) and self._is_withheld(attempt, call))):
                return None
            ids.append(node.id)
        return [*waits, (attempt, ids)] if ids else None

    def begun(self, run: str, task: Node) -> tuple[Attempt, OpenCall]:
        """The caller and the call, for a call that has just begun."""
        caller = self._attempts[run, task.parent or ""]
        return caller, self.asked[caller][task.call or ""]

    def tell(self, poke: Callable[[], object]) -> None:
        """After a commit, give results to the calls that wait for them, and set alarms for the others."""
        for attempt in [each for each in self.asked if self._attempts.get(each.place) is not each]:
            self._forget(attempt)
        for attempt, calls in self.asked.items():
            for call in calls.values():
                if call.ended is None and (node := self._node(call)) is not None:
                    self._tell(attempt, call, node, poke)
        stuck = {self._idle_watcher(attempt) for attempt in self.asked if attempt.caller is None}
        for call in (each for calls in self.asked.values() for each in calls.values()):
            was_stuck, call.is_stuck = call.is_stuck, call in stuck
            if call.is_stuck and not was_stuck:
                call.bell.ring()

    def _idle_watcher(self, attempt: Attempt) -> OpenCall | None:
        """If all an attempt's open calls are blocked, the one that is to watch whether the attempt has gone idle."""
        waits = self._waits(attempt, but_for_results=True)
        calls = self.asked[waits[0][0]].values() if waits else ()
        return next((each for each in calls if not (each.ended or each.is_left or _has_stopped(each.loop))), None)

    def _tell(self, attempt: Attempt, call: OpenCall, node: Node, poke: Callable[[], object]) -> None:
        if has_result(node):
            if not self._is_withheld(attempt, call):
                call.ended = node
                call.bell.ring()
            return
        due = node.not_before if node.status == "pending" else node.until
        if due is not None and not (call.alarm is not None and call.alarm.is_set):
            services, is_overdue = self._services, due <= self._family.now
            if services.clock is not None and not attempt.may_wait:
                services.clock._skip_to(due)  # noqa: SLF001 (it is no part of a test clock's public face)
            call.alarm = services.alarms.after(_OVERDUE, poke) if is_overdue else services.alarms.at(due, poke)

    def _forget(self, attempt: Attempt) -> None:
        self._outcomes.pop(attempt, None)
        for call in self.asked.pop(attempt).values():
            if call.alarm is not None:
                call.alarm.cancel()
        if attempt.calls is not None and attempt.calls.waiting:
            attempt.cancel()

    def clear(self) -> None:
        """No attempt is running here any more."""
        for attempt in list(self.asked):
            self._forget(attempt)


def _has_stopped(loop: Any) -> bool:
    """A loop that a `def` ran for a while, and has left, will never finish what is on it."""
    return loop is not None and not loop.is_running()


def _stands_still(attempt: Attempt, waits: Waits) -> bool:
    return all(each.own_calls().is_plain for each, _ in waits) or attempt.own_calls().is_idle
