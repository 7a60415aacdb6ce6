import re
import shlex
import sys

from tests.examples.running import only_run, shell
from waystate import Actor, Runtime
from waystate.config import load_config
from waystate.examples import publish


def test_the_agent_is_refused_twice_and_a_human_approves(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert publish.main([], "runs.db") == 0
    printed = capsys.readouterr().out
    assert re.findall(r"refused, (\w+)", printed) == ["INVALID_TRANSITION", "ACTOR_MISMATCH"]
    assert "Drop the word 'amazing'" in printed
    assert "wrapped in kelp" in (tmp_path / "site" / "otters.html").read_text()
    with Runtime("runs.db") as rt:
        moves = [entry for entry in rt.history(rt.list()[0].id) if entry.kind == "transition"]
    assert [entry.actor for entry in moves if entry.data["name"] == "approve"] == [Actor.human("ana")]


def test_nothing_is_published_while_the_run_waits_for_a_human(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert publish.main(["--wait"], "runs.db") == 0
    with Runtime("runs.db", publish.workflows) as rt:
        assert [run.state for run in rt.list(awaiting="human")] == ["review"]
    assert not (tmp_path / "site").exists()


def test_the_approval_that_it_suggests_names_the_store(tmp_path):
    waiting = shell(tmp_path, sys.executable, "-m", "waystate", "--store", "my runs.db", "demo", "publish", "--wait")
    assert shell(tmp_path, *shlex.split(waiting.stdout.partition("waits for you: ")[2])).returncode == 0
    with only_run(tmp_path / "my runs.db") as (run, _):
        assert run.state == "approved"


def test_its_file_has_no_warnings():
    assert load_config(publish.HERE / "publish.yaml").warnings == ()
