import os
import signal
import subprocess
import sys
from threading import Timer

import pytest

from tests.agents import website as program
from tests.agents.website import FILES, on_disk, opened, website
from waystate import Refused, Runtime
from waystate.agents.workspace.items import Items
from waystate.engine.host import Host

BLUE = {name: text.replace("red", "blue") for name, text in FILES.items()}


@pytest.fixture
def root(tmp_path):
    (tmp_path / "www").mkdir()
    return tmp_path / "www"


def paint(rt):
    return rt.submit("site", "tell", {"item": "a.css", "message": "blue\n"}).context


def test_the_files_follow_and_an_owners_own_write_is_no_news(root):
    with Runtime(":memory:", [website(root, heard := [])]) as rt:
        opened(rt, root)
        assert heard == []
        state = paint(rt)
        assert on_disk(root) == BLUE == {name: item.content for name, item in state.items.items()}
        assert state.items["a.js"].memory.edits == 1
        rt.submit("site", "changed", {"item": "./a.html"})
        assert len(heard) == 4
        with pytest.raises(Refused) as refusal:
            rt.fork("site")
        assert refusal.value.code == "NOT_FORKABLE"


def test_an_early_save_that_fails_neither_makes_its_item_stale_nor_runs_its_owner_again(root, monkeypatch):
    failed = []

    def fail(self, name):
        failed.append(name)
        raise RuntimeError("As when the process keeps dying under it.")

    monkeypatch.setattr(Items, "save_early", fail)
    with Runtime(":memory:", [website(root, heard := [])]) as rt:
        opened(rt, root)
        assert paint(rt).stale == {} and failed and on_disk(root) == BLUE
        rt.submit("site", "changed", {"item": "a.html"})
        assert len(heard) == 4


def test_add_creates_a_file_and_remove_leaves_it(root):
    with Runtime(":memory:", [website(root)]) as rt:
        opened(rt, root, {})
        content = "<https://example.com/x.css> <../x.css> <logo.png> <sub/../y.css>"
        run = rt.submit("site", "add", {"item": "sub/new.html", "content": content})
        assert run.context.items["sub/new.html"].depends_on == ["y.css"]
        rt.submit("site", "changed", {"item": "sub/new.html", "content": "two"})
        rt.submit("site", "remove", {"item": "sub/new.html"})
    assert on_disk(root) == {"sub/new.html": "two"}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_line_endings_encoding_and_mode_survive_an_edit(root, encoding, newline):
    with Runtime(":memory:", [website(root, heard := [])]) as rt:
        opened(rt, root, {"a.css": "red", "a.html": f"red é{newline}<a.css>{newline}".encode(encoding)})
        (root / "a.html").chmod(0o751)
        paint(rt)
        rt.submit("site", "tell", {"item": "a.html", "message": "more\r\n"})
    assert (heard[1].content, heard[2].previous) == ("red é\n<a.css>\n", None)
    assert (root / "a.html").read_bytes() == "blue é\n<a.css>\nmore\n".replace("\n", newline).encode(encoding)
    assert (root / "a.html").stat().st_mode & 0o777 == 0o751


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("a\r\nb\nc\r\n", "a\r\nB\nc\r\n"),
        ("a\r\nb\nc\r\nend", "new\r\na\r\nb\nc\r\nend\r\nmore"),
        ("a\r\nb\nc\r\nd\n", "d\nb\na\r\n"),
        ("x\r\nx\nx\r\nx\n", "y\r\nx\nx\r\nx\n"),
        ("1\n}\r\n\na\n}\n\r\n2\n", "one\n\na\n}\n\r\ntwo\n"),
        ("a\r\r\nb\r\r\n", "A\r\r\nb\r\r\n"),
        ("a\r\nb\n", "c"),
    ],
)
def test_where_line_endings_are_mixed_each_line_keeps_its_own(root, encoding, before, after):
    with Runtime(":memory:", [website(root)]) as rt:
        opened(rt, root, {"a.css": before.encode(encoding)})
        rt.submit("site", "tell", {"item": "a.css", "message": after.replace("\r", "")})
        assert rt.submit("site", "changed", {"item": "a.css"}).context.items["a.css"].runs == 1
    assert (root / "a.css").read_bytes() == after.encode(encoding)


@pytest.mark.parametrize(
    ("item", "code"),
    [
        ("../out.css", "OUTSIDE_ROOT"),
        ("sub/../../out.css", "OUTSIDE_ROOT"),
        ("{outside}/out.css", "OUTSIDE_ROOT"),
        ("C:/out.css", "OUTSIDE_ROOT"),
        ("link.css", "OUTSIDE_ROOT"),
        ("up/new.css", "OUTSIDE_ROOT"),
        ("binary.css", "NOT_TEXT"),
        ("latin.css", "NOT_TEXT"),
        ("folder.css", "NOT_TEXT"),
        ("pipe.css", "NOT_TEXT"),
        ("huge.css", "TOO_LARGE"),
        ("mine.css/under.css", "UNREADABLE_FILE"),
        ("mine.css", "ITEM_EXISTS"),
        ("notes.txt", "NO_OWNER"),
        (".git/x.css", "NO_OWNER"),
    ],
)
def test_an_item_that_cannot_be_owned_is_refused_by_name(root, item, code):
    (root.parent / "out.css").write_text("secret")
    (root / "link.css").symlink_to(root.parent / "out.css")
    (root / "up").symlink_to(root.parent)
    (root / "binary.css").write_bytes(b"\x89PNG\0\0\0\x01")
    (root / "latin.css").write_bytes("café".encode("latin-1"))
    (root / "huge.css").write_text("x" * (4 * 2**20 + 1) * (item == "huge.css"))
    (root / "mine.css").write_text("mine")
    (root / "folder.css").mkdir()
    os.mkfifo(root / "pipe.css")
    item, before = item.format(outside=root.parent), sorted(root.parent.iterdir())
    with Runtime(":memory:", [website(root)]) as rt:
        opened(rt, root, {})
        with pytest.raises(Refused) as refusal:
            rt.submit("site", "add", {"item": item, "content": "new"})
        assert rt.get("site").context.items == {}
    assert refusal.value.code == code and item in refusal.value.message
    assert sorted(root.parent.iterdir()) == before
    assert ((root.parent / "out.css").read_text(), (root / "mine.css").read_text()) == ("secret", "mine")


def test_a_file_that_became_a_link_or_went_away_is_not_written(root):
    (root.parent / "out.html").write_text(FILES["a.html"])
    with Runtime(":memory:", [website(root)]) as rt:
        opened(rt, root)
        (root / "b.html").unlink()
        (root / "a.html").unlink()
        (root / "a.html").symlink_to(root.parent / "out.html")
        stale = paint(rt).stale
    assert stale["a.html"].startswith("OUTSIDE_ROOT") and stale["b.html"].startswith("UNREADABLE_FILE")
    assert (root.parent / "out.html").read_text() == FILES["a.html"] and not (root / "b.html").exists()


def test_an_owner_works_on_an_edit_that_nobody_reported(root):
    with Runtime(":memory:", [website(root, heard := [])]) as rt:
        opened(rt, root)
        (root / "a.html").write_text("red <a.css> mine\n")
        paint(rt)
    assert (root / "a.html").read_text() == "blue <a.css> mine\n"
    assert [change.previous for change in heard if change.item == "a.html"] == [FILES["a.html"]]


@pytest.mark.parametrize("moment", ["while the owner runs", "after its commit"])
def test_an_edit_that_overtakes_an_owner_stands_and_the_owner_tries_again(root, moment):
    edits = ["red <a.css> mine\n"]

    def edit(name):
        if name == "a.html" and edits:
            (root / "a.html").write_text(edits.pop())

    def committed(run, definition, entries):
        for entry in entries if moment == "after its commit" else ():
            edit(entry.kind == "completed" and entry.data["name"])

    def during(change):
        if moment == "while the owner runs":
            edit(change.item)

    with Runtime(":memory:", [website(root, during=during)]) as rt:
        opened(rt, root)
        Host(rt).listen(committed)
        assert paint(rt).stale["a.html"].startswith("OUTSIDE_EDIT")
        assert (root / "a.html").read_text() == "red <a.css> mine\n"
        assert rt.submit("site", "changed", {"item": "a.html"}).context.stale == {}
    assert on_disk(root) == BLUE | {"a.html": "blue <a.css> mine\n"}


def test_an_edit_that_cannot_be_written_is_kept_and_written_next_time(root, monkeypatch):
    def full(*_):
        raise OSError(28, "No space left on device")

    with Runtime(":memory:", [website(root, heard := [])]) as rt:
        opened(rt, root)
        with monkeypatch.context() as patch:
            patch.setattr(os, "replace", full)
            assert "no space left" in paint(rt).items["a.css"].stale
        assert on_disk(root) == FILES
        assert rt.submit("site", "changed", {"item": "a.css"}).context.stale == {}
    assert (on_disk(root), len(heard)) == (BLUE, 4)


def test_a_kill_at_any_commit_or_write_and_a_resume_leave_the_same_files_as_no_kill(tmp_path):
    first = tmp_path / "first"
    first.mkdir()
    with Runtime(first / "runs.db", [website(first / "www")]) as rt:
        opened(rt, first / "www")
    script = f"""
import os, shutil, sys
from itertools import count
from tests.agents.website import main
for lives in count(1):
    place = shutil.copytree({str(first)!r}, f"{tmp_path}/{{lives}}")
    if not os.fork():
        main(place + "/runs.db", place + "/www", iter(range(1, lives)))
        os._exit(0)
    status = os.waitstatus_to_exitcode(os.wait()[1])
    if status != 9:
        sys.exit(status)
"""
    subprocess.run([sys.executable, "-c", script], check=True, cwd=os.path.dirname(program.__file__) + "/../..")
    places = [place for place in tmp_path.iterdir() if place != first]
    assert len(places) > 20
    for place in places:
        with Runtime(place / "runs.db", [website(place / "www")]) as rt:
            rt.resume("site")
            state = rt.submit("site", "tell", {"item": "a.css", "message": "blue\n"}, key="once").context
        assert (on_disk(place / "www"), state.stale) == (BLUE, {})
        assert [item.runs for item in state.items.values()] == [1, 1, 1, 1]
        assert len(state.items["a.css"].conversation) == 2


@pytest.mark.parametrize("call", ["os.replace", "fcntl.flock"])
def test_a_holder_that_slept_through_its_replacement_puts_no_old_content_back(root, call):
    store = root.parent / "runs.db"
    script = f"""
import fcntl, os, signal
from tests.agents.website import Runtime, website
real = {call}
def asleep(*arguments):
    {call} = real
    signal.raise_signal(signal.SIGSTOP)
    real(*arguments)
with Runtime({str(store)!r}, [website({str(root)!r})], lease=0.2) as rt:
    rt.resume("site")
    {call} = asleep
    rt.submit("site", "tell", {{"item": "a.css", "message": "green"}})
"""
    with Runtime(store, [website(root)]) as rt:
        opened(rt, root, {"a.css": "red"})
        with subprocess.Popen([sys.executable, "-c", script], cwd=os.path.dirname(program.__file__) + "/../..") as slow:
            try:
                assert os.WIFSTOPPED(os.waitpid(slow.pid, os.WUNTRACED)[1])
                if call == "os.replace":  # It holds the lock, so its successor can only go on once it wakes.
                    Timer(1.5, slow.send_signal, [signal.SIGCONT]).start()
                assert rt.resume("site").context.items["a.css"].content == "green"
                rt.submit("site", "tell", {"item": "a.css", "message": "red"})
                slow.send_signal(signal.SIGCONT)
                slow.wait(120)
            finally:
                slow.kill()
    assert on_disk(root) == {"a.css": "red"}
