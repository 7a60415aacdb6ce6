import re
import shlex
import sys
from collections import Counter

import pytest

from tests.examples.running import killed, on_terminal, only_run, play_model, shell
from waystate import Actor, Refused, Runtime
from waystate.examples import research
from waystate.examples.research import prose

DEMO = ("waystate", "demo", "research", "--delay", "0")
BACKUPS = "How long are backups kept?"
HANDBOOK = """# Operations

## Backups

Backups are kept for 30 days. They are written to the vault in Zürich
every night.

```sh
vault list

# Not a heading
```

## Lunch

The canteen opens at noon.
"""
# It dies in the second of the parallel summaries, once the first is committed.
DIES_HALFWAY = """
import itertools, threading
from tests.services import wait_until
from waystate import Runtime
from waystate.examples.research import main, prose
extract, calls = prose.extract, itertools.count()
def dying(*arguments):
    call = next(calls)
    if call == 1:
        with Runtime("waystate.db") as rt:
            wait_until(lambda: any(t.name == "condense" and t.status == "completed" for t in rt.list()[0].tasks))
        die()
    if call > 1:
        threading.Event().wait()
    return extract(*arguments)
prose.extract = dying
main(["--delay", "0"], "waystate.db")
"""


@pytest.fixture
def docs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "docs").mkdir()
    (tmp_path / "docs" / "handbook.md").write_text(HANDBOOK, encoding="utf-8")
    return tmp_path / "docs"


@pytest.fixture
def conflicting(docs):
    (docs / "wiki.rst").write_text("Storage\n=======\n\nBackups are kept for 90 days. Nobody has ever needed one.\n")


@pytest.fixture
def halfway(tmp_path, pytestconfig):
    killed(tmp_path, f"import sys; sys.path.insert(0, {str(pytestconfig.rootpath)!r})\n{DIES_HALFWAY}")


def asked(question, **brief):
    with Runtime(":memory:", research.workflows) as rt:
        return rt.start("research", {"brief": {"question": question, **brief}})


def flat(text):
    return " ".join(text.split())


@pytest.mark.parametrize(
    ("question", "answer"),
    [
        (research.QUESTION, "evaluated from left to right when the function definition is executed"),
        ("What does the with statement do?", "used to wrap the execution of a block"),
        ("How do I suppress an exception in a context manager?", "it should return a true value"),
        ("Can a lambda contain statements?", "cannot contain statements"),
        ("What is __slots__ for?", "explicitly declare data members"),
    ],
)
def test_the_first_source_answers_a_question_about_python(question, answer):
    run = asked(question)
    assert run.state == "answered"
    assert answer in flat(run.context.report).partition("[1]")[0]


def test_a_question_that_the_documents_do_not_cover_gets_no_answer():
    run = asked("How do I bake sourdough bread?")
    assert (run.state, run.context.sources) == ("unanswered", [])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_a_file_reads_the_same_however_it_was_saved(docs, encoding, newline):
    (docs / "handbook.md").write_text(HANDBOOK, encoding=encoding, newline=newline)
    assert asked(BACKUPS, docs=str(docs)).context.report == (
        "Backups are kept for 30 days. They are written to the vault in Zürich every\nnight. [1]\n\n"
        "    vault list\n\n    # Not a heading\n\n"
        "[1] handbook.md, line 5: Backups"
    )


def test_unreadable_files_are_named_and_the_rest_are_read(docs, capsys):
    (docs / "old.txt").write_bytes("Backups in Zürich".encode("cp1252"))
    (docs / "escape.txt").write_text("Old backups are kept \x1b[2J in the cellar.")
    assert research.main([BACKUPS, "--docs", "docs", "--delay", "0"], "runs.db") == 0
    printed = capsys.readouterr().out
    assert "old.txt: not Unicode text" in printed and "30 days" in printed
    assert "cellar" in printed and "\x1b" not in printed


@pytest.mark.parametrize("question", ['backups" OR NEAR(', "backups* AND -kept:", "'; DROP TABLE backups; --kept"])
def test_a_question_is_never_query_syntax(docs, question):
    run = asked(question, docs=str(docs))
    assert run.context.queries and "failed" not in run.context.report


@pytest.mark.parametrize(
    ("question", "folder", "cause"),
    [(BACKUPS, "gone", "is not a folder"), (BACKUPS, "empty", "has no text to read"), ("?", "docs", "no word")],
)
def test_what_goes_wrong_leads_to_the_error_state(docs, capsys, question, folder, cause):
    (docs.parent / "empty").mkdir()
    assert research.main([question, "--docs", folder, "--delay", "0"], "runs.db") == 1
    assert cause in capsys.readouterr().out
    with only_run("runs.db") as (run, history):
        assert run.state == "unanswered" and history[-1].data["from"] == "give_up"


@pytest.mark.parametrize(
    ("one", "other", "expected"),
    [
        ("Backups are kept for 30 days.", "Our backups are kept for 90 days", True),
        ("Dogs are allowed in the office.", "Dogs aren't allowed in the office.", True),
        ("Backups are kept for 30 days.", "The backups are kept 30 days.", False),
        ("Backups are kept for 30 days.", "Logs are kept for 7 days.", False),
    ],
)
def test_sentences_disagree_by_a_number_or_a_denial(one, other, expected):
    assert prose.disagree(one, other) is expected


def test_killed_halfway_it_finishes_without_repeating_a_finished_step(tmp_path, halfway):
    with only_run(tmp_path / "waystate.db") as (before, _):
        finished = {task.id for task in before.tasks if task.status == "completed"}
        assert (before.state, before.status, len(finished)) == ("summarise", "running", 1)
    again = shell(tmp_path, *DEMO)
    assert again.returncode == 0 and "Resuming" in again.stdout and "left to right" in flat(again.stdout)
    steps = Counter(re.findall(r"^  (read|plan|search|rank|summarise|write) ", again.stdout, re.M))
    assert steps == {"summarise": len(before.context["best"]) - 1, "write": 1}
    with only_run(tmp_path / "waystate.db") as (run, _):
        assert [task.attempts for task in run.tasks if task.id in finished] == [1]
    path = re.findall(r"-> (\w+):", shell(tmp_path, "waystate", "history", run.id).stdout)
    assert path == ["plan", "search", "summarise", "write", "present", "answered"]


def test_on_a_terminal_it_offers_to_resume(tmp_path, halfway):
    code, screen = on_terminal(tmp_path, *DEMO, typed="n\n")
    assert code == 0 and "Resume it? [Y/n]" in screen and "Resuming" not in screen
    with Runtime(tmp_path / "waystate.db") as rt:
        assert [run.status for run in rt.list()] == ["running", "completed"]


def test_on_a_terminal_a_person_settles_a_conflict(tmp_path, conflicting):
    code, screen = on_terminal(tmp_path, *DEMO, BACKUPS, "--docs", "docs", typed="what\ndrop 7\ndrop x\ndrop 2\n")
    assert code == 0 and "[1] and [2] disagree" in screen and screen.count("accept, shorten, or drop N?") == 4
    with only_run(tmp_path / "waystate.db") as (run, history):
        assert "30 days" in run.context["report"] and "90 days" not in run.context["report"]
        assert [entry.actor.kind for entry in history if entry.data.get("from") == "review"] == ["human"]


def test_without_a_terminal_a_copy_prints_the_command_that_answers(tmp_path, conflicting):
    assert shell(tmp_path, "waystate", "demo", "research", "--copy", "mine").returncode == 0
    mine = (sys.executable, "-m", "mine", "--delay", "0")
    waiting = shell(tmp_path, *mine, BACKUPS, "--docs", "docs").stdout
    accept = re.search(r"^  (waystate --app mine approve (\w+) accept)$", waiting, re.M)
    assert shell(tmp_path, *shlex.split(accept[1])).returncode == 0
    report = shell(tmp_path, *mine, "--run", accept[2])
    assert report.returncode == 0 and "disagree" in report.stdout and "waits" not in report.stdout


def test_the_command_finds_the_shipped_demo_s_code_by_itself(tmp_path, conflicting):
    waiting = shell(tmp_path, *DEMO, BACKUPS, "--docs", "docs").stdout
    drop = re.search(r"^  (waystate approve \w+ drop .*)$", waiting, re.M)[1]
    assert shell(tmp_path, *shlex.split(drop)).returncode == 0
    with only_run(tmp_path / "waystate.db") as (run, _):
        assert run.state == "answered" and "90 days" not in run.context["report"]


@pytest.mark.parametrize("words", [60, 5])
def test_a_long_report_is_cut_only_when_a_person_says_so(words):
    with Runtime(":memory:", research.workflows) as rt:
        run = rt.start("research", {"brief": {"question": research.QUESTION, "words": words}})
        assert run.state == "review" and run.context.length() > words
        with pytest.raises(Refused, match="human|person"):
            rt.submit(run.id, "shorten")
        run = rt.submit(run.id, "shorten", actor=Actor.human("ana"))
    assert run.state == "answered" and run.context.length() <= words
    assert run.context.report.startswith("Default parameter values are evaluated")


def test_a_model_finds_other_words_and_a_rerun_repeats_only_its_failed_call(docs, monkeypatch, capsys):
    failures = [RuntimeError("no more today")]

    def reply(prompt, fields):
        if "searches" in fields:
            return {"searches": ["canteen"]}
        if "notes alone" in prompt and failures:
            raise failures.pop()
        return {"text": "At twelve." if "notes alone" in prompt else "Food is served from noon."}

    prompts = play_model(monkeypatch, reply)
    argv = ["When can we eat?", "--docs", "docs", "--delay", "0", "--model", "any"]
    assert research.main(argv, "runs.db") == 1
    assert research.main(argv, "runs.db") == 0
    assert "At twelve.\n\nFood is served from noon. [1]\n\n[1] handbook.md, line 16: Lunch" in capsys.readouterr().out
    assert len(prompts) == 4 and "The canteen opens at noon." in prompts[1]
