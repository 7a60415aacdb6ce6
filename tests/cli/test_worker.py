import json
import signal
from pathlib import Path

import pytest

from tests.services import wait_until
from waystate import Runtime
from waystate.engine.host import Host


@pytest.fixture
def busy(waystate, process, marks):
    """Start a worker, and wait until it is in the middle of a task of the run `s`."""

    def start(*options):
        waystate("start", "slow", "--id", "s", "--no-wait")
        worker = process("worker", *options)
        wait_until(lambda: "held" in marks())
        return worker

    return start


def stop(worker):
    worker.terminate()
    assert any(line.startswith("Stopping.") for line in worker.stderr)


def test_a_worker_tells_of_each_run_that_comes_to_rest(waystate, order, on_each_store):
    order("o1", "--no-wait")
    waystate("start", "wire", "--id", "w", "--no-wait")
    told = [json.loads(line) for line in waystate("worker", "--until-idle", "--json").out.splitlines()]
    assert sorted((each["id"], each["status"]) for each in told) == [("o1", "waiting"), ("w", "failed")]


def test_a_worker_finds_a_store_that_is_made_after_it_began(process, order):
    worker = process("worker")
    assert "does not exist yet" in worker.stderr.readline()
    order("o1", "--no-wait")
    assert worker.stdout.readline() == "o1  order  waiting in 'review'\n"


def test_on_sigterm_running_work_finishes_and_is_kept(waystate, busy, marks, on_each_store):
    worker = busy()
    stop(worker)
    Path("go").touch()
    assert worker.wait() == 0
    waystate("resume", "s")
    assert marks() == ["fan", "held", "after"]


def test_work_that_outlasts_the_grace_is_handed_back(waystate, busy):
    worker = busy("--grace", 0)
    stop(worker)
    assert worker.wait() == 0
    Path("go").touch()
    assert waystate("resume", "s", "--json").json["status"] == "completed"
    assert "interrupted by a shutdown" in waystate("history", "s").out


def test_a_second_signal_stops_it_at_once(busy):
    worker = busy("--grace", 3600)
    stop(worker)
    worker.send_signal(signal.SIGINT)
    assert worker.wait(60) == 130
    assert "Traceback" not in worker.stderr.read()


def test_another_worker_finishes_what_a_killed_one_began(waystate, busy, process, marks):
    killed = busy()
    killed.kill()
    killed.wait()
    Path("go").touch()
    assert process("worker").stdout.readline() == "s  slow  completed in 'done'\n"
    assert marks() == ["fan", "held", "held", "after"]
    assert "interrupted by a crash" in waystate("history", "s").out


@pytest.mark.parametrize(("options", "most"), [(["--concurrency", 2], 2), ([], 5)])
def test_a_worker_holds_no_more_runs_than_its_concurrency(waystate, process, marks, options, most):
    ids = [f"t{number}" for number in range(5)]
    for id in ids:
        waystate("start", "transfer", "--id", id, "--no-wait")
    worker = process("worker", "--until-idle", *options)
    wait_until(lambda: len(marks()) >= most)
    with Runtime("waystate.db") as rt:
        assert sum(Host(rt).store.row(id).holder is not None for id in ids) == most
    Path("go").touch()
    assert (worker.wait(), marks().count("book")) == (0, 5)


@pytest.mark.parametrize("given", ["0", "-1", "1.5", "many"])
def test_a_concurrency_is_a_positive_whole_number(waystate, given):
    assert "--concurrency" in waystate("worker", "--until-idle", "--concurrency", given, exits=2).err


def test_a_wrong_dispatch_url_is_refused(waystate):
    assert "temporal://" in waystate("worker", "--until-idle", "--dispatch", "nonsense", exits=1).err


def test_on_sigterm_a_command_finishes_its_step_and_starts_no_other(waystate, process, marks):
    command = process("start", "transfer", "--id", "t")
    wait_until(marks)
    stop(command)
    Path("go").touch()
    assert "Continue the run with: waystate resume t" in command.stderr.read()
    assert (command.wait(), marks()) == (143, ["remit"])
    waystate("resume", "t")
    assert marks() == ["remit", "book"]


def test_a_second_sigterm_hands_a_commands_work_back(waystate, process, marks):
    command = process("start", "slow", "--id", "s")
    wait_until(lambda: "held" in marks())
    stop(command)
    command.terminate()
    assert command.wait() == 143
    Path("go").touch()
    waystate("resume", "s")
    assert "interrupted by a shutdown" in waystate("history", "s").out


@pytest.mark.parametrize("words", [["resume", "f"], ["worker", "--until-idle"]], ids=lambda words: words[0])
def test_a_step_can_terminate_a_process_that_it_forked(waystate, process, marks, words):
    waystate("start", "forking", "--id", "f", "--no-wait")
    assert (process(*words).wait(), marks()) == (0, [f"helper {-signal.SIGTERM}"])
