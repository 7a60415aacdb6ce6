"""Temporal wakes a step that waits. No worker sweeps the store here, so nothing else could."""

import pytest

from tests.calls.flows import marked
from tests.engine.flows import ANA, one_step, path
from tests.engine.ledger import Ledger
from tests.fleet.test_temporal import reaches, unswept, working  # noqa: F401
from tests.services import wait_until
from waystate import Runtime, Transition, Workflow

pytestmark = pytest.mark.usefixtures("unswept")


def test_a_step_goes_on_after_an_answer_a_sleep_a_message_and_timeouts(dispatch, tmp_path):
    def work(step):
        step.call(marked, "before")
        said = [step.ask_human("Go on?").actor.name]
        step.sleep(0.2)
        said += [step.ask_human("Anyone?", timeout=0.2).timed_out, step.receive("never", timeout=0.2)]
        step.call(marked, "listening")
        step.context["said"] = [*said, step.receive("go")]

    flow, ledger, store = one_step(work), Ledger(tmp_path), tmp_path / "runs.db"
    with Runtime(store, [flow], dispatch=dispatch) as caller, working(store, [flow], ledger, dispatch=dispatch):
        id = caller.start(flow, wait=False).id
        caller.submit(reaches(caller, id, "waiting").pending[0], "approve", actor=ANA, wait=False)
        ledger.reached("listening")
        reaches(caller, id, "waiting")
        caller.send(id, "go", {"n": 1})
        assert reaches(caller, id).context["said"] == ["ana", True, None, {"n": 1}]
    assert ledger.lines == ["before", "listening"]


def test_messages_start_a_run_and_are_taken_in_order_around_a_deadline(dispatch, tmp_path):
    flow, store = Workflow("flow"), tmp_path / "runs.db"
    flow.state("first", to={"one": "second"})
    flow.state("second", to={"due": Transition("third", at=lambda step: step.now)})
    flow.state("third", to={"two": "fourth"})
    flow.state("fourth", to={"three": "done"})
    flow.state("done", terminal=True)
    with Runtime(store, [flow], dispatch=dispatch) as caller, working(store, [flow], dispatch=dispatch):
        for name in ("two", "one"):
            caller.send("run", name, workflow=flow)
        wait_until(lambda: caller.get("run").state == "fourth")
        caller.send("run", "three")
        assert path(caller, reaches(caller, "run")) == ["one", "due", "two", "three"]
