import re
import sys

import pytest

from tests.examples.running import only_run, play_model, shell
from waystate import Runtime
from waystate.examples import team

OTTERS = "# O\n\nOtters sleep in kelp. Otters hold\nhands, so that no otter drifts off.\n\n```\nno prose here.\n```\n"
SEALS = "Seals sleep on rocks. Seals bark a lot.\n"


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def who_ran(printed):
    return [sorted(names.split(", ")) for names in re.findall(r"^  ran: +(.*)", printed, re.M)]


def test_a_copy_reruns_only_the_agents_that_each_update_affects(tmp_path):
    assert shell(tmp_path, "waystate", "demo", "team", "--copy", "mine").returncode == 0
    done = shell(tmp_path, sys.executable, "-m", "mine")
    assert done.returncode == 0, done.stdout
    assert who_ran(done.stdout) == [
        ["evidence", "readability", "reporter", "vocabulary"],
        ["evidence", "reporter"],
        ["evidence", "readability", "vocabulary"],
    ]
    with only_run("waystate.db") as (run, _):
        assert run.context["reporter"].startswith("Edition 2, with a focus on 'loop'")


def test_the_analysts_figures_are_true():
    with Runtime(":memory:", team.workflows) as rt:
        state = rt.start("team", {"documents": {"a": OTTERS, "b": SEALS, "empty": ""}, "focus": "KELP"}).context
    assert state.vocabulary["a"][0] == "otters" and state.vocabulary["b"] == ["seals", "rocks", "sleep"]
    assert [(grade.average, grade.longest) for grade in state.readability.values()] == [(6, 9), (4, 4), (0, 0)]
    assert state.evidence.mentions == {"a": 1, "b": 0, "empty": 0}
    assert "- a: Otters sleep in kelp." in state.reporter


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_windows_file_reads_like_a_clean_one(tmp_path, encoding):
    (tmp_path / "a.md").write_text(OTTERS, encoding=encoding, newline="\r\n")
    assert team.read(["a.md"]) == {"a.md": OTTERS}


@pytest.mark.parametrize(("argv", "cause"), [(["gone.md"], "cannot read gone.md"), (["--then", " "], "take a word")])
def test_a_mistake_is_named_before_a_run_starts(argv, cause, capsys, tmp_path):
    with pytest.raises(SystemExit):
        team.main(argv, "runs.db")
    assert cause in capsys.readouterr().err and not list(tmp_path.iterdir())


def test_a_model_writes_the_findings_and_the_conclusion(tmp_path, monkeypatch, capsys):
    (tmp_path / "a.md").write_text(OTTERS)
    prompts = play_model(monkeypatch, lambda prompt, _: {"text": "All is well." if "editor" in prompt else "A bed."})
    assert team.main(["a.md", "--focus", "kelp", "--then", "hands", "--model", "any"], "runs.db") == 0
    assert "- a.md: A bed.\n\nAll is well." in capsys.readouterr().out
    assert prompts[0].startswith("Otters sleep in kelp.")
    assert len(prompts) == len(set(prompts)) == 4


def test_a_model_that_cannot_be_used_leaves_its_agent_stale(capsys):
    assert team.main(["--model", "no-such-model"], "runs.db") == 1
    printed = capsys.readouterr().out
    assert who_ran(printed) == [["readability", "vocabulary"]] and "evidence is stale" in printed
