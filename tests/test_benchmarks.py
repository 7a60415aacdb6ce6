"""The benchmarks still run. These use tiny sizes, and judge no speed."""

import ast
import os
import subprocess
import sys

import pytest

from benchmarks.process import ROOT


def python(*arguments, **settings):
    command, environment = [sys.executable, "-m", *arguments], {**os.environ, **settings}
    return subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)


@pytest.mark.parametrize(
    ("group", "goals"),
    [
        ("calls", ["at most 3", "at most 3", "at most 0.1"]),
        ("tools", ["at most 1.5", "at most 1.3", "at most 1.3"]),
        ("chat", ["at most 8"]),
        ("children", ["at most 5"]),
        ("followed", ["at least 2", "at most 40", "at most 0.25"]),
    ],
)
def test_a_group_prints_each_goal_and_whether_it_holds(group, goals):
    done = python("benchmarks", group, BENCH_SCALE="0.004")
    judged = [row for row in done.stdout.splitlines() if " met " in f"{row} " or " MISSED" in row]
    assert len(judged) == len(goals), done.stdout + done.stderr
    assert all(goal in row for goal, row in zip(goals, judged, strict=True)), done.stdout
    assert done.returncode == ("MISSED" in done.stdout)


@pytest.mark.parametrize("workload", ["directly", "through_a_worker"])
def test_awaited_runs_can_be_measured_alone(workload):
    done = python("benchmarks.once", "awaited", workload, "3")
    assert done.returncode == 0, done.stderr
    assert ast.literal_eval(done.stdout).keys() == {"seconds", "cpu", "threads", "stall"}


def test_a_workload_past_its_deadline_misses_its_goal_and_says_what_is_left():
    done = python("benchmarks", "followed", BENCH_SCALE="0.004", BENCH_DEADLINE="0.5")
    assert "MISSED  followed: After 0.5 s, " in done.stdout
    assert "of 660 tokens had not arrived" in done.stdout
    assert done.returncode == 1


def test_a_scale_that_is_no_number_is_refused():
    done = python("benchmarks", "chat", BENCH_SCALE="half")
    assert (done.returncode, done.stderr) == (1, "BENCH_SCALE must be a number above 0, not 'half'.\n")
