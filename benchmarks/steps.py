"""What a step costs against the floor, on disk and in memory, and what a long journal costs to load."""

import time
import tracemalloc
from collections.abc import Callable, Iterator
from functools import partial

from pydantic import BaseModel

from benchmarks.figures import Figure
from benchmarks.floor import KILOBYTE, floor, megabytes, message, on_fresh_store, ratio, scratch
from benchmarks.workloads import UNBOUNDED, appending, counting, timed
from waystate import Runtime, Step, Workflow


class Message(BaseModel):
    role: str
    content: str


class Chat(BaseModel):
    until: int
    messages: list[Message] = []


typed_chat = Workflow("typed_chat", context=Chat, limits=UNBOUNDED)


@typed_chat.step(to=["say", "done"])
def say(step: Step[Chat]) -> str:
    messages = step.context.messages
    messages.append(Message(**message(len(messages))))
    return "say" if len(messages) < step.context.until else "done"


typed_chat.state("done", terminal=True)


def typed(store: str, steps: int) -> float:
    seconds, context = timed(store, typed_chat, {"until": steps})
    assert len(context.messages) == steps
    return seconds


def measure() -> Iterator[Figure]:
    for name, workload, steps, size, bound in (
        ("add 1 to a counter", counting, 2000, 16, 1.4),
        ("append a 1 KB message", appending, 1000, KILOBYTE, 1.8),
        ("append a 1 KB message, as models", typed, 1000, KILOBYTE, None),
    ):
        found = ratio(on_fresh_store(workload, steps), partial(floor, steps, size), rounds=7)
        yield Figure(f"{steps:,} steps that {name}", found.value, "× floor", at_most=bound, detail=found.detail)
        found = ratio(on_fresh_store(workload, steps), partial(floor, steps, size, short_log=True), rounds=7)
        yield Figure("The same, if the floor's log is as short as ours", found.value, "× floor", detail=found.detail)
        found = ratio(on_fresh_store(workload, 10 * steps), partial(floor, 10 * steps, size), rounds=1)
        yield Figure(f"{10 * steps:,} such steps", found.value, "× floor", detail=found.detail)
    with scratch() as path:
        appending(path, 1000)
        yield Figure("1,000 messages of 1 KB on disk", megabytes(path), "MB", at_most=2)
    for name, workload, steps, bound in (("counter", counting, 2000, 1.5), ("messages", appending, 1000, 11)):
        few, many = (peak(on_fresh_store(workload, count)) for count in (steps, 10 * steps))
        detail = f"{many:.2f} MB against {few:.2f} MB"
        yield Figure(f"Peak memory at 10 times the steps: {name}", many / few, "×", at_most=bound, detail=detail)
    yield reopening()


def peak(run: Callable[[], float]) -> float:
    tracemalloc.start()
    try:
        run()
        return tracemalloc.get_traced_memory()[1] / 1e6
    finally:
        tracemalloc.stop()


def reopening() -> Figure:
    flow = Workflow("flow", limits=UNBOUNDED)

    @flow.step(to=["count", "rest"])
    def count(step: Step) -> str:
        step.context["n"] -= 1
        return "count" if step.context["n"] > 0 else "rest"

    flow.state("rest", to={"nod": None})

    def reopen(path: str, id: str) -> float:
        began = time.perf_counter()
        with Runtime(path, [flow]) as rt:
            rt.submit(id, "nod")
            return time.perf_counter() - began

    with scratch() as path:
        with Runtime(path, [flow]) as rt:
            short, long = (rt.start(flow, {"n": entries}).id for entries in (100, 20_000))
        found = ratio(partial(reopen, path, long), partial(reopen, path, short), rounds=21)
    return Figure("Open and submit at 20,000 entries, against 100", found.value, "×", at_most=3, detail=found.detail)
