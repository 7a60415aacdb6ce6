"""Starting, reading and moving runs through MCP."""

import io
import json
import re

import pytest

from tests.config.flows import one_move
from tests.gateway.harness import HERE, heard, lines
from tests.services import wait_until
from waystate import Actor, Refused, Runtime, load
from waystate.engine.host import Host
from waystate.gateway.audit import Audit
from waystate.views.commits import on_commit


def in_review(call):
    return call.submit(call.start("release", build=7), "test", score=80)


def test_a_new_run_has_its_guidance_and_links(call):
    run = call.start("release", build=7)
    assert re.fullmatch("wf_[0-9a-f]{32}", run.id)
    link = {
        "rel": "test",
        "title": "Record the tests",
        "description": "Needs a score.",
        "method": "workflow.submit",
        "actor": "agent",
        "args": {"workflowId": run.id, "expectedVersion": 0, "transition": "test", "arguments": {"build": 7}},
        "inputSchema": {"type": "object", "required": ["score"], "properties": {"score": {"type": "integer"}}},
    }
    about = {"id": run.id, "definitionId": "release", "definitionVersion": "2.1.0", "state": "drafted", "version": 0}
    assert run == {
        "workflow": about,
        "result": {"status": "started"},
        "context": {"score": 0},
        "links": [link],
        "evidence": [],
        "guidance": {"goal": "Get the build tested", "instructions": "Give the score that it reached."},
    }
    assert call.get(run) == run | {"result": {"status": "waiting_for_action"}}


def test_a_submit_tells_of_the_chain_and_evidence_that_it_set_off(call):
    run = in_review(call)
    assert (run.status, run.place, run["context"]) == ("executed", ("review", 2), {"score": 80, "total": 7})
    assert run["chain"] == [{"fromState": "testing", "transition": "record", "toState": "review", "version": 2}]
    assert [record["kind"] for record in run["evidence"]] == ["mcp_tool_result"]
    assert [(link["rel"], link["actor"]) for link in run["links"]] == [("release", "human")]


@pytest.mark.parametrize(
    ("version", "transition", "arguments", "code"),
    [
        (5, "test", {"score": 80}, "STALE_WORKFLOW_VERSION"),
        (0, "ship", {}, "INVALID_TRANSITION"),
        (0, "a\0\n" * 200, {}, "INVALID_TRANSITION"),
        (0, "test", {"score": "high"}, "INPUT_SCHEMA_VIOLATION"),
        (0, "test", {"score": 1}, "GUARD_REJECTED"),
    ],
    ids=["stale", "unknown", "unprintable", "schema", "guard"],
)
def test_a_refusal_has_a_code_a_reason_and_the_legal_moves(call, version, transition, arguments, code):
    run = call.start("release", build=7)
    answer = call(
        "workflow.submit", workflowId=run.id, expectedVersion=version, transition=transition, arguments=arguments
    )
    assert (answer.is_error, answer.status, answer.code) == (False, "rejected", code)
    assert answer["error"]["message"] and answer["error"]["attemptedTransition"] == transition
    assert (answer.place, answer["links"]) == (run.place, run["links"])


def test_no_payload_makes_an_agent_human(call):
    run = in_review(call)
    claims = {"role": "human", "confirmed": True, "actor": {"kind": "human"}}
    answer = call("workflow.submit", **run["links"][0]["args"], arguments=claims, **claims)
    assert (answer.code, answer.place, answer.rels) == ("ACTOR_MISMATCH", ("review", 2), ["release"])


def test_a_move_that_is_not_offered_is_refused_alike_everywhere(desk, call):
    run = call.start("release", build=7)
    assert "export" not in run.rels
    assert call.submit(run, "export").code == "ACTOR_MISMATCH"
    with Runtime(desk.store, load(desk.app)) as rt, pytest.raises(Refused) as caught:
        rt.submit(run.id, "export", actor=Actor.agent("researcher"))
    assert caught.value.code == "ACTOR_MISMATCH"
    assert "ACTOR_MISMATCH" in desk.command("submit", run.id, "export", "--agent", "researcher", "--json").stdout
    assert call.get(run).place == ("drafted", 0)
    assert heard(desk.folder, "crm", tool="export") == []


def test_a_person_approves_from_another_process(desk, call):
    run = in_review(call)
    assert run.id in desk.command("inbox", "--json").stdout
    assert desk.command("approve", run.id, "--human", "ana").returncode == 0
    run = call.get(run)
    assert (run.place, run.rels) == (("approved", 3), ["ship"])
    run = call.submit(run, "ship")
    assert (run.status, run["links"]) == ("completed", [])
    again = call.submit(run, "ship")
    assert (again.status, again.code) == ("completed", "INVALID_TRANSITION")


def test_a_link_filter_hides_moves_whose_guards_fail(call):
    run = call.start("door")
    assert run.rels == ["find"]
    assert call.submit(run, "find").rels == ["find", "open"]


def test_explain_says_whose_a_transition_is(call):
    run = in_review(call)
    assert call("workflow.explain", workflowId=run.id, transition="release") == {
        "workflowId": run.id,
        "currentState": "review",
        "transition": "release",
        "allowedFromCurrentState": True,
        "actor": "human",
        "deterministic": False,
        "legalTransitionsNow": ["release"],
    }
    assert not call("workflow.explain", workflowId=run.id, transition="ship")["allowedFromCurrentState"]


def test_a_deadline_fires_with_nobody_asking(desk, call):
    run = call.start("offer")
    with Runtime(desk.store) as rt:
        wait_until(lambda: rt.get(run.id).state == "lapsed")
    assert (call.get(run).status, call.get(run).rels) == ("timed_out", ["drop"])
    late = call("workflow.submit", workflowId=run.id, expectedVersion=0, transition="accept")
    assert (late.status, late.place) == ("timed_out", ("lapsed", 1))


def test_a_failed_chain_links_to_the_move_that_failed(call):
    run = call.start("broken")
    assert (run.status, run.code, run["error"]["attemptedTransition"]) == ("failed", "CHAIN_FAILED", "call")
    assert [(link["rel"], link["actor"]) for link in run["links"]] == [("call", "deterministic")]
    assert call.submit(run, "call")["error"]["errorClass"] == "permanent_error"


def test_a_run_of_an_internal_workflow_is_out_of_reach(desk, call):
    run = call.submit(call.start("outer"), "delegate")
    with Runtime(desk.store) as rt:
        (child,) = rt.get(run.id).pending
    assert child not in json.dumps(run)
    assert call("workflow.get", workflowId=child).code == "UNKNOWN_RUN"
    assert call("workflow.submit", workflowId=child, expectedVersion=0, transition="answer").code == "UNKNOWN_RUN"


def test_the_audit_sink_gets_events_without_the_users_data(desk, call):
    run = call.start("release", build=7)
    call.submit(run, "test", score=1)
    call.submit(run, "test", score=80, note="private words")

    def events():
        return [each for each in lines(desk.folder / "audit.jsonl") if each.get("workflow_id") == run.id]

    wait_until(lambda: events() and events()[-1]["event_type"] == "chain.completed")
    assert [each["event_type"] for each in events()] == [
        "workflow.started",
        *("transition.requested", "guard.evaluated", "transition.rejected"),
        *("transition.requested", "guard.evaluated", "executor.started", "executor.succeeded", "workflow.transitioned"),
        *("executor.started", "executor.succeeded", "workflow.transitioned", "chain.step", "chain.completed"),
    ]
    said = [each["payload"] for each in events()]
    assert (said[2]["passed"], said[3]["code"], said[5]["passed"]) == (False, "GUARD_REJECTED", True)
    assert len({each["correlation_id"] for each in events()}) == 3
    assert "private words" not in json.dumps(events())


def test_the_audit_sink_hears_of_entry_work_and_of_the_end(tmp_path):
    states = {
        "open": {"transitions": {"close": {"actor": "deterministic", "target": "closed"}}},
        "closed": {"terminal": True, "onEnter": {"executor": {"kind": "human"}}},
    }
    (tmp_path / "app.yaml").write_text(json.dumps({"workflows": {"a": {"initialState": "open", "states": states}}}))
    audit = Audit({"sink": "stdout"}, out := io.StringIO())
    with Runtime(":memory:", load(tmp_path / "app.yaml")) as rt:
        on_commit(Host(rt), audit)
        rt.start("a")
    audit.close()
    assert [json.loads(line)["event_type"] for line in out.getvalue().splitlines()] == [
        *("workflow.started", "workflow.transitioned", "chain.step"),
        *("executor.started", "human.approval.requested", "executor.succeeded"),
        *("chain.completed", "workflow.completed"),
    ]


def test_python_workflows_are_served_alike(site):
    shop = site(HERE / "shop.py")
    call = shop.open("stdio", "--underscores", mode="legacy")
    assert call.tools()[3].name == "workflow_start"
    (link,) = call("gateway.search", query="how many")["items"][0]["item"]["links"]
    assert (link["method"], link["input_schema"]["required"]) == ("workflow_start", ["item"])
    assert call.start("order").code == "INPUT_SCHEMA_VIOLATION"

    run = call.start("order", item="tea")
    assert (run["guidance"], run["links"][0]["inputSchema"]["required"]) == ({"goal": "Say how many"}, ["count"])
    run = call.submit(run, "count", count=2)
    assert (run.place, run["context"]["count"], run["chain"][0]["fromState"]) == (("packed", 2), 2, "pack")
    assert call.submit(run, "send").code == "ACTOR_MISMATCH"

    failed = call.submit(call.start("order", item="tea"), "count", count=-1)
    assert (failed.is_error, failed.status, failed.code, failed.rels) == (True, "failed", "STEP_FAILED", [])
    assert "cannot pack" in failed["error"]["message"] and "shop.py" not in json.dumps(failed)

    child, _ = call.start("basket")["links"]
    assert call(child["method"], **child["args"]).rels == ["count"]


def test_a_filter_keeps_the_link_of_a_move_whose_branch_reads_an_argument(site):
    large = {"when": {"kind": "expr", "expr": "$.arguments.amount > 500"}, "target": "a"}
    call = site(one_move({"branches": [large]}, linkFilter="byGuards")).open("stdio")
    run = call.start("w")
    assert (run.rels, call.submit(run, "go", amount="900").code) == (["go"], "GUARD_REJECTED")
