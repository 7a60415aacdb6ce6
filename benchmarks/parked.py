"""What runs that wait inside a step cost a worker: the one that drove them there, and one that comes later."""

import asyncio
import gc
import os
import threading
import time
from collections.abc import Iterator
from datetime import timedelta
from pathlib import Path

from benchmarks.calls import one_step
from benchmarks.figures import Figure
from benchmarks.floor import scratch
from benchmarks.process import Workloads
from benchmarks.rounds import if_finished
from benchmarks.settings import scaled
from waystate import AsyncRuntime, Runtime, Step

OURS = Workloads("parked")
RUNS = scaled(100_000)
TITLE = f"A worker beside {RUNS:,} runs that wait inside a step"
WATCHED = scaled(10)
# The threads of a pool end when they have been idle for this long.
LINGER = 6


def wait(step: Step) -> None:
    step.receive("go", timeout=timedelta(days=9))


flow = one_step(wait)


def resident_megabytes() -> float:
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 1e6


def filling(store: str, runs: int) -> dict[str, float]:
    """Start them, and say what the runtime then still holds."""

    async def starter(rt: AsyncRuntime, ids: range) -> None:
        for id in ids:
            assert (await rt.start(flow, id=str(id))).status == "waiting"

    async def main() -> dict[str, float]:
        async with AsyncRuntime(store, [flow]) as rt:
            await asyncio.gather(*(starter(rt, range(first, runs, 32)) for first in range(32)))
            await asyncio.sleep(min(LINGER, WATCHED))
            gc.collect()
            return {"threads": threading.active_count(), "megabytes": resident_megabytes()}

    return asyncio.run(main())


def idling(store: str, seconds: int) -> dict[str, float]:
    with Runtime(store, [flow]) as rt:
        threading.Thread(target=rt.work, daemon=True).start()
        time.sleep(1)
        began, used = time.perf_counter(), time.process_time()
        time.sleep(seconds)
        share = (time.process_time() - used) / (time.perf_counter() - began)
        return {"cpu": 100 * share, "threads": threading.active_count(), "megabytes": resident_megabytes()}


def goals() -> Iterator[Figure]:
    with scratch() as large, scratch() as empty, scratch() as small:
        full, few = OURS.run("filling", large, RUNS), OURS.run("filling", small, max(RUNS // 100, 1))
        OURS.run("filling", empty, 0)
        beside, alone = (OURS.run("idling", store, WATCHED) for store in (large, empty))
    yield Figure(f"{TITLE}: CPU", beside["cpu"], "% of a core", 1, detail=f"beside none: {alone['cpu']:.2f}%")
    yield Figure("Its threads, less those beside none", beside["threads"] - alone["threads"], "threads", 0)
    for name, one, other in (
        ("Its memory, against beside none", beside, alone),
        ("Their starter's, against a hundredth", full, few),
    ):
        detail = " against ".join(f"{each['megabytes']:.0f} MB and {each['threads']} threads" for each in (one, other))
        yield Figure(name, one["megabytes"] / other["megabytes"], "×", 1.1 if one is beside else None, detail=detail)


def measure() -> Iterator[Figure]:
    yield from if_finished(TITLE, goals())
