"""Real processes that die in the midst of a step's calls."""

import json
import sys

import pytest

from tests.calls.flows import CALLING

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")


def killed(process, stored, name, input):
    stored(*CALLING).start(name, input, id="run", wait=False)
    assert process("resume", stored.store).wait() == -9


def test_only_the_call_that_was_cut_off_runs_again_and_with_its_key(stored, process, ledger):
    killed(process, stored, "agent", {"repeatable": True})
    assert stored(*CALLING).resume("run").context["said"] == ["think", "refund", "reply"]
    think, refund, _, again, reply = ledger.lines
    assert (think, refund, reply) == ("think", again, "reply")


def test_an_unrepeatable_call_that_was_cut_off_waits_for_an_operator(stored, process, ledger):
    killed(process, stored, "agent", {"repeatable": False})
    rt = stored(*CALLING)
    run = rt.resume("run")
    assert run.error.code == rt.fork("run").error.code == "OUTCOME_UNKNOWN"
    assert rt.resolve("run", run.error.task_id, "by hand").context["said"] == ["think", "by hand", "reply"]
    assert [line.split()[0] for line in ledger.lines] == ["think", "refund", "died", "reply"]


@pytest.mark.parametrize(("name", "deaths", "code"), [("dying in each", 5, None), ("killing call", 3, "CRASH_LOOP")])
def test_crashes_count_against_a_step_only_while_it_gets_no_further(plain, process, name, deaths, code):
    killed(process, plain, name, {})
    assert [process("resume", plain.store).wait() for _ in range(deaths)] == [-9] * (deaths - 1) + [0]
    run = plain().get("run")
    assert (run.error and run.error.code) == code, json.dumps(run.to_json())
