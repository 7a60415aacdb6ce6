"""Hundreds of runs that stream tokens at once, each to a follower in the same process."""

import asyncio
import statistics
import time
from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

from benchmarks.figures import Figure
from benchmarks.floor import scratch
from benchmarks.process import Workloads
from benchmarks.rounds import if_finished
from benchmarks.settings import scaled
from benchmarks.usage import Usage, watched
from waystate import AsyncRuntime, Step, Workflow

OURS = Workloads("followed")
RUNS = scaled(500)
RATE = 33
SECONDS = 10
TOKENS = [f" word{n}" for n in range(RATE * SECONDS)]
TITLE = f"{RUNS:,} followed runs that emit {RATE} tokens a second"

speaker = Workflow("speaker")


@speaker.step(to="done")
async def speak(step: Step) -> None:
    began = step.deps[step.run_id] = time.perf_counter()
    for n, token in enumerate(TOKENS):
        await asyncio.sleep(began + n / RATE - time.perf_counter())
        step.emit(token)


speaker.state("done", terminal=True)


async def listen(rt: AsyncRuntime, id: str, began: dict[str, float], lags: list[float]) -> None:
    """Note how long after it was due each token arrives. A model keeps its pace, so emitting late is lag too."""
    tokens: list[str] = []
    async for entry in rt.follow(id):
        if entry.kind == "emitted":
            elapsed, first = time.perf_counter() - began[id], len(tokens)
            tokens += entry.data["items"]
            lags.extend(elapsed - n / RATE for n in range(first, len(tokens)))
    assert tokens == TOKENS, f"The follower of {id} got {len(tokens)} tokens, which are not the {len(TOKENS)} emitted."


async def streamed(store: str, runs: int) -> dict[str, Any]:
    began: dict[str, float] = {}
    lags: list[float] = []
    total = runs * len(TOKENS)
    async with AsyncRuntime(store, [speaker], deps=began) as rt:
        async with watched(lambda: f"{total - len(lags):,} of {total:,} tokens had not arrived") as usage:
            ids = [run.id for run in await asyncio.gather(*(rt.start(speaker, wait=False) for _ in range(runs)))]
            await asyncio.gather(*(listen(rt, id, began, lags) for id in ids), *map(rt.resume, ids))
        assert len(await rt.list(status="completed")) == runs
    percentiles = statistics.quantiles(lags, n=100, method="inclusive")
    first_end = min(began.values()) + SECONDS
    return {
        "together": sum(each < first_end for each in began.values()),
        "lag": {"median": percentiles[49], "99%": percentiles[98], "worst": max(lags)},
        "usage": asdict(usage),
    }


def streaming(store: str, runs: int) -> dict[str, Any]:
    """How many runs were streaming at the same time, the lag of their tokens in seconds, and what it all took."""
    return asyncio.run(streamed(store, runs))


def goals() -> Iterator[Figure]:
    with scratch() as store:
        found = OURS.run("streaming", store, RUNS)
    usage, lag = Usage(**found["usage"]), found["lag"]
    spread = f"median {lag['median']:.3f} s, worst {lag['worst']:.3f} s, of {RUNS * len(TOKENS):,} tokens"
    yield Figure(TITLE, found["together"], "at once", at_least=RUNS, detail=str(usage))
    yield Figure("Their threads at the peak", usage.threads, "threads", at_most=40)
    yield Figure("99% of tokens reach their follower within", lag["99%"], "s", at_most=0.25, detail=spread)


def measure() -> Iterator[Figure]:
    yield from if_finished(TITLE, goals())
