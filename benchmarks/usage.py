"""What a stretch of async work takes from its process and its loop."""

import asyncio
import statistics
import threading
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass

from benchmarks.deadline import deadline

TICK = 0.01


@dataclass
class Usage:
    """Seconds on the clock and of CPU, the most threads seen, and the longest that the loop kept a ticker waiting."""

    seconds: float = 0
    cpu: float = 0
    threads: int = 0
    stall: float = 0

    def __str__(self) -> str:
        return f"{self.seconds:.1f} s, {self.cpu:.2f} s of CPU, {self.threads:,} threads, a stall of {self.stall:.2f} s"


def overall(rounds: list[Usage]) -> Usage:
    """The median times of several rounds, with the threads and the stall of the worst."""
    return Usage(
        seconds=statistics.median(each.seconds for each in rounds),
        cpu=statistics.median(each.cpu for each in rounds),
        threads=max(each.threads for each in rounds),
        stall=max(each.stall for each in rounds),
    )


@asynccontextmanager
async def watched(left: Callable[[], str]) -> AsyncIterator[Usage]:
    """The usage of the block, which is complete once the block has ended. At the deadline it says what is `left`."""
    usage = Usage()
    began, used = time.perf_counter(), time.process_time()
    due = began + TICK

    def sample() -> Usage:
        now = time.perf_counter()
        usage.seconds, usage.cpu = now - began, time.process_time() - used
        usage.stall = max(usage.stall, now - due)
        usage.threads = max(usage.threads, threading.active_count())
        return usage

    async def tick() -> None:
        nonlocal due
        while True:
            await asyncio.sleep(due - time.perf_counter())
            sample()
            due = time.perf_counter() + TICK

    ticker = asyncio.create_task(tick())
    try:
        with deadline(lambda: f"{left()} ({sample()})"):
            yield usage
        sample()
    finally:
        ticker.cancel()
