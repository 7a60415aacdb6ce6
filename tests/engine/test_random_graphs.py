"""Random graphs with failures, cancels, children, limits and real kills. WAYSTATE_GRAPHS=5000 searches further."""

import json
import os
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from tests.engine.graphs import generate
from waystate import Runtime

ENDED = {"completed", "failed", "skipped", "cancelled"}


def flatten(tasks):
    return {name: each for task in tasks for name, each in {task["name"]: task, **flatten(task["spawns"])}.items()}


def foretell(tasks, statuses):
    """Fills in how each task ends if nothing is cancelled or limited, and says whether their spawner succeeds."""
    optional = {task["name"] for task in tasks if task["optional"]}
    for task in tasks:
        if any(statuses[name] != "completed" and name not in optional for name in task["after"]):
            statuses[task["name"]] = "skipped"
        else:
            succeeds = not task["fails"] and foretell(task["spawns"], statuses)
            statuses[task["name"]] = "completed" if succeeds else "failed"
    return all(statuses[task["name"]] != "failed" or task["optional"] for task in tasks)


def check(rt, starts, tasks, limits):
    """Returns the kinds of trouble that the run met."""
    specs, runs = flatten(tasks), rt.list()
    root, stored = runs[0], {task.name: task for run in runs for task in run.tasks}
    entries = [entry for run in runs for entry in rt.history(run.id)]
    met = {entry.kind for entry in entries} | {task.status for task in stored.values()}
    limited = root.error is not None and root.error.code == "LIMIT_REACHED"

    assert root.status in ("completed", "failed")
    assert all(run.status != "running" and rt.verify(run.id) for run in runs)
    assert limited or all(task.status in ENDED for task in stored.values())

    for start in starts:
        assert start["name"] not in start["done"], "a committed result was computed again"
        for name, output in start["needs"].items():
            assert output is not None or specs[name]["optional"], "it started before a dependency had completed"
            assert output is None or stored[name].status == "completed"
            assert output is None or "child" in (start["kind"], specs[name]["kind"]) or name in start["done"]
    done = [name for run in runs for name in run.context.get("done", ())]
    assert len(done) == len(set(done))
    assert {name for name, task in stored.items() if task.status == "completed"} <= set(done)
    for name, times in Counter(start["name"] for start in starts if start["kind"] != "child").items():
        assert times <= stored[name].attempts
    assert len({start["key"] for start in starts}) == len({start["name"] for start in starts})

    assert all(start["running"] <= limits["parallel"] for start in starts)
    assert sum(start["kind"] != "child" for start in starts) <= root.spent <= limits.get("cost", 10**6)
    assert "retried" in met or len({start["name"] for start in starts}) <= limits.get("tasks", 10**6)

    if not limited and not any(task["cancels"] for task in specs.values()):
        expected = {}
        assert root.status == ("completed" if foretell(tasks, expected) else "failed")
        assert {name: task.status for name, task in stored.items()} == expected
    return met | {"limited" if limited else root.status}


@pytest.mark.skipif(sys.platform == "win32", reason="needs os.fork")
@pytest.mark.timeout(1800)
def test_every_task_ends_in_order_once_and_within_the_limits(tmp_path):
    seeds, met = int(os.environ.get("WAYSTATE_GRAPHS", 100)), Counter()
    command = [sys.executable, "-m", "tests.engine.graphs", tmp_path, "0", str(seeds)]
    subprocess.run(command, check=True, cwd=Path(__file__).parents[2])
    for seed in range(seeds):
        starts = [json.loads(line) for line in (tmp_path / f"{seed}.jsonl").read_text().splitlines()]
        with Runtime(tmp_path / f"{seed}.db") as rt:
            try:
                met.update(check(rt, starts, *generate(seed)[:2]))
            except AssertionError as error:
                error.add_note(f"Seed {seed}, in {tmp_path}")
                raise
    assert {"interrupted", "reported", "limited", *ENDED} <= met.keys()
