"""Workflows for two releases that share a store, and programs for the older: PROGRAM STORE FOLDER.

The first release runs the programs, so this uses nothing newer.
"""

import logging
import os
import sys

from tests.engine.ledger import Ledger
from waystate import Limits, Runtime, Transition, Workflow

LINE = "All work and no play. " * 20

plain = Workflow("plain")


@plain.step(to="last")
def first(step):
    if step.context.get("slow"):
        step.deps.hold("first")
    if (step.deps.folder / "fork.open").exists() and step.attempt == 1:  # That closes every connection to a file.
        os.waitpid(os.fork() or os._exit(0), 0)


@plain.step(to="done")
def last(step):
    step.deps.mark(f"last {step.run_id}")


story = Workflow("story")


@story.step(to="ask")
def write(step):
    step.context["text"] += LINE


story.state("ask", to={"more": "again"})
story.step(name="again", to="done")(write)

payment = Workflow("payment")


@payment.step(to="last", repeatable=False)
def pay(step):
    step.deps.mark("pay")
    raise ConnectionError("The bank hung up.")


payment.step(to="done")(last)

question = Workflow("question")
question.state("ask", to={"answer": "last"})
question.step(to="done")(last)

family = Workflow("family")


@family.task(repeatable=False)
def wire(step):
    step.deps.hold("wire")
    step.context["wired"] = True


@family.step(to="done")
def spawn(step):
    step.spawn(wire)
    step.spawn(step.context["child"], {}, optional=step.context["child"] == "question")


halting = Workflow("halting")


@halting.task(repeatable=False, timeout=0.3)
def hang(step):
    step.deps.hold("hang", step)


@halting.step(to={"done": "done", "stop": Transition("done", interrupts=True)})
def begin(step):
    step.spawn(hang)
    step.spawn(plain, {"slow": True})


crowd = Workflow("crowd", limits=Limits(steps=None))


@crowd.task
def add(step, number: int):
    step.context["note"] = f"{number} {LINE * 10}"  # A snapshot must save several times its size.
    return number + 1


@crowd.step(to="done")
def gather(step):
    for _ in range(70):
        step.spawn(question, {})
    before = []
    for number in range(70):
        before = [step.spawn(add, number, after=before)]


WORKFLOWS = [plain, story, payment, question, family, halting, crowd]
for each in WORKFLOWS:
    each.state("done", terminal=True)


def work(rt, ledger):
    """Start the run that the test has described, and work."""
    workflow, child = (ledger.folder / "run.txt").read_text().split()
    rt.start(workflow, {"slow": True, "child": child}, id="held", wait=False)
    # On SQLite it opens its four readers as it needs them, and can open none after an upgrade. A busy worker has all.
    store = rt._engine.store
    for line in getattr(store, "_readers", ()):
        store._read("SELECT 1", line=line)
    rt.work()


def create(rt, ledger):
    rt.start(story, {"text": LINE}, id="story")


def fill(rt, ledger):
    create(rt, ledger)
    rt.start(crowd, id="crowd")


if __name__ == "__main__":
    logging.basicConfig()
    ledger = Ledger(sys.argv[3])
    with Runtime(sys.argv[2], WORKFLOWS, ledger) as runtime:
        globals()[sys.argv[1]](runtime, ledger)
