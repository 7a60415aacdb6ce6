"""Handling a signal for a while."""

import os
import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from threading import current_thread, main_thread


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
        else:  # A step forked this process, and must still be able to terminate it.
            signal.signal(number, before)
            signal.raise_signal(number)

    signal.signal(number, handle)
    try:
        yield
    finally:
        signal.signal(number, before)


@contextmanager
def on_sigterm(act: Callable[[], object]) -> Iterator[None]:
    """The same for SIGTERM, unless the program has its own use for that."""
    if signal.getsignal(signal.SIGTERM) is not signal.SIG_DFL:
        yield
        return
    with on_signal(signal.SIGTERM, act):
        yield
