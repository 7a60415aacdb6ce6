"""What parallel tasks and concurrent runs cost against the floor."""

import resource
import sys
import time
from collections.abc import Iterator
from functools import partial

from pydantic import BaseModel

from benchmarks.figures import Figure
from benchmarks.floor import floor, on_fresh_store, ratio
from benchmarks.workloads import UNBOUNDED, WORKFLOWS, counter, fanning, timed
from waystate import Runtime, Step, Workflow


class Items(BaseModel):
    until: int
    items: list[int] = []
    joined: int = 0


typed_fan = Workflow("typed_fan", context=Items, limits=UNBOUNDED)


@typed_fan.task
def add(step: Step[Items], n: int) -> None:
    step.context.items.append(n)


@typed_fan.task
def join(step: Step[Items]) -> None:
    step.context.joined = len(step.context.items)


@typed_fan.step(to="done")
def spread(step: Step[Items]) -> None:
    step.spawn(join, after=[step.spawn(add, n) for n in range(step.context.until)])


typed_fan.state("done", terminal=True)


def typed(store: str, tasks: int) -> float:
    seconds, context = timed(store, typed_fan, {"until": tasks})
    assert context.joined == tasks
    return seconds


def measure() -> Iterator[Figure]:
    found = ratio(on_fresh_store(fanning, 1000), partial(floor, 1000), rounds=7)
    yield Figure("1,000 parallel tasks that append, then a join", found.value, "× floor", 0.7, detail=found.detail)
    found = ratio(on_fresh_store(fanning, 10_000), on_fresh_store(fanning, 1000), rounds=3)
    yield Figure("10,000 such tasks, for each task, against 1,000", found.value, "×", 1.5, detail=found.detail)
    found = ratio(on_fresh_store(typed, 10_000), on_fresh_store(typed, 1000), rounds=3)
    yield Figure("The same, if the list is declared as list[int]", found.value, "×", 1.5, detail=found.detail)
    largest = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    yield Figure("The process at its largest", largest / 1e6, "MB", at_most=300)
    found = ratio(on_fresh_store(concurrently, 200), partial(floor, 2000), rounds=5)
    yield Figure("200 concurrent runs of 50 steps, for each step", found.value, "× floor", 1, detail=found.detail)


def concurrently(store: str, runs: int, steps: int = 50) -> float:
    with Runtime(store, WORKFLOWS) as rt:
        for _ in range(runs):
            rt.start(counter, {"n": 0, "until": steps}, wait=False)
        began = time.perf_counter()
        rt.work(until_idle=True)
        seconds = time.perf_counter() - began
        assert [run.context["n"] for run in rt.list(status="completed")] == [steps] * runs
    return seconds / runs / steps
