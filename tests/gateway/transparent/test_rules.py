"""Each call passes the one decision about tools, and each transition the workflow's."""

import pytest
from mcp import MCPError

from tests.gateway import shelf
from tests.gateway.transparent.talk import ANA, echoed, said
from tests.services import wait_until


def failing(text):
    return {"result": {"content": [{"type": "text", "text": text}], "isError": True}}


def test_a_refusal_says_why_where_and_what_is_legal(talk):
    reason, rest = talk.refused("push", id=talk.run).split("\n")
    assert reason.startswith("Call test before push.")
    assert rest.startswith("State: editing. Other legal calls: finish, note, ")
    assert "test" in rest and "push" not in rest
    assert talk.sent("push") == [] and talk.entries("denied")[0].data["tool"] == "push"
    talk.use("test")
    assert echoed(talk.use("push")) == {}
    talk.use("write")
    assert "write has run since" in talk.refused("push")


def test_a_tool_that_no_state_offers_or_that_is_unknown_does_not_run(talk):
    assert "not offered in any state" in talk.refused("hidden", id=talk.run)
    for name in ("attic.write", "workflow.start"):
        with pytest.raises(MCPError, match="There is no tool"):
            talk.use(name)
    assert talk.sent("hidden") == []


def test_arguments_must_fit_the_tools_schema(talk):
    assert "'amount'" in talk.refused("look", id=talk.run, amount="5")
    assert "'id'" in talk.refused("look", id=None) and "tags" in talk.refused("look", id=talk.run, tags=[1])
    assert talk.sent("look") == []
    assert echoed(talk.use("look", tags=["a", None])) == {"tags": ["a", None]}
    assert echoed(talk.use("look", when="2026-01-01T10:00")) == {"when": "2026-01-01T10:00"}
    with pytest.raises(MCPError, match="Invalid request parameters"):
        talk.ask("tools/call", name="look", arguments=[1])


def test_of_parallel_calls_only_as_many_pass_as_a_rule_allows(talk):
    talk.use("look", id=talk.run)
    results = [call.result(60) for call in [talk.begin("refund", {"id": talk.run}) for _ in range(5)]]
    assert (sum(not result.is_error for result in results), len(talk.sent("refund"))) == (1, 1)


@pytest.mark.parametrize(
    ("reply", "may_repeat"),
    [(failing("No such order"), True), (failing("The bank timed out"), False), ({"result": {"content": 1}}, False)],
)
def test_only_a_call_that_is_known_to_have_failed_can_give_back_its_place(talk, reply, may_repeat):
    talk.use("look", id="a")
    assert talk.use("refund", id="a", reply=reply).is_error
    assert talk.use("refund", id="a").is_error is not may_repeat


def test_what_another_process_permits_and_records_counts_at_once(talk):
    talk.use("test")
    permit = talk.rt.permit(talk.run, "write", {})
    assert "Wait for write to end" in talk.refused("push")
    talk.rt.record(talk.run, permit.call_id)
    talk.use("test")
    assert echoed(talk.use("push")) == {}
    talk.rt.verify(talk.run)


def test_the_agents_transitions_are_tools_and_no_others_are(talk):
    tools = {tool["name"]: tool for tool in talk.ask("tools/list")["tools"]}
    assert tools.keys().isdisjoint({"approve", "audit"})
    assert tools["note"]["inputSchema"] == shelf.listed("answer")["inputSchema"]
    assert tools["finish"]["description"] == "Move from the state 'editing' to 'review'. Give up."
    text = {"type": "string"}
    assert tools["finish"]["inputSchema"] == {
        "type": "object",
        "properties": {"summary": text, "why": text},
        "required": [],
    }


def test_a_transitions_answer_is_the_new_state_and_its_goal(talk):
    assert "summary" in talk.refused("finish")
    result = talk.use("finish", summary="Done")
    assert (result.is_error, result.structured_content) == (False, None)
    state, goal, legal = said(result).split("\n")
    assert (state, goal) == ("State: review.", "Goal: Wait for a person")
    assert legal.endswith("A person can: approve.") and "write" not in legal and "private" not in said(result)
    assert "It is offered in: editing" in talk.refused("write")
    assert talk.refused("note").startswith("note is not legal now.\nState: review. Legal now: finish, ")
    assert "human" in talk.refused("approve")
    talk.rt.submit(talk.run, "approve", actor=ANA)
    assert (
        talk.refused("look") == "look is not legal now.\nState: done. The run is completed, so nothing more is legal."
    )


def test_a_transition_passes_on_its_tools_image_and_its_failure(talk):
    result = talk.ask("tools/call", name="note", arguments={"reply": {"result": {"content": [shelf.IMAGE]}}})
    assert result["content"][1:] == [shelf.IMAGE]
    assert "Out of ink" in talk.refused("note", reply=failing("Out of ink"))


def test_an_exposed_workflow_that_waits_for_a_person_answers_when_it_ends(talk):
    call = talk.begin("escalate", {})
    (child,) = wait_until(lambda: [id for run in talk.rt.list(labels={"mcp.run": talk.run}) for id in run.pending])
    talk.rt.submit(child, "approve", actor=ANA)
    assert call.result(60).structured_content == {"verdict": "fine"}
