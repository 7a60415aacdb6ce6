"""Workflows for tests with real processes, and the programs that run them: PROGRAM STORE LEDGER [ARGUMENT...]."""

import asyncio
import ctypes
import os
import signal
import sys
from contextlib import suppress
from enum import StrEnum

from pydantic import BaseModel

from tests.calls.flows import CALLING
from tests.engine.flows import ANA, approval, one_step
from tests.engine.ledger import Ledger
from waystate import Limits, Refused, Retry, Transition, Workflow
from waystate.engine.runtime import Runtime


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def marking(line):
    return lambda step: step.deps.mark(line)


def hold_first(step):
    """The first attempt stays until it is released."""
    step.deps.mark(f"key {step.key}")
    if step.attempt == 1:
        step.deps.hold("second", step)
    step.context["by"] = os.getpid()


def three_steps(name, **policy):
    flow = Workflow(name)
    flow.step(name="first", to="second")(marking("first"))
    flow.step(name="second", to="third", **policy)(hold_first)
    flow.step(name="third", to="done")(marking("third"))
    flow.state("done", terminal=True)
    return flow


def gate(name, **policy):
    flow = Workflow(name)
    flow.state("ask", to={"go": Transition("done", action=flow.task(**policy)(hold_first))})
    flow.state("done", terminal=True)
    return flow


def killer(step):
    step.deps.mark("killer")
    if step.context.get("with company") and step.attempt < 3:
        step.deps.reached("bystander", step.attempt)
    die()


def bystander(step):
    step.deps.mark("bystander")
    if step.attempt < 3:
        step.deps.hold("staying")


loop = Workflow("loop", limits=Limits(steps=10))
loop.step(name="plan", to="act")(marking("step"))


@loop.step(to="plan")
def act(step):
    step.deps.mark("step")


nested = Workflow("nested")
nested.step(name="before", to="ask")(marking("first half"))
nested.state("ask", to={"answer": Transition("after", actor="human")})
nested.step(name="after", to="done")(marking("second half"))
nested.state("done", terminal=True)

outer = Workflow("outer")
outer.step(name="prepare", to="work")(marking("prepare"))
one_step(lambda step: step.spawn(nested) and None, workflow=outer)

timed = Workflow("timed")
timed.state("wait", to={"late": Transition("work", after=1)})
one_step(marking("fired"), workflow=timed)

fan = Workflow("fan")


@fan.task
def leaf(step, name: str):
    step.context["leaves"].append(name)


@fan.step(to="done")
def branch(step):
    step.context["leaves"] = []
    step.spawn(leaf, "a")
    step.spawn(leaf, "b")
    getattr(step.deps, "returning", bool)()


fan.state("done", terminal=True)


class Priority(StrEnum):
    LOW = "low"
    HIGH = "high"


class Ticket(BaseModel):
    priority: Priority = Priority.LOW


triage = Workflow("triage", context=Ticket)
triage.step(name="rank", to="wait")(lambda step: setattr(step.context, "priority", Priority.HIGH))
triage.state("wait", to={"go": "work"})
one_step(lambda step: step.deps.mark(repr(step.context.priority)), workflow=triage)

deadly = Workflow("deadly action")
deadly.state("ask", to={"go": Transition("done", action=killer)})
deadly.state("done", terminal=True)

# Its task and its two children crash twice, and so go on one by one. It fails after the task, which goes first.
spendthrift = Workflow("spendthrift", limits=Limits(cost=1))
spendthrift.task(marking("dear"), name="dear", cost=2)


@spendthrift.task
def unlucky(step):
    if step.attempt < 3:
        step.deps.reached("bystander", 2 * step.attempt)
        die()
    step.spawn("dear")


one_step(lambda step: [*map(step.spawn, ("bystander", "bystander", unlucky))] and None, workflow=spendthrift)


async def tidy(step):
    try:
        step.deps.mark("untidy")
        await asyncio.Event().wait()
    finally:
        await asyncio.sleep(0.1)
        step.deps.mark("tidied")


async def onlooker(step):
    """Dies with the assassin twice. After that it takes a moment, so that it is seen who runs beside it."""
    step.deps.mark(f"in {os.getpid()}" if step.attempt > 2 else f"onlooker {step.attempt}")
    await asyncio.sleep(0.1 if step.attempt > 2 else 60)
    step.deps.mark(f"out {os.getpid()}")


def assassin(step):
    if step.attempt < 3:
        step.deps.reached(f"onlooker {step.attempt}", step.context["onlookers"])
    die()


def hog(step):
    """Keeps the GIL, as a long call into C does."""
    step.deps.hold("about to hog")
    step.deps.mark("hogging")
    ctypes.PyDLL(None).sleep(3)


WORKFLOWS = [
    three_steps("steps"),
    three_steps("fragile", repeatable=False, retry=Retry(attempts=5)),
    gate("gate"),
    gate("fragile gate", repeatable=False),
    one_step(killer, name="killer"),
    one_step(killer, name="killer 3", retry=Retry(attempts=3)),
    one_step(killer, name="killer 4", retry=Retry(attempts=4)),
    deadly,
    one_step(bystander, name="bystander"),
    one_step(lambda step: step.deps.mark(step.run_id), name="quick"),
    approval(),
    loop,
    nested,
    outer,
    timed,
    fan,
    triage,
    spendthrift,
    one_step(tidy, name="tidy"),
    one_step(onlooker, name="onlooker"),
    one_step(assassin, name="assassin"),
    one_step(hog, name="hog"),
]


def work(store, ledger, lease="15"):
    with Runtime(store, WORKFLOWS, ledger, lease=float(lease)) as rt:
        ledger.mark("working")
        rt.work()


def catch_up(store, ledger):
    with Runtime(store, WORKFLOWS, ledger) as rt:
        rt.work(until_idle=True)


def start(store, ledger, workflow):
    with Runtime(store, WORKFLOWS, ledger) as rt, suppress(KeyboardInterrupt):
        print(rt.start(workflow, id="run").status)


def work_without_closing(store, ledger, workflow):
    rt = Runtime(store, WORKFLOWS, ledger)
    rt.start(workflow, id="run", wait=False)
    with suppress(KeyboardInterrupt):
        rt.work()


def resume(store, ledger):
    with Runtime(store, CALLING, ledger) as rt:
        rt.resume("run")


def submit(store, ledger, transition, *ids):
    with Runtime(store, WORKFLOWS, ledger) as rt:
        for id in ids:
            ledger.mark(f"ready for {id}")
            while not (ledger.folder / f"{id}.open").exists():
                os.sched_yield()
            try:
                print(rt.submit(id, transition, actor=ANA).status)
            except Refused as error:
                print(error.code)


def loop_until(store, ledger, steps):
    """Dies as the step after that many begins."""

    class Dying(Ledger):
        def mark(self, line):
            if self.count(line) == int(steps):
                die()
            super().mark(line)

    Runtime(store, WORKFLOWS, Dying(ledger.folder)).start("loop", id="run")


def die_around_a_commit(store, ledger, tries):
    """Forks processes that each die a different number of calls after a step returns. The first only counts them."""

    class Fuse:
        def __init__(self, length):
            self.length, self.calls = length, 0

        def returning(self):
            sys.setprofile(self.burn)

        def burn(self, frame, event, _):
            self.calls += event in ("call", "c_call")
            if frame.f_code.co_name == "wait" and frame.f_code.co_filename.endswith("family.py"):
                sys.setprofile(None)
            if self.calls == self.length:
                die()

    def run(id, fuse):
        with Runtime(store, WORKFLOWS, fuse) as rt:
            rt.start(fan, id=id)
            sys.setprofile(None)
        return fuse.calls

    calls = min(run(f"whole {number}", Fuse(-1)) for number in range(2))
    for number in range(1, int(tries) + 1):
        if not os.fork():
            run(f"try {number}", Fuse(calls * number // (int(tries) + 1)))
            die()
        os.wait()


if __name__ == "__main__":
    globals()[sys.argv[1]](sys.argv[2], Ledger(sys.argv[3]), *sys.argv[4:])
