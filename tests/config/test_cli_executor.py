import asyncio
import select
import signal
import socket
import subprocess
import sys
import threading

import pytest

from tests.config.flows import error_class, go, journal, one_move, python
from waystate.config.connections import Connection
from waystate.config.executors import cli as cli_executor

OUT = {"out": "$.output"}


def test_an_argument_reaches_the_program_as_it_is(running, tmp_path):
    odd = f"a b; touch {tmp_path}/x $(touch {tmp_path}/x) ${{HOME}} ~ * 'é\n"
    executor = python("print(json.dumps(sys.argv[1:]))", "$.arguments.odd", "$.input.data", 5)
    run = go(running(one_move({"executor": executor, "output": OUT})), {"odd": odd}, {"data": {"a": [None]}})
    assert run.context["out"]["json"] == [odd, '{"a":[null]}', "5"]
    assert not (tmp_path / "x").exists()


def test_a_connection_gives_the_command_its_first_arguments_folder_and_variables(running, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("N", "1")
    args = python("print(json.dumps([sys.argv[1:], os.getcwd(), *map(os.getenv, 'ABN')]))", "first")["args"]
    shell = {
        "kind": "cli",
        "command": sys.executable,
        "args": args,
        "workingDirectory": "~",
        "env": {"A": "a${N}", "B": 2},
    }
    executor = {"kind": "cli", "connection": "shell", "args": ["second"], "env": {"B": 3}}
    run = go(running(one_move({"executor": executor, "output": OUT}, {"connections": {"shell": shell}})))
    assert run.context["out"]["json"] == [["first", "second"], str(tmp_path), "a1", "3", "1"]


def test_an_exit_code_is_data_when_it_is_no_failure(running):
    code = "os.write(1, b'NaN \\xff'); sys.exit('oh')"
    run = go(running(one_move({"executor": python(code, treatNonZeroAsFailure=False), "output": OUT})))
    assert run.context["out"] == {
        "exitCode": 1,
        "success": False,
        "stdout": "NaN \ufffd",
        "stderr": "oh\n",
        "json": None,
    }


@pytest.mark.parametrize(
    ("executor", "expected", "cause"),
    [
        (python("sys.exit('disk full')"), "permanent_error", "exited with 1: disk full"),
        (python("", "$.arguments.nul"), "permanent_error", "null byte"),
        (python("", "$.context.gone"), "permanent_error", "$.context.gone is missing, so nothing was run"),
        ({"kind": "cli", "command": "no-such-program-here"}, "connection_error", "cannot be started"),
        ({"kind": "cli", "command": "echo hello"}, "connection_error", "put its arguments in 'args'"),
        (python("", "x" * 3_000_000), "permanent_error", "arguments are too long"),
    ],
)
def test_a_failed_program_moves_nothing(running, caplog, executor, expected, cause):
    rt = running(one_move({"executor": executor, "output": OUT}))
    refusal = go(rt, {"nul": "a\0b"})
    assert (refusal.code, error_class(rt)) == ("EXECUTOR_FAILED", expected) and cause in refusal.message
    (run,) = rt.list()
    assert (run.state, run.version, run.context) == ("a", 0, {})
    assert cause in caplog.text and "Traceback" not in caplog.text


def with_secret(code):
    shell = {"kind": "cli", "command": sys.executable, "args": python(code)["args"], "env": {"T": "key ${TOKEN}"}}
    return one_move(
        {"executor": {"kind": "cli", "connection": "shell"}, "output": OUT}, {"connections": {"shell": shell}}
    )


@pytest.mark.parametrize("code", ["print(json.dumps({'t': os.environ['T']}))", "sys.exit(os.environ['T'])"])
def test_the_value_of_a_variable_reaches_no_journal_message_or_log(running, monkeypatch, caplog, code):
    monkeypatch.setenv("TOKEN", 'hunter2"é')
    rt = running(with_secret(code))
    said = repr(go(rt)) + journal(rt) + caplog.text
    assert "key ${TOKEN}" in said and "hunter2" not in said


def test_an_unset_variable_is_an_error_on_first_use(running, monkeypatch):
    monkeypatch.delenv("TOKEN", raising=False)
    rt = running(with_secret(""))
    assert "needs the environment variable TOKEN" in go(rt).message
    monkeypatch.setenv("TOKEN", "now set")
    assert go(rt).status == "completed"


@pytest.fixture
def lingering():
    """A program that forks, and a socket that both hold open for as long as either lives."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.settimeout(30)
        code = f"import socket; s = socket.create_connection({server.getsockname()}); os.fork(); s.recv(1)"
        yield server, code


def closes(connection):
    with connection:
        connection.settimeout(30)
        return connection.recv(1) == b""


@pytest.mark.parametrize(("repeatable", "code"), [(True, "EXECUTOR_FAILED"), (False, "OUTCOME_UNKNOWN")])
def test_a_timeout_kills_the_program_and_what_it_started(running, lingering, repeatable, code):
    server, program = lingering
    rt = running(one_move({"executor": python(program, repeatable=repeatable), "reliability": {"timeoutMs": 1000}}))
    outcome = go(rt)
    assert (outcome if repeatable else outcome.error).code == code
    assert error_class(rt) == "timeout"
    assert closes(server.accept()[0])


def test_cancelling_the_run_kills_the_program(running, lingering):
    server, program = lingering
    rt = running(one_move({"executor": python(program)}))
    caller = threading.Thread(target=go, args=(rt,))
    caller.start()
    connection, _ = server.accept()
    assert rt.cancel(rt.list()[0].id).status == "cancelled"
    assert closes(connection)
    caller.join()


def test_a_cancel_that_comes_while_the_program_is_being_started_kills_what_that_has_started(lingering):
    server, _ = lingering
    code = f"import os, socket; os.wait() if os.fork() else socket.create_connection({server.getsockname()}).recv(1)"

    async def cancel_early():
        running = asyncio.create_task(
            cli_executor.run(Connection("c", {}), {"command": sys.executable}, ["-c", code], None)
        )
        while not select.select([server], [], [], 0.3)[0]:  # The loop stands still, as on a busy machine.
            await asyncio.sleep(0)
        running.cancel()
        await asyncio.wait([running], timeout=10)
        assert closes(server.accept()[0])
        assert running.cancelled()

    asyncio.run(cancel_early())


def caller(path, store):
    submit = "rt = Runtime(store, load(path)); rt.submit(rt.start('w', id='run').id, 'go')"
    code = f"import sys; from waystate import Runtime, load; _, path, store = sys.argv; {submit}"
    return subprocess.Popen([sys.executable, "-c", code, path, store], stderr=subprocess.DEVNULL)


def test_ctrl_c_kills_the_program(written, tmp_path, lingering):
    server, program = lingering
    with caller(written(one_move({"executor": python(program)})), tmp_path / "runs.db") as process:
        connection, _ = server.accept()
        process.send_signal(signal.SIGINT)
        assert closes(connection)


@pytest.mark.parametrize(("keys", "status", "calls"), [({}, "failed", 1), ({"idempotencyKey": True}, "completed", 2)])
def test_after_a_crash_only_a_repeatable_program_runs_again(running, written, tmp_path, keys, status, calls):
    log = tmp_path / "calls"
    program = (
        "with open(sys.argv[1], 'a') as log: first = not log.tell(); print(os.getenv('IDEMPOTENCY_KEY'), file=log)"
    )
    content = one_move({"executor": python(f"{program}\nif first: os.kill(os.getppid(), 9)", str(log), **keys)})
    assert caller(written(content), tmp_path / "runs.db").wait() == -9
    run = running(content).resume("run")
    assert (run.status, run.error and run.error.code) == (status, None if keys else "OUTCOME_UNKNOWN")
    first, *later = log.read_text().splitlines()
    assert later == [first] * (calls - 1)
