"""Questions, calls and messages in the console, in Chromium."""

import pytest
from playwright.sync_api import expect

from tests.console.conftest import button, go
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


def test_a_question_is_answered_through_its_form_by_a_person_with_the_role(rt, visit):
    (question,) = rt.start("refund", {"order": "<b>o1</b>"}, id="r").pending
    other = visit(f"decide?id={question}")
    expect(button(other, "Approve")).to_be_disabled()
    expect(other.get_by_role("article")).to_contain_text("This needs the role 'finance'.")

    page = visit("decide?id=r", "fay")
    page.get_by_role("link", name="Decide").click()
    expect(page.get_by_role("heading", name="Refund <b>o1</b>?")).to_be_visible()
    expect(page.get_by_role("definition").first).to_have_text("<b>o1</b>")
    expect(page.get_by_label("Amount")).to_have_value("40")
    page.get_by_label("Amount").fill("35")
    button(page, "Approve").click()
    expect(page.locator(".remarks .error")).to_have_text("Refunds come in tens.")
    page.get_by_label("Amount").fill("30")
    button(page, "Approve").click()
    expect(page.locator("main")).to_contain_text("r is now completed in done")
    go(page, "run?id=r")
    expect(page.locator("#standing")).to_contain_text("completed in done")
    expect(page.locator(".is-question")).to_contain_text("Refund <b>o1</b>? approved by fay")
    expect(page.locator(".is-call .is-call")).to_contain_text("look_up")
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
    ana, pages = client(), ["inbox", "runs", "workflows", "workflow?name=waystate.question"]
    for run in rt.list():
        pages += [f"run?id={run.id}&every=1", f"version?id={run.id}&version={run.version}", f"decide?id={run.id}"]
        pages += [f"run?id={run.id}", f"tasks?id={run.id}", *(f"task?id={run.id}&task={each.id}" for each in run.tasks)]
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
