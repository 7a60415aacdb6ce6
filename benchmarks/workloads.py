"""The workloads, as a user would write them. Each function runs one on a fresh store and gives seconds per unit."""

import time
from typing import Any

from benchmarks.floor import message
from waystate import Limits, Runtime, Step, Workflow

UNBOUNDED = Limits(steps=None, tasks=None)

counter = Workflow("counter", limits=UNBOUNDED)


@counter.step(to=["count", "done"])
def count(step: Step) -> str:
    step.context["n"] += 1
    return "count" if step.context["n"] < step.context["until"] else "done"


chat = Workflow("chat", limits=UNBOUNDED)


@chat.step(to=["say", "done"])
def say(step: Step) -> str:
    messages = step.context["messages"]
    messages.append(message(len(messages)))
    return "say" if len(messages) < step.context["until"] else "done"


fan = Workflow("fan", limits=UNBOUNDED)


@fan.task
def add(step: Step, n: int) -> None:
    step.context["items"].append(n)


@fan.task
def join(step: Step) -> None:
    step.context["joined"] = len(step.context["items"])


@fan.step(to="done")
def spread(step: Step) -> None:
    step.spawn(join, after=[step.spawn(add, n) for n in range(step.context["until"])])


WORKFLOWS = [counter, chat, fan]
for workflow in WORKFLOWS:
    workflow.state("done", terminal=True)


def timed(store: str, workflow: Workflow, given: dict[str, Any]) -> tuple[float, Any]:
    with Runtime(store, [workflow]) as rt:
        rt.start(workflow, {**given, "until": 1})  # Creates the store, as the floor does before its clock starts.
        began = time.perf_counter()
        run = rt.start(workflow, given)
        seconds = time.perf_counter() - began
    assert run.status == "completed", run
    return seconds / given["until"], run.context


def counting(store: str, steps: int) -> float:
    seconds, context = timed(store, counter, {"n": 0, "until": steps})
    assert context["n"] == steps
    return seconds


def appending(store: str, steps: int) -> float:
    seconds, context = timed(store, chat, {"messages": [], "until": steps})
    assert len(context["messages"]) == steps
    return seconds


def fanning(store: str, tasks: int) -> float:
    seconds, context = timed(store, fan, {"items": [], "until": tasks})
    assert context["joined"] == tasks
    return seconds
