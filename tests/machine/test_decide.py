"""`decide` needs no store, clock or thread, and the same commands give the same entries."""

import os
import subprocess
import sys
from hashlib import sha256
from pathlib import Path
from random import Random
from types import SimpleNamespace

import pytest

from tests.engine.flows import ANA, idle, one_step
from waystate import Limits, Retry, Transition, Workflow
from waystate.definition.builder import compiled
from waystate.machine.apply import apply
from waystate.machine.commands import Advance, Fail, Finish, Interrupt, Outcome, Revive, Start, Submit
from waystate.machine.decide import decide
from waystate.machine.entries import MOVING
from waystate.machine.members import Driven, Family
from waystate.machine.snapshot import agree
from waystate.machine.state import RunState

SEEDS = range(20)

parent, child = Workflow("parent", limits=Limits(parallel=3)), Workflow("child")
parent.task(name="fetch", retry=Retry(attempts=2, delay=5))(idle)
parent.task(name="pay", repeatable=False)(idle)
one_step(idle, workflow=parent)
child.state("ask", to={"approve": "work", "expire": Transition("done", after=30)})
one_step(idle, workflow=child)
stoppable = one_step(
    idle, name="stoppable", to={"next": "done", "stop": Transition("done", interrupts=True, action=idle)}
)
CODE = {flow.name: compiled(flow) for flow in (parent, child, stoppable)}


class Stub:
    """A `Source` that keeps runs in a dict."""

    def __init__(self):
        self.runs, self.entries = {}, []

    def read(self, id):
        return self.runs.setdefault(id, RunState(id))

    create = read

    def shape(self, run):
        return CODE[run.workflow]

    def code(self, workflow):
        return CODE[workflow]

    def past(self, id):
        return [entry for entry in self.entries if entry.run_id == id and entry.kind in MOVING]

    def driven(self):
        return Driven.HERE


def spawns():
    tasks = [{"name": name, "work": name} for name in ("fetch", "fetch", "pay")]
    children = [{"name": "child", "workflow": "child", "args": [{}]} for _ in range(3)]
    return [*tasks, *children, {"name": "pay", "work": "pay", "after": [0, 3]}]


def result(random, run, task, attempt):
    finished = Finish(task, attempt, None, [], [], None, run.seq, [], [], {})
    if run.parent is None and task == run.work.id:
        finished.spawns = spawns()
        return finished
    return random.choice([finished, finished, Fail(task, attempt, ValueError("boom")), Interrupt(task, crash=False)])


def play(seed):
    """Drives a family to its end, with the outcomes and callers that the seed gives."""
    random, source, running, now = Random(seed), Stub(), {}, 1000.0
    family = Family(source, "root")
    command = Start("root", CODE["parent"], {}, ANA, "nonce", {}, is_new=True)
    for _ in range(1000):
        family.refresh()
        if command is not None:
            decide(family, command, now)
        decide(family, Advance(running, {}, also=["root"]), now)
        decision = family.committed()
        for member in decision.changed.values():
            source.entries += member.entries
            member.entries, member.lines = [], []
        running = {place: attempt for place, attempt in running.items() if place not in decision.stop}
        running |= {(member.run.id, task.id): SimpleNamespace(number=task.attempts) for member, task in decision.start}
        if source.runs["root"].ended:
            return source
        asking = [id for id, run in source.runs.items() if run.state == "ask"]
        command, now = None, now + random.choice([0, 1, 4])
        if running and random.random() < 0.7:
            id, task = random.choice(list(running))
            run = source.runs[id]
            command = Outcome(id, CODE[run.workflow], result(random, run, task, running.pop((id, task)).number))
        elif source.runs["root"].error:
            command = Revive("root", ANA)
        elif asking:
            command = Submit(random.choice(asking), "approve", None, ANA)
    raise AssertionError(f"seed {seed} never ended")


def digest():
    return sha256(repr([play(seed).entries for seed in SEEDS]).encode()).hexdigest()


def test_the_same_commands_give_the_same_entries_and_others_give_others():
    histories = [repr(play(seed).entries) for seed in SEEDS]
    assert histories == [repr(play(seed).entries) for seed in SEEDS]
    assert len(set(histories)) == len(SEEDS)
    for kind in ("attempt_failed", "interrupted", "failed", "retried", "reported"):
        assert f"kind='{kind}'" in "".join(histories)


def test_they_do_so_in_another_process_whose_sets_have_another_order():
    code, environment = "from tests.machine.test_decide import digest; print(digest())", {"PYTHONHASHSEED": "7"}
    told = subprocess.check_output(
        [sys.executable, "-c", code], cwd=Path(__file__).parents[2], env=os.environ | environment
    )
    assert told.decode().strip() == digest()


@pytest.mark.parametrize("seed", SEEDS[:5])
def test_the_entries_alone_give_the_runs_that_it_decided_on(seed):
    source, replayed = play(seed), {}
    for entry in source.entries:
        apply(replayed.setdefault(entry.run_id, RunState(entry.run_id)), entry)
    assert replayed.keys() == source.runs.keys()
    assert all(agree(run, source.runs[id]) for id, run in replayed.items())


def test_work_that_a_stop_holds_up_does_not_compete_with_its_action_for_a_permit():
    source = Stub()
    family = Family(source, "root")

    def restart(command=None):
        family.refresh()
        if command is not None:
            decide(family, command, 0)
        decide(family, Advance({}, {}, also=["root"]), 0)
        family.committed()

    restart(Start("root", CODE["stoppable"], {}, ANA, "nonce", {}, is_new=True))
    restart()
    restart()
    step = source.runs["root"].work
    assert family.suspects == {"root": {("root", step.id): 2}}
    restart(Submit("root", "stop", None, ANA))
    restart()
    restart()
    assert family.suspects == {"root": {("root", source.runs["root"].move.id): 2}}
