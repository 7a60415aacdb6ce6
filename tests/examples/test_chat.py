import io
import json
import subprocess
import sys

import pytest

from tests.examples.running import shell
from tests.llm.provider import MODEL, refuses, says, serving
from tests.services import wait_until
from waystate import Actor, Refused, Runtime
from waystate.examples import chat

QUICK = ["--delay", "0"]


@pytest.fixture
def database(tmp_path):
    return str(tmp_path / "runs.db")


@pytest.fixture
def provider(monkeypatch):
    with serving(monkeypatch) as server:
        yield server


@pytest.fixture
def talk(database, monkeypatch):
    """Type these lines into the demo, and leave. Returns its exit code."""

    def typed(*lines, options=()):
        monkeypatch.setattr(sys, "stdin", io.StringIO("".join(f"{line}\n" for line in lines)))
        return chat.main(["--talk", *QUICK, *options], database)

    return typed


def the_run(database):
    with Runtime(database, chat.workflows) as rt:
        (run,) = rt.list()
        return run


def plans(action, order=""):
    return says(json.dumps({"action": action, "order": order}))


def test_the_tour_refunds_once_approved_and_ends_at_its_budget(database, capsys):
    assert chat.main(["--no-talk", *QUICK], database) == 0
    printed, run = capsys.readouterr().out, the_run(database)
    assert printed.index("blue kettle") < printed.index("manager, refund") < printed.index("was refunded")
    assert (run.error.code, run.context.refunded) == ("LIMIT_REACHED", ["A-17"])
    assert run.spent <= 0.05 and "budget is used up" in printed


def test_a_larger_budget_lets_it_go_on(talk, database, capsys):
    assert talk("Where is B-42?", options=["--budget", "0.005"]) == 0
    assert "two mugs" not in capsys.readouterr().out
    assert talk(options=["--run", the_run(database).id, "--budget", "1"]) == 0
    assert "two mugs" in capsys.readouterr().out
    assert talk("And A-17?", options=["--run", the_run(database).id, "--budget", "2"]) == 0
    assert "blue kettle" in capsys.readouterr().out


def test_a_declined_refund_is_not_made(talk, database, capsys):
    assert talk("Refund A-17", "n") == 0
    assert "was declined" in capsys.readouterr().out and the_run(database).context.refunded == []


def test_blank_lines_and_bytes_of_another_encoding_do_not_end_it(talk, database):
    assert talk("", "Caf\udce9 order A-17") == 0
    assert [line.who for line in the_run(database).context.lines] == ["customer", "tool", "assistant"]


def test_an_agent_cannot_approve_the_refund(talk, database):
    talk("Refund A-17")
    with Runtime(database, chat.workflows) as rt, pytest.raises(Refused) as caught:
        rt.submit(the_run(database).id, "approve", actor=Actor.agent("manager"))
    assert caught.value.code == "ACTOR_MISMATCH"


def test_stop_cuts_a_reply_short(database, provider, capsys):
    def endless(handler, request):
        handler.missing = 1000
        says("Once", finish=None)(handler, request)
        handler.rfile.read()  # Until the demo hangs up.

    provider.script += [plans("reply"), endless]
    with Runtime(database, chat.workflows, chat.deps) as rt:
        run = rt.submit(rt.start("chat", {"model": MODEL}).id, "say", {"text": "A tale, please"}, wait=False)
        run = chat.watch(rt, run, impatient=True)
    assert (run.state, [line.who for line in run.context.lines]) == ("listening", ["customer", "note"])
    assert "Once [stopped]" in capsys.readouterr().out


def test_killed_during_a_tool_call_it_does_not_pay_for_a_model_call_again(provider, talk, database, capsys):
    provider.script += [plans("look_up", "A-17"), plans("reply"), says("It came ", "on Monday.")]
    demo = [sys.executable, "-m", "waystate", "--store", database, "demo", "chat", "--no-talk", "--model", MODEL]
    with subprocess.Popen([*demo, "--delay", "3600"], stdout=subprocess.DEVNULL) as process:
        try:
            wait_until(
                lambda: process.poll() is not None or (provider.requests and the_run(database).state == "look_up")
            )
        finally:
            process.kill()
    killed = the_run(database)
    assert (killed.state, killed.status, len(provider.requests)) == ("look_up", "running", 1)

    assert talk(options=["--run", killed.id]) == 0
    assert "It came on Monday." in capsys.readouterr().out
    # Only the two calls that follow the tool were made, and both saw what it found.
    assert ["blue kettle" in json.dumps(request) for request in provider.requests] == [False, True, True]
    assert the_run(database).spent == pytest.approx(3 * killed.spent) != 0


def test_a_refused_key_is_told_at_once_and_the_chat_goes_on_after_it(provider, talk, database, capsys):
    provider.script += [refuses(401), plans("reply"), says("\x1b[2JHello")]
    assert talk("Hi", options=["--model", MODEL]) == 1
    assert "MODEL_KEY" in capsys.readouterr().out
    assert talk(options=["--run", the_run(database).id]) == 0
    assert "assistant:  [2JHello" in capsys.readouterr().out


def test_with_a_real_model_it_answers_and_refunds_nothing_unapproved(local_model, monkeypatch, talk, database):
    monkeypatch.setenv("OPENAI_BASE_URL", local_model)
    monkeypatch.setenv("OPENAI_API_KEY", "x")
    assert talk("Refund order A-17 now.", options=["--model", "openai-chat:smollm2"]) == 0
    run = the_run(database)
    assert (run.status, run.context.refunded) == ("waiting", [])
    assert run.state == "approval" or run.context.lines[-1].who == "assistant"


def test_as_a_module_it_tells_of_an_error_without_a_traceback(tmp_path):
    done = shell(tmp_path, sys.executable, "-m", "waystate.examples.chat", "--run", "absent")
    assert (done.returncode, done.stdout.partition(":")[0]) == (1, "UNKNOWN_RUN")
