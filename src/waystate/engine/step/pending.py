"""What a coroutine gets from a call, and must await."""

from collections.abc import Coroutine, Generator
from typing import Any

from waystate.engine.step.call_requests import wrong
from waystate.engine.step.calls import Calls, never_awaited


class Pending(Coroutine[Any, Any, Any]):
    """A call that must be awaited. Its truth value raises, or `if step.ask_human(...)` without `await` would pass."""

    __slots__ = ("__weakref__", "_calls", "_coroutine", "_is_taken", "_name")

    def __init__(self, coroutine: Coroutine[Any, Any, Any], name: str, calls: Calls) -> None:
        self._coroutine, self._name, self._calls, self._is_taken = coroutine, name, calls, False

    def __bool__(self) -> bool:
        if not self._is_taken:
            raise wrong(never_awaited(self._name))
        return True

    def __del__(self) -> None:
        if not self._is_taken:
            self._calls.dropped = self._calls.dropped or self._name
            self._coroutine.close()

    def __getattr__(self, name: str) -> Any:
        """Libraries of tasks look at a coroutine's frame."""
        return getattr(self._coroutine, name)

    def __await__(self) -> Generator[Any, None, Any]:
        return self._take().__await__()

    def send(self, value: Any) -> Any:
        """As a coroutine's."""
        return self._take().send(value)

    def throw(self, *error: Any) -> Any:
        """As a coroutine's."""
        return self._take().throw(*error)

    def close(self) -> None:
        """As a coroutine's."""
        self._take().close()

    def _take(self) -> Coroutine[Any, Any, Any]:
        self._is_taken = True
        return self._coroutine
