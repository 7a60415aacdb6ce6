"""No resolve, fork, cancel or lost result makes an unrepeatable effect happen twice in silence."""

import logging
from datetime import date

import pytest
from pydantic import BaseModel, model_validator

from tests.engine.flows import ANA, idle, kinds, one_step, refused
from tests.engine.test_failed_parents import above
from waystate import Retry, Transition, Workflow
from waystate.values.errors import WorkError


def lose(step):
    step.deps.mark("paid")
    if step.deps.count("paid") == 1:
        raise WorkError("OUTCOME_UNKNOWN", "The line went dead.")


def hang(step):
    step.deps.hold("paid", step)


def payout(how, pay=lose, repeatable=False):
    """After `go`, it pays in a step, an action or a task."""
    flow = Workflow("payout")
    task = flow.task(pay, name="pay", repeatable=repeatable)
    flow.state("ask", to={"go": Transition("pay", action=task if how == "action" else None)})
    if how == "step":
        flow.step(to="done", name="pay", repeatable=repeatable)(pay)
    else:
        flow.step(to="done", name="pay")(lambda step: (how == "task" and step.spawn(task) and None) or None)
    flow.state("done", terminal=True)
    return flow


each_way = pytest.mark.parametrize("how", ["step", "action", "task"])


@pytest.fixture
def warnings(caplog):
    return lambda: [each.getMessage() for each in caplog.records if each.levelno == logging.WARNING]


class Queue(BaseModel):
    due: list[str]
    left: int = 0
    paid_on: date | None = None

    @model_validator(mode="after")
    def count(self):
        self.left = len(self.due)
        return self


def refunds(context):
    def due(step):
        return step.context.due if context else step.context["due"]

    def pay(step):
        step.deps.mark(due(step).pop(0))
        if step.deps.lines == ["A"]:
            raise WorkError("OUTCOME_UNKNOWN", "The line went dead.")

    flow = Workflow("refunds", context=context)
    flow.step(to=["pay", "done"], name="choose")(lambda step: "pay" if due(step) else "done")
    flow.step(to="choose", repeatable=False)(pay)
    flow.state("done", terminal=True)
    return flow


@pytest.mark.parametrize("context", [None, Queue])
def test_a_resolve_records_what_the_lost_step_changed(stored, ledger, context):
    rt = stored(refunds(context))
    run = rt.start("refunds", {"due": ["A", "B"]})
    run = rt.resolve(run.id, run.error.task_id, "choose", context={"due": ["B"]})
    assert (run.status, ledger.lines) == ("completed", ["A", "B"])


@pytest.mark.parametrize("day", [date(2030, 1, 2), "2030-01-02"])
def test_its_changes_may_be_typed_or_json_and_pass_the_validators(runtime, day):
    rt = runtime(refunds(Queue))
    run = rt.start("refunds", {"due": ["A"]})
    assert rt.resolve(run.id, run.error.task_id, context={"due": [], "paid_on": day}).to_json()["context"] == {
        "due": [],
        "left": 0,
        "paid_on": "2030-01-02",
    }


@pytest.mark.parametrize(
    ("changes", "code", "words"),
    [
        ({"deu": []}, "INVALID_VALUE", "Did you mean 'due'"),
        ({"due": 5}, "INVALID_VALUE", "'due'"),
        ({"due": [object()]}, "INVALID_VALUE", "'due[0]'"),
        ({"due": ["x" * 17 * 2**20]}, "TOO_LARGE", "16 MB"),
        ([], "INVALID_ARGUMENT", "context"),
    ],
    ids=["misspelt", "mistyped", "unstorable", "large", "no dict"],
)
def test_wrong_changes_resolve_nothing(plain, ledger, changes, code, words):
    rt = plain(refunds(Queue))
    run = rt.start("refunds", {"due": ["A"]})
    with refused(code, words):
        rt.resolve(run.id, run.error.task_id, context=changes)
    assert (rt.resume(run.id).error.code, rt.get(run.id).seq, ledger.lines) == ("OUTCOME_UNKNOWN", run.seq, ["A"])


@each_way
def test_the_changes_of_an_action_and_a_task_are_recorded_too(plain, how):
    rt = plain(payout(how))
    run = rt.submit(rt.start("payout").id, "go")
    assert rt.resolve(run.id, run.error.task_id, context={"receipt": 7}).context == {"receipt": 7}


def test_a_resolve_is_no_retry_in_any_history(stored):
    flows = above(one_step(lose, name="child", repeatable=False), 2)
    rt = stored(*flows)
    rt.start(flows[-1])
    (child,) = rt.list(workflow="child")
    rt.resolve(child.id, child.error.task_id, actor=ANA)
    runs = rt.list()
    assert [(run.status, kinds(rt, run, "retried")) for run in runs] == [("completed", [])] * 3
    reopenings = [(entry.actor, entry.data.get("run")) for run in runs for entry in kinds(rt, run, "reopened")]
    assert sorted(reopenings, key=str) == [(ANA, child.id), (ANA, child.id), (ANA, None)]


@each_way
@pytest.mark.parametrize("cancelled", [False, True])
def test_a_fork_carries_an_unknown_outcome(stored, ledger, warnings, how, cancelled):
    rt = stored(payout(how))
    rt.submit(rt.start("payout", id="run").id, "go")
    if cancelled:
        rt.cancel("run")
    fork = stored().fork(stored().fork("run").id)
    assert (fork.status, rt.resume(fork.id).error.code) == ("failed", "OUTCOME_UNKNOWN")
    assert f"whether {'go' if how == 'action' else 'pay'!r} had its effect" in warnings()[-1]
    assert (rt.resolve(fork.id, fork.error.task_id).status, ledger.lines) == ("completed", ["paid"])
    assert rt.get("run").status == ("cancelled" if cancelled else "failed")


@each_way
def test_so_does_a_fork_of_a_run_that_is_paying_or_died_paying(plain, ledger, background, how):
    rt = plain(payout(how, hang))
    paying = background(rt.submit, rt.start("payout", id="run").id, "go")
    ledger.reached("paid")
    fork = plain().fork("run")
    ledger.release()
    assert (paying.result(30).status, rt.resume(fork.id).error.code) == ("completed", "OUTCOME_UNKNOWN")
    assert ledger.lines == ["paid"]
    assert (rt.retry(fork.id).status, ledger.lines) == ("completed", ["paid", "paid"])


def test_one_in_a_child_keeps_its_version_from_being_forked(plain):
    flows = above(one_step(lose, name="child", repeatable=False), 1)
    rt = plain(*flows)
    with refused("BUSY", "open tasks"):
        rt.fork(rt.start(flows[-1]).id)


@each_way
@pytest.mark.parametrize("repeatable", [False, True])
def test_a_fork_from_before_unrepeatable_work_says_so_before_anything_runs(plain, warnings, how, repeatable):
    rt = plain(payout(how, idle, repeatable))
    run = rt.submit(rt.start("payout").id, "go")
    fork = plain().fork(run.id, 0)
    again = plain().fork(fork.id)
    assert ["not repeatable: 'pay'" in each or "'go'" in each for each in warnings()] == [True, True] * (not repeatable)
    assert ["repeats" in kinds(rt, each, "forked")[0].data for each in (fork, again)] == [not repeatable] * 2
    rt.fork(run.id)
    assert len(warnings()) == 2 * (not repeatable)


def test_that_includes_the_work_of_children(plain, warnings):
    flows = above(one_step(idle, name="child", repeatable=False), 2)
    rt = plain(*flows)
    rt.fork(rt.start(flows[-1]).id, 0)
    assert ["not repeatable: 'work'" in each for each in warnings()] == [True]


@pytest.mark.parametrize("generations", [0, 2])
@pytest.mark.parametrize("pay", [lose, hang])
def test_cancelling_a_run_whose_payment_may_have_gone_out_says_so(
    plain, ledger, background, warnings, pay, generations
):
    flows = above(one_step(pay, name="child", repeatable=False), generations)
    rt = plain(*flows)
    driving = background(rt.start, flows[-1], id="run")
    ledger.reached("paid") if pay is hang else driving.result(30)
    assert plain().cancel("run").status == "cancelled"
    assert ["whether 'work' had its effect" in each for each in warnings()] == [True]
    assert kinds(rt, rt.list(workflow="child")[0], "cancelled")[0].data["unknown"] == ["work"]
    ledger.release()
    driving.result(30)


def test_cancelling_repeatable_work_says_nothing(plain, ledger, background, warnings):
    rt = plain(payout("action", hang, repeatable=True))
    paying = background(rt.submit, rt.start("payout", id="run").id, "go")
    ledger.reached("paid")
    rt.cancel("run")
    paying.exception(30)
    assert warnings() == []


def paying_then(spoil):
    def pay(step):
        step.deps.mark("paid")
        return spoil(step)

    return pay


@pytest.mark.parametrize("value", [object, lambda: "x" * 17 * 2**20], ids=["unstorable", "large"])
def test_unrepeatable_work_whose_result_cannot_be_stored_waits_for_a_resolve(plain, ledger, value):
    pay = paying_then(lambda step: step.context.update(receipt=value()))
    rt = plain(one_step(pay, repeatable=False, retry=Retry(3), fallback=pay, on_error="done"))
    run = rt.start("flow")
    assert (run.error.code, run.error.details, ledger.lines) == ("OUTCOME_UNKNOWN", {"effect": "happened"}, ["paid"])
    assert rt.resolve(run.id, run.error.task_id, context={"receipt": "r1"}).status == "completed"


def test_unrepeatable_work_that_returned_is_not_retried_for_naming_no_transition(plain, ledger):
    rt = plain(one_step(paying_then(lambda step: "dnoe"), repeatable=False, retry=Retry(3)))
    error = rt.start("flow").error
    assert (error.code, error.details, ledger.lines) == ("STEP_FAILED", {"effect": "happened"}, ["paid"])


def test_a_write_conflict_says_that_unrepeatable_work_has_had_its_effect(plain, ledger):
    flow = Workflow("flow")

    @flow.task(repeatable=False)
    def pay(step, name):
        step.context["last"] = name
        ledger.mark("paid")
        ledger.reached("paid", 2)

    rt = plain(one_step(lambda step: [step.spawn(pay, name) for name in "ab"] and None, workflow=flow))
    run = rt.start(flow)
    assert (run.error.code, "has had its effect" in run.error.message) == ("WRITE_CONFLICT", True)
    assert (rt.resolve(run.id, run.error.task_id).status, ledger.count("paid")) == ("completed", 2)


def paying_child():
    child = Workflow("child")
    child.step(to="wait", name="pay", repeatable=False)(idle)
    child.state("wait", to=["done"])
    child.state("done", terminal=True)
    return child


@pytest.mark.parametrize("generations", [1, 2])
def test_a_retry_says_that_it_starts_anew_a_cancelled_child_that_has_paid(plain, warnings, generations):
    flows = above(paying_child(), generations)
    rt = plain(*flows)
    rt.start(flows[-1], id="run")
    rt.cancel(rt.list(workflow="child")[0].id)
    rt.retry("run")
    assert ["not repeatable: 'pay'" in each for each in warnings()] == [True]


def test_a_fork_warns_of_a_child_that_nothing_is_known_of_any_more(plain, warnings):
    flows = above(one_step(idle, name="child", repeatable=False), 1)
    rt = plain(*flows)
    fork = rt.fork(rt.start(flows[-1], id="run").id)
    rt.delete("run")
    rt.fork(fork.id, 0)
    assert ["'child'" in each for each in warnings()] == [True]
