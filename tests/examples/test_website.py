import re
import sys
from pathlib import Path

import pytest

from tests.examples.running import only_run, play_model, shell
from tests.services import CHROMIUM_ARGS
from waystate import Runtime
from waystate.examples import website
from waystate.examples.website import classes

SITE = Path("demo-site")


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def demo(capsys):
    def run(*argv, code=0):
        assert website.main(list(argv), "runs.db") == code
        return capsys.readouterr().out

    return run


def files(folder=SITE):
    return {path.name: path.read_text(encoding="utf-8") for path in folder.iterdir()}


def test_a_copy_renames_the_class_where_it_is_used_and_an_owner_remembers_why(tmp_path):
    assert shell(tmp_path, "waystate", "demo", "website", "--copy", "mine").returncode == 0
    tour = shell(tmp_path, sys.executable, "-m", "mine")
    assert tour.returncode == 0, tour.stdout
    before, after = files(website.SAMPLE), files()
    assert [name for name in before if before[name] == after[name]] == ["receipt.html"]
    assert '<p class="tile">We are on the pier, from 9 to 5. Pay by cash or card.</p>' in after["visit.html"]
    assert 'class="tile special" data-price="7"><span class="card-title">' in after["index.html"]
    assert 'const card of document.querySelectorAll("button.tile")' in after["order.js"]
    later = shell(tmp_path, sys.executable, "-m", "mine", "style.css", "why?").stdout
    assert re.search(r"style.css: I renamed .card to .tile, because .* asked: we take cards now\.", later)


def test_the_site_still_works_in_a_browser(demo, chromium):
    from playwright.sync_api import sync_playwright

    demo()
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium, args=CHROMIUM_ARGS).new_page()
        page.goto((SITE / "index.html").resolve().as_uri())
        page.click("text=Kelp tea")
        page.click("text=Clam chowder")
        assert page.inner_text("#total") == "10"
        assert page.eval_on_selector(".special", "it => getComputedStyle(it).backgroundColor") == "rgb(223, 245, 242)"


def test_a_second_tour_renames_it_back(demo):
    demo()
    demo()
    assert files() == files(website.SAMPLE)


def test_pages_follow_a_stylesheet_that_is_moved_and_the_next_start_leaves_it_there(demo):
    demo("style.css", "hello")
    with Runtime("runs.db", [website.site]) as rt:
        (run,) = rt.list()
        for name, to in (("style.css", "more/main.css"), ("visit.html", "more/visit.html")):
            assert rt.submit(run.id, "rename", {"item": name, "to": to}).context.stale == {}
    demo("more/main.css", "rename .card to .tile")
    assert not (SITE / "style.css").exists() and not (SITE / "visit.html").exists()
    for page, link in (("index.html", "more/main.css"), ("more/visit.html", "main.css")):
        assert f'href="{link}"' in (text := (SITE / page).read_text()) and 'class="tile' in text


def test_a_rename_made_in_an_editor_is_followed_at_the_next_start(demo):
    demo("style.css", "hello")
    (SITE / "style.css").write_text(files()["style.css"].replace(".chosen", ".picked"))
    assert "order.js: I renamed .chosen to .picked, because style.css did." in demo("visit.html", "what?")
    assert 'toggle("picked")' in files()["order.js"] and '".card.picked"' in files()["order.js"]


@pytest.mark.parametrize(
    ("message", "reply"),
    [
        ("rename .gone to .x", "I have no class .gone"),
        ("rename .card to .menu", "it is taken"),
        ('rename .card to "><script>', "no name for a class"),
        ("make it pop", "I can tell what I changed"),
    ],
)
def test_an_owner_says_why_it_does_nothing(demo, message, reply):
    assert reply in demo("style.css", message)
    assert files() == files(website.SAMPLE)


def test_a_folder_that_is_not_its_own_is_left_alone(demo):
    SITE.mkdir()
    with pytest.raises(SystemExit, match="no run in this store owns it"):
        demo()
    assert files() == {}


def test_with_its_folder_deleted_it_starts_afresh(demo):
    demo()
    SITE.rename("old")
    assert "Rename .card to .tile" in demo()


@pytest.mark.parametrize(
    ("rename", "text"),
    [
        (classes.in_css, '@media (x) { p.@:not(.@), .a-b { top: url(i.a); content: ".a {" } } /* .a {} */'),
        (classes.in_html, """a <p title="class=a >" CLASS='b @'><i data-class="a" class=@> class="a" """),
        (classes.in_script, """a.closest('[x="1.a"] .@'); a.classList.add("b", '@'); a.className = "@ a-b"; f("a")"""),
    ],
)
def test_only_a_class_is_renamed(rename, text):
    def with_name(name):
        return re.sub(r"@(?!media)", name, text)

    assert rename(with_name("a"), {"a": "z"}) == with_name("z")


def test_a_model_understands_a_message_and_is_not_asked_when_nobody_spoke(demo, monkeypatch):
    prompts = play_model(monkeypatch, lambda *_: {"action": "rename", "old": "menu", "new": "tabs", "reason": ""})
    demo("style.css", "The navigation should be called tabs", "--model", "any")
    assert '<nav class="tabs">' in files()["visit.html"] and len(prompts) == 1
    assert "menu, card" in str(prompts[0])


def test_a_name_that_a_model_made_up_changes_nothing_and_the_tour_says_so(demo, monkeypatch):
    play_model(monkeypatch, lambda *_: {"action": "rename", "old": "card", "new": "banner", "reason": ""})
    assert "Nothing was renamed" in demo("--model", "any", code=1)
    assert "banner" not in str(files())


def test_a_model_that_cannot_be_used_leaves_the_owner_stale_until_the_next_time(demo):
    assert "style.css is stale" in demo("style.css", "rename .menu to .tabs", "--model", "no-such-model", code=1)
    demo("index.html", "what?")
    with only_run("runs.db") as (run, _):
        assert run.context["stale"] == {} and '<nav class="tabs">' in files()["index.html"]
