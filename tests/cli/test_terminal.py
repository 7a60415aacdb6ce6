"""Terminals, pipes and signals."""

import json
import os
import select
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.services import wait_until

pty = pytest.importorskip("pty")

HOSTILE = "\x1b]0;title\x07\x1b[2J\x9b1m\r\u202e[bold red]x[/]"
SPELLED = r"\x1b]0;title\x07\x1b[2J\x9b1m\r\u202e[bold red]x[/]"


class Screen:
    """A terminal, and all that has been printed on it."""

    def __init__(self):
        self.ours, theirs = pty.openpty()
        self.streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
        self.printed = b""

    def wait_for(self, text):
        def shown():
            while select.select([self.ours], [], [], 0)[0]:
                self.printed += os.read(self.ours, 65536)
            return text.encode() in self.printed

        wait_until(shown, repr(text))

    def type(self, text):
        os.write(self.ours, text.encode())


@pytest.fixture
def screen():
    opened = Screen()
    yield opened
    os.close(opened.ours)
    os.close(opened.streams["stdin"])


def test_text_from_a_run_never_steers_the_terminal(waystate):
    context = {"numbers": [2], "complaint": HOSTILE, HOSTILE: HOSTILE}
    results = [waystate("start", "batch", context, "--id", "[red]b", "--label", "[b]=[/]", exits=1)]
    results += [waystate(*words.split(), "[red]b") for words in ("show", "show --full", "history", "history --full")]
    assert all(SPELLED in each.out for each in results)
    results += [waystate("list"), waystate("submit", "[red]b", HOSTILE, exits=1), waystate("history", "[red]b")]
    results += [waystate("show", "[red]b", "--json")]
    assert all((each.out + each.err).replace("\n", "").isprintable() for each in results)
    assert "Labels: [b]=[/]" in results[1].out and "\n[red]b  batch" in results[5].out
    assert results[-1].json["context"] == context


def test_a_line_break_in_an_error_cannot_forge_an_entry(waystate):
    waystate("start", "batch", {"numbers": [2], "complaint": "x\n  99 human ana took 'pay'"}, "--id", "b", exits=1)
    assert not any(line.startswith("  99") for line in waystate("history", "b").out.splitlines())


def test_what_steps_and_their_programs_print_stays_out_of_the_json(process):
    out, err = process("start", "noisy", "--json").communicate()
    assert json.loads(out)["status"] == "completed"
    assert err.splitlines() == ["from the step", "from its program"]


def test_a_terminal_that_lacks_a_character_gets_it_spelled_out(process, order):
    order(item="茶")
    out, err = process("show", "o1", env=os.environ | {"PYTHONIOENCODING": "ascii"}).communicate()
    assert r'"\u8336"' in out and not err


@pytest.mark.parametrize("words", ["history o1", "list --json", "--help", "list --help"])
def test_a_closed_pipe_ends_the_command_quietly(process, order, words):
    order()
    reading, writing = os.pipe()
    os.close(reading)
    command = process(*words.split(), stdout=writing)
    os.close(writing)
    assert command.communicate()[1] == ""


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="it needs /dev/full")
def test_output_that_cannot_be_written_is_an_error(process, order):
    order()
    with open("/dev/full", "w") as full:
        command = process("list", "--json", stdout=full)
    assert command.communicate()[1] == "UNWRITABLE_FILE: Cannot write the output: No space left on device.\n"
    assert command.returncode == 1


def test_it_works_with_its_standard_streams_closed(waystate):
    script = '"$0" -m waystate start noisy --id n --json <&- >&- 2>&-'
    subprocess.run(["sh", "-c", script, sys.executable], check=True)
    assert waystate("verify").out == "Verified 1 run.\n"


def test_progress_counts_tasks_and_ctrl_c_says_how_to_carry_on(waystate, process, screen, marks):
    command = process("start", "slow", "--id", "s", **screen.streams)
    screen.wait_for("fan: 3 of 4 tasks, 1 running")
    command.send_signal(signal.SIGINT)
    screen.wait_for("Continue the run with: waystate resume s")
    assert command.wait() == 130 and b"Traceback" not in screen.printed
    Path("go").touch()
    waystate("resume", "s")
    assert marks() == ["fan", "held", "held", "after"]
    assert "interrupted by a shutdown" in waystate("history", "s").out


def test_on_a_terminal_approve_asks_until_it_gets_a_transition(waystate, order, process, screen):
    order()
    waystate("approve", "o1")
    command = process("approve", "o1", **screen.streams)
    screen.wait_for("Which transition? (accept, reject)")
    screen.type("yes\naccept\n")
    screen.wait_for("\x1b[32mRun o1 (order) completed")
    assert command.wait() == 0


def test_an_answer_does_not_count_if_the_run_moved_while_the_person_thought(waystate, order, process, screen):
    order()
    waystate("approve", "o1")
    command = process("approve", "o1", **screen.streams)
    screen.wait_for("Which transition?")
    waystate("approve", "o1", "reject", {"reason": "late"})
    screen.type("accept\n")
    screen.wait_for("STALE_WORKFLOW_VERSION")
    assert command.wait() == 1


def test_of_two_approvals_at_once_one_lands(waystate, order, process, marks, on_each_store):
    order()
    rivals = [process("approve", "o1", "release") for _ in range(2)]
    assert sorted(each.wait() for each in rivals) == [0, 1]
    assert marks() == ["ship"]
    assert waystate("history", "o1").out.count("took 'release'") == 1


def test_on_a_terminal_the_parents_id_leads_to_its_question_and_its_fields(waystate, process, screen, monkeypatch):
    monkeypatch.setenv("WAYSTATE_APP", str(Path(__file__).parents[1] / "views" / "helpdesk.py"))
    out, _ = process("start", "refund", {"order": "o1"}, "--id", "r").communicate()
    assert "Refund o1?" in out
    command = process("approve", "r", "--role", "finance", **screen.streams)
    screen.wait_for("Which transition? (approve, reject)")
    assert b"Question: Refund o1?" in screen.printed
    screen.type("approve\n\n12\n")
    screen.wait_for("Run r (refund) completed")
    assert command.wait() == 0
    assert 'approved by ana with {"amount": 40, "note": "12"}' in waystate("show", "r").out
