"""Questions, calls and messages in the console, in Chromium."""

import pytest
from playwright.sync_api import expect

from tests.console.conftest import go
from tests.console.desk import PEOPLE, token
from tests.views import helpdesk
from waystate import Actor, Runtime
from waystate.console import Console


@pytest.fixture
def rt(site, tmp_path):
    people = {token("ana"): PEOPLE["ana"], token("fay"): Actor.human("fay", ["finance"])}
    with Runtime(tmp_path / "runs.db", helpdesk.workflows) as runtime:
        site.app = Console(runtime, tokens=people)
        yield runtime


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def test_a_question_is_answered_through_its_form_by_a_person_with_the_role(rt, visit):
    rt.start("refund", {"order": "<b>o1</b>"}, id="r")
    other = visit("inbox")
    expect(button(other, "Approve")).to_be_disabled()
    expect(other.get_by_role("article")).to_contain_text("This needs the role 'finance'.")

    page = visit("inbox", "fay")
    expect(page.get_by_role("heading", name="Refund <b>o1</b>?")).to_be_visible()
    expect(page.get_by_role("definition")).to_have_text("<b>o1</b>")
    expect(page.get_by_label("Amount")).to_have_value("40")
    page.get_by_label("Amount").fill("35")
    button(page, "Approve").click()
    expect(page.locator("p.error")).to_have_text("Refunds come in tens.")
    page.get_by_label("Amount").fill("30")
    button(page, "Approve").click()
    expect(page.locator("main")).to_contain_text("completed in approved")
    go(page, "run?id=r")
    expect(page.locator("#standing")).to_contain_text("completed in done")
    expect(page.locator("#timeline")).to_contain_text("approved ask_human")
    assert rt.get("r").context["outcome"] == "paid 30"


def test_a_call_is_resolved_with_its_result_alone(rt, visit):
    rt.start("transfer", id="t")
    page = visit("run?id=t")
    page.get_by_role("link", name="Resolve wire").click()
    page.get_by_label("Output").fill("77")
    expect(page.get_by_role("textbox")).to_have_count(1)
    button(page, "Yes, resolve it").click()
    expect(page.locator("#standing")).to_contain_text("completed in done")
    assert rt.get("t").context == {"receipt": 77}


def test_every_page_of_such_runs_opens(rt, client):
    for name in ("escalate", "remind", "checkout", "divide", "chat"):
        rt.start(name, id=name)
    for id, name in (("checkout", "paid"), ("chat", "say"), ("chat", "note"), ("chat", "reopen")):
        rt.send(id, name, {"text": "hi"})
        rt.resume(id)
    ana, pages = client(), ["runs", "workflows", "workflow?name=waystate.question"]
    for run in rt.list():
        pages += [f"run?id={run.id}&every=1", f"version?id={run.id}&version={run.version}", f"decide?id={run.id}"]
        pages += [f"value?id={run.id}&of=task&task={task.id}" for task in run.tasks]
    assert [page for page in pages if ana.get(page).status_code != 200] == []
    assert "sent the message" in ana.get("run?id=chat").text


def test_a_console_without_the_workflow_that_asks_only_reads_the_question(rt, site, client, tmp_path):
    (question,) = rt.start("poll").pending[:1]
    with Runtime(tmp_path / "runs.db", [helpdesk.chat]) as other:
        site.show(other)
        answer = client().press("inbox", f"decide?id={question}", transition="approve", version="0")
    assert answer.status_code == 403 and "only reads runs of" in answer.text
    assert rt.get(question).status == "waiting"
