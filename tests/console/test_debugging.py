"""The work of the engineer on call, in Chromium, on a desktop and on a phone."""

import subprocess
import sys
import threading
import time

import pytest
from playwright.sync_api import expect
from pydantic import BaseModel

from tests.adapters import flows, frameworks
from tests.adapters.model import call, plan, serving
from tests.console import crew, desk, newsroom, oncall
from tests.console.conftest import button, go, link
from tests.console.desk import PEOPLE
from tests.engine.flows import one_step
from tests.services import ROOT
from waystate import Migration, Runtime, Step, Team, ToolRule, Transition, Workflow, current_step
from waystate.llm import ask
from waystate.testing import Clock

DAY = 86400


@pytest.fixture
def clock(monkeypatch):
    """It starts ten days ago."""
    then = time.time() - 10 * DAY
    with monkeypatch.context() as patch:
        patch.setattr(time, "time", lambda: then)
        return Clock()


@pytest.fixture
def rt(site, tmp_path, state_folder, clock):
    desk.service_is_up.clear()
    with Runtime(tmp_path / "runs.db", [*desk.workflows, *newsroom.workflows, *oncall.workflows], clock=clock) as it:
        site.show(it)
        yield it


@pytest.fixture
def model():
    """It stops halfway through each text, until it `may_go_on`."""
    with serving() as server:
        server.may_go_on = threading.Event()
        server.midway = lambda: server.may_go_on.wait(120)
        yield server
        server.may_go_on.set()


def shown(site, tmp_path, *workflows):
    site.show(runtime := Runtime(tmp_path / "other.db", workflows))
    return runtime


@pytest.mark.parametrize("name", frameworks.NAMES)
def test_an_agents_run_reads_as_a_transcript_while_it_streams(site, visit, tmp_path, model, name):
    framework, shop = frameworks.load(name), flows.Shop()
    agent = framework.agent(model.url, shop.tools, options={"prices": flows.PRICES})
    refund = call("refund", order="A1", amount=120)
    prompt = plan(refund, call("lookup", order="A1"), refund, answer="Your refund is on its way.")
    rules = ToolRule("refund", after="lookup"), ToolRule("refund", by="human", edit="amount")
    with shown(site, tmp_path, flows.asking(framework, agent, prompt, *rules, how="streamed")) as rt:
        rt.start("flow", id="f")
        page = visit("run?id=f")
        lines = page.locator("#transcript > ol > .work")
        expect(lines).to_contain_text(
            [
                "asks for refund",
                "Call lookup before refund.",
                "asks for lookup",
                '{"order":"A1","total":150}',
                "asks for refund",
                "approval waiting",
            ]
        )
        link(lines.last, "Decide").click()
        expect(page.locator(".messages")).to_contain_text("total")
        page.get_by_label("Amount").fill("80")
        button(page, "Approve").click()
        link(page.locator("#done"), "f").click()
        expect(page.locator(".tone-running .reply")).to_have_text("Your refund i")
        model.may_go_on.set()
        expect(page.locator("#standing")).to_contain_text("completed")
        expect(page.locator(".reply")).to_have_text(["Your refund is on its way."])
        expect(lines.last).to_contain_text("gpt-4o-mini 1,000 tokens in, 100 out cost 1")
        for said in ("approved by ana", 'ran with{"order":"A1","amount":80}', "gaveRefunded 80."):
            expect(lines.nth(5)).to_contain_text(said)
        expect(page.locator("#usage")).to_have_text("4 model calls 4,000 tokens in, 400 out cost 4")


def test_each_reply_of_ask_is_a_line_with_its_charge(site, screen, tmp_path, model):
    chat = frameworks.load("pydantic_ai").chat(model.url)

    def summarise():
        return ask(current_step(), chat, plan(answer="In short, otters."), prices=(5, 50))

    def write(step):
        step.context["text"] = ask(step, chat, plan(answer="Otters hold hands."), prices=flows.PRICES)
        step.call(summarise)

    with shown(site, tmp_path, one_step(write, workflow=Workflow("flow"))) as rt:
        rt.start("flow", id="f", wait=False)
        page = screen("run?id=f")
        link(page, "Resume").click()
        button(page, "Yes, resume it").click()
        expect(page.locator(".tone-running .reply")).to_have_text("Otters ho")
        model.may_go_on.set()
        expect(page.locator("#standing")).to_contain_text("completed")
        expect(page.locator(".is-model .reply")).to_have_text(["Otters hold hands.", "In short, otters."])
        expect(page.locator(".is-call .is-model")).to_contain_text("1,000 tokens in, 100 out cost 0.01")
        expect(page.locator("#usage")).to_have_text("2 model calls 2,000 tokens in, 200 out cost 1.01")


def test_the_newest_failure_comes_first_with_its_code_and_a_count(rt, screen, clock):
    rt.start("sync", id="oldest", wait=False)
    rt.start("sync", id="earlier")
    rt.start("mailing", {"to": ["a"]}, id="unknown")
    for _ in range(55):
        rt.start("payout")
    clock.advance(10 * DAY - 60)
    rt.resume("oldest")
    page = screen("runs")
    rows = page.locator("tbody tr")
    expect(rows.first).to_contain_text("oldest")
    expect(rows.first).to_contain_text("STEP_FAILED")
    expect(page.locator("#number")).to_have_text("58 runs")
    expect(page.locator("#codes a")).to_have_text(["STEP_FAILED 2", "OUTCOME_UNKNOWN 1"])
    link(page, "STEP_FAILED 2").click()
    expect(rows.locator(".id")).to_have_text(["oldest", "earlier"])
    page.get_by_label("Order").select_option("started")
    button(page, "Filter").click()
    expect(rows.locator(".id")).to_have_text(["earlier", "oldest"])
    page.get_by_label("Moved").select_option("1h")
    button(page, "Filter").click()
    expect(rows.locator(".id")).to_have_text(["oldest"])
    expect(page.locator("#number")).to_have_text("1 run")


def test_each_unknown_outcome_is_resolved_by_its_inputs_with_a_form(rt, screen):
    addresses = [f"u{number}@example.com" for number in range(7)]
    rt.start("mailing", {"to": addresses}, id="m")
    page = screen("run?id=m")
    expect(page.locator("#failures li")).to_contain_text(addresses)
    page.locator("#failures li", has_text="u6@").get_by_role("link", name="Resolve").click()
    expect(page.get_by_role("heading", level=1)).to_have_text("Resolve send (task 8)?")
    expect(page.locator("#inputs")).to_contain_text("u6@example.com")
    expect(page.locator("form .notice")).to_contain_text("resolve task 8")
    page.get_by_label("Sent").fill("1")
    page.get_by_label("Other keys").fill('{"snet": 1}')
    button(page, "Yes, resolve it").click()
    expect(page.get_by_label("Number")).to_have_accessible_description("This is required.")
    page.get_by_label("Number").fill("41")
    button(page, "Yes, resolve it").click()
    expect(page.get_by_role("alert")).to_contain_text("snet")
    page.get_by_label("Other keys").fill("")
    button(page, "Yes, resolve it").click()
    expect(page.locator("#failures li")).to_have_count(6)
    expect(page.locator(".is-task", has_text="u6@")).to_contain_text("resolved by ana")
    run = rt.get("m")
    assert (run.tasks[6].output, run.context) == (oncall.Receipt(number=41), oncall.Mailing(to=addresses, sent=1))


def test_a_run_whose_process_died_says_that_its_work_may_have_had_its_effect(site, screen, tmp_path):
    start = (
        "import sys, waystate, tests.console.oncall as o\n"
        "waystate.Runtime(sys.argv[1], [o.crash]).start('crash', id='c')"
    )
    assert subprocess.run([sys.executable, "-c", start, tmp_path / "other.db"], cwd=ROOT).returncode == 9
    with shown(site, tmp_path, oncall.crash):
        page = screen("run?id=c")
        expect(page.locator("#undriven")).to_contain_text("It had begun charge, which may have had its effect.")
        expect(page.locator("#undriven")).to_contain_text("A resume will not repeat charge")
        link(page, "Resume").click()
        button(page, "Yes, resume it").click()
        expect(page.locator("#failures li")).to_contain_text("charge task 1 unknown")


def test_those_that_need_a_person_are_counted_under_their_new_name_and_without_the_cancelled(site, screen, tmp_path):
    def flow(state, **options):
        made = Workflow("flow", **options)
        made.state(state, to={"sign": Transition("signed", actor="human")})
        made.state("signed", terminal=True)
        return made

    with shown(site, tmp_path, flow("check")) as rt:
        started = [rt.start("flow") for _ in range(3)]
        rt.cancel(started[0].id)
    with shown(site, tmp_path, flow("review", version=2, migrations={1: Migration(states={"check": "review"})})) as rt:
        started = [rt.start("flow") for _ in range(2)]
        rt.cancel(started[0].id)
        page = screen("workflow?name=flow")
        expect(page.locator("#states tbody tr").first.locator("td")).to_have_text(
            ["review 3 still stored as check", "3", "0", "0", "2"]
        )
        link(page, "3 in the inbox").click()
        expect(page.locator("#asks li")).to_have_count(3)


def test_a_tasks_duration_leaves_out_the_time_that_it_lay_failed(site, screen, tmp_path, clock):
    flow = Workflow("flow")

    @flow.task()
    def slow(step):
        clock.advance(20)
        if step.attempt == 1:
            raise ConnectionError("Not now.")

    one_step(lambda step: step.spawn(slow) and None, workflow=flow)
    with Runtime(tmp_path / "other.db", [flow], clock=clock) as rt:
        site.show(rt)
        for id in ("retried", "resolved"):
            rt.start("flow", id=id)
        clock.advance(3 * DAY)
        rt.retry("retried")
        rt.resolve("resolved", "2")
        page = screen("run?id=retried")
        for id, took in (("retried", "40 s"), ("resolved", "20 s")):
            go(page, f"run?id={id}")
            expect(page.locator("#task-2 td").last).to_have_text(took)
            expect(page.locator(".is-task .when")).to_contain_text(took)


def test_a_change_deep_in_a_long_text_shows_its_words(rt, screen):
    rt.start("article", {"draft": newsroom.DRAFT * 20}, id="a")
    text = newsroom.DRAFT * 19 + newsroom.DRAFT.replace("several hours", "most of the morning")
    version = rt.submit("a", "publish", {"text": text}, actor=PEOPLE["ben"]).version
    page = screen(f"version?id=a&version={version}")
    expect(page.locator(".words del")).to_have_text("several hours")
    expect(page.locator(".words ins")).to_have_text("most of the morning")
    assert len(page.locator(".words").inner_text()) < 500


def test_a_large_graph_is_a_few_boxes_that_open_and_earlier_states_keep_their_tasks(rt, screen):
    rt.start("pipeline", {"pages": 100, "broken": 70}, id="p")
    page = screen("run?id=p")
    boxes = page.locator("#tasks .node")
    expect(boxes).to_contain_text(["fetch: 1 of 100 tasks failed", "parse: 1 of 100 tasks skipped", "index"])
    assert boxes.first.locator("text").first.bounding_box()["height"] >= 12
    boxes.first.click()
    expect(page.locator("#tasks")).to_contain_text("1 to 50 of 100 tasks")
    link(page, "1 failed").click()
    link(page.locator("#tasks table"), "fetch").click()
    expect(page.locator("#error")).to_contain_text("Page 70 is gone.")
    expect(page.get_by_label("Is waited for by")).to_contain_text("parse")
    link(page, "Resolve").click()
    page.get_by_label("Output").fill("70")
    button(page, "Yes, resolve it").click()
    expect(page.locator("#standing")).to_contain_text("completed")

    link(page, "Tasks").click()
    expect(page.locator("#tasks tr")).to_contain_text(["cover"])
    link(page, "1. crawl 201 tasks").click()
    boxes.last.click()
    expect(page.locator("#output")).to_contain_text("100")
    page.locator("#inputs").get_by_text("100 items").click()
    link(page, "90 more items").click()
    expect(page.locator("#value")).to_contain_text("page 10")


def test_a_fork_in_a_state_with_a_stop_is_resumed_and_linked_with_its_source(rt, screen):
    rt.start("stoppable", id="source")
    page = screen("version?id=source&version=0")
    link(page, "Fork from here").click()
    button(page, "Yes, fork it").click()
    expect(button(page, "Stop")).to_be_visible()
    link(page, "Resume").click()
    button(page, "Yes, resume it").click()
    expect(page.locator("#standing")).to_contain_text("completed in done")
    fork = page.get_by_role("heading", level=1).inner_text()
    link(page.get_by_label("Breadcrumb"), "source").click()
    link(page.locator("#forks"), fork).click()
    expect(page.get_by_label("Breadcrumb")).to_contain_text("fork of source at version 0")


def test_an_overdue_timer_says_that_no_worker_is_running(rt, screen, clock):
    rt.start("refund", {"customer": "Maya"}, id="late")
    clock.advance(10 * DAY)
    rt.start("refund", {"customer": "Noor"}, id="in time")
    page = screen("run?id=in+time")
    expect(page.locator("main")).not_to_contain_text("worker")
    go(page, "decide?id=late")
    expect(page.get_by_role("article")).to_contain_text("no worker is running")
    go(page, "run?id=late")
    expect(page.locator("#undriven")).to_contain_text("No worker is running. The time for lapse came 7 d ago.")
    link(page, "Resume").click()
    button(page, "Yes, resume it").click()
    expect(page.locator("#standing")).to_contain_text("completed in declined")


def test_an_owners_page_says_what_a_message_changed_and_what_it_left_alone(site, screen, tmp_path):
    with shown(site, tmp_path, *crew.workflows) as rt:
        crew.populate(rt)
        rt.submit("site", "add", {"item": "robots.txt", "content": "Allow"})
        page = screen("owner?id=site&name=theme.css")
        page.get_by_label("Tell its owner something").fill("Make it green")
        button(page, "Tell").click()
        expect(page.locator("#effect ins")).to_have_text("/* Make it green */")
        expect(page.locator("#effect del")).to_have_text("/* Make it blue */")
        expect(page.locator("#effect > p")).to_have_text(
            [
                "Changed: theme.css",
                "Ran, and changed nothing: index.html",
                "Stale: about.html",
                "Left alone: robots.txt",
            ]
        )
        expect(page.get_by_label("Tell its owner something")).to_have_value("")
        page.get_by_role("link", name="add robots.txt").click()
        expect(page.locator("#changed")).to_have_text("Changed: robots.txt")
        rt.submit("site", "rename", {"item": "robots.txt", "to": "humans.txt"})
        go(page, "owner?id=site&name=humans.txt")
        expect(page.locator("#changed, #renamed")).to_have_text(
            ["Changed: humans.txt", "Renamed: robots.txt to humans.txt"]
        )
        expect(page.locator(".change")).to_have_count(0)


def test_the_page_of_an_agent_with_items_names_the_one_that_changed(site, screen, tmp_path):
    team = Team("planning")

    @team.agent(each="input.tickets")
    def estimate(step: Step, item: str) -> int:
        return len(item)

    with shown(site, tmp_path, team) as rt:
        rt.start(team, {"tickets": {"a": "Fix", "b": "Add"}}, id="t")
        rt.submit("t", "update", {"input": {"tickets": {"a": "Fix", "b": "Add more"}}})
        expect(screen("owner?id=t&name=estimate").locator(".change")).to_have_text("estimate.b 3 8")


def test_an_agents_page_says_what_a_recompile_changed(site, screen, tmp_path):
    class Count(BaseModel):
        number: int

    team, numbers = Team("counting", input=crew.Brief), iter(range(1, 9))

    @team.agent()
    def counter(step: Step, input: crew.Brief) -> Count:
        return Count(number=next(numbers))

    @team.agent()
    def signer(step: Step, counter: Count) -> bool:
        return counter.number > 0

    @team.agent()
    def bystander(step: Step, input: crew.Brief) -> str:
        return input.topic

    with shown(site, tmp_path, team) as rt:
        rt.start(team, {"topic": "otters"}, id="t")
        page = screen("owner?id=t&name=counter")
        button(page, "Recompile").click()
        expect(page.locator("#effect > p")).to_have_text(
            ["Changed: counter", "Ran, and changed nothing: signer", "Left alone: bystander"]
        )
        expect(page.locator(".change")).to_have_text("counter.number 1 2")
