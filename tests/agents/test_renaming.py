"""An item takes another name, with all that belongs to it."""

import os
import re
import shutil
from pathlib import Path

import pytest

from tests.agents.website import FILES, on_disk, opened, website
from tests.engine.flows import refused
from waystate import Runtime, Workspace
from waystate.agents.workspace.likeness import renames


@pytest.fixture
def root(tmp_path):
    return tmp_path / "www"


@pytest.fixture
def heard():
    return []


@pytest.fixture
def rt(root, heard):
    with Runtime(":memory:", [website(root, heard)]) as rt:
        opened(rt, root)
        yield rt
        rt.verify("site")


def rename(rt, item, to):
    return rt.submit("site", "rename", {"item": item, "to": to}).context


def test_memory_conversation_and_file_move_and_dependents_hear_once(rt, root, heard):
    rt.submit("site", "tell", {"item": "a.html", "message": "more"})
    (root / "a.html").chmod(0o600)
    heard.clear()
    state = rename(rt, "a.html", "sub/c.html")
    moved = state.items["sub/c.html"]
    assert (moved.memory.edits, moved.runs, [each.text for each in moved.conversation]) == (1, 1, ["more"])
    assert [(each.item, each.renamed, each.upstream) for each in heard] == [("a.js", {"a.html": "sub/c.html"}, {})]
    assert heard[0].dependencies == {"sub/c.html": moved.content, "b.html": FILES["b.html"]}
    assert "a.html" not in state.items and not (root / "a.html").exists()
    assert ((root / "sub/c.html").read_text(), (root / "sub/c.html").stat().st_mode & 0o777) == (moved.content, 0o600)
    rt.submit("site", "tell", {"item": "a.css", "message": "blue\n"})
    assert (root / "sub/c.html").read_text().startswith("blue")


def test_a_dependency_that_was_given_follows_the_name():
    board, heard = Workspace("site"), []
    board.owner("*")(lambda step, change: heard.append(change))
    with Runtime(":memory:", [board]) as rt:
        rt.start(board, id="site")
        rt.submit("site", "add", {"item": "a", "content": "open"})
        rt.submit("site", "add", {"item": "b", "depends_on": "a"})
        assert rename(rt, "a", "c").items["b"].depends_on == ["c"]
        rt.submit("site", "changed", {"item": "c", "content": "done"})
    assert [(each.renamed, each.upstream) for each in heard if each.item == "b"] == [
        ({"a": "c"}, {}),
        ({}, {"c": ("open", "done")}),
    ]


def test_an_owner_that_missed_several_renames_hears_of_one(root, heard):
    broken = {"a.js"}

    def during(change):
        assert change.item not in broken

    with Runtime(":memory:", [website(root, heard, during)]) as rt:
        opened(rt, root)
        assert list(rename(rt, "a.html", "c.html").stale) == ["a.js"]
        broken.clear()
        assert rename(rt, "c.html", "d.html").stale == {}
    assert heard[-1].renamed == {"a.html": "d.html"}


@pytest.mark.parametrize(
    ("item", "to", "code"),
    [
        ("a.html", "b.html", "ITEM_EXISTS"),
        ("a.html", "./a.html", "ITEM_EXISTS"),
        ("a.html", "stray.html", "ITEM_EXISTS"),
        ("a.html", "../a.html", "OUTSIDE_ROOT"),
        ("a.html", "/a.html", "OUTSIDE_ROOT"),
        ("a.html", "link/a.html", "OUTSIDE_ROOT"),
        ("a.html", "b.html/a.html", "UNREADABLE_FILE"),
        ("a.html", "a.png", "NO_OWNER"),
        ("a.html", "edited.css", "NO_OWNER"),
        ("a.html", "", "INVALID_ARGUMENT"),
        ("z.html", "c.html", "UNKNOWN_ITEM"),
    ],
)
def test_a_bad_rename_changes_nothing(rt, root, item, to, code):
    (root / "stray.html").write_text("mine")
    (root.parent / "outside").mkdir()
    (root / "link").symlink_to(root.parent / "outside")
    before, files = rt.submit("site", "tell", {"item": "a.html", "message": "more"}).context, on_disk(root.parent)
    with refused(code):
        rename(rt, item, to)
    assert (rt.get("site").context, on_disk(root.parent)) == (before, files)


def test_a_file_that_cannot_be_moved_is_stale_until_a_later_submit_moves_it(rt, root, monkeypatch):
    def denied(*arguments):
        raise PermissionError(13, "Permission denied")

    with monkeypatch.context() as patch:
        patch.setattr(os, "rename", denied)
        assert rename(rt, "a.js", "b.js").stale["b.js"].startswith("UNWRITABLE_FILE")
    assert on_disk(root) == FILES
    assert rt.submit("site", "changed", {"item": "a.css"}).context.stale == {}
    assert sorted(on_disk(root)) == ["a.css", "a.html", "b.html", "b.js"]


LONG = "".join(f"line {index}\n" for index in range(40))


@pytest.mark.parametrize(
    ("gone", "come", "expected"),
    [
        ({"a": "x"}, {"b": "x"}, {"a": "b"}),
        ({"a": LONG}, {"b": LONG + "one more\n"}, {"a": "b"}),
        ({"a": "x"}, {"b": "y"}, {}),
        ({"a": ""}, {"b": ""}, {}),
        ({"a": "x"}, {"b": "x", "c": "x"}, {}),
        ({"old/a": "x", "old/b": "x"}, {"new/a": "x", "new/b": "x"}, {"old/a": "new/a", "old/b": "new/b"}),
    ],
)
def test_a_rename_is_recognised_only_without_doubt(gone, come, expected):
    assert renames(gone, come) == expected


LINK = re.compile(r"(?<=\]\()([\w-]+\.md)?(?:#([\w-]+))?(?=\))")


def anchors(text):
    return [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in re.findall(r"^#+ (.+)", text, re.M)]


def manual(root):
    docs = Workspace("site", root=root, rounds=3)

    @docs.owner("*.md", links=lambda item, content: [page for page, _ in LINK.findall(content) if page])
    def page(step, change):
        edits = {**change.upstream, change.item: (change.previous or change.content, change.content)}
        moved = {name: dict(zip(*map(anchors, versions), strict=True)) for name, versions in edits.items()}

        def mended(link):
            target = change.renamed.get(link[1], link[1])
            anchor = moved.get(target or change.item, {}).get(link[2], link[2])
            return (target or "") + (f"#{anchor}" if anchor else "")

        return LINK.sub(mended, change.content)

    return docs


def test_in_the_manual_renaming_a_page_and_a_heading_mends_every_link_and_touches_no_other_file(root):
    shutil.copytree(Path(__file__).parents[2] / "docs", root)
    before = {path.name: path.read_text() for path in root.glob("*.md")}
    inodes = {path.name: path.stat().st_ino for path in root.iterdir()}
    for path in root.glob("*.md"):  # So that no file's number is given out again.
        os.link(path, root.parent / path.name)
    with Runtime(":memory:", [manual(root)]) as rt:
        rt.start("site", id="site")
        for name in before:
            rt.submit("site", "add", {"item": name})
        rename(rt, "calls.md", "durable-calls.md")
        page = root / "durable-calls.md"
        page.write_text(page.read_text().replace("# Human in the loop\n", "# Ask a person\n"))
        assert rt.submit("site", "changed", {"item": page.name}).context.stale == {}
    expected = {
        name: text.replace("(calls.md", "(durable-calls.md").replace(
            "calls.md#human-in-the-loop", "calls.md#ask-a-person"
        )
        for name, text in before.items()
    }
    own = expected.pop("calls.md").replace("(#human-in-the-loop", "(#ask-a-person")
    expected[page.name] = own.replace("# Human in the loop\n", "# Ask a person\n")
    assert {path.name: path.read_text() for path in root.glob("*.md")} == expected
    written = {path.name for path in root.iterdir() if path.stat().st_ino != inodes.get(path.name)}
    assert written == {name for name, text in expected.items() if text != before.get(name)}
    assert len(written) > 5 and sum("calls.md#ask-a-person" in text for text in expected.values()) > 1


def test_a_link_that_its_owner_does_not_mend_still_leads_to_the_renamed_item():
    board = Workspace("board")

    @board.owner("*", links=lambda item, content: re.findall(r"#(\w+)", content))
    def ticket(step, change):
        is_free = change.upstream and set(change.dependencies.values()) == {"done"}
        return "ready" if is_free else change.message

    with Runtime(":memory:", [board]) as rt:
        rt.start(board, id="run")
        for item, content in {"a": "open", "b": "open", "c": "after #a #b"}.items():
            rt.submit("run", "add", {"item": item, "content": content})
        for old, new in ("ax", "xy"):
            rt.submit("run", "rename", {"item": old, "to": new})
        rt.submit("run", "changed", {"item": "c", "content": "only after #a #b"})
        told = [rt.submit("run", "tell", {"item": each, "message": "done"}).context.items["c"] for each in "by"]
        assert [(each.content, sorted(each.depends_on)) for each in told] == [
            ("only after #a #b", ["a", "b", "y"]),
            ("ready", []),
        ]


def test_pages_that_share_only_what_other_pages_have_are_not_alike():
    menu = "".join(f"<a href='{number}.html'>\n" for number in range(40))
    prices, edited = (menu + "Our prices are low.\n" * 20 + last for last in ("", "Now\n"))
    assert renames({"prices": menu + "Prices"}, {"jobs": menu + "Jobs"}, [menu + "Home"]) == {}
    assert renames({"prices": prices}, {"costs": edited}, [menu + "Home"]) == {"prices": "costs"}
