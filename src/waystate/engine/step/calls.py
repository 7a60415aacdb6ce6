"""The bookkeeping of one attempt's calls: their keys, which of them the journal has, and which it is waiting for."""

from collections import Counter
from collections.abc import Callable, Coroutine
from inspect import CORO_CREATED, getcoroutinestate
from threading import Lock as Mutex
from typing import Any

from waystate.definition.work import Work
from waystate.engine.alarms import Alarm
from waystate.engine.waiting import Bell
from waystate.machine.commands import Ask
from waystate.machine.graph import Graph
from waystate.machine.node import Node
from waystate.machine.parking import has_result
from waystate.values.errors import WorkError
from waystate.values.strict import Json, dumps


class AttemptOver(BaseException):
    """Unwinds an attempt that is parked, or is no longer wanted. Code that catches it must raise it again."""


def unwinds(error: BaseException) -> bool:
    """Whether it is an `AttemptOver`, which a task group may have wrapped."""
    if isinstance(error, BaseExceptionGroup):
        return error.subgroup(AttemptOver) is not None
    return isinstance(error, AttemptOver)


class OpenCall:
    """A call in progress, shared by the code that waits for it and the family's turns, which ring `bell` with news."""

    # Where its function is to run: the context variables, and the loop of the one who awaits it.
    variables: Any = None
    loop: Any = None
    # Whether the one who waits runs the function on its own thread. It is then handed the attempt, and what runs that.
    is_inline = False
    handed: tuple[Any, Callable[[], Any]] | None = None
    # The call, once its result is stored.
    ended: Node | None = None
    # Whether all the calls of its step are held up, as of the last turn.
    is_stuck = False
    # Whether nobody waits for it any more.
    is_left = False
    alarm: Alarm | None = None

    def __init__(self, command: Ask, bind: Callable[[Work, Node], Work] | None = None) -> None:
        self.command, self.bind, self.bell = command, bind, Bell()


class Calls:
    """The calls of one attempt. If its task has made calls before, it is created under the family's lock."""

    def __init__(self, task: Node, graph: Graph) -> None:
        recorded = {key: graph.task(id) for key, id in (task.calls or {}).items() if graph.task(id).kind != "approval"}
        self._recorded = set(recorded)
        self.results = {key: call for key, call in recorded.items() if has_result(call)}
        # Those that it must ask for before anything goes on, and those whose results it has yet to see.
        self.unasked = {key: call for key, call in recorded.items() if not call.spare}
        self.unseen = {graph.task(id).call for id in task.awaited}
        self.spare = self._recorded - self.unasked.keys()
        self._by_id = {key.rpartition(":")[0]: call for key, call in self.unasked.items() if ":" in key}
        self._parked_on = set(self.unseen)
        self._is_woken, self._spends_stored = bool(task.awaited), task.spends
        self.spends = 0
        # Whether it has made a call or heard a result that no earlier attempt had.
        self.has_news = False
        # How often it and those below it have made a call or got a result, and that count when it last stood still.
        self.moves, self.idle_at = 0, -1
        # Whether it only ever blocks its own thread, so that it stands still as soon as it waits.
        self.is_plain = True
        self.waiting: dict[OpenCall, None] = {}
        self.held_back: dict[OpenCall, None] = {}
        self._counts: Counter[str] = Counter()
        self._coroutines: dict[str, tuple[str, Coroutine[Any, Any, Any]]] = {}
        # The name of a call that was dropped without being awaited.
        self.dropped: str | None = None
        self._mutex = Mutex()

    @property
    def is_idle(self) -> bool:
        """Whether nothing has happened since it was seen to stand still."""
        return self.idle_at == self.moves

    @property
    def is_catching_up(self) -> bool:
        """Whether it is being replayed after a wait, and has not yet done anything that it had not done before."""
        return self._is_woken and bool(self.unasked or self._parked_on or not self.has_news)

    def key(self, id: str | None, digest: str) -> str:
        """The key for the next call with this id or digest."""
        same = digest if id is None else f"={id}"
        with self._mutex:
            self._counts[same] += 1
            count = self._counts[same]
        return f"{digest}#{count}" if id is None else f"{id}#{count}:{digest}"

    def is_new(self, key: str) -> bool:
        """Whether the journal had no such call when the attempt began."""
        return key not in self._recorded

    def rival(self, key: str) -> Node | None:
        """The recorded call that has the same id, and other arguments."""
        return self._by_id.get(key.rpartition(":")[0]) if self.is_new(key) else None

    def asked(self, key: str) -> None:
        """The attempt has come to that call."""
        self._parked_on.discard(key)
        self.has_news = self.has_news or self.is_new(key)
        if self.unasked.pop(key, None) is not None and not self.unasked:
            for call in list(self.held_back):
                call.bell.ring()

    def heard(self, key: str) -> bool:
        """The attempt gets the result of that call. True if no earlier attempt had."""
        is_news = key not in self.results or key in self.unseen
        self.has_news = self.has_news or is_news
        return is_news

    def has_spent_this(self) -> bool:
        """Count a `step.spend`, and say whether it only repeats one of an earlier attempt."""
        self.spends += 1
        return bool(self.unasked or self._is_woken) and self.spends <= self._spends_stored

    def expect(self, key: str, name: str, coroutine: Coroutine[Any, Any, Any]) -> None:
        """Note a coroutine that the step must await."""
        self._coroutines[key] = (name, coroutine)

    def is_awaited(self, key: str) -> None:
        """Undo `expect`."""
        self._coroutines.pop(key, None)

    def forgotten(self) -> str:
        """Close the calls that nobody has awaited, and say so."""
        never = [each for each in list(self._coroutines.values()) if getcoroutinestate(each[1]) == CORO_CREATED]
        for _, coroutine in never:
            coroutine.close()
        name = self.dropped or (never[0][0] if never else None)
        return "" if name is None else never_awaited(name)

    def check_finished(self, name: str) -> None:
        """The attempt has returned. Raise if it has left a call out."""
        if complaint := self.forgotten():
            raise WorkError("INVALID_CALL", complaint)
        if self.unasked:
            raise self.diverged(name, "returned")

    def diverged(self, name: str, deed: str, recorded: Node | None = None) -> WorkError:
        """The `REPLAY_DIVERGED` error, for an attempt that did `deed` instead of making a recorded call."""
        call = recorded or next(iter(self.unasked.copy().values()))
        message = (
            f"{name!r} ran again and {deed}, but the journal has the call {spelled(call.name, call.args)} (task "
            f"{call.id}), which it did not make. What happens between calls must depend only on the context and on "
            "their results: put clocks, random numbers and I/O in a call. If the code changed, restore it and retry."
        )
        return WorkError("REPLAY_DIVERGED", message)

    def wake(self) -> None:
        """Have all who wait look again."""
        for call in [*self.waiting.copy(), *self.held_back.copy()]:
            call.bell.ring()


def never_awaited(name: str) -> str:
    """What to tell a step that has forgotten to await that call."""
    return f"The call {name!r} was never awaited. In a coroutine, write `await step...`."


def spelled(name: str, args: Json) -> str:
    """A call as short text, for an error message."""
    if name == "ask_human" and args and isinstance(args[0], dict):
        args = [args[0].get("shown", args[0])]
    text = dumps(list(args))[1:-1]
    return f"{name}({text[:200]}{'…' * (len(text) > 200)})"
