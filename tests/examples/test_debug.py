import shutil
import sys
import textwrap
from pathlib import Path

import pytest

from tests.examples.running import killed, only_run, play_model, shell
from waystate.examples import debug
from waystate.examples.debug.edits import variations

BIG = "(big(3, 4), big(9, 2)) == (4, 9)", "(big(0, 7), big(5, 1)) == (7, 5)"


def project(folder, code, *checks, **saved):
    """A project of one module, with a test for each assertion."""
    (folder / "app").mkdir()
    (folder / "app" / "code_.py").write_text(textwrap.dedent(code).lstrip(), **saved)
    tests = "".join(f"    def test_{n}(self):\n        assert {check}\n" for n, check in enumerate(checks))
    (folder / "app" / "test_code.py").write_text(
        f"import unittest\nfrom code_ import *\nclass T(unittest.TestCase):\n{tests}"
    )


def mend(*options):
    code = debug.main(["--project", "app", *options], "runs.db")
    with only_run("runs.db", debug.workflows) as (run, _):
        return code, run


def fixes(run):
    return sorted(edit.new.strip() for edit in run.context.project.edits)


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_a_copy_mends_the_shop_with_a_patch_that_applies(tmp_path):
    assert shell(tmp_path, "waystate", "demo", "debug", "--copy", "mine").returncode == 0
    tests = (sys.executable, "-B", "-m", "unittest")
    done = shell(tmp_path, sys.executable, "-m", "mine", "--patch", "fix.patch")
    assert done.returncode == 0, done.stdout
    shutil.copytree("mine/shop", "check/shop")
    assert "FAILED (failures=3)" in shell("check", *tests).stdout
    assert shell("check", "git", "apply", "../fix.patch").returncode == 0
    after = shell("check", *tests)
    assert after.returncode == 0 and "Ran 12 tests" in after.stdout
    with only_run("waystate.db", debug.workflows) as (run, _):
        assert fixes(run) == ["end = start + size", "if amount >= 5000:", "return granted, stock - granted"]
        by_id = {task.id: task for task in run.tasks}
        assert any(task.status == "cancelled" and task.attempts == 0 for task in run.tasks)
        assert any(task.parent and by_id[task.parent].output is False for task in run.tasks)


@pytest.mark.parametrize(
    ("wrong", "right"),
    [
        ("if a and b:", "if a or b:"),
        ("for i in range(n):", "for i in range(n + 1):"),
        ("return a - b  # a - b", "return b - a  # a - b"),
        ("total = a", "total += a"),
        ("if not a:", "if a:"),
        ("if a in b:", "if a not in b:"),
        ("return 'é' + b[1]", "return 'é' + b[0]"),
        ("return min(a, a)", "return min(a, b)"),
    ],
)
def test_common_slips_are_among_the_variations(wrong, right):
    assert f"  {right}\r\n" in variations(f"  {wrong}\r\n", ["a", "b"])


def test_a_windows_file_is_mended_once_for_two_failures_and_its_form_is_kept(tmp_path):
    project(tmp_path, "def big(a, b):\n    return min(a, b)", *BIG, encoding="utf-8-sig", newline="\r\n")
    before = Path("app/code_.py").read_bytes()
    code, run = mend("--patch", "fix.patch")
    assert (code, fixes(run), Path("app/code_.py").read_bytes()) == (0, ["return max(a, b)"], before)
    assert shell("app", "git", "apply", "../fix.patch").returncode == 0
    assert Path("app/code_.py").read_bytes() == before.replace(b"min", b"max")


def test_what_no_small_edit_mends_is_reported_and_a_passing_test_is_never_broken(tmp_path, capsys):
    project(tmp_path, "def one():\n    return 1\n", "one() == 1", "one() == 2")
    code, run = mend()
    assert (code, run.state, fixes(run)) == (1, "stuck", [])
    assert "Not mended: test_code.T.test_1" in capsys.readouterr().out
    assert sorted(task.description for task in run.tasks[1:]) == sorted(map(str, *run.context.candidates.values()))


def test_tests_that_never_end_are_stopped(tmp_path, capsys):
    project(tmp_path, "def spin():\n    while True:\n        pass\n", "spin()")
    assert mend("--timeout", "0.3")[0] == 1
    assert "took more than 0.3 s" in capsys.readouterr().out


@pytest.mark.parametrize(("folder", "cause"), [("gone", "is not a folder"), ("empty", "has no unittest.TestCase")])
def test_a_folder_without_tests_is_refused_by_name(folder, cause, capsys):
    Path("empty").mkdir()
    assert debug.main(["--project", folder], "runs.db") == 1
    assert f"{folder} {cause}" in capsys.readouterr().out


def test_a_module_that_cannot_be_imported_is_explained(tmp_path, capsys):
    project(tmp_path, "def broken(:\n", "True")
    assert mend()[1].state == "stuck"
    assert "SyntaxError" in capsys.readouterr().out


def test_a_killed_search_goes_on_without_testing_again_from_the_start(tmp_path, capsys):
    project(tmp_path, "def big(a, b):\n    return min(a, b)\n", *BIG)
    script = "from waystate.examples.debug import main, workflow\nworkflow.mends = lambda *_: die()\n"
    killed(tmp_path, script + "main(['--project', 'app'], 'runs.db')")
    with only_run("runs.db") as (run, _):
        assert debug.main(["--run", run.id], "runs.db") == 0
    printed = capsys.readouterr().out
    assert "return max(a, b)" in printed and "2 of 2 fail" not in printed


def test_a_model_mends_what_the_search_cannot_and_its_wrong_ideas_lose(tmp_path, monkeypatch):
    project(tmp_path, "def loud(word):\n    return word.lower()\n", "loud('hi') == 'HI'")
    ideas = [(7, "return 1"), (0, "return word.title()"), (0, "return word.upper()")]
    prompts = play_model(monkeypatch, lambda *_: {"fixes": [{"number": n, "code": code} for n, code in ideas]})
    code, run = mend("--model", "any")
    assert (code, fixes(run)) == (0, ["return word.upper()"])
    assert len(prompts) == 1 and "0:     return word.lower()" in prompts[0]
