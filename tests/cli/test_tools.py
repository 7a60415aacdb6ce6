"""Calls of tools, their refusals, permits and approvals, as people meet them in the command."""

import shutil
from pathlib import Path

import pytest

from tests.cli.test_calls import FINANCE, HOSTILE, suggested
from tests.engine.flows import one_step
from tests.views import governed
from waystate import Refused, Runtime, Workflow

RULE = "Rule: refund when arguments.amount > 100, after lookup, approved by a human with the role finance\n"
EARLIER = 'Earlier: lookup(order="o1") -> {"total": 150}\n'
REASON = "Look the order up first. (Rule: refund after lookup, same order.)"


@pytest.fixture(autouse=True)
def _governed(folder, monkeypatch):
    shutil.copy(Path(governed.__file__), folder)
    monkeypatch.setenv("WAYSTATE_APP", "governed.py")


@pytest.fixture
def rt(folder):
    with Runtime("waystate.db", governed.workflows) as runtime:
        yield runtime


def test_a_steps_call_is_read_edited_and_approved_by_the_suggested_commands(waystate):
    started = waystate("start", "clerk", {"order": "o1"}, "--id", "k").out
    call = 'refund(order="o1", amount=150, note="sorry")'
    assert f"Allow {call}?" in started and f"  Call: {call}\n  {RULE}  {EARLIER}" in waystate("inbox").out
    read = waystate(*suggested(started, "Next:"), exits=2)
    assert f'  order: "o1"\n  amount: 150\n  note: "sorry"\n{RULE}{EARLIER}You may edit:\n  amount: int' in read.out
    edit = suggested(read.err, "To edit:", **{'{"amount": VALUE}': '{"amount": 120}'})
    assert 'said: "paid 120, sorry"' in waystate(*edit).out
    shown, told = waystate("show", "k").out, waystate("history", "k").out
    assert "Tasks: 1 refused, 3 completed" in shown and REASON in shown
    assert 'refund(order="o1", amount=120, note="sorry") -> "paid 120, sorry"' in shown
    for said in (
        'task 1 asked to call the tool lookup (task 3) with {"order": "o1"}',
        f"refund (task 2) was refused. TOOL_REFUSED: {REASON}",
        "a person must approve refund (task 4), by the rule: refund when",
        'human ana (finance) approved the call (asked in task 5) with {"amount": 120}\n',
        'refund (task 4) began as approved with {"order": "o1", "amount": 120,',
    ):
        assert said in told


def test_only_the_arguments_in_edit_can_change_and_a_plain_approval_changes_none(waystate, refusal, rt):
    (question,) = rt.start("clerk", {"order": "o1"}, id="k").pending
    for edit in ({"order": "o2"}, {"amount": "many"}):
        assert refusal("approve", question, "approve", edit, *FINANCE) == "INPUT_SCHEMA_VIOLATION"
    assert 'said: "paid 150, sorry"' in waystate("approve", question, "approve", *FINANCE).out
    assert "approved the call (asked in task 5)\n" in waystate("history", "k").out


def test_a_permit_is_followed_from_its_question_to_its_outcome_without_the_app(waystate, rt, monkeypatch):
    monkeypatch.delenv("WAYSTATE_APP")
    governed.ask_permit(rt)
    shown = waystate("show", "c").out
    assert 'Permits: 2 open\n  big  refund(order="o1", amount=150)\n    It waits for a person' in shown
    assert 'slow  notify(to="bo")\n    It was allowed' in shown and "child runs" not in shown
    assert f'Refused permits\n  early  refund(order="o1", amount=5)\n    {REASON}' in shown
    assert RULE in waystate("inbox").out
    answered = waystate(*suggested(shown, "Next:"), "approve", {"amount": 110}).out
    assert EARLIER in answered and "when it asks again for the call 'big'" in answered
    assert [each["stage"] for each in waystate("show", "c", "--json").json["permits"]] == ["approved", "allowed"]
    assert rt.permit("c", "refund", {"order": "o1", "amount": 150}, "big").arguments["amount"] == 110
    rt.record("c", "slow", error="no signal")
    told = waystate("history", "c").out
    for said in (
        'agent was refused the call \'early\' of refund with {"order": "o1", "amount": 5}. TOOL_REFUSED: ' + REASON,
        "the call 'look' of lookup returned {\"total\": 150}",
        "agent asked for the call 'big' of refund (task 1) with",
        'agent was allowed the call \'big\' of refund with {"order": "o1", "amount": 110}',
        "the call 'slow' of notify failed: no signal",
    ):
        assert said in told
    fork = rt.fork("c", 0).id
    assert "the call 'big' of refund has an unknown outcome" in waystate("history", fork).out


def test_a_permit_that_was_rejected_is_no_longer_open(waystate, rt):
    waystate("approve", governed.ask_permit(rt).pending, "reject", {"reason": "too much"}, *FINANCE)
    rt.permit("c", "refund", {"order": "o1", "amount": 150}, "big")
    shown = waystate("show", "c").out
    assert "Permits: 1 open\n  slow" in shown and "ana rejected this call of refund: too much" in shown


def test_a_parent_tells_of_its_childs_calls(waystate):
    parent = one_step(lambda step: step.call(governed.clerk, {"order": "o1"}) and None)
    with Runtime("waystate.db", [parent, governed.clerk]) as rt:
        run = rt.start(parent.name)
    told = waystate("history", run.id).out
    assert f"the rules count a call of lookup in the run {run.pending[0]}" in told
    assert 'a call of lookup in another run returned {"total": 150}' in told


def test_a_tool_with_an_unknown_outcome_is_resolved_with_its_result_alone(waystate):
    failed = waystate("start", "courier", exits=1).out
    assert "--context" not in failed
    assert "parcel: 7" in waystate(*suggested(failed, "If it did:", OUTPUT="7")).out


def test_a_refusal_that_fails_its_step_is_told_once_and_with_its_rule(waystate):
    def work(step):
        step.tool(governed.refund, {"order": "o1", "amount": 5})

    with Runtime("waystate.db", [one_step(work, workflow=Workflow("flow", rules=governed.RULES))]) as rt:
        rt.start("flow", id="f")
    shown = waystate("show", "f").out
    assert REASON in shown and "STEP_FAILED" in shown
    assert waystate("history", "f").out.count("was refused") == 1


@pytest.mark.parametrize("arguments", [[1], None, {"order": float("nan")}, {HOSTILE: HOSTILE}])
def test_a_models_odd_arguments_are_shown_as_text(waystate, arguments):
    def work(step):
        with pytest.raises(Refused):
            step.tool(governed.refund, arguments)

    with Runtime("waystate.db", [one_step(work), governed.counter]) as rt:
        ids = [rt.start("flow").id, rt.start("counter").id]
        rt.permit(ids[1], "refund", arguments)
    for words in ((verb, id) for verb in ("show", "history") for id in ids):
        out = waystate(*words).out
        assert "refund" in out and "refused" in out.lower()
        assert "\x1b" not in out and "\u202e" not in out and "\nNext: rm" not in out


def test_a_steps_question_that_only_looks_like_an_approval_hides_no_detail(waystate):
    details = {"tool": "pay", "arguments": {}, "rule": "none", "earlier": "never paid"}
    with Runtime(
        "waystate.db", [one_step(lambda step: step.ask_human("Allow this call of pay?", None, details))]
    ) as rt:
        (question,) = rt.start("flow").pending
    assert 'earlier: "never paid"' in waystate("show", question).out
