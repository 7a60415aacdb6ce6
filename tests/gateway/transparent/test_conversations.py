"""Which run a client gets, what it is listed, and how the gateway starts and stops."""

import json
import re
import signal
from queue import SimpleQueue

import httpx2
import pytest
from mcp import MCPError

from tests.gateway.harness import HERE, Site, heard, is_alive
from tests.gateway.test_http import HELLO
from tests.gateway.test_service import greet, request, send
from tests.gateway.transparent.talk import ANA, Person, Talk, app, echoed, said
from tests.services import wait_until
from waystate import Actor, Runtime, load
from waystate.cli import main


def listening(site, open, mode):
    """A conversation, and the queue of the lists that it is told have changed."""
    changes = SimpleQueue()

    async def hear(message):
        if message.method.endswith("/list_changed"):
            changes.put(message.method.split("/")[1])

    talk = open(mode=mode, message_handler=hear)
    if mode == "auto":
        kinds = {f"{kind}_list_changed": True for kind in ("tools", "prompts", "resources")}
        site.enter_context(site.portal.wrap_async_context_manager(talk.client.listen(**kinds)))
    return talk, changes


def told(changes, count):
    return sorted(changes.get(timeout=60) for _ in range(count))


def test_over_stdio_each_start_is_a_new_run_unless_one_is_named(own):
    first = own.open("stdio", "--workflow", "work", "--input", '{"task": 7}')
    first.use("test")
    (id,) = re.findall(r"Started run (\w+)", own.said)
    assert own.rt.get(id).input == {"task": 7}
    assert own.open("stdio", "--workflow", "work").use("push").is_error
    assert echoed(Talk.over_stdio(own, run=id).use("push")) == {}
    assert f"Continuing run {id}" in own.said and len(own.rt.list()) == 2


def test_over_stdio_calls_overlap_and_pass_the_rules_on_each_store(tmp_path, store):
    with Site(tmp_path, app(tmp_path), store) as site, Runtime(site.store, load(site.app)) as site.rt:
        talk = Talk.over_stdio(site, "--underscores")
        slow = talk.begin("write", {"until": str(tmp_path / "written")})
        wait_until(lambda: heard(tmp_path, "shelf", tool="write"))
        talk.use("look", id="one")
        refunds = [call.result(60) for call in [talk.begin("refund", {"id": "one"}) for _ in range(5)]]
        assert (sum(not each.is_error for each in refunds), len(talk.sent("refund")), slow.done()) == (1, 1, False)
        (tmp_path / "written").touch()
        assert not slow.result(60).is_error

        mail = talk.begin("mail", {"amount": 5})
        site.rt.submit(talk.question(), "approve", {"amount": 2}, ANA)
        assert echoed(mail.result(60)) == {"amount": 2}
        assert "attic_look" in talk.names() and echoed(talk.use("attic_look")) == echoed(talk.use("attic.look")) == {}
        assert len(talk.entries("permitted")) == len(talk.entries("recorded")) == 6
        site.rt.verify("one")


def test_a_token_reaches_its_own_runs_and_starts_none_unless_it_may(own):
    tokens = {
        "writer": {"token": "w" * 20, "roles": ["auditor"], "speaks_for": {"name": "kim", "roles": ["finance"]}},
        "app": {"token": "a" * 20, "starts": True},
    }
    own.serve("--workflow", "work", "--http", "0", "--tokens", str(own.write("tokens.yaml", tokens)))
    own.rt.start("work", id="mine", labels={"mcp.agent": "writer"})
    own.rt.start("proxy_default", id="proxy", labels={"mcp.agent": "writer"})

    def status(token, path, method="POST", **headers):
        headers |= {"authorization": f"Bearer {token * 20}", "accept": "application/json, text/event-stream"}
        answer = httpx2.request(method, own.url + path, json=HELLO, headers=headers, trust_env=False)
        status.session = answer.headers.get("mcp-session-id")
        return answer.status_code

    assert [status("w", path) for path in ("", "/", "/fresh", "/proxy", "/mine")] == [404, 404, 404, 404, 200]
    assert (status("a", "/mine"), status("a", "/seen", "GET"), status("x", "/mine")) == (404, 404, 401)
    assert [status("a", path) for path in ("/second", "/first")] == [200, 200]
    assert status("a", "/second", **{"mcp-session-id": status.session}) == 404
    assert status("w", "/first") == 404
    assert sorted(run.id for run in own.rt.list("work")) == ["first", "mine", "second"]

    talk = Talk(own, own.connect("w" * 20, run="mine", elicitation_callback=Person(("accept", {}))), "mine")
    assert "audit" in talk.names() and echoed(talk.use("wire")) == {}
    assert talk.entries("permitted")[0].actor == Actor.agent("writer", ["auditor"])


def test_only_legal_narrows_the_lists_and_announces_each_change(own, mode):
    talk, changes = listening(own, lambda **client: Talk.over_stdio(own, "--only-legal", **client), mode)
    assert {"write", "note"} <= {*talk.names()} and len(talk.ask("prompts/list")["prompts"]) == 3
    talk.use("look")
    talk.use("note")
    talk.use("finish", summary="Done")
    assert told(changes, 3) == ["prompts", "resources", "tools"]
    tools = {tool["name"]: tool for tool in talk.ask("tools/list")["tools"]}
    assert tools.keys().isdisjoint({"write", "note"}) and tools["finish"]["inputSchema"]["required"] == ["why"]
    assert changes.empty()
    own.rt.submit("one", "approve", actor=ANA)
    assert told(changes, 3) == ["prompts", "resources", "tools"]
    assert (talk.names(), talk.ask("resources/list")["resources"]) == ([], [])


def test_a_servers_changes_and_a_reload_are_followed_and_announced(own, mode):
    own.serve("--workflow", "work", "--http", "0")
    talk, changes = listening(own, lambda **client: Talk(own, own.connect(run="one", **client), "one"), mode)
    talk.use("finish", summary="The whole list does not follow the state")
    talk.use("grow", id="new_tool")
    assert echoed(talk.use("new_tool")) == {} and told(changes, 2) == ["prompts", "tools"]

    (own.folder / "upgraded").touch()
    assert "It may have run" in talk.refused("die")
    talk.use("look")
    wait_until(lambda: "added" in talk.names() and "new_tool" not in talk.names())

    written = json.loads(own.app.read_text())
    own.write("app.yaml", written | {"workflows": {"work": {"rules": [{"tool": "look", "at_most": 1}]}}})
    own.process.send_signal(signal.SIGHUP)
    wait_until(lambda: "Reloaded" in own.said)
    assert "only once" in talk.refused("look")


def test_a_reload_lets_a_running_call_finish_and_sends_a_waiting_one_to_the_new_server(own):
    own.serve("--workflow", "work", "--http", "0")
    talk = Talk(own, own.connect(run="one"), "one")
    running, waiting = talk.begin("write", {"until": str(own.folder / "written")}), talk.begin("mail", {})
    old, question = wait_until(lambda: heard(own.folder, "shelf", tool="write"))[0]["pid"], talk.question()
    written = json.loads(own.app.read_text())
    written["connections"]["shelf"]["env"] = {"KEY": "new"}
    own.write("app.yaml", written)
    own.process.send_signal(signal.SIGHUP)
    wait_until(lambda: "Reloaded" in own.said)
    own.rt.submit(question, "approve", actor=ANA)
    assert json.loads(said(waiting.result(60)))["key"] == "new"
    with pytest.raises(TimeoutError):
        running.result(0.5)
    (own.folder / "written").touch()
    assert json.loads(said(running.result(60)))["key"] is None
    wait_until(lambda: not is_alive(old))


def start_writing(site, *options):
    site.serve("--workflow", "work", "--run", "one", *options)
    greet(site.process)
    send(site.process, request("write", until=str(site.folder / "never")))
    return wait_until(lambda: heard(site.folder, "shelf"))[0]["pid"]


@pytest.mark.parametrize("options", [(), ("--grace", "3600")])
def test_it_is_gone_before_a_client_that_closed_it_would_kill_it(own, options):
    upstream = start_writing(own, *options)
    own.process.stdin.close()
    wait_until(lambda: f"for up to {options[1] if options else 1.5} seconds" in own.said)
    if options:
        own.process.terminate()
    assert "It may have run" in json.loads(own.process.stdout.readline())["result"]["content"][0]["text"]
    assert (own.process.wait(20), is_alive(upstream)) == (0, False)
    assert own.rt.history("one")[-1].data["unknown"]


def test_a_call_that_a_killed_gateway_left_open_holds_nothing_up_for_good(own):
    own.serve("--workflow", "work", "--http", "0")
    talk = Talk(own, own.connect(run="one"), "one")
    start_writing(own)
    talk.use("test")
    assert "Wait for write to end" in talk.refused("push")
    own.process.kill()
    own.process.wait()
    assert "Wait for" not in talk.refused("push")
    talk.use("test")
    assert echoed(talk.use("push")) == {}


def test_a_client_is_told_the_goal_while_a_server_is_still_opening(own, mode):
    written = json.loads(own.app.read_text())
    slow = written["connections"]["shelf"]
    script = 'until [ -e opened ]; do sleep 0.05; done; exec "$@"'
    slow |= {"command": "sh", "args": ["-c", script, "sh", slow["command"], *slow["args"]]}
    own.write("app.yaml", written)
    if mode == "legacy":
        own.rt.submit(own.rt.start("work", id="one").id, "finish", {"summary": "Done"})
    talk = Talk.over_stdio(own, mode=mode)
    place = "review.\nGoal: Wait for a person" if mode == "legacy" else "editing.\nGoal: Make the change"
    assert talk.client.instructions == f"Work on the shelf.\n\nState: {place}"
    (own.folder / "opened").touch()
    assert echoed(talk.use("look")) == {}


def test_a_server_that_cannot_be_started_stops_the_start_and_the_client_is_told_why(site, mode):
    written = {
        "connections": {"git": {"kind": "mcp", "command": "no-such-server"}},
        "proxy": {"import": [{"connection": "git"}]},
        "workflows": {"work": {"initialState": "done", "states": {"done": {"terminal": True}}}},
    }
    with pytest.raises((ExceptionGroup, MCPError)) as caught:
        site(written).open("stdio", "--workflow", "work", mode=mode).tools()
    assert re.search("IMPORT_FAILED.*'no-such-server' is not on the PATH", repr(caught.value).replace("\\", ""))


@pytest.mark.parametrize(
    ("change", "options", "words"),
    [
        ({}, ["--workflow", "wrok"], "Did you mean 'work'?"),
        ({}, ["--workflow", "proxy_default"], "no workflow 'proxy_default'"),
        ({}, ["--workflow", "work", "--run", "other"], "is one of 'proxy_default'"),
        ({"rules": [{"tool": "new_z", "at_most": 1}]}, ["--workflow", "work"], "names none of the tools"),
        ({"rules": [{"tool": ["look", "new_z"], "at_most": 1}]}, ["--workflow", "work"], "'new_z', which is none of"),
        (
            {"states": {"review": {"transitions": {"look": {"target": "done"}}}}},
            ["--workflow", "work"],
            "both be listed",
        ),
    ],
)
def test_what_cannot_be_served_is_refused_at_the_start(own, change, options, words):
    own.rt.start("proxy_default", id="other")
    own.write("app.yaml", json.loads(own.app.read_text()) | {"workflows": {"work": change}})
    done = own.command("serve", *options)
    assert (done.returncode, done.stdout) == (1, "") and words in done.stderr


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("--run a", "Add --workflow"),
        ("--workflow w --http 0 --run a", "address names its run"),
        ("--workflow w --http 0 --speaks-for ana", "a token says"),
        ("--workflow w --role finance", "Add --speaks-for"),
        ("--workflow w --all-links", "cannot be used with --workflow"),
    ],
)
def test_options_that_do_not_go_together_are_named(capsys, options, words):
    assert main(["serve", *options.split()]) == 2 and words in capsys.readouterr().err


def test_a_python_workflows_transitions_are_served(site):
    call = site(HERE / "shop.py").open("stdio", "--workflow", "order", "--input", '{"item": "tea"}')
    (tool,) = call.tools()
    assert "count" in tool.input_schema["properties"]
    assert said(call.use(tool.name, count=1)).startswith("State: ")


def test_the_seven_tools_warn_that_a_workflows_tool_rules_do_not_bind_them(own):
    own.serve()
    assert "serve with --workflow work" in own.said
