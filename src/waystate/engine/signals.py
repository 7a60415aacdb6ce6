"""Handling a signal for a while."""

import os
import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from threading import current_thread, main_thread
from typing import Any

# Each signal that is being handled, with the handler that it had before.
_replaced: list[tuple[int, Any]] = []


@contextmanager
def on_signal(number: int, act: Callable[[], object]) -> Iterator[None]:
    """Call `act` on that signal, until the block ends. Python allows this only on the main thread."""
    if current_thread() is not main_thread():
        yield
        return
    process, before = os.getpid(), signal.getsignal(number) or signal.SIG_DFL

    def handle(*_: object) -> None:
        if os.getpid() == process:
            act()
        else:  # It came before `_after_fork` had run.
            signal.signal(number, before)
            signal.raise_signal(number)

    _replaced.append((number, before))
    try:
        signal.signal(number, handle)
        yield
    finally:
        signal.signal(number, before)
        _replaced.remove((number, before))


@contextmanager
def on_sigterm(act: Callable[[], object]) -> Iterator[None]:
    """The same for SIGTERM, unless the program has its own use for that."""
    if signal.getsignal(signal.SIGTERM) is not signal.SIG_DFL:
        yield
        return
    with on_signal(signal.SIGTERM, act):
        yield


def _after_fork() -> None:
    """A step can terminate what it forked. A process that was forked from a thread may never get to run a handler."""
    for number, before in reversed(_replaced):
        signal.signal(number, before)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
