"""What goes through is not changed, in either direction."""

import json
from queue import SimpleQueue

import pytest
from mcp import MCPError

from tests.gateway import shelf
from tests.gateway.harness import heard
from tests.gateway.transparent.talk import Talk, echoed, said
from tests.services import wait_until

RESULT = {
    "content": [{"type": "text", "text": "One", "annotations": {"priority": 1, "x": 2}}, shelf.IMAGE],
    "structuredContent": {"none": None, "big": 2**70},
    "_meta": {"shelf/took": 3},
    "x-vendor": [None],
}


def of_the_tool(result):
    """A result without what the 2026 protocol adds to every one."""
    result.get("_meta", {}).pop("io.modelcontextprotocol/serverInfo", None)
    return {key: value for key, value in result.items() if key != "resultType" and value != {}}


def test_tools_are_listed_as_their_server_lists_them(talk):
    tools = {tool["name"]: tool for tool in talk.ask("tools/list")["tools"]}
    assert tools["look"] == shelf.listed("look")
    assert tools["attic.look"] == shelf.listed("look") | {"name": "attic.look"}
    assert {"write", "push"} <= tools.keys() and "hidden" not in tools


def test_the_greeting_has_the_goal_and_the_servers_instructions(talk):
    parts = ["Work on the shelf.", "State: editing.\nGoal: Make the change", "Mind the shelf.", "Mind the attic."]
    assert talk.client.instructions.split("\n\n") == parts


@pytest.mark.parametrize("result", [RESULT, RESULT | {"isError": True}, {"content": []}])
def test_a_result_comes_back_as_it_was_sent(talk, result):
    answer = talk.ask("tools/call", name="answer", arguments={"reply": {"result": result}})
    assert of_the_tool(answer) == result


def test_a_servers_protocol_error_stays_one(talk):
    error = {"code": -32602, "message": "No such shelf", "data": {"try": "attic"}}
    with pytest.raises(MCPError) as caught:
        talk.use("answer", reply={"error": error})
    assert caught.value.error.model_dump() == error
    assert "No such shelf" in talk.entries("recorded")[0].data["error"]


@pytest.mark.parametrize("reply", [{"result": None}, {"error": {"message": "No code"}}, {}])
def test_an_answer_that_is_not_json_rpc_ends_its_call_alone(talk, reply, tmp_path):
    other = talk.begin("write", {"until": str(tmp_path / "written")})
    assert "cannot be read. It may have run." in talk.refused("answer", reply=reply)
    assert "cannot be read" in talk.refused("answer", nest=220)
    (tmp_path / "written").touch()
    assert not other.result(60).is_error


def test_a_request_goes_out_with_nothing_added_or_left_out(talk):
    arguments, meta = {"id": talk.run, "nothing": None, "amount": 1.0}, {"app/user": "kim"}
    talk.ask("tools/call", name="look", arguments=arguments, _meta=meta)
    (sent,) = talk.sent("look")
    assert json.dumps(sent["params"]) == json.dumps({"name": "look", "arguments": arguments, "_meta": meta})
    talk.ask("tools/call", name="attic.look")
    assert heard(talk.site.folder, "attic")[-1]["params"] == {"name": "look"}


def test_calls_run_at_once(talk, tmp_path):
    calls = [talk.begin("look", {"id": talk.run, "amount": n, "until": str(tmp_path / "go")}) for n in (1, 2, 3)]
    wait_until(lambda: len(talk.sent("look")) == 3)
    (tmp_path / "go").touch()
    assert [echoed(call.result(60))["amount"] for call in calls] == [1, 2, 3]
    assert talk.rt.get(talk.run).version == 0


def test_progress_and_a_cancellation_are_passed_on(talk, tmp_path):
    progress = SimpleQueue()

    async def report(*told):
        progress.put(told)

    call = talk.begin("look", {"id": talk.run, "until": str(tmp_path / "go")}, progress_callback=report)
    assert progress.get(timeout=60) == (0.5, 1, None)
    call.cancel()
    (sent,) = talk.sent("look")
    cancellations = lambda: heard(talk.site.folder, "shelf", "notifications/cancelled")  # noqa: E731
    wait_until(lambda: sent["id"] in [each["params"]["requestId"] for each in cancellations()])
    assert wait_until(lambda: talk.entries("recorded"))[0].data["unknown"]
    (tmp_path / "go").touch()


def test_a_result_that_no_entry_can_hold_still_reaches_the_client(own):
    talk = Talk.over_stdio(own)
    assert len(talk.use("answer", repeat=17_000_000).content[0].text) == 17_000_000
    assert talk.entries("recorded")[0].data.keys() == {"use", "tool"} and "is not stored" in own.said


def test_a_variables_value_reaches_the_client_and_not_the_journal(own, monkeypatch):
    monkeypatch.setenv("SHELF_KEY", "open-sesame")
    app = json.loads(own.app.read_text())
    app["connections"]["shelf"]["env"] = {"KEY": "${SHELF_KEY}"}
    own.write("app.yaml", app)
    talk = Talk.over_stdio(own, "--underscores")
    assert "open-sesame" in said(talk.use("look"))
    assert "${SHELF_KEY}" in talk.entries("recorded")[0].data["result"]
    assert "attic_look" in talk.names() and echoed(talk.use("attic_look", id="a")) == {"id": "a"}


def test_an_exposed_tool_runs_its_executor_under_the_rules(talk):
    tools = {tool["name"]: tool for tool in talk.ask("tools/list")["tools"]}
    assert (tools["shout"]["description"], tools["shout"]["inputSchema"]["type"]) == ("Says it aloud.", "object")
    assert tools["relay"]["inputSchema"] == shelf.listed("answer")["inputSchema"]
    result = talk.use("shout")
    assert (result.structured_content["stdout"], len(result.content)) == ("hey\n", 1)
    assert "does not meet its condition" in talk.refused("shout", word="boo")
    assert "hush" in talk.refused("shout", word="hush")
    content = [{"type": "text", "text": "Look"}, shelf.IMAGE]
    relayed = talk.ask("tools/call", name="relay", arguments={"reply": {"result": {"content": content}}})
    assert of_the_tool(relayed) == {"content": content}
    assert len(talk.rt.list(labels={"mcp.run": talk.run})) == 1


def test_resources_are_listed_and_read_where_a_list_offers_them(talk):
    uris = ["shelf://docs/a", "shelf://keys", "attic://docs/a", "attic://keys"]
    resources = talk.ask("resources/list")["resources"]
    assert [(each["uri"], each["x"]) for each in resources] == [(uri, 1) for uri in uris]
    assert len(talk.ask("resources/templates/list")["resourceTemplates"]) == 2
    for uri, server in [("shelf://docs/b", "shelf"), ("attic://keys", "attic"), ("link://attic/1", "attic")]:
        assert talk.ask("resources/read", uri=uri)["contents"] == [{"uri": uri, "text": f"From {server}", "x": None}]
    with pytest.raises(MCPError, match="Not on the shelf"):
        talk.ask("resources/read", uri="link://nowhere")
    for uri in ("shelf://keys", "shelf://docs/../keys", "shelf://docs/%2e%2E/keys", "shelf://docs/.\t./keys"):
        with pytest.raises(MCPError, match="not offered in the state 'editing'"):
            talk.ask("resources/read", uri=uri)
    with pytest.raises(MCPError, match="not offered in the state 'editing'"):
        talk.ask("resources/read", uri="shelf://keys", type="ref/prompt", name="review")
    talk.use("finish", summary="Done")
    assert talk.ask("resources/read", uri="shelf://keys")["contents"][0]["text"] == "From shelf"


def test_prompts_take_their_imports_prefix_and_are_completed(talk):
    prompt = talk.ask("prompts/get", name="attic.release", arguments={"tag": "v1"})
    assert prompt["messages"][0]["content"]["text"] == "attic release {'tag': 'v1'}"
    prompts = talk.ask("prompts/list")["prompts"]
    assert [each["name"] for each in prompts] == ["review", "release", "attic.review", "attic.release"]
    assert prompts[0] == {"name": "review", "x": 1}
    for name, words in [("release", "not offered in the state"), ("other", "no prompt")]:
        with pytest.raises(MCPError, match=words):
            talk.ask("prompts/get", name=name)
    for ref, values in [
        ({"type": "ref/prompt", "name": "attic.review"}, ["attic", "review"]),
        ({"type": "ref/resource", "uri": "shelf://docs/{page}"}, ["shelf", "a page"]),
    ]:
        completed = talk.ask("completion/complete", ref=ref, argument={"name": "a", "value": ""})
        assert completed["completion"]["values"] == values
