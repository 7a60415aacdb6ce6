"""Runs whose steps wait, as an agent meets them through MCP."""

import io
import json

from tests.gateway.harness import HERE
from tests.views import governed, helpdesk
from waystate import Actor, Runtime
from waystate.engine.host import Host
from waystate.gateway.audit import Audit
from waystate.views.commits import on_commit


def test_an_agent_is_told_what_a_step_waits_for_and_can_never_answer_a_question(site):
    desk = site(HERE.parent / "views" / "helpdesk.py")
    tokens = desk.write("tokens.yaml", {"bot": {"token": "s" * 24, "roles": ["finance", "human"], "runs": "all"}})
    desk.serve("--http", "0", "--tokens", str(tokens))
    call = desk.connect("s" * 24)
    run = call.start("refund", order="o1")
    assert run.rels == ["self"] and "waits for a person's answer" in run["guidance"]["instructions"]
    with Runtime(desk.store) as rt:
        (question,) = rt.get(run.id).pending
        for name in ("approve", "reject"):
            move = {"workflowId": question, "expectedVersion": 0, "transition": name, "arguments": {"amount": 10}}
            assert call("workflow.submit", **move).code == "UNKNOWN_RUN"
            assert call.submit(run, name, amount=10).code in ("BUSY", "INVALID_TRANSITION")
        assert call("workflow.get", workflowId=question).code == "UNKNOWN_RUN"
        assert call.start("waystate.question").code == "UNKNOWN_WORKFLOW"
        rt.submit(question, "approve", {"amount": 10}, Actor.human("ana", ["finance"]), wait=False)
    assert call.until(run, lambda now: now.status == "completed")["context"]["outcome"] == "paid 10"
    for workflow, awaited in (("remind", "a set time"), ("checkout", "a message")):
        waiting = call.start(workflow)
        assert waiting.rels == ["self"] and awaited in waiting["guidance"]["instructions"]


def test_the_audit_has_each_call_and_starts_a_step_that_waited_only_once():
    audit = Audit({"sink": "stdout"}, out := io.StringIO())
    with Runtime(":memory:", [helpdesk.refund]) as rt:
        on_commit(Host(rt), audit)
        (question,) = rt.start("refund", {"order": "o1"}, id="r").pending
        rt.submit(question, "approve", {"amount": 10}, Actor.human("ana", ["finance"]))
    audit.close()
    events = [json.loads(line) for line in out.getvalue().splitlines()]
    told = [(each["event_type"], each["payload"].get("name")) for each in events if each["workflow_id"] == "r"]
    assert [name for kind, name in told if kind == "workflow.called"] == ["investigate", "look_up", "ask_human", "pay"]
    assert [name for kind, name in told if kind == "workflow.returned"] == ["look_up", "investigate", "pay"]
    assert [name for kind, name in told if kind == "executor.started"] == ["refund"]
    assert [kind for kind, _ in told if kind.startswith("sub_")] == ["sub_workflow.started", "sub_workflow.completed"]


def test_an_outcome_that_is_recorded_after_the_end_does_not_complete_the_run_again():
    audit = Audit({"sink": "stdout"}, out := io.StringIO())
    with Runtime(":memory:", [governed.counter]) as rt:
        on_commit(Host(rt), audit)
        governed.ask_permit(rt)
        rt.submit("c", "close")
        rt.record("c", "slow", "sent")
    audit.close()
    events = [json.loads(line) for line in out.getvalue().splitlines()]
    kinds = [each["event_type"] for each in events if each["workflow_id"] == "c"]
    assert kinds.count("workflow.completed") == 1 and kinds[-1] == "workflow.recorded"
    assert {"workflow.denied", "workflow.permitted"} <= set(kinds)
