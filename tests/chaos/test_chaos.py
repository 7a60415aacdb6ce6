import re
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.chaos import flows
from tests.chaos.checks import breaches
from waystate import Runtime
from waystate.testing import Clock

linux = pytest.mark.skipif(sys.platform != "linux", reason="The harness needs Linux.")


@pytest.fixture
def chaos(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))

    def run(*options):
        command = [sys.executable, "-m", "tests.chaos", "--seed=1", *options]
        return subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)

    return run


@linux
def test_kills_pauses_a_full_disk_and_a_jumping_clock_break_no_promise(chaos, store):
    ended = chaos("--kills=25", f"--store={store}")
    assert ended.returncode == 0, ended.stdout + ended.stderr
    figures = {name: int(number) for name, number in (line.split(": ") for line in ended.stdout.splitlines())}
    assert figures["kills"] >= 25 and figures["breaches"] == 0
    assert all(figures[name] for name in ("attempts cut short", "commits fenced off", "full disks", "clock jumps"))
    assert figures["searches of the store's folder"] and figures["messages taken"] and figures["waits inside a step"]


@linux
def test_chaos_fails_when_fencing_is_taken_out(chaos):
    ended = chaos("--kills=5", "--without-fencing")
    assert ended.returncode == 1 and "\nnot fenced: " in ended.stdout, ended.stdout + ended.stderr


@linux
def test_chaos_fails_when_a_sqlite_file_has_only_sqlites_own_locks(chaos):
    ended = chaos("--kills=200", "--without-guard")
    harm = re.search(r"\nlost: |\ndamaged |STORE_CORRUPT|A process ended with status", ended.stdout)
    assert ended.returncode == 1 and harm, ended.stdout + ended.stderr


@pytest.fixture
def calm(tmp_path):
    """One run of each kind that met no fault, its ledger, and a function that names the promises that are broken."""
    ledger, clock = [], Clock()
    deps = SimpleNamespace(reach=str, tell=lambda event, **facts: ledger.append({"event": event, **facts}))
    with Runtime(":memory:", flows.workflows(tmp_path, ":memory:"), deps=deps, clock=clock) as rt:
        for kind in flows.KINDS:
            rt.start(kind, id=kind)
        while waiting := rt.list(status="waiting"):
            for run in waiting:
                flows.tend(rt, run, wait=True)
            clock.advance(1)
            rt.work(until_idle=True)

        def broken(*more):
            return {line.partition(":")[0] for line in breaches(rt, tmp_path, [*ledger, *more])}

        assert broken() == set()
        yield rt, ledger, broken


def test_the_checks_notice_each_broken_promise(calm, tmp_path):
    rt, ledger, broken = calm
    paid, counted = (next(line for line in ledger if line.get("label") == label) for label in ("pay", "count 2"))
    assert broken(counted) == broken(counted | {"attempt": 2, "token": "new"}) == {"computed again"}
    assert broken(counted | {"key": "0"}) == {"key changed"}
    assert broken(paid | {"attempt": 0}) == {"unrepeatable effect repeated"}
    assert broken({"event": "committed", "run": "steps", "seq": 2, "hash": "00"}) == {"lost"}
    assert broken({"event": "returned", "run": "steps", "seq": 99, "version": 6, "state": "counted"}) == {"lost"}
    assert broken({"event": "committed", "run": "gone"}) == {"lost"}
    assert broken({"event": "refused", "code": "STORE_CORRUPT", "message": ""}) == {"unexpected error"}
    (tmp_path / "site" / "a.html").write_text("torn")
    rt.start("timers", wait=False)
    rt._engine.store._write(lambda execute: execute("UPDATE @entries SET time = 0 WHERE kind = 'reported'", ()))
    assert broken() == {"wrong file", "not ended", "damaged journal"}


def test_the_checks_notice_a_call_that_runs_again_a_swapped_result_and_a_wrong_message(calm):
    _, ledger, broken = calm
    effects = {line["label"]: line for line in ledger if line["event"] == "effect" and line["run"] == "talk"}
    found, heard = effects["find 1"], {"event": "heard", "run": "talk", "label": "find 1"}
    assert broken(found | {"attempt": 2, "token": "new"}) == {"computed again"}
    assert broken(found | {"attempt": 0, "token": "old"}) == set()
    assert broken(found | {"attempt": 0, "token": "old"}, heard | {"token": "old"}) == {"computed again"}
    assert broken(heard | {"token": effects["find 2"]["token"]}) == {"another's result"}
    assert broken({"event": "received", "run": "talk", "place": 1, "number": 0}) == {"wrong message"}
