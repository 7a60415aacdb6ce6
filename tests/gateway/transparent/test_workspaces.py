"""A workspace behind `serve --workflow`."""

from uuid import uuid4

import pytest

from tests.gateway.harness import Site
from tests.gateway.transparent.talk import ANA, Talk, said
from waystate import Runtime

APP = """
from waystate import ToolRule, Workspace

private = ToolRule("read_item", require="!arguments.item.startsWith('private/')")
site = Workspace("site", human=["remove", "finish"], rules=[private], tools=["search"])

@site.owner("*")
def owner(step, change):
    assert change.message != "fail"
    if change.message == "ask":
        step.ask_human("May I?")
    change.reply(f"Now {change.message}." if change.message else "Followed.")
    return change.message or change.content.replace(*change.upstream["style"])
"""
PAGE = "red\n" + "Some words.\n" * 2000


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    (folder / "site_app.py").write_text(APP)
    scope = {}
    exec(APP, scope)
    with Site(folder, folder / "site_app.py") as site, Runtime(site.store, [scope["site"]]) as site.rt:
        site.serve("--workflow", "site", "--http", "0")
        yield site


@pytest.fixture
def talk(served):
    run = uuid4().hex
    talk = Talk(served, served.connect(run=run), run)
    talk.use("add", item="style", content="red")
    talk.use("add", item="home", content=PAGE, depends_on=["style"])
    talk.use("add", item="private/notes", content="secret")
    return talk


def test_a_look_is_a_list_and_an_item_is_read_in_parts(talk):
    assert talk.names() == ["list_items", "read_item", "tell", "add", "link", "changed", "rename"]
    assert talk.ask("tools/list")["tools"][2]["description"] == "Say something to an item's owner."
    listed = ["home (24004 characters)", "private/notes (6 characters)", "style (3 characters)"]
    assert said(talk.use("list_items")).splitlines() == listed
    assert said(talk.use("list_items", pattern="*e", offset=1)) == listed[2]
    first, second = (said(talk.use("read_item", item="home", offset=each)).split("Content:\n") for each in (0, 20_000))
    assert first[0] == "Depends on: style.\n4004 more characters follow, from offset=20000.\n"
    assert first[1] + second[1] == PAGE


def test_tell_answers_with_the_reply_and_what_changed(talk):
    answer = said(talk.use("tell", item="style", message="blue"))
    replies = ["style replies: Now blue.", "home replies: Followed."]
    assert answer.splitlines()[:3] == [*replies, "Changed: style (+1 -1 lines), home (+1 -1 lines)."]
    assert len(answer) < 500
    assert said(talk.use("rename", item="home", to="index")).startswith("Changed: index (new), home (gone).")
    assert "Changed: nothing.\nstyle is stale. STEP_FAILED" in said(talk.use("tell", item="style", message="fail"))
    assert "style (4 characters, stale)" in said(talk.use("list_items"))


def test_it_says_that_an_owner_waits_and_can_be_read_meanwhile(talk):
    assert "An owner waits for a person." in said(talk.use("tell", item="style", message="ask"))
    assert said(talk.use("read_item", item="style")).endswith("Content:\nred")
    talk.rt.submit(talk.question(), "approve", actor=ANA)
    assert said(talk.use("read_item", item="style")).endswith("Content:\nask")


def test_reading_passes_the_rules_and_a_persons_transition_is_refused(talk):
    assert "secret" not in talk.refused("read_item", item="private/notes")
    assert "Did you mean 'style'" in talk.refused("read_item", item="styel")
    assert "offset" in talk.refused("read_item", item="style", offset=-1)
    assert "A person can: remove, finish" in talk.refused("remove", item="style")
