"""The app that the command's tests use. Its steps leave marks in the folder that it is run from."""

import multiprocessing
import os
import subprocess
import sys
import time
from pathlib import Path

from pydantic import BaseModel

from waystate import Limits, Retry, Rule, Step, Transition, Workflow

deps = {"shop": "corner"}


def mark(name):
    with open("marks", "a") as marks:
        marks.write(f"{name}\n")


class Order(BaseModel):
    item: str
    note: str = ""


class Reason(BaseModel):
    reason: str


order = Workflow("order", context=Order, rules=[Rule(reach="ship", after="release", by="human")])


@order.step(to="review")
def pack(step: Step[Order]):
    step.context.note = f"packed at the {step.deps['shop']}"


order.state(
    "review",
    goal="Decide whether it may go.",
    to={
        "release": Transition("ship", actor="human"),
        "export": Transition("exporting", role="exporter"),
        "poke": Transition(None),
        "expire": Transition("closed", after=3 * 86400),
    },
)


@order.step(to="signing")
def ship(step):
    mark("ship")


@order.step(to="closed")
def exporting(step):
    mark("export")


order.state(
    "signing",
    to={"accept": Transition("closed", actor="human"), "reject": Transition("closed", actor="human", input=Reason)},
)
order.state("closed", terminal=True)

batch = Workflow("batch", limits=Limits(cost=100))


@batch.task(cost=2, retry=Retry(attempts=2))
def fetch(step, number: int) -> int:
    mark(f"fetch {number}")
    if number == 2 and not Path("mended").exists():
        raise ValueError(step.context.get("complaint", "the shelf is empty"))
    return number * 10


@batch.task
def gather(step, numbers: list[int]):
    step.spawn(total, [step.spawn(fetch, number) for number in numbers])


@batch.task
def total(step, parts: list[int]):
    step.context["total"] = sum(parts)


@batch.step(to="done")
def split(step):
    step.spawn(gather, step.context["numbers"], description="the whole shelf")


batch.state("done", terminal=True)

family = Workflow("family")


@family.step(to="done")
def delegate(step):
    for item in ("tea", "jam"):
        step.spawn(order, {"item": item}, description=item)


family.state("done", terminal=True)

noisy = Workflow("noisy")


@noisy.step(to="done")
def shout(step):
    print("from the step")
    subprocess.run([sys.executable, "-c", "print('from its program')"], check=True)


noisy.state("done", terminal=True)

slow = Workflow("slow")


@slow.task
def quick(step):
    pass


@slow.task
def held(step):
    step.emit("holding")
    mark("held")
    while not Path("go").exists():
        time.sleep(0.01)


@slow.step(to="after")
def fan(step):
    mark("fan")
    step.spawn(held, after=[step.spawn(quick) for _ in range(3)])


@slow.step(to="done")
def after(step):
    mark("after")


slow.state("done", terminal=True)

transfer = Workflow("transfer")


@transfer.step(to="book", repeatable=False)
def remit(step):
    mark("remit")
    while not Path("go").exists():
        time.sleep(0.01)


@transfer.step(to="done")
def book(step):
    mark("book")


transfer.state("done", terminal=True)

forking = Workflow("forking")


def idle(ready):
    ready.set()
    time.sleep(60)


@forking.step(to="done")
def supervise(step):
    forks = multiprocessing.get_context("fork")
    helper = forks.Process(target=idle, args=[ready := forks.Event()])
    helper.start()
    ready.wait()
    helper.terminate()
    helper.join()
    mark(f"helper {helper.exitcode}")


forking.state("done", terminal=True)

wire = Workflow("wire")


@wire.step(to=["sent", "lost"])
def send(step):
    raise ConnectionError("no answer")


wire.state("sent", terminal=True)
wire.state("lost", terminal=True)

errand = Workflow("errand")


@errand.task
def walk(step):
    pass


@errand.task(retry=Retry(attempts=2), fallback=walk)
def drive(step):
    step.spend(1.5)
    step.emit("starting up")
    raise OSError("no fuel")


@errand.step(to="knock")
def set_out(step):
    step.spawn(drive)


@errand.step(to="home", on_error="door")
def knock(step):
    raise LookupError("nobody in")


def leave_note(step):
    step.context["note"] = step.arguments["text"]


errand.state("door", to={"write": Transition("lingering", action=leave_note)})
errand.state("lingering", to={"give_up": Transition("home", after=3600)})
errand.state("home", terminal=True)

payment = Workflow("payment")


@payment.step(to="paid", repeatable=False)
def pay(step):
    mark("pay")
    os._exit(9)


payment.state("paid", terminal=True)
