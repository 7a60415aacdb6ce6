"""A fake clock, and a runtime that checks replay, for testing workflows."""

import time
from datetime import timedelta
from threading import Lock
from typing import Any

from waystate.definition.policy import seconds as _seconds
from waystate.engine.runtime import Runtime, engine_of
from waystate.values.errors import Refused

__all__ = ["Clock", "ForgetfulRuntime"]


class Clock:
    """A fake clock for `Runtime(clock=...)`. It stands still until `advance`, and skips the waits between retries."""

    def __init__(self) -> None:
        self._now = float(int(time.time()))
        self._lock = Lock()

    def now(self) -> float:
        """Seconds since the epoch."""
        return self._now

    def advance(self, seconds: float | timedelta) -> None:
        """Move the clock forward. Timers that come due fire at the next `resume`, `submit` or `work`."""
        span = _seconds(seconds)
        if span is None:
            raise Refused("INVALID_ARGUMENT", f"A clock advances by seconds or a timedelta, not by {seconds!r}.")
        with self._lock:
            self._now += span

    def _skip_to(self, time: float) -> None:
        """Move the clock forward to `time`, unless that has passed."""
        with self._lock:
            self._now = max(self._now, time)


class ForgetfulRuntime(Runtime):
    """A `Runtime` that replays a step from its start after each of the step's calls, as it would after a crash.

    A step that is not deterministic then fails in your test, with `REPLAY_DIVERGED`, instead of in production.
    """

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        engine_of(self).forgets = True
