"""Random families with unknown outcomes, limits, Stops and an operator. WAYSTATE_FAMILIES=5000 searches further."""

import os
import time
from collections import Counter
from contextlib import suppress
from random import Random

import pytest

from waystate import Limits, Refused, Retry, Transition, Workflow
from waystate.journal.replay import Journal
from waystate.values.errors import WorkError

family = Workflow("family")


def spawn_all(step, tasks):
    for task in tasks:
        given = (family, {"task": task}) if task["kind"] == "child" else (task["kind"], task)
        step.spawn(*given, optional=task["optional"])


def work(step, task):
    time.sleep(task["pause"])
    if task["kind"] in ("flaky", "broken") and step.attempt == 1:
        raise ValueError(task["kind"])
    if task["kind"] in ("pay", "lose"):
        step.deps[step.key] += 1
    if task["kind"] == "lose":
        raise WorkError("OUTCOME_UNKNOWN", "The line went dead.")
    spawn_all(step, task["spawns"])


family.task(name="broken", cost=1)(work)
family.task(name="flaky", cost=1, retry=Retry(attempts=3, delay=0.01))(work)
family.task(name="pay", repeatable=False)(work)
family.task(name="lose", repeatable=False)(work)

STOPS = {
    "stop": Transition("done", interrupts=True),
    "stop slowly": Transition("done", interrupts=True, action=lambda step: time.sleep(0.005)),
    "stop in vain": Transition("done", interrupts=True, action=lambda step: 1 / 0),
}


@family.step(to={"end": "done", "ask": "ask", **STOPS})
def plan(step):
    spawn_all(step, step.context["task"]["spawns"])
    return step.context["task"]["then"]


family.state("ask", to={"go": "last"})
family.step(name="last", to="done")(lambda step: None)
family.state("done", terminal=True)


def generate(random, kind="child", depth=0):
    task = {"kind": kind, "pause": random.choice([0, 0.002, 0.01]), "optional": random.random() < 0.15, "spawns": []}
    if kind == "child" or (depth < 3 and random.random() < 0.2):
        kinds = ["broken", "flaky", "pay", "lose", *["child"] * 3 * (depth < 3)]
        task["spawns"] = [generate(random, random.choice(kinds), depth + 1) for _ in range(random.randint(1, 3))]
    return task | {"then": random.choice(["end", "end", "ask"])}


def choices(rt, random):
    """What people may do now. None of it asks to repeat an unknown outcome."""
    for run in rt.list():
        if run.status == "waiting" and run.state == "ask":
            yield lambda run=run: rt.submit(run.id, "go")
        elif run.status == "failed" and run.error.code != "OUTCOME_UNKNOWN":
            yield lambda run=run: rt.retry(run.id, limits=Limits())
        elif run.status == "failed":
            for task in run.tasks:
                if task.status == "failed" and task.name == "lose":
                    yield lambda run=run, task=task: rt.resolve(run.id, task.id)
        if run.parent and run.status == "waiting" and random.random() < 0.1:
            yield lambda run=run: rt.cancel(run.id)
            yield lambda run=run: rt.submit(run.id, random.choice([*STOPS]))


def check_at_rest(rt, paid):
    runs = {run.id: Journal(rt._engine.store, run.id).load().run for run in rt.list()}

    def held(run):
        return run.halted or (run.parent and held(runs[run.parent]))

    assert [run.id for run in runs.values() if run.status == "running" and not held(run)] == []
    assert set(paid.values()) <= {1}, "an unrepeatable effect happened twice"


@pytest.mark.parametrize("seed", range(int(os.environ.get("WAYSTATE_FAMILIES", 40))))
def test_every_call_leaves_the_family_at_rest_and_nothing_is_paid_twice(plain, background, seed):
    random, paid = Random(seed), Counter()
    rt = plain(family, deps=paid)
    tight = random.choice([{}, {"cost": random.randint(1, 4)}, {"tasks": random.randint(2, 6)}])
    limits = Limits(**tight, parallel=random.choice([2, 16]))
    rt.start(family, {"task": generate(random)}, id="run", limits=limits, wait=False)
    driving = background(rt.resume, "run")
    for _ in range(random.randint(0, 2)):
        time.sleep(random.random() * 0.03)
        with suppress(Refused):
            rt.submit(random.choice(rt.list()).id, random.choice([*STOPS]))
    driving.result(60)
    for _ in range(500):
        check_at_rest(rt, paid)
        rt.work(until_idle=True)
        if rt.get("run").status == "completed":
            break
        with suppress(Refused):
            random.choice([*choices(rt, random)])()
    assert rt.get("run").status == "completed"
    assert {run.status for run in rt.list()} <= {"completed", "cancelled", "failed"}
