"""MCP servers as they really behave: how they are found, opened and asked."""

import json
import os
import sys

import pytest
from mcp.server import MCPServer

from tests.config.test_mcp_executor import refusal, tools, use
from tests.gateway.harness import HERE
from tests.gateway.remote import served
from tests.services import free_port

JSON = ("Content-Type", "application/json")


def test_a_program_starts_in_its_folder(running, tmp_path):
    connection = {"kind": "mcp", "command": sys.executable, "args": ["upstream.py", "crm", str(tmp_path / "log")]}
    assert use(running(tools(connection | {"workingDirectory": str(HERE)}, "echo")), "echo")["server"] == "crm"
    lost = running(tools(connection | {"workingDirectory": str(tmp_path / "absent")}, "echo"))
    assert "absent' does not exist" in refusal(lost, "echo").message


def test_a_program_is_also_found_beside_waystate_and_one_that_is_nowhere_is_named(running, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    arguments = [str(HERE / "upstream.py"), "crm", str(tmp_path / "log")]
    beside = {"kind": "mcp", "command": os.path.basename(sys.executable), "args": arguments}
    assert use(running(tools(beside, "echo")), "echo")["server"] == "crm"
    message = refusal(running(tools({"kind": "mcp", "command": "npx"}, "echo")), "echo").message
    assert f"the program 'npx' is not on the PATH ({tmp_path})" in message


@pytest.mark.parametrize(
    ("headers", "words"), [({}, "it wants credentials"), ({"Authorization": "Bearer x"}, "not accept the credentials")]
)
def test_a_401_is_about_credentials(running, api, headers, words):
    api.answers += [(401, b"")] * 2
    message = refusal(running(tools({"kind": "mcp", "url": api.url, "headers": headers}, "echo")), "echo").message
    assert words in message and "url" not in message


def test_an_address_that_speaks_neither_transport_is_reported_by_its_first_answer(running, api):
    api.answers += [(404, b"")] * 2 + [(500, b"")]
    message = refusal(running(tools({"kind": "mcp", "url": api.url}, "echo")), "echo").message
    assert "answered 404. Check its url" in message and api.seen[-1].method == "GET"


def test_a_server_of_the_older_transport_is_used_and_used_again_after_a_restart(running):
    def app(word):
        server = MCPServer("old", log_level="CRITICAL")
        server.add_tool(lambda: word, "say")
        return server.sse_app()

    port = free_port()
    rt = running(tools({"kind": "mcp", "url": f"http://127.0.0.1:{port}/sse"}, "say", repeatable=True))
    with served(app("first"), port):
        assert use(rt, "say")["content"][0]["text"] == "first"
    refusal(rt, "say")
    with served(app("second"), port):
        assert use(rt, "say")["content"][0]["text"] == "second"


@pytest.fixture
def scripted(api):
    """A server over HTTP. `answer(message, session)` gives a status and a reply, or None for the usual one."""

    def serve(answer):
        sessions = []

        def handle(handler):
            api.answers.append(handle)
            asked = json.loads(api.seen[-1].body or "{}")
            if "id" not in asked:
                return (202 if asked else 405), b""
            if (given := answer(asked, handler.headers["Mcp-Session-Id"])) is not None:
                return given[0], {"jsonrpc": "2.0", "id": asked["id"], **given[1]}, JSON
            reply = {"jsonrpc": "2.0", "id": asked["id"], "result": {"content": [], "structuredContent": {}}}
            if asked["method"] != "initialize":
                return 200, reply, JSON
            sessions.append(str(len(sessions)))
            about = {"protocolVersion": "2025-11-25", "capabilities": {}, "serverInfo": {"name": "s", "version": "1"}}
            return 200, reply | {"result": about}, JSON, ("Mcp-Session-Id", sessions[-1])

        api.answers += [handle] * 5
        return {"kind": "mcp", "url": api.url}, sessions

    return serve


@pytest.mark.parametrize("is_forgotten", [True, False])
def test_a_400_opens_another_session_only_if_the_server_has_lost_this_one(running, scripted, is_forgotten):
    def answer(asked, session):
        if session == "0" and (is_forgotten or asked["method"] == "tools/call"):
            return 400, {"error": {"code": -32000, "message": "No"}}
        return None

    connection, sessions = scripted(answer)
    rt = running(tools(connection, "echo"))
    if is_forgotten:
        assert (use(rt, "echo"), len(sessions)) == ({}, 2)
    else:
        assert ("answered 400" in refusal(rt, "echo").message, len(sessions)) == (True, 1)


AGAIN = 200, {"result": {"resultType": "input_required", "requestState": "s"}}
DONE = 200, {"result": {"resultType": "complete", "content": [], "structuredContent": {"done": True}}}
ASKS = 200, {"result": {"resultType": "input_required", "inputRequests": {"a": {"method": "roots/list"}}}}


@pytest.mark.parametrize(
    ("answers", "code"),
    [
        ([AGAIN, AGAIN, DONE], None),
        ([(400, {"error": {"code": -32020, "message": "Headers"}}), DONE], None),
        ([ASKS], "EXECUTOR_FAILED"),
        ([AGAIN, ASKS], "OUTCOME_UNKNOWN"),
        ([AGAIN, (200, {"error": {"code": -32602, "message": "Expired"}})], "OUTCOME_UNKNOWN"),
        ([(200, {"result": {"resultType": "complete"}})], "OUTCOME_UNKNOWN"),
    ],
)
def test_a_call_of_the_2026_protocol_may_take_several_requests(running, scripted, answers, code):
    left, cached = list(answers), {"resultType": "complete", "ttlMs": 0, "cacheScope": "private"}
    results = {
        "server/discover": {"supportedVersions": ["2026-07-28"], "capabilities": {}},
        "tools/list": {"tools": []},
    }

    def answer(asked, session):
        return (200, {"result": results[asked["method"]] | cached}) if asked["method"] in results else left.pop(0)

    rt = running(tools(scripted(answer)[0], "echo"))
    assert (use(rt, "echo") == {"done": True}) if code is None else (refusal(rt, "echo").code == code)
    assert left == []
