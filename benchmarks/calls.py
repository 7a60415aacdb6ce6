"""What a call costs inside a step, and what it costs to resume a step that has made many."""

import asyncio
import statistics
import time
from collections.abc import Iterator
from functools import partial

from benchmarks.figures import Figure
from benchmarks.floor import floor, message, on_fresh_store, ratio, scratch
from benchmarks.process import Workloads
from benchmarks.settings import scaled
from benchmarks.workloads import UNBOUNDED
from waystate import AsyncRuntime, AsyncStep, Runtime, Step, Workflow

OURS = Workloads("calls")
CALLS = scaled(2000)
RECORDED = scaled(1000)


def count(n: int) -> int:
    return n + 1


async def count_later(n: int) -> int:
    return n + 1


def counter(step: Step) -> None:
    n = 0
    while n < step.context["until"]:
        n = step.call(count, n)


async def awaited_counter(step: AsyncStep) -> None:
    n = 0
    while n < step.context["until"]:
        n = await step.call(count_later, n)


def talker(step: Step) -> None:
    for n in range(step.context["until"]):
        step.call(message, n)
    step.receive("go")


def one_step(function: object) -> Workflow:
    flow = Workflow("flow", limits=UNBOUNDED)
    flow.step(to="done", name="work")(function)
    flow.state("done", terminal=True)
    return flow


def counting(store: str, calls: int) -> float:
    """Seconds for each call of a `def` step."""
    with Runtime(store, [one_step(counter)]) as rt:
        for until in (1, calls):
            began = time.perf_counter()
            run = rt.start("flow", {"until": until})
            seconds = time.perf_counter() - began
        assert run.status == "completed" and len(run.tasks) == calls
    return seconds / calls


def awaiting(store: str, calls: int) -> float:
    """The same for an `async def` step under an `AsyncRuntime`."""

    async def main() -> float:
        async with AsyncRuntime(store, [one_step(awaited_counter)]) as rt:
            for until in (1, calls):
                began = time.perf_counter()
                assert (await rt.start("flow", {"until": until})).status == "completed"
            return (time.perf_counter() - began) / calls

    return asyncio.run(main())


def resuming(store: str, calls: int) -> tuple[float, float]:
    """The seconds to make that many calls, and for a fresh runtime to take the step past them to its end."""
    flow = one_step(talker)
    for until in (1, calls):
        with Runtime(store, [flow]) as rt:
            began = time.perf_counter()
            id = rt.start(flow, {"until": until}).id
            making = time.perf_counter() - began
            rt.send(id, "go")
        with Runtime(store, [flow]) as rt:
            began = time.perf_counter()
            assert rt.resume(id).status == "completed"
            seconds = time.perf_counter() - began
    return making, seconds


def two_commits() -> float:
    return 2 * floor(CALLS)


def measure() -> Iterator[Figure]:
    for name, workload, bound in (("def", "counting", 3), ("async def", "awaiting", 3)):
        found = ratio(on_fresh_store(partial(OURS.run, workload), CALLS), two_commits, rounds=3)
        yield Figure(
            f"Each of {CALLS:,} calls in one {name} step", found.value, "× two floors", bound, None, found.detail
        )
    rounds = []
    for _ in range(3):
        with scratch() as store:
            rounds.append(OURS.run("resuming", store, RECORDED))
    making, resumed = (statistics.median(each) * 1000 for each in zip(*rounds, strict=True))
    title, detail = f"Resuming a step with {RECORDED:,} calls of 1 KB", f"{resumed:,.0f} ms against {making:,.0f} ms"
    yield Figure(title, statistics.median(two / one for one, two in rounds), "× making them", 0.1, detail=detail)
