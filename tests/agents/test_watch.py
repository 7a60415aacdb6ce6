import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.agents.website import FILES, on_disk, opened, website
from tests.engine.flows import ANA
from tests.services import wait_until
from waystate import Runtime
from waystate.cli import main

APP = "from tests.agents.website import website\nsite = website({!r})\n"
PIPES = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}


@pytest.fixture
def root(tmp_path):
    (tmp_path / "app.py").write_text(APP.format(str(tmp_path / "www")))
    with Runtime(tmp_path / "runs.db", [website(tmp_path / "www")]) as rt:
        opened(rt, tmp_path / "www")
    return tmp_path / "www"


def command(root, *more):
    return ["--store", str(root.parent / "runs.db"), "--app", str(root.parent / "app.py"), "watch", "site", *more]


def test_what_happened_while_nothing_ran_is_found_at_the_next_start(root, capsys):
    (root / "a.css").write_bytes("blue\r\n".encode("utf-16"))
    (root / "b.html").unlink()
    for name in ("sub/c.html", "node_modules/x.js", ".hidden/x.html", "notes.txt"):
        (root / name).parent.mkdir(exist_ok=True)
        (root / name).write_text("red <a.css> anew\n")
    assert main(command(root, "--once", "--human", "ana")) == 0
    lines = ["b.html removed; ran a.js", "sub/c.html added", "a.css changed; ran a.css, a.html, a.js, sub/c.html"]
    assert capsys.readouterr().out.splitlines() == lines
    assert (root / "sub/c.html").read_text() == "blue <a.css> anew\n"
    assert (main(command(root, "--once")), capsys.readouterr().out) == (0, "")


def test_a_file_that_cannot_be_taken_is_named_and_the_others_go_on(root, capsys):
    (root / "0.css").write_bytes(b"\x89PNG\0\0\0\x01")
    (root / "1.css").symlink_to(root.parent / "app.py")
    (root / "a.html").write_text("<a.js>")
    (root / "z.css").write_text("")
    assert main(command(root, "--once", "--json")) == 1
    told = [json.loads(line) for line in capsys.readouterr().out.splitlines()]
    outcomes = {each["item"]: each.get("transition") or each["refused"]["code"] for each in told}
    assert outcomes == {"0.css": "NOT_TEXT", "1.css": "OUTSIDE_ROOT", "z.css": "add", "a.html": "CYCLE"}


def test_a_file_and_a_folder_can_take_each_others_place(root, capsys):
    (root / "b.html").unlink()
    (root / "b.html").mkdir()
    (root / "b.html/c.css").write_text("")
    assert main(command(root, "--once")) == 0
    assert capsys.readouterr().out.splitlines() == ["b.html/c.css added", "b.html removed; ran a.js"]
    shutil.rmtree(root / "b.html")
    (root / "b.html").write_text("")
    assert main(command(root, "--once")) == 0
    assert capsys.readouterr().out.splitlines() == ["b.html/c.css removed", "b.html added; ran a.js"]


def test_a_missing_root_removes_nothing(root, capsys):
    shutil.rmtree(root)
    assert main(command(root, "--once")) == 1
    assert "is not a folder" in capsys.readouterr().err
    with Runtime(root.parent / "runs.db") as rt:
        assert list(rt.get("site").context["items"]) == list(FILES)


def test_only_a_workspace_with_files_can_be_watched(tmp_path, capsys):
    (tmp_path / "app.py").write_text(APP.format(None))
    with Runtime(tmp_path / "runs.db", [website(None)]) as rt:
        rt.start("site", id="site")
    assert main(command(tmp_path / "www")) == 2
    assert "no files to watch" in capsys.readouterr().err


def test_edits_reach_the_owners_live_and_their_own_writes_do_not_loop_back(root):
    line = [sys.executable, "-m", "waystate", *command(root, "--json")]
    pipes = PIPES | {"text": True}
    with subprocess.Popen(line, cwd=Path(__file__).parents[2], env=os.environ | {"PYTHONPATH": "."}, **pipes) as watch:

        def told():
            each = json.loads(watch.stdout.readline())
            return each["item"], each["transition"], sorted(each["ran"])

        try:
            assert "Watching" in watch.stderr.readline()
            (root / ".a.css.swp").write_text("blue\n")
            (root / ".a.css.swp").replace(root / "a.css")
            assert told() == ("a.css", "changed", sorted(FILES))
            with Runtime(root.parent / "runs.db", [website(root)]) as rt:
                rt.submit("site", "tell", {"item": "a.css", "message": "green\n"})
            (root.parent / "sub").mkdir()
            (root.parent / "sub/c.html").write_text("new")
            (root.parent / "sub").rename(root / "sub")
            assert told() == ("sub/c.html", "add", [])
            (root / "sub").rename(root.parent / "sub")
            assert told() == ("sub/c.html", "remove", [])
            watch.send_signal(signal.SIGTERM)
            assert (watch.wait(120), watch.stdout.read()) == (0, "")
        finally:
            watch.kill()
    assert on_disk(root) == {name: text.replace("red", "green") for name, text in FILES.items()}


@pytest.mark.skipif(sys.platform != "linux", reason="Other systems take no name that is not UTF-8.")
def test_watching_outlives_a_replaced_root_and_a_name_that_is_not_text(root):
    line = [sys.executable, "-m", "waystate", *command(root)]
    options = {"cwd": Path(__file__).parents[2], "env": os.environ | {"PYTHONPATH": "."}, "stderr": subprocess.PIPE}

    def is_followed(colour):
        (root / ".a.css.swp").write_text(colour)
        (root / ".a.css.swp").replace(root / "a.css")
        wait_until(lambda: colour in (root / "a.js").read_text() or watch.poll() is not None)
        return watch.poll() is None

    with subprocess.Popen(line, **options) as watch:
        try:
            assert b"Watching" in watch.stderr.readline()
            watch.send_signal(signal.SIGSTOP)
            assert os.WIFSTOPPED(os.waitpid(watch.pid, os.WUNTRACED)[1])
            shutil.copytree(root.rename(root.parent / "old"), root)
            watch.send_signal(signal.SIGCONT)
            assert is_followed("blue") and is_followed("green")
            (root / os.fsdecode(b"caf\xe9.css")).write_text("")
            assert is_followed("pink")
        finally:
            watch.kill()


def test_submit_prints_the_owners_reply_and_what_is_stale(root, capsys):
    (root / "b.html").unlink()
    assert main([*command(root)[:4], "submit", "site", "tell", '{"item": "./a.css", "message": "blue"}']) == 0
    printed = capsys.readouterr().out
    assert "a.css: Done." in printed and "b.html is stale. UNREADABLE_FILE" in printed and "a.js is stale" in printed


def test_a_file_that_was_moved_keeps_its_owners_memory(root, capsys):
    (root / "a.css").write_text("blue\n")
    assert main(command(root, "--once")) == 0
    (root / "sub").mkdir()
    (root / "a.js").rename(root / "sub/b.js")
    (root / "a.css").rename(root / "b.css")
    capsys.readouterr()
    assert main(command(root, "--once")) == 0
    lines = ["a.css renamed to b.css; ran a.html, b.html", "a.js renamed to sub/b.js"]
    assert capsys.readouterr().out.splitlines() == lines
    with Runtime(root.parent / "runs.db", [website(root)]) as rt:
        assert rt.get("site").context.items["sub/b.js"].memory.edits == 1


ASKING = """
from waystate import Workspace

site = Workspace("site", root={!r}, human=["remove", "finish"])

@site.owner("*")
def page(step, change):
    return change.message if change.message and step.ask_human("Publish?") else None
"""


def test_edits_made_while_an_owner_waits_are_taken_up_once_it_has_ended(tmp_path, capsys):
    root, scope = tmp_path / "www", {}
    (tmp_path / "app.py").write_text(ASKING.format(str(root)))
    exec(ASKING.format(str(root)), scope)
    with Runtime(tmp_path / "runs.db", [scope["site"]]) as rt:
        rt.start("site", id="site")
        for name in "abc":
            rt.submit("site", "add", {"item": name, "content": name})
        assert main([*command(root)[:-2], "show", "site"]) == 0
        assert "submit site TRANSITION" in capsys.readouterr().out
        (question,) = rt.submit("site", "tell", {"item": "a", "message": "new"}).pending
        (root / "b").rename(root / "z")
        (root / "c").write_text("edited")
        assert main(command(root, "--once")) == 1 and "An owner is waiting" in capsys.readouterr().err
        with subprocess.Popen([sys.executable, "-m", "waystate", *command(root)], text=True, **PIPES) as watch:
            try:
                assert "An owner is waiting" in watch.stderr.readline()
                rt.submit(question, "approve", actor=ANA)
                assert [watch.stdout.readline() for _ in "zc"] == ["b renamed to z\n", "c changed; ran c\n"]
            finally:
                watch.kill()
