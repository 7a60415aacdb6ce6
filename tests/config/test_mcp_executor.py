"""The mcp executor under a plain runtime."""

import json
import socket
import subprocess
import sys
from contextlib import contextmanager

import pytest

from tests.gateway.harness import heard, is_alive, upstream
from tests.services import wait_until
from waystate import Refused
from waystate.config.executors import mcp as mcp_executor
from waystate.config.executors import upstream as upstreams

# The SDK's own server, on a socket that the test keeps, so that it can come back on the same port.
OVER_HTTP = """
import os, socket, sys, uvicorn
from mcp.server import MCPServer
from mcp.server.mcpserver import Context

server = MCPServer("crm", log_level="ERROR")

@server.tool()
def echo(context: Context) -> dict[str, str]:
    return {"key": context.request_context.request.headers["x-key"], "pid": str(os.getpid())}

@server.tool()
def die() -> None:
    os._exit(3)

web = uvicorn.Server(uvicorn.Config(server.streamable_http_app(), log_level="error"))
web.run([socket.socket(fileno=int(sys.argv[1]))])
"""


def tools(connection, *names, **executor):
    executors = {name: {"kind": "mcp", "connection": "crm", "tool": name, **executor} for name in names}
    exposed = [{"name": name, "inputSchema": {}, "executor": each} for name, each in executors.items()]
    return {"connections": {"crm": connection}, "proxy": {"expose": exposed}}


def use(rt, tool, **arguments):
    return rt.submit(rt.start("proxy_default").id, tool, arguments).context["lastResult"]


def refusal(rt, tool, **arguments):
    with pytest.raises(Refused) as caught:
        use(rt, tool, **arguments)
    return caught.value


def test_a_map_picks_the_arguments_and_the_key_goes_along(running, tmp_path):
    paths = {"who": "$.arguments.name", "absent": "$.arguments.nothing"}
    rt = running(tools(upstream(tmp_path, "crm"), "echo", map=paths, idempotencyKey="k-{transition}"))
    assert use(rt, "echo", name="ana", other=1)["arguments"] == {"who": "ana", "_idempotencyKey": "k-echo"}


def test_a_variable_that_the_server_echoes_is_never_stored(running, tmp_path, monkeypatch):
    monkeypatch.setenv("CRM_KEY", "open-sesame")
    rt = running(tools(upstream(tmp_path, "crm") | {"env": {"KEY": "${CRM_KEY}"}}, "secret"))
    assert use(rt, "secret", fail=False)["content"][0]["text"] == "bad key ${CRM_KEY}"
    assert "bad key ${CRM_KEY}" in refusal(rt, "secret", fail=True).message
    assert "open-sesame" not in json.dumps([entry.data for run in rt.list() for entry in rt.history(run.id)])


def test_a_repeatable_call_that_was_cut_off_is_retried(running, tmp_path):
    app = tools(upstream(tmp_path, "crm"), "die")
    app["proxy"]["expose"][0]["reliability"] = {"retry": {"maxAttempts": 2, "retryOn": ["connection_error"]}}
    assert refusal(running(app), "die").code == "EXECUTOR_FAILED"
    assert len({each["pid"] for each in heard(tmp_path, "crm")}) == 2


def test_a_server_that_no_longer_reacts_is_replaced(running, tmp_path, monkeypatch):
    rt = running(tools(upstream(tmp_path, "crm"), "echo", "freeze"))
    frozen = use(rt, "echo")["pid"]
    monkeypatch.setattr(upstreams, "PROBE_SECONDS", 0.1)
    with monkeypatch.context() as patch:
        patch.setattr(mcp_executor, "SILENCE_SECONDS", 0.1)
        assert refusal(rt, "freeze").code == "OUTCOME_UNKNOWN"
    assert use(rt, "echo")["pid"] != frozen
    wait_until(lambda: not is_alive(frozen))


@pytest.mark.parametrize(
    ("script", "words"), [("pass", "cannot be opened"), ("import sys; print('hello'); sys.stdin.read()", "not answer")]
)
def test_a_program_that_is_no_server_fails_before_anything_is_sent(running, monkeypatch, script, words):
    monkeypatch.setattr(upstreams, "OPEN_SECONDS", 0.2 if words == "not answer" else 60)
    error = refusal(running(tools({"kind": "mcp", "command": sys.executable, "args": ["-Sc", script]}, "echo")), "echo")
    assert error.code == "EXECUTOR_FAILED" and words in error.message


@contextmanager
def serving(listener):
    listener.listen()
    with subprocess.Popen(
        [sys.executable, "-c", OVER_HTTP, str(listener.fileno())], pass_fds=[listener.fileno()]
    ) as it:
        try:
            yield str(it.pid)
        finally:
            it.kill()


def test_a_server_over_http_is_used_again_when_it_is_back(running):
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/mcp"
        rt = running(tools({"kind": "mcp", "url": url, "headers": {"X-Key": "k"}}, "echo", "die"))
        assert refusal(rt, "echo").code == "EXECUTOR_FAILED"
        with serving(listener) as pid:
            assert use(rt, "echo") == {"key": "k", "pid": pid}
            assert refusal(rt, "die").code == "OUTCOME_UNKNOWN"
        with serving(listener) as pid:
            assert use(rt, "echo")["pid"] == pid
