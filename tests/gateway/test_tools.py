"""The seven tools, finding things, and calls that are wrong in themselves."""

import json

import pytest
from mcp import MCPError

from waystate.config.loader import load_config
from waystate.gateway.catalog import Catalog
from waystate.gateway.imports import Imports
from waystate.gateway.tools import Names

SEVEN = [f"gateway.{verb}" for verb in ("home", "search", "describe")]
SEVEN += [f"workflow.{verb}" for verb in ("start", "get", "submit", "explain")]


def found(call, query, **more):
    return {each["item"]["id"]: each["score"] for each in call("gateway.search", query=query, **more)["items"]}


def test_there_are_seven_tools_with_closed_schemas(call):
    tools = {tool.name: tool.input_schema for tool in call.tools()}
    assert list(tools) == SEVEN
    assert {schema["additionalProperties"] for schema in tools.values()} == {False}
    assert tools["gateway.search"]["required"] == ["query"]
    assert tools["workflow.submit"]["required"] == ["workflowId", "expectedVersion", "transition", "arguments"]


def test_links_lead_from_home_to_a_run(call):
    home = call("gateway.home")
    assert (home["resource"], home.status) == ({"type": "gateway", "id": "home"}, "ready")
    assert home.rels == ["search", "list_workflows", "list_capabilities"]
    items = call(home["links"][1]["method"], **home["links"][1]["args"])["items"]
    assert [each["item"]["id"] for each in items] == ["broken", "door", "offer", "outer", "payment", "release"]
    (link,) = items[1]["item"]["links"]
    assert call(link["method"], **link["args"]).place == ("shut", 0)


def test_search_ranks_by_the_field_that_matches(call):
    assert list(found(call, "RELEASE!").items()) == [("release", 6 + 5 + 1), ("door", 2)]
    assert found(call, "rollout deployment") == {"release": 3 + 3}
    assert found(call, "zebra") == {}


def test_search_forgives_a_misspelling(call):
    assert found(call, "deploymint") == {"release": pytest.approx(3 * 0.5 * 5 / 11)}


def test_search_filters_by_kind_and_gives_ten_by_default(call):
    assert list(found(call, "crm", kind="connection")) == ["connection:crm"]
    assert list(found(call, "").values()) == list(found(call, "", limit=0, kind="other").values()) == [1.0] * 10


def test_describe_gives_the_schema_or_null(call):
    item = call("gateway.describe", id="release")["item"]
    assert (item["title"], item["tags"], item["aliases"]) == ("Release a build", ["deployment"], ["rollout"])
    assert item["links"][0]["input_schema"]["required"] == ["build"]
    (link,) = call("gateway.describe", id="crm.echo")["item"]["links"]
    assert (link["rel"], link["args"]) == ("start_proxy_session", {"definitionId": "proxy_default", "input": {}})
    assert call("gateway.describe", id="inner")["item"] is None


@pytest.mark.parametrize(("tools", "found", "crowded"), [(20, "proxy", False), (21, "proxy", True), (21, "", False)])
def test_search_stands_in_for_links_only_if_it_finds_many_tools(tmp_path, tools, found, crowded):
    app = {"proxy": {"expose": [{"name": f"t{n}"} for n in range(tools)]}, "discovery": {"include": found.split()}}
    (tmp_path / "app.yaml").write_text(json.dumps(app))
    imports = Imports(load_config(tmp_path / "app.yaml"), {}, {}, {}, [])
    assert Catalog([], imports, Names(False)).crowded is crowded


def test_null_is_an_arguments_default_and_a_whole_float_is_a_number(call):
    assert len(call("gateway.search", query=None, kind=None, limit=2.0)["items"]) == 2


def test_underscores_are_accepted_and_extra_arguments_ignored(call):
    assert call("workflow_start", colour="red")["workflow"]["definitionId"] == "proxy_default"


@pytest.mark.parametrize(
    ("tool", "arguments", "code", "words"),
    [
        ("gateway.describe", {}, "INVALID_ARGUMENT", "id is required"),
        ("workflow.submit", {"workflowId": "a"}, "INVALID_ARGUMENT", "expectedVersion is required"),
        ("workflow.submit", {"workflowId": "a", "expectedVersion": True}, "INVALID_ARGUMENT", "a whole number"),
        ("workflow.submit", {"workflowId": "a", "expectedVersion": 10**30}, "INVALID_ARGUMENT", "from 0 to"),
        ("workflow.start", {"input": [1]}, "INVALID_ARGUMENT", "a JSON object"),
        ("workflow.get", {"workflowId": None}, "INVALID_ARGUMENT", "workflowId is required"),
        ("workflow.get", {"workflowId": 7}, "INVALID_ARGUMENT", "workflowId must be text, not 7"),
        ("gateway.search", {"limit": "3"}, "INVALID_ARGUMENT", "a whole number, not '3'"),
        ("gateway.search", {"limit": 2.5}, "INVALID_ARGUMENT", "a whole number, not 2.5"),
        ("gateway.search", {"limit": -1}, "INVALID_ARGUMENT", "from 0 to"),
        ("gateway.search", {"query": "a " * 1000}, "TOO_LARGE", "at most 1000"),
        ("workflow.get", {"workflowId": "wf_none"}, "UNKNOWN_RUN", "wf_none"),
        ("workflow.get", {"workflowId": "a\0\n' OR 1=1"}, "UNKNOWN_RUN", "no run"),
        ("workflow.explain", {"workflowId": "", "transition": ""}, "UNKNOWN_RUN", "no run"),
        ("workflow.start", {"definitionId": "relaese"}, "UNKNOWN_WORKFLOW", "'release'"),
        ("workflow.start", {"definitionId": "inner"}, "UNKNOWN_WORKFLOW", "no workflow 'inner'"),
        ("workflow.start", {"definitionId": "release"}, "INPUT_SCHEMA_VIOLATION", "build"),
    ],
)
def test_a_wrong_call_is_a_tool_error_with_a_code_and_a_way_on(call, tool, arguments, code, words):
    answer = call(tool, **arguments)
    assert (answer.is_error, answer.code, answer.rels[-2:]) == (True, code, ["home", "search"])
    assert words in answer["error"]["message"]


def test_oversized_arguments_are_refused_and_the_run_goes_on(call):
    run, deep = call.start("door"), {}
    for _ in range(110):
        deep = {"in": deep}
    for value in ("x" * 17_000_000, deep):
        answer = call.submit(run, "find", value=value)
        assert (answer.is_error, answer.code, answer.place) == (True, "TOO_LARGE", ("shut", 0))
    assert call.submit(run, "find").status == "executed"


@pytest.mark.parametrize("tool", ["workflow.cancel", "workflow.fork", "crm.echo"])
def test_no_other_tool_can_be_called(call, tool):
    with pytest.raises(MCPError, match="gateway.search") as caught:
        call(tool)
    assert caught.value.code == -32602
