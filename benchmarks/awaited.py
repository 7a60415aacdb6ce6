"""Thousands of runs at once, whose async steps mostly wait: awaited directly, and driven by one worker."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import asdict
from functools import partial

from benchmarks.figures import Figure
from benchmarks.floor import scratch
from benchmarks.pauses import IDEAL, PAUSE, STEPS
from benchmarks.process import Workloads
from benchmarks.rounds import if_finished, in_turns
from benchmarks.settings import scaled
from benchmarks.usage import Usage, overall, watched
from waystate import AsyncRuntime, Step, Workflow

OURS = Workloads("awaited")
RUNS = scaled(2000)
MANY = 5 * RUNS
ROUNDS = 3
TITLE = f"{RUNS:,} awaited runs of {STEPS} steps that wait {PAUSE:g} s"

agent = Workflow("agent")


@agent.step(to=["think", "done"])
async def think(step: Step) -> str:
    await asyncio.sleep(PAUSE)
    step.context["n"] += 1
    if step.context["n"] < STEPS:
        return "think"
    step.deps.add(step.run_id)
    return "done"


agent.state("done", terminal=True)


async def await_all(rt: AsyncRuntime, runs: int) -> None:
    ended = await asyncio.gather(*(rt.start(agent, {"n": 0}) for _ in range(runs)))
    assert all(run.status == "completed" for run in ended)


async def work_all(rt: AsyncRuntime, runs: int) -> None:
    await asyncio.gather(*(rt.start(agent, {"n": 0}, wait=False) for _ in range(runs)))
    await rt.work(until_idle=True, concurrency=runs)


async def driven(store: str, runs: int, drive: Callable[[AsyncRuntime, int], Awaitable[None]]) -> Usage:
    through: set[str] = set()
    async with AsyncRuntime(store, [agent], deps=through) as rt:
        await rt.start(agent, {"n": STEPS - 1})  # A run of one step, which is not timed.
        through.clear()
        async with watched(lambda: f"{runs - len(through):,} of {runs:,} runs had steps left") as usage:
            await drive(rt, runs)
        assert [run.context["n"] for run in await rt.list(status="completed")] == [STEPS] * (runs + 1)
    return usage


def directly(store: str, runs: int) -> dict[str, float]:
    return asdict(asyncio.run(driven(store, runs, await_all)))


def through_a_worker(store: str, runs: int) -> dict[str, float]:
    return asdict(asyncio.run(driven(store, runs, work_all)))


def usage_of(workloads: Workloads, workload: str, runs: int) -> Usage:
    with scratch() as store:
        return Usage(**workloads.run(workload, store, runs))


def goals(usage: Usage) -> Iterator[Figure]:
    """The goals of `RUNS` runs that are awaited directly."""
    yield Figure(TITLE, usage.seconds / IDEAL, "× ideal", at_most=1.5, detail=str(usage))
    yield Figure("Their threads at the peak", usage.threads, "threads", at_most=40)
    yield Figure("The longest stall of the caller's loop", usage.stall, "s", at_most=0.25)


def alone() -> Iterator[Figure]:
    yield from goals(overall([usage_of(OURS, "directly", RUNS) for _ in range(ROUNDS)]))


def growth(workload: str, title: str) -> Iterator[Figure]:
    sizes = (partial(usage_of, OURS, workload, runs) for runs in (RUNS, MANY))
    few, many = map(overall, in_turns(ROUNDS, *sizes))
    yield Figure(f"{title}, all finished", many.seconds / IDEAL, "× ideal", detail=str(many))
    yield Figure(f"Their CPU, against {RUNS:,}", many.cpu / few.cpu, "×", at_most=6.5, detail=f"{RUNS:,}: {few}")


def measure() -> Iterator[Figure]:
    yield from if_finished(TITLE, alone())
    for workload, how in (("directly", "awaited directly"), ("through_a_worker", "through one worker")):
        title = f"{MANY:,} such runs {how}"
        yield from if_finished(title, growth(workload, title))
