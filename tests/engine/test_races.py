"""Callers, operators and workers all at once on the same runs. WAYSTATE_RACES=100 searches further."""

import os
import time
from contextlib import suppress
from random import Random

import pytest

from tests.engine.flows import ANA
from waystate import Limits, Refused, Retry, Transition, Workflow

STOP = Transition("rest", interrupts=True)
flow = Workflow("flow", limits=Limits(parallel=3))
child = Workflow("child")


def effect(step):
    """Lasts a moment, and leaves its key in the world and in the context."""
    step.deps.append(step.key)
    step.emit("working")
    time.sleep(int(step.key[-1], 16) % 3 * 0.002)
    step.context["keys"].append(step.key)


def fragile(step):
    step.deps.append(f"fragile {step.key}")
    effect(step)


@flow.task(retry=Retry(attempts=2, delay=0.002))
async def flaky(step):
    assert step.attempt > 1


flow.task(effect)
once = flow.task(fragile, repeatable=False)
flow.state("rest", to={"go": "work", "act": Transition("work", action=once), "stop": STOP})


@flow.step(to={"back": "rest", "stop": STOP, "late": Transition("rest", after=0.08)}, on_error="rest")
def work(step):
    effect(step)
    step.spawn("effect", after=[step.spawn(each) for each in ("effect", once, flaky)])
    step.spawn(child, {"keys": []})


child.step(name="before", to="ask", timeout=60)(effect)
child.state("ask", to={"go": "after", "late": Transition("done", after=0.02)})
child.step(name="after", to="done", repeatable=False)(fragile)
child.state("done", terminal=True)


def meddle(rt, random, ids):
    for _ in range(25):
        with suppress(Refused):
            run = rt.get(random.choice(ids))
            if run.pending and random.random() < 0.3:
                rt.cancel(run.pending[0])
            elif run.pending:
                rt.submit(run.pending[0], "go", actor=ANA, wait=random.random() < 0.5)
            else:
                rt.submit(run.id, random.choice(["go", "act", "stop"]), wait=random.random() < 0.5)
        time.sleep(random.random() * 0.01)


@pytest.mark.parametrize("seed", range(int(os.environ.get("WAYSTATE_RACES", 1))))
def test_nothing_is_lost_repeated_or_left_open_whoever_gets_there_first(stored, background, seed):
    world = []
    runtimes = [stored(flow, child, deps=world, lease=600) for _ in range(3)]
    ids = [runtimes[0].start(flow, {"keys": []}).id for _ in range(3)]
    workers = [background(rt.work) for rt in runtimes[:2]]
    callers = [background(meddle, rt, Random(f"{seed} {n}"), ids) for n, rt in enumerate(runtimes * 2)]
    for caller in callers:
        caller.result(120)
    for rt in runtimes:
        rt.close()
    assert [worker.result(60) for worker in workers] == [None, None]

    rt = stored(flow, child, deps=world)
    while any(rt.resume(id).state != "rest" for id in ids):
        time.sleep(0.01)
    runs = rt.list()
    assert [run.status for run in runs if run.status not in ("completed", "cancelled")] == ["waiting"] * 3
    assert not any(entry.kind == "interrupted" for run in runs for entry in rt.history(run.id))
    assert len(world) == len(set(world)) > 0
    committed = [key for run in runs for key in run.context["keys"]]
    assert len(committed) == len(set(committed))
    cancelled = tuple(rt.history(run.id)[0].data["nonce"] for run in runs if is_cancelled_by_hand(rt, run))
    unheard = {line.split()[1] for line in world if line.startswith("fragile")} - set(committed)
    assert [key for key in unheard if not key.startswith(cancelled)] == []


def is_cancelled_by_hand(rt, run):
    return any(entry.kind == "cancelled" and entry.actor.name == "operator" for entry in rt.history(run.id))
