"""A large family that is read from snapshots, with most of its tasks left as text, does what its entries say."""

from random import Random

import pytest

from tests.engine.flows import ANA, one_step
from waystate import Runtime, Transition, WaystateError, Workflow
from waystate.engine.runtime import engine_of
from waystate.journal import replay
from waystate.testing import Clock

CHILDREN = 72


def request(name, **timers):
    flow = Workflow(name)
    flow.state("ask", to={"approve": Transition("work", actor="human"), "break": "fail", **timers})

    @flow.step(to="work")
    def fail(step):
        if step.attempt == 1:
            raise ValueError("broken")

    return one_step(lambda step: step.context.update(paid=step.context["n"]), workflow=flow)


plain_request = request("request")
timed_request = request("timed", remind=Transition(None, after=50), expire=Transition("done", after=100))
batch = Workflow("batch")


@batch.task
def join(step, results: list):
    step.context["paid"] = [result and result.get("paid") for result in results]


@batch.task
def follow_up(step, result):
    step.context["followed"].append(result and result["n"])


@batch.step(to={"done": "done", "stop": Transition("done", interrupts=True)})
def ask(step):
    children = []
    for n in range(CHILDREN):
        children.append(step.spawn(plain_request if n % 6 else timed_request, {"n": n}, optional=n % 2 == 1))
        if n % 10 == 1:
            step.spawn(follow_up, children[-1])
    step.spawn(join, children)


batch.state("done", terminal=True)


class Desk:
    """Each of its calls has a runtime of its own."""

    def __init__(self, path):
        self.path, self.clock, self.told, self.dormant = path, Clock(), [], 0
        with self.open() as rt:
            self.ids = [task.child for task in rt.start(batch, {"followed": []}, id="batch").tasks if task.child]

    def open(self):
        return Runtime(self.path, [batch, plain_request, timed_request], clock=self.clock)

    def act(self, verb, who=None, *arguments, **options):
        with self.open() as rt:
            snapshot = engine_of(rt).store.snapshot("batch")
            self.dormant += snapshot is not None and "\n" in snapshot[1]
            try:
                run = getattr(rt, verb)("batch" if who is None else self.ids[who], *arguments, **options)
                self.told.append((verb, who, run.status, run.state, run.error and run.error.code))
            except WaystateError as error:
                assert error.code in ("INVALID_TRANSITION", "RUN_ENDED", "NOT_FAILED", "BUSY"), error.message
                self.told.append((verb, who, error.code))

    def wait(self, seconds):
        self.clock.advance(seconds)
        with self.open() as rt:
            rt.work(until_idle=True)

    def results(self):
        with self.open() as rt:
            runs = rt.list()
            assert all(rt.verify(run.id) for run in runs)
            tasks = [(task.id, task.name, task.status, task.attempts, task.output) for task in runs[0].tasks]
            entries = [(entry.kind, entry.data.get("task")) for entry in rt.history("batch")]
        return self.told, [(run.status, run.state, run.seq, run.context) for run in runs], tasks, entries


def play(desk, seed, ending):
    random = Random(seed)
    order = random.sample(range(CHILDREN), CHILDREN)
    for turn, who in enumerate(order if ending == "join" else order[:25]):
        if turn in (10, 20):
            desk.wait(50)
        if turn % 7 == 3:
            desk.act("cancel", who)
        elif turn % 7 == 5:
            desk.act("submit", who, "break")
            desk.act("retry", who)
        else:
            desk.act("submit", who, "approve", actor=ANA)
    if ending == "join":  # A child that was cancelled and is not optional has failed the batch, and begins anew.
        desk.act("retry")
        with desk.open() as rt:
            desk.ids = rt.get("batch").pending
        for who in range(len(desk.ids)):
            desk.act("submit", who, "approve", actor=ANA)
    elif ending == "stop":
        desk.act("submit", None, "stop")
    else:
        desk.act("cancel")
    return desk.results()


@pytest.mark.parametrize(
    ("seed", "ending", "entries"), [(0, "join", replay._SNAPSHOT_ENTRIES), (1, "stop", 1), (2, "cancel", 1)]
)
def test_the_results_are_the_same_as_without_snapshots(tmp_path, monkeypatch, seed, ending, entries):
    monkeypatch.setattr(replay, "_SNAPSHOT_ENTRIES", 10**9)
    expected = play(replayed := Desk(tmp_path / "replayed.db"), seed, ending)
    monkeypatch.setattr(replay, "_SNAPSHOT_ENTRIES", entries)
    assert play(restored := Desk(tmp_path / "restored.db"), seed, ending) == expected
    assert (replayed.dormant, restored.dormant > 20) == (0, True)
    (status, _, _, context), *children = expected[1]
    assert status == ("cancelled" if ending == "cancel" else "completed")
    assert len(context.get("paid", ())) == CHILDREN * (ending == "join")
    # The batch goes on without an optional child that failed, which stays as it is.
    assert {child[0] for child in children} - {"failed"} == {"completed", "cancelled"}
