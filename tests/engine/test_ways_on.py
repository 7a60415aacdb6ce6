"""No run is left where nothing could ever move it."""

import json
import sys
from contextlib import suppress

import pytest

from tests.engine.flows import kinds, one_step, path
from waystate import Refused, Runtime, Transition, Workflow, load


def gate(obstacle, **others):
    """Its timer is refused, or its action fails, until `mended` is in the ledger."""

    def action(step):
        if not step.deps.count("mended"):
            raise ConnectionError("503")

    options = {"action": action} if obstacle == "action" else {"guard": lambda step: step.deps.count("mended")}
    flow = Workflow("gate")
    flow.state("wait", to={"open": Transition("done", after=60, **options), **others})
    flow.state("done", terminal=True)
    return flow


def after(rt, clock, seconds):
    clock.advance(seconds)
    rt.work(until_idle=True)
    return rt.get("run")


every_obstacle = pytest.mark.parametrize("obstacle", ["guard", "action"])


@every_obstacle
def test_a_run_whose_only_timer_is_spent_fails_and_a_retry_sets_it_again(plain, clock, ledger, obstacle):
    rt = plain(gate(obstacle), clock=clock)
    assert rt.start("gate", id="run").status == "waiting"
    run = after(rt, clock, 60)
    assert (run.status, run.error.code) == ("failed", "NO_WAY_ON")
    assert "'wait'" in run.error.message and "Retry" in run.error.message
    assert (rt.retry("run").error.code, len(kinds(rt, run, "refused"))) == ("NO_WAY_ON", 2)
    ledger.mark("mended")
    assert (rt.retry("run").status, path(rt, run)) == ("completed", ["open"])


@every_obstacle
def test_it_does_not_fail_while_a_caller_can_move_it(plain, clock, obstacle):
    rt = plain(gate(obstacle, force="done"), clock=clock)
    rt.start("gate", id="run")
    assert (after(rt, clock, 60).status, len(kinds(rt, "run", "refused"))) == ("waiting", 1)
    assert rt.submit("run", "force").status == "completed"


@every_obstacle
def test_it_does_not_fail_while_another_timer_is_to_come(plain, clock, obstacle):
    rt = plain(gate(obstacle, late=Transition("done", after=120)), clock=clock)
    rt.start("gate", id="run")
    assert [after(rt, clock, 60).status for _ in range(2)] == ["waiting", "completed"]


def test_a_child_with_no_way_on_fails_its_parent_whose_retry_sets_its_timer_again(plain, clock, ledger):
    rt = plain(one_step(lambda step: step.spawn("gate") and None), gate("guard"), clock=clock)
    rt.start("flow", id="run")
    assert after(rt, clock, 60).error.code == "NO_WAY_ON"
    ledger.mark("mended")
    assert rt.retry("run").status == "completed"


def test_an_interruption_that_stays_put_leaves_the_only_way_on_going(plain, background, ledger):
    to = {"charged": "done", "webhook": Transition(None, interrupts=True)}
    rt = plain(one_step(lambda step: step.deps.hold("charging", step), to=to))
    run = background(rt.start, "flow", id="run")
    ledger.reached("charging")
    rt.submit("run", "webhook", wait=False)
    ledger.release()
    assert (run.result(60).status, path(rt, "run"), ledger.lines) == ("completed", ["webhook", "charged"], ["charging"])


PAYMENT = """
version: "1"
workflows:
  order:
    initialState: open
    states:
      open:
        transitions:
          buy: {target: bought, executor: {kind: workflow, definitionId: payment, timeoutMs: 60000}}
      bought: {terminal: true}
  payment:
    initialState: due
    states:
      due:
        transitions:
          pay:
            actor: deterministic
            target: paid
            reliability: {timeoutMs: 50}
            executor: {kind: cli, command: %s, args: [-c, "import time; time.sleep(60)"]}
      paid: {terminal: true}
"""


def test_an_outcome_that_is_resolved_after_the_childs_timeout_still_counts(tmp_path, clock):
    (tmp_path / "order.yaml").write_text(PAYMENT % json.dumps(sys.executable))
    with Runtime(":memory:", load(tmp_path / "order.yaml"), clock=clock) as rt:
        with suppress(Refused):
            rt.submit(rt.start("order", id="run").id, "buy")
        (child,) = rt.list(parent="run")
        assert child.error.code == "OUTCOME_UNKNOWN"
        clock.advance(61)
        rt.resolve(child.id, child.error.task_id, {})
        assert (rt.get(child.id).status, rt.get("run").state) == ("completed", "bought")


def test_a_submit_that_does_not_wait_fails_the_run_that_it_strands(plain, clock):
    flow = Workflow("flow")
    to = {"go": "done", "late": Transition("done", after=0, guard=lambda step: False)}
    flow.step(name="work", to=to | {"ping": Transition(None, interrupts=True)})(lambda step: None)
    flow.state("done", terminal=True)
    rt = plain(flow, clock=clock)
    assert rt.submit(rt.start(flow, wait=False).id, "ping", wait=False).error.code == "NO_WAY_ON"


def test_an_interrupt_that_leaves_the_step_going_leaves_its_action_too(plain, ledger):
    def pay(step):
        step.deps.mark("paid")
        step.spawn("gate")

    flow = Workflow("flow")
    to = {"go": Transition("done", action=flow.task(repeatable=False)(pay)), "ping": Transition(None, interrupts=True)}
    flow.step(name="work", to=to)(lambda step: None)
    flow.state("done", terminal=True)
    rt = plain(flow, gate("guard", by_hand="done"))
    run = rt.start(flow)
    assert rt.submit(run.id, "ping").pending == run.pending
    rt.submit(run.pending[0], "by_hand")
    assert (rt.get(run.id).status, ledger.lines) == ("completed", ["paid"])
