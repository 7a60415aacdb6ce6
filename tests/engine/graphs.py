"""Random task graphs, and a program that runs each through real kills: FOLDER FIRST_SEED LAST_SEED."""

import asyncio
import json
import logging
import os
import signal
import sys
import time
from itertools import count
from pathlib import Path
from random import Random

from waystate import Limits, Retry, Workflow
from waystate.engine.runtime import Runtime

KINDS = ["plain", "plain", "coroutine", "flaky", "fragile", "child"]


def generate(seed):
    """The tasks that the step spawns, the run's limits, and at which commits its processes die."""
    random, numbers = Random(seed), count()
    failing, cancelling = random.choice([0, 0.1, 0.3]), random.choice([0, 0, 0.2])

    def tasks(depth):
        made = []
        for _ in range(random.randint(1, 6 - 2 * depth)):
            task = {"name": f"t{next(numbers)}", "kind": random.choice(KINDS), "priority": random.randint(0, 2)}
            task["after"] = [other["name"] for other in made if random.random() < 0.3]
            task["optional"], task["pause"] = random.random() < 0.2, random.choice([0, 0, 0.003])
            task["fails"] = random.random() < failing
            task["cancels"] = f"t{random.randrange(12)}" if random.random() < cancelling else None
            task["spawns"] = tasks(depth + 1) if depth < 2 and random.random() < 0.35 else []
            made.append(task)
        return made

    limits = {"parallel": random.choice([1, 2, 4, 16])}
    limits |= random.choice([{}, {}, {}, {"tasks": random.randint(1, 8)}, {"cost": random.randint(1, 8)}])
    return tasks(0), limits, [random.randint(2, 16) for _ in range(random.randint(0, 2))]


graph = Workflow("graph")
running = set()


def spawn_all(step, tasks):
    handles = {}
    for task in tasks:
        needs = {name: handles[name] for name in task["after"]}
        given = (graph, {"task": task, "needs": needs}) if task["kind"] == "child" else (task["kind"], task, needs)
        handles[task["name"]] = step.spawn(*given, **{key: task[key] for key in ("name", "priority", "optional")})


def begin(step, task, needs):
    running.add(step)
    seen = {"done": step.context.get("done", []), "running": sum(not each.cancelled for each in running.copy())}
    step.deps({"name": task["name"], "key": step.key, "needs": needs, "kind": task["kind"], **seen})


def end(step, task):
    running.remove(step)
    if task["fails"] or (task["kind"] == "flaky" and step.attempt == 1):
        raise ValueError(task["name"])
    step.context["done"] = [*step.context.get("done", []), task["name"]]
    spawn_all(step, task["spawns"])
    if task["cancels"]:
        step.cancel(task["cancels"])
    return task["name"]


def work(step, task, needs):
    begin(step, task, needs)
    time.sleep(task["pause"])
    return end(step, task)


graph.task(name="plain", cost=1)(work)
graph.task(name="flaky", cost=1, retry=Retry(attempts=4, delay=0.001))(work)
graph.task(name="fragile", cost=1, repeatable=False)(work)


@graph.task(cost=1)
async def coroutine(step, task, needs):
    begin(step, task, needs)
    await asyncio.sleep(task["pause"])
    return end(step, task)


@graph.step(to="done")
def plan(step):
    task = step.context["task"]
    if step.parent:
        work(step, task, step.context["needs"])
    else:
        step.context["done"] = []
        spawn_all(step, task["spawns"])


graph.state("done", terminal=True)


def live(folder, seed, death):
    """One process's life. Odd deaths come just before a commit, and even ones just after."""
    tasks, limits, _ = generate(seed)
    log = os.open(folder / f"{seed}.jsonl", os.O_WRONLY | os.O_APPEND | os.O_CREAT)
    rt = Runtime(folder / f"{seed}.db", [graph], deps=lambda record: os.write(log, f"{json.dumps(record)}\n".encode()))
    commit, moments = rt._engine.store.commit, count(1)

    def mortal(change):
        for action in (lambda: commit(change), bool):
            if next(moments) == death:
                os.kill(os.getpid(), signal.SIGKILL)
            action()

    rt._engine.store.commit = mortal
    run = rt.start(graph, {"task": {"spawns": tasks}}, id="run", limits=Limits(**limits))
    for _ in range(10):
        if run.error and run.error.code == "OUTCOME_UNKNOWN":
            run = rt.retry("run")


if __name__ == "__main__":
    logging.disable()
    Runtime(":memory:", [graph]).close()
    for seed in range(int(sys.argv[2]), int(sys.argv[3])):
        for death in (*generate(seed)[2], None):
            if not os.fork():
                signal.alarm(60)
                live(Path(sys.argv[1]), seed, death)
                os._exit(0)
            if (status := os.waitstatus_to_exitcode(os.wait()[1])) not in (0, -signal.SIGKILL):
                sys.exit(f"Seed {seed} ended with {status}.")
