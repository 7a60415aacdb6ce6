"""Giving up on a workload that takes too long."""

import os
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from benchmarks.settings import DEADLINE

GAVE_UP = 124  # The exit status of the `timeout` command.


@contextmanager
def deadline(left: Callable[[], str]) -> Iterator[None]:
    """End the process if the block outlasts the deadline, and say what is `left`. It adds no thread."""

    def give_up(*_: object) -> None:
        print(f"After {DEADLINE:g} s, {left()}.", file=sys.stderr, flush=True)
        os._exit(GAVE_UP)  # An exception would wait for whatever is stuck to close.

    signal.signal(signal.SIGALRM, give_up)
    signal.setitimer(signal.ITIMER_REAL, DEADLINE)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
