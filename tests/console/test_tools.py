"""Rules about tools, permits and approvals in the console, in Chromium."""

import re

import pytest
from playwright.sync_api import expect

from tests.adapters import flows, frameworks
from tests.adapters.model import call, plan, serving
from tests.console.conftest import button, go
from tests.console.desk import PEOPLE, token
from tests.views import governed
from waystate import Actor, Runtime, ToolRule
from waystate.cli import main
from waystate.console import Console


@pytest.fixture
def rt(site, tmp_path):
    people = {token("ana"): PEOPLE["ana"], token("fay"): Actor.human("fay", ["finance"])}
    with Runtime(tmp_path / "runs.db", governed.workflows) as runtime:
        site.app = Console(runtime, tokens=people)
        yield runtime


def test_a_steps_call_is_shown_with_its_grounds_and_a_cleared_field_is_an_edit(rt, visit):
    rt.start("clerk", {"order": "<b>o1</b>"}, id="k")
    page = visit("inbox", "fay")
    page.get_by_role("link", name="Allow this call of refund?").click()
    for shown in ("Allow this call of refund?", "<b>o1</b>", "refund when arguments.amount > 100", "lookup", "total"):
        expect(page.get_by_role("article")).to_contain_text(shown)
    page.get_by_label("Amount").fill("")
    button(page, "Approve").click()
    expect(page.locator(".remarks .error")).to_have_text("This is required.")
    page.get_by_label("Amount").fill("120")
    page.get_by_label("Note").fill("")
    button(page, "Approve").click()
    expect(page.locator("main")).to_contain_text("k is now completed in done")
    go(page, "run?id=k")
    expect(page.locator("#standing")).to_contain_text("completed in done")
    expect(page.locator(".tone-refused")).to_contain_text(
        "Look the order up first. (Rule: refund after lookup, same order.)"
    )
    expect(page.locator(".is-tool", has_text="ran with")).to_contain_text("approved by fay")
    assert rt.get("k").context["said"] == "paid 120, "


def test_a_permit_is_decided_from_its_run_and_an_untouched_argument_keeps_every_character(rt, visit):
    governed.ask_permit(rt)
    asked = {"order": "o1", "amount": 200, "note": "\n a\r\nb\r\u202e\x07 "}
    rt.permit("c", "refund", asked, "odd")
    page = visit("run?id=c", "fay")
    expect(page.locator("#permits")).to_contain_text("It was allowed, and its outcome is not recorded yet.")
    expect(page.locator(".tone-refused")).to_contain_text("Look the order up first.")
    page.locator("#permits p", has_text="odd").get_by_role("link", name="Decide").click()
    page.get_by_label("Amount").fill("110")
    button(page, "Approve").click()
    expect(page.locator("#done")).to_contain_text("Your decision was taken")
    assert rt.permit("c", "refund", asked, "odd").arguments == asked | {"amount": 110}


def test_a_question_is_found_by_what_its_card_says_of_the_run_that_asks(rt, client):
    rt.start("clerk", {"order": "o1", "customer": "Maya Okafor"}, labels={"team": "eu"})
    ana, searches = client(), ["clerk", "okafor refund", "team=eu", "finance", "team=us", "courier"]
    found = [each for each in searches if "Allow this call" in ana.get("inbox", params={"q": each}).text]
    assert found == searches[:4]


def test_every_page_opens_and_a_workflow_lists_its_tool_rules_as_enforced(rt, client):
    governed.ask_permit(rt)
    rt.start("clerk", {"order": "o1"})
    rt.start("courier", id="s")
    ana, pages = client(), ["inbox"]
    for run in rt.list():
        pages += [f"run?id={run.id}"]
        pages += [f"run?id={run.id}&every=1", f"version?id={run.id}&version={run.version}", f"decide?id={run.id}"]
    assert [page for page in pages if ana.get(page).status_code != 200] == []
    assert "The context" not in ana.get("operate?id=s&verb=resolve&task=2").text
    rules = ana.get("workflow?name=clerk").text
    assert "enforced</span> refund after lookup, same order" in rules and "It has none" not in rules


@pytest.mark.parametrize("name", frameworks.NAMES)
def test_every_view_shows_a_tools_own_result_and_not_its_adapters_envelope(site, client, tmp_path, capsys, name):
    """An edit puts a note for the model into the envelope."""
    framework, store = frameworks.load(name), tmp_path / "other.db"
    with serving() as model:
        agent = framework.agent(model.url, flows.Shop().tools)
        prompt = plan(call("refund", order="A1", amount=120), answer="Done.")
        flow = flows.asking(framework, agent, prompt, ToolRule("refund", by="human", edit="amount"))
        with Runtime(store, [flow]) as rt:
            run = flows.answer(rt, rt.start(flow, id="f"), "approve", {"amount": 80}, PEOPLE["ana"])
            (tool,) = (task for task in run.tasks if task.kind == "tool")
            assert tool.output != "Refunded 80."
            site.show(rt)
            for address in (
                "run?id=f",
                f"task?id=f&task={tool.id}",
                f'value?id=f&of=task&task={tool.id}&path=["output"]',
            ):
                assert re.search(r">\s*Refunded 80\.\s*<", client().get(address).text), address
    for words, shown in ((["history"], ') returned "Refunded 80."'), (["show", "--full"], '-> "Refunded 80."')):
        assert main([*words, "f", "--store", str(store)]) == 0
        assert shown in capsys.readouterr().out
