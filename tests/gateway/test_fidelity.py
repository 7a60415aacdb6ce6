"""The seven tools change nothing that they were not asked to, and follow their upstreams."""

import json

import pytest

from tests.gateway import shelf as server
from tests.gateway.harness import Site, heard, move, shelf, upstream
from tests.services import wait_until

PAGINGS = ("empty", "again", "refused")
OWN = {
    "link": {"type": "resource_link", "uri": "a://b", "name": "b"},
    "logo": server.IMAGE | {"data": "AAAA", "mine": 1},
}


def flow(moves):
    return {"initialState": "a", "states": {"a": {"transitions": moves}, "z": {"terminal": True}}}


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    folder = tmp_path_factory.mktemp("store")
    whole = {"kind": "mcp", "connection": "other", "tool": "answer"}
    mapped = whole | {"map": {"amount": "$.arguments.sum", "id": "$.input.id"}}
    moves = {"whole": {"target": "a", "executor": whole, "output": {"first": "$.output.content[0]"}}}
    moves |= {"part": {"target": "z", "executor": mapped}}
    app = {
        "connections": {name: shelf(folder, name) for name in ("shelf", "other")}
        | {name: shelf(folder, name, name) for name in PAGINGS}
        | {"absent": {"kind": "mcp", "command": "no-such-server"}},
        "proxy": {
            "expose": [{"name": "relay", "executor": whole}],
            "import": [
                {"connection": "shelf"},
                {"connection": "absent"},
                *({"connection": n, "prefix": n} for n in PAGINGS),
            ],
        },
        "workflows": {"flow": flow(moves) | {"initialContext": OWN}},
    }
    with Site(folder, app) as site:
        site.call = site.open("stdio", "--all-links")
        yield site


def test_a_servers_defaults_are_not_added_to_a_call(store):
    store.call.submit(store.call.start(), "write", id="a")
    assert heard(store.folder, "shelf", tool="write")[-1]["params"]["arguments"] == {"id": "a"}


def test_an_object_may_have_any_keys_and_may_come_as_text(store):
    schemas = [each for tool in store.call.tools() for each in tool.input_schema["properties"].values()]
    assert [each.get("additionalProperties") for each in schemas if each["type"] == "object"] == [True, True]
    run = store.call("workflow.start", definitionId="proxy_default", input="{}")
    assert store.call("workflow.submit", **move(run, "test") | {"arguments": '{"id": "b"}'}).status == "executed"
    assert heard(store.folder, "shelf", tool="test")[-1]["params"]["arguments"] == {"id": "b"}
    for text in ("[1]", '{"id": NaN}', "id"):
        assert store.call("workflow.submit", **move(run, "test") | {"arguments": text}).code == "INVALID_ARGUMENT"


@pytest.mark.parametrize("paging", PAGINGS)
def test_an_empty_cursor_is_followed_and_may_turn_out_to_be_the_end(store, paging):
    assert len([rel for rel in store.call.start().rels if rel.startswith(f"{paging}.")]) == len(server.NAMES)


def test_a_transition_without_a_schema_shows_that_of_its_tool(store):
    schema = server.listed("answer")["inputSchema"]
    links = {link["rel"]: link["inputSchema"] for link in store.call.start("flow")["links"]}
    assert links["whole"] == schema and links["part"]["properties"] == {"sum": server.FIELDS["amount"]}
    assert store.call("gateway.describe", id="relay")["item"]["links"][0]["input_schema"] == schema
    assert store.call.submit(store.call.start(), "relay", id="a").status == "executed"
    assert store.call.submit(store.call.start(), "relay", id=1).code == "INPUT_SCHEMA_VIOLATION"


@pytest.mark.parametrize("structured", [{}, {"structuredContent": {"content": [server.IMAGE]}}])
@pytest.mark.parametrize(("workflow", "transition"), [("proxy_default", "answer"), ("flow", "whole")])
def test_an_image_is_in_an_answer_once_as_an_image(store, workflow, transition, structured):
    reply = {"result": {"content": [server.IMAGE], **structured}}
    run = store.call.submit(store.call.start(workflow), transition, reply=reply)
    for answer in (run, store.call.get(run)):
        assert answer.raw.model_dump_json().count(server.IMAGE["data"]) == 1 and answer.raw.content[1].type == "image"
        assert '{"type": "image", "block": 1}' in json.dumps(answer["context"])


def test_a_workflows_own_values_stay_in_its_context_though_they_look_like_blocks(store):
    assert store.call.start("flow")["context"] == OWN


def test_a_slow_server_that_only_lends_a_schema_holds_up_no_call(site, tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text("from waystate.gateway import imports\nimports.SLOW_SECONDS = 0.1\n")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=":")
    moves = {"go": {"target": "z", "executor": {"kind": "mcp", "connection": "slow", "tool": "words"}}}
    call = site({"connections": {"slow": upstream(tmp_path, "slow")}, "workflows": {"flow": flow(moves)}}).open("stdio")
    assert "has not listed its tools yet" in call("gateway.home")["unavailable"][0]["error"]
    (tmp_path / "go").touch()
    wait_until(lambda: "unavailable" not in call("gateway.home"))
    assert "language" in call.start("flow")["links"][0]["inputSchema"]["properties"]


def test_whoever_looks_for_a_tool_is_told_of_the_server_that_failed(store):
    call = store.call
    for answer in (call("gateway.home"), call("gateway.search", query="x"), call("gateway.describe", id="x")):
        (gap,) = answer["unavailable"]
        assert gap["connection"] == "absent" and "not on the PATH" in gap["error"]


def test_a_tool_that_a_server_gains_can_be_called_in_a_live_run(store):
    run = store.call.submit(store.call.start(), "grow", id="fresh")
    run = store.call.until(run, lambda run: "fresh" in run.rels)
    assert store.call.submit(run, "fresh").status == "executed"


def test_an_import_that_failed_is_tried_again(site, tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text("from waystate.gateway import supply\nsupply.LOOK_AGAIN_SECONDS = 0.1\n")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=":")
    late = shelf(tmp_path) | {"workingDirectory": str(tmp_path / "later")}
    call = site({"connections": {"late": late}, "proxy": {"import": [{"connection": "late"}]}}).open("stdio")
    assert "unavailable" in call("gateway.home")
    (tmp_path / "later").mkdir()
    wait_until(lambda: "unavailable" not in call("gateway.home"))
    assert "look" in call.start().rels
