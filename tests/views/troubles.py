"""Families that go wrong in every way that matters to an operator, and what the machine takes of them."""

import asyncio
import sqlite3
from contextlib import closing
from itertools import count

from waystate import Actor, Limits, Refused, Runtime, Transition, Workflow


def fail(step):
    raise ConnectionError("no answer")


def lose_the_result(step):
    step.context["receipt"] = object()


async def hang(step):
    await asyncio.Event().wait()


def flow(name, spawning, *, on_error=None, **options):
    """One step, which calls `spawning` with itself and the tasks by name. Then a person is asked."""
    made, tasks = Workflow(name, **options), {}
    tasks["fine"] = made.task(name="fine")(lambda step: None)
    tasks["bad"] = made.task(name="bad")(fail)
    tasks["risky"] = made.task(name="risky", repeatable=False)(lose_the_result)
    tasks["slow"] = made.task(name="slow", repeatable=False, timeout=0.01)(hang)
    tasks["deep"] = made.task(name="deep")(lambda step: step.spawn(tasks["bad"]) and None)
    made.step(name="work", to="asking", on_error=on_error)(lambda step: spawning(step, tasks) and None)
    made.state("asking", to={"finish": Transition("done", actor="human", action=lambda step: None)})
    made.state("done", terminal=True)
    return made


def dependent(step, tasks):
    step.spawn(tasks["fine"], after=[step.spawn(tasks["fine"]), step.spawn(tasks["bad"])])


def beside(step, tasks):
    step.spawn(tasks["bad"], optional=True)
    step.spawn(tasks["bad"])


def under_optional(step, tasks):
    step.spawn(tasks["deep"], optional=True)
    step.spawn(tasks["bad"])


def optional_child(step, tasks):
    step.spawn("task", optional=True)
    step.spawn(tasks["bad"])


workflows = [
    flow("healthy", lambda step, tasks: step.spawn(tasks["fine"])),
    flow("step", lambda step, tasks: fail(step)),
    flow("task", lambda step, tasks: step.spawn(tasks["bad"])),
    flow("many", lambda step, tasks: [step.spawn(tasks["bad"]) for _ in range(7)]),
    flow("nested", lambda step, tasks: step.spawn(tasks["deep"])),
    flow("dependent", dependent),
    flow("beside an optional", beside),
    flow("under an optional", under_optional),
    flow("unknown", lambda step, tasks: step.spawn(tasks["risky"])),
    flow("timed out", lambda step, tasks: step.spawn(tasks["slow"])),
    flow("child timed out", lambda step, tasks: step.spawn("timed out")),
    flow("limit", lambda step, tasks: [step.spawn(tasks["fine"]) for _ in range(3)], limits=Limits(tasks=1)),
    flow("child", lambda step, tasks: step.spawn("task")),
    flow("child unknown", lambda step, tasks: step.spawn("unknown")),
    flow("grandchild", lambda step, tasks: step.spawn("child")),
    flow("optional child", optional_child),
    flow("caught child", lambda step, tasks: step.spawn("task"), on_error="asking"),
    flow("caught grandchild", lambda step, tasks: step.spawn("child"), on_error="asking"),
    flow("waiting child", lambda step, tasks: step.spawn("healthy")),
]


def _cancel_child(rt):
    rt.cancel(rt.start("waiting child").pending[0])


def _resolve_and_finish(rt):
    run = rt.start("unknown")
    rt.resolve(run.id, run.error.task_id)
    rt.submit(run.id, "finish", actor=Actor.human("ana"))


# For each, what brings it about in a runtime that has the workflows.
TROUBLES = {each.name: lambda rt, name=each.name: rt.start(name) for each in workflows} | {
    "cancelled": lambda rt: rt.cancel(rt.start("unknown").id),
    "cancelled child": _cancel_child,
    "resolved and finished": _resolve_and_finish,
    "retried": lambda rt: rt.retry(rt.start("dependent").id),
}


class Trials:
    """Tries operators' verbs, each on a new copy of a SQLite store."""

    def __init__(self, store, workflows):
        self.store, self.workflows, self.numbers = store, workflows, count()

    def copy(self):
        path = self.store.with_name(f"copy{next(self.numbers)}.db")
        with closing(sqlite3.connect(self.store)) as source, closing(sqlite3.connect(path)) as target:
            source.backup(target)
        return path

    def takes(self, verb, *arguments):
        with Runtime(self.copy(), self.workflows) as rt:
            try:
                getattr(rt, verb)(*arguments)
            except Refused:
                return False
        return True
