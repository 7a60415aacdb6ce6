"""A gateway's life: its standard output, reloading, stopping, and finishing what others left."""

import json
import os
import signal
import subprocess

from tests.config.flows import one_move
from tests.gateway.harness import HERE, WAYSTATE, Answer, heard, is_alive, move, upstream
from tests.gateway.test_http import HELLO
from tests.services import wait_until
from waystate import Runtime


def send(process, *messages):
    for message in messages:
        process.stdin.write((message if isinstance(message, bytes) else json.dumps(message).encode()) + b"\n")
    process.stdin.flush()


def greet(process):
    send(process, HELLO, {"jsonrpc": "2.0", "method": "notifications/initialized"})
    assert json.loads(process.stdout.readline())["result"]["serverInfo"]["name"] == "waystate"


def request(tool, **arguments):
    return {"jsonrpc": "2.0", "id": 2, "method": "tools/call", "params": {"name": tool, "arguments": arguments}}


def ask(process, tool, **arguments):
    send(process, request(tool, **arguments))
    return json.loads(process.stdout.readline())["result"]["structuredContent"]


def proxy(folder, *tools, **more):
    imports = [{"connection": "crm", "include": list(tools)}]
    return {"connections": {"crm": upstream(folder, "crm")}, "proxy": {"import": imports}, **more}


def test_only_the_protocol_reaches_standard_output(site):
    shop = site(HERE / "shop.py")
    shop.serve()
    greet(shop.process)
    (link,) = ask(shop.process, "workflow.start", definitionId="order", input={"item": "tea"})["links"]
    assert ask(shop.process, "workflow.submit", **link["args"], arguments={"count": 1})["workflow"]["version"] == 2
    send(shop.process, b"", b"\xff{", b"[" * 100_000, request("gateway.search", query="\ud83d"))
    rest, _ = shop.process.communicate(json.dumps(request("gateway.home") | {"id": "last"}).encode(), timeout=60)
    answers = {answer["id"]: answer for answer in map(json.loads, rest.splitlines())}
    assert (shop.process.returncode, answers["last"]["result"]["isError"], "error" in answers[2]) == (0, False, True)
    assert all(f"noise from {what}" in shop.said for what in ("the import", "a step", "a program"))


def test_pipes_that_a_launcher_left_non_blocking_carry_a_long_answer(tmp_path):
    (tmp_path / "app.yaml").write_text(json.dumps({"proxy": {"expose": [{"name": "a", "description": "x" * 10**6}]}}))
    (its_input, requests), (answers, its_output) = os.pipe(), os.pipe()
    for end in (its_input, its_output):
        os.set_blocking(end, False)
    command = [*WAYSTATE, "serve", "--app", "app.yaml"]
    with subprocess.Popen(command, cwd=tmp_path, stdin=its_input, stdout=its_output) as process:
        os.close(its_input)
        os.close(its_output)
        with open(requests, "wb") as process.stdin, open(answers, "rb") as process.stdout:
            greet(process)
            assert len(ask(process, "gateway.describe", id="a")["item"]["description"]) == 10**6


def test_when_its_client_leaves_it_stops_its_upstreams(site, tmp_path):
    gateway = site(proxy(tmp_path, "echo", audit={"sink": "stdout"}))
    gateway.serve()
    assert gateway.process.communicate(timeout=60) == (b"", None)
    assert gateway.process.returncode == 0
    assert not is_alive(heard(tmp_path, "crm", "initialize")[0]["pid"])
    assert '"event_type":"capability.discovered"' in gateway.said


def test_a_client_is_greeted_while_upstreams_open_and_its_calls_wait_for_their_tools(site, tmp_path):
    slow = upstream(tmp_path, "slow") | {"env": {"KEY": "${PATH}"}}
    proxied = {"import": [{"connection": "slow"}], "expose": [{"name": f"tool{n}"} for n in range(30)]}
    call = site({"connections": {"slow": slow}, "proxy": proxied}).open("stdio", "--all-links")
    assert len(call.tools()) == 7
    early = call.begin("gateway.describe", {"id": "secret"})
    (tmp_path / "go").touch()
    assert Answer(early.result(60))["item"]["description"] == "Uses the key ${PATH}."
    assert {"secret", "tool29"} <= {*call.start().rels}


def test_a_reload_applies_to_live_runs_and_a_bad_file_changes_nothing(site, tmp_path):
    gateway = site(proxy(tmp_path, "echo"))
    call = gateway.open("http")
    run = call.submit(call.start(), "echo")
    pid = run.last["pid"]

    def reload(app, outcome):
        before = gateway.said.count(outcome)
        gateway.write("app.yaml", app)
        gateway.process.send_signal(signal.SIGHUP)
        wait_until(lambda: gateway.said.count(outcome) > before)

    reload("proxy: [", "Kept the old")
    reload(proxy(tmp_path, "echo") | {"proxy": {"import": [{"connection": "crm"}] * 2}}, "Kept the old")
    assert call.get(run).rels == ["echo"]

    reload(proxy(tmp_path, "echo", "notify"), "Reloaded")
    assert call.get(run).rels == ["echo", "notify"]
    assert call("gateway.describe", id="notify")["item"]["id"] == "notify"
    run = call.submit(run, "notify")
    assert run.last["pid"] == pid

    reload(proxy(tmp_path, "echo") | {"connections": {"crm": upstream(tmp_path, "renewed")}}, "Reloaded")
    assert call.submit(run, "echo").last["server"] == "renewed"
    wait_until(lambda: not is_alive(pid))

    reload(proxy(tmp_path, "echo") | {"connections": {"crm": {"kind": "mcp", "command": "./no"}}}, "would be lost")
    assert call.submit(call.get(run), "echo").last["server"] == "renewed"


def test_ctrl_c_refuses_new_work_and_lets_running_work_finish(site, tmp_path):
    gateway = site(proxy(tmp_path, "wait"))
    call = gateway.open("http")
    run = call.start()
    waiting = call.begin("workflow.submit", move(run, "wait", until=str(tmp_path / "go")))
    wait_until(lambda: heard(tmp_path, "crm"))
    gateway.process.send_signal(signal.SIGINT)
    wait_until(lambda: "Letting running work finish" in gateway.said)
    assert (call.start().code, call.get(run).status) == ("SHUTTING_DOWN", "running")
    (tmp_path / "go").touch()
    done = Answer(waiting.result(60))
    assert (done.status, gateway.process.wait(60), is_alive(done.last["pid"])) == ("executed", 0, False)
    assert "Traceback" not in gateway.said


def test_the_next_gateway_finishes_runs_that_were_interrupted(site, tmp_path):
    shop, began = site(HERE / "shop.py"), tmp_path / "began"
    shop.serve()
    greet(shop.process)
    send(shop.process, request("workflow.start", definitionId="slow"))
    wait_until(lambda: began.exists() and began.read_text())
    shop.process.kill()
    shop.process.wait()

    shop.serve("--grace", "3600")
    wait_until(lambda: len(began.read_text().split()) == 2)
    shop.process.send_signal(signal.SIGINT)
    wait_until(lambda: "for up to 3600 seconds" in shop.said)
    shop.process.send_signal(signal.SIGINT)
    assert shop.process.wait(60) == 0

    (tmp_path / "go").touch()
    shop.serve()
    with Runtime(shop.store) as rt:
        wait_until(lambda: [run.status for run in rt.list()] == ["completed"])
    keys = began.read_text().split()
    assert (len(keys), len(set(keys))) == (3, 1)


def test_a_tool_that_a_crash_cut_off_is_not_sent_again(site, tmp_path):
    gateway = site(proxy(tmp_path, "hang", "echo"))
    gateway.serve()
    greet(gateway.process)
    args = ask(gateway.process, "workflow.start")["links"][1]["args"]
    send(gateway.process, request("workflow.submit", **args))
    wait_until(lambda: heard(tmp_path, "crm"))
    gateway.process.kill()
    gateway.process.wait()

    call = gateway.open("stdio")
    run = call.until(call("workflow.get", workflowId=args["workflowId"]), lambda run: run.status != "running")
    assert run.code == "OUTCOME_UNKNOWN"
    assert call.submit(run, "echo").status == "executed"
    assert call.get(run).code is None
    assert len(heard(tmp_path, "crm", tool="hang")) == 1


def test_a_store_that_is_gone_is_an_error_that_hides_its_address(postgres_server, site, tmp_path):
    impatient = "from waystate.journal.postgres import store\nstore.PATIENCE = 2\n"
    (tmp_path / "shop.py").write_text((HERE / "shop.py").read_text() + impatient)
    with postgres_server.database() as url:
        call = site(tmp_path / "shop.py", store=url).open("stdio")
        run = call.start("order", item="tea")
    answer = call.get(run)
    assert (answer.is_error, answer.code, "127.0.0.1" in json.dumps(answer)) == (True, "STORE_UNAVAILABLE", False)
    assert call("gateway.home").status == "ready"


def test_an_open_door_is_named_at_the_start_and_on_a_reload(site, tmp_path):
    notify = {"kind": "mcp", "connection": "crm", "tool": "notify"}
    top = {"connections": {"crm": upstream(tmp_path, "crm")}, "proxy": {"import": [{"connection": "crm"}]}}
    rules = [{"reach": "z", "after": "go", "by": "human"}]
    here = site(one_move({"actor": "human", "executor": notify}, top, rules=rules))
    here.serve()
    door = "proxy_default imports the tool 'notify' of 'crm'"
    assert here.said.count(door) == 1
    here.process.send_signal(signal.SIGHUP)
    wait_until(lambda: "Reloaded" in here.said)
    assert here.said.count(door) == 2
