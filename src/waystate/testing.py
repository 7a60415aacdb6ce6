"""Help for testing workflows."""

import time
from datetime import timedelta
from threading import Lock
from typing import Any

from waystate.definition.policy import seconds as _seconds
from waystate.engine.runtime import Runtime, engine_of
from waystate.values.errors import Refused

__all__ = ["Clock", "ForgetfulRuntime"]


class Clock:
    """Time that stands still until it is advanced, and skips through back-off. Give it to a `Runtime`."""

    def __init__(self) -> None:
        self._now = float(int(time.time()))
        self._lock = Lock()

    def now(self) -> float:
        """Seconds since the epoch."""
        return self._now

    def advance(self, seconds: float | timedelta) -> None:
        """Move it on. Timers that come due fire at the next `resume`, `submit` or `work`."""
        span = _seconds(seconds)
        if span is None:
            raise Refused("INVALID_ARGUMENT", f"A clock advances by seconds or a timedelta, not by {seconds!r}.")
        with self._lock:
            self._now += span

    def _skip_to(self, time: float) -> None:
        """Move it on to `time`, unless that has passed."""
        with self._lock:
            self._now = max(self._now, time)


class ForgetfulRuntime(Runtime):
    """A `Runtime` that runs a step again from its top after each call, so that one that strays fails in a test."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        engine_of(self).forgets = True
