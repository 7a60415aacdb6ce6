"""The console as people use it, in Chromium. Each test also checks that the browser's console stays clean."""

from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread
from urllib.parse import urlencode

import pytest
from playwright.sync_api import expect
from pydantic import create_model
from starlette.applications import Starlette
from starlette.routing import Mount

from tests.console import crew, desk
from tests.console.conftest import button, go, link
from tests.console.desk import PEOPLE
from waystate import Actor, Refused, Runtime, Transition, Workflow


def test_a_bad_form_comes_back_with_its_values_and_the_fields_error(rt, visit):
    rt.start("refund", {"customer": "Maya"}, id="r")
    page = visit("decide?id=r")
    page.get_by_label("Method").select_option("voucher")
    for typed, error in (
        ("12,50", "Enter a number, such as 12.5. At most 500."),
        ("900", "Enter at most 500. At most 500."),
    ):
        page.get_by_label("Amount").fill(typed)
        button(page, "Approve").click()
        expect(page.get_by_label("Amount")).to_have_accessible_description(error)
        expect(page.get_by_label("Amount")).to_have_value(typed)
        expect(page.get_by_label("Amount")).to_be_focused()
        expect(page.get_by_label("Method")).to_have_value("voucher")
    assert rt.get("r").state == "review"
    page.get_by_label("Amount").fill("90")
    page.keyboard.press("Enter")
    expect(page.locator("main")).to_contain_text("completed in paid")


def test_a_click_that_was_meant_for_stop_does_not_answer_the_next_question(site, visit, tmp_path):
    draft = Workflow("draft")
    stop = Transition("end", actor="human", interrupts=True)
    draft.step(name="write", to={"written": "review", "stop": stop})(lambda step: None)
    draft.state("review", to={"approve": Transition("end", actor="human")})
    draft.state("end", terminal=True)
    with Runtime(tmp_path / "draft.db", [draft]) as rt:
        site.show(rt)
        rt.start(draft, id="d", wait=False)
        page = visit("decide?id=d")
        expect(button(page, "Stop")).to_be_visible()
        page.evaluate(
            """() => new MutationObserver((_, self) => {
                const { x, y } = document.querySelector("article .go button").getBoundingClientRect();
                window.hit = document.elementFromPoint(x + 9, y + 9).tagName;
                self.disconnect();
            }).observe(document.querySelector("article"), { attributeFilter: ["data-held"] })"""
        )
        rt.resume("d")
        expect(page.locator("article .go button")).to_have_text("Approve")
        assert page.evaluate("hit") != "BUTTON"
        button(page, "Approve").click()
        expect(page.locator("main")).to_contain_text("completed in end")


def test_the_list_is_filtered_and_live(rt, visit):
    rt.start("payout", id="ours", labels={"team": "a"})
    rt.start("payout", id="theirs", labels={"team": "b"})
    page = visit("runs")
    page.get_by_label("Label").fill("team=a")
    button(page, "Filter").click()
    rows = page.locator("tbody tr")
    expect(rows).to_have_count(1)
    page.get_by_label("Id starts with").fill("being typed")
    rt.cancel("ours")
    rt.start("payout", id="new", labels={"team": "a"})
    expect(rows).to_contain_text(["new", "cancelled"])
    expect(page.get_by_label("Id starts with")).to_have_value("being typed")


def test_output_is_shown_as_it_arrives(rt, visit):
    rt.start("writer", id="w")
    page = visit("run?id=w")
    button(page, "Write").click()
    expect(page.locator(".reply")).to_have_text("Once upon")
    expect(page.locator("#path .node.current")).to_have_text("write")
    desk.may_finish.set()
    expect(page.locator(".reply")).to_have_text("Once upon a time")
    expect(page.locator("#standing")).to_contain_text("completed in done")
    expect(page.locator("#path .node.current")).to_have_text("done")


def test_a_run_shows_its_path_tasks_refusals_spend_and_kin(rt, visit):
    (child,) = rt.start("batch", {"customers": ["Maya"]}, id="b").pending
    with pytest.raises(Refused):
        rt.submit(child, "approve", {"amount": 1}, actor=Actor.agent("bot"))
    page = visit("run?id=b")
    expect(page.locator(".is-child")).to_contain_text("was refused approve")
    page.locator("#children").get_by_role("link", name=child).click()
    expect(page.get_by_label("Breadcrumb")).to_contain_text("child of b")
    expect(page.locator("#path .node.taken")).to_have_text(["assess", "review"])
    expect(page.locator("#path .edge.taken")).to_have_count(1)
    for card in (page.locator("#path"), page.locator("#tasks")):
        link(card, "Enlarge").click()
        assert card.locator("figure").bounding_box()["width"] == page.viewport_size["width"]
        link(page, "Close").click()
    expect(page.locator("#tasks .node.status-completed")).to_have_count(3)
    expect(page.locator("#tasks .bar rect")).to_have_count(3)
    expect(page.locator("#transcript li").last).to_contain_text("bot agent was refused approve")
    expect(page.locator("#transcript li").last).to_contain_text("ACTOR_MISMATCH")
    expect(page.locator("#limits")).to_contain_text("0.08 of 0.5")
    page.locator("#tasks table").get_by_role("link", name="score").click()
    expect(page.locator("#inputs")).to_contain_text("past refunds")


def test_time_travel_shows_a_version_and_its_change_and_forks_from_it(rt, visit):
    waiting = rt.start("refund", {"customer": "Maya", "amount": 120}, id="r")
    rt.submit("r", "approve", {"amount": 75}, actor=PEOPLE["ben"])
    page = visit("run?id=r")
    expect(page.locator("#transcript li", has_text="approve")).to_have_count(1)
    link(page, "Time travel").click()
    expect(page.locator("#changes")).to_contain_text("ben human, finance took approve")
    expect(page.locator("del")).to_have_text("120.0")
    expect(page.locator("ins")).to_have_text("75.0")
    link(page, "← Earlier").click()
    expect(page.locator("#context")).to_contain_text("120.0")
    expect(page.locator("#path .node.current")).to_have_text("review")
    link(page, "Fork from here").click()
    assert len(rt.list()) == 1
    button(page, "Yes, fork it").click()
    expect(page.locator("#transcript")).to_contain_text(f"forked this run from version {waiting.version} of r")
    page.get_by_label("Reason").fill("On reflection")
    button(page, "Reject").click()
    expect(page.locator("#standing")).to_contain_text("completed in declined")
    assert [(run.state, run.context.amount) for run in rt.list()] == [("paid", 75), ("declined", 120)]


def test_an_operator_retries_resolves_and_cancels_each_after_a_confirmation(rt, visit):
    for id in ("retried", "resolved", "cancelled"):
        rt.start("sync", id=id)
    page = visit("run?id=resolved")
    page.locator("#error").get_by_text("Traceback", exact=True).click()
    expect(page.locator("#error pre")).to_contain_text("raise ConnectionError")
    link(page, "Resolve fetch").click()
    page.get_by_label("Output").fill("many")
    button(page, "Yes, resolve it").click()
    expect(page.locator(".remarks .error")).to_have_text("Enter a whole number.")
    page.get_by_label("Output").fill("7")
    button(page, "Yes, resolve it").click()
    expect(page.locator("#standing")).to_contain_text("completed")
    assert rt.get("resolved").context == {"rows": 7}

    desk.service_is_up.set()
    for id, opener, verb, status in (
        ("retried", "Retry", "retry", "completed"),
        ("cancelled", "Cancel run", "cancel", "cancelled"),
    ):
        go(page, f"run?id={id}")
        link(page, opener).click()
        assert rt.get(id).status == "failed"
        button(page, f"Yes, {verb} it").click()
        expect(page.locator("#standing")).to_contain_text(status)
        expect(page.locator("#transcript")).to_contain_text(f"ana human, operator {id} the run")


def test_markup_stays_text_on_every_page(site, visit, tmp_path):
    markup = """</textarea></title>"'><img src=x onerror=alert(1)>&amp;{{ 1 }}/../#?"""
    odd = Workflow(markup)

    def explode(step):
        step.emit(markup)
        raise ValueError(markup)

    broken = odd.task()(explode)
    schema = create_model("Said", words=(str, markup))
    odd.state(markup, goal=markup, to={markup: Transition("work", actor="human", input=schema)})
    odd.step(to="end", name="work")(lambda step: step.spawn(broken, name=markup, description=markup) and None)
    odd.state("end", terminal=True)
    with Runtime(tmp_path / "odd.db", [odd]) as rt:
        site.show(rt)
        rt.start(odd, {markup: [markup]}, id=markup, labels={markup: markup}, actor=Actor.agent(markup))
        page, id = visit("inbox"), urlencode({"id": markup})

        def check(*places):
            for place in places:
                expect(page.locator(place).first).to_contain_text(markup[:29])
            assert page.locator("main :is(img, script, [onerror])").count() == 0

        check(".what", ".gist", ".where")
        page.locator(".what").click()
        check("h2", ".tag", "dt", "dd", ".go button")
        expect(page.get_by_label("Words")).to_have_value(markup)
        page.locator(".go button").click()
        expect(page.locator("main")).to_contain_text("failed in work")
        for address, *places in (
            (f"run?{id}", "h1", "#error", "#error pre", ".reply", "#tasks", "#transcript", "#context"),
            (f"run?{id}&every=1", "#timeline"),
            (f"tasks?{id}", "#tasks"),
            (f"task?{id}&task=2", "h1", "#error"),
            (f"version?{id}&version=1", "#changes", "#context"),
            (f"value?{id}", "#value"),
            (f"operate?{id}&verb=retry", ".notice"),
            ("runs", "td", "td .tag"),
            ("workflows", "td"),
            (f"workflow?{urlencode({'name': markup})}", "h1", "#states"),
        ):
            go(page, address)
            check(*places)
        assert "".join(page.locator("svg .state").first.locator("text").all_text_contents()).startswith(markup[:25])
        go(page, f"run?{id}x")
        expect(page.locator("main")).to_contain_text("<img src=x")


def test_nothing_is_shown_without_the_secret(rt, visit):
    rt.start("refund", {"customer": "Maya"}, id="r")
    page = visit("run?id=r", None)
    assert "Maya" not in page.content()
    page.get_by_label("Token").fill(desk.token("nobody"))
    button(page, "Sign in").click()
    expect(page.get_by_role("alert")).to_have_text("This token does not open the console.")
    page.get_by_label("Token").fill(desk.token("ana"))
    button(page, "Sign in").click()
    expect(page.locator("#context")).to_contain_text("Maya")
    assert page.evaluate("document.cookie") == ""
    button(page, "Sign out").click()
    expect(page.get_by_label("Token")).to_be_visible()
    assert go(page, "run?id=r").status == 401


def test_a_page_on_another_port_gets_neither_the_session_nor_its_folder(site, visit):
    heard = []

    class Preview(BaseHTTPRequestHandler):
        def do_GET(self):
            heard.append(str(self.headers))
            self.send_response(200)
            self.send_header("content-type", "text/html")
            self.end_headers()

    page = visit("runs")
    (cookie,) = page.context.cookies()
    with ThreadingHTTPServer(("127.0.0.1", 0), Preview) as server:
        Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        other = page.context.new_page()
        for path in ("", "runs", "~/runs"):
            other.goto(f"http://127.0.0.1:{server.server_port}/{path}")
        server.shutdown()
    assert len(heard) >= 3
    assert not any(cookie["value"] in each or cookie["path"] in each for each in heard)
    assert page.reload().status == 200


def test_the_inbox_works_on_a_phone_under_a_prefix_and_in_the_dark(rt, site, visit):
    site.app = Starlette(routes=[Mount("/ops/console", site.app)])
    rt.start("refund", {"customer": "M" * 300}, id="r" * 100, labels={"a" * 100: "b" * 100})
    phone = {"viewport": {"width": 360, "height": 700}, "has_touch": True, "color_scheme": "dark"}
    page = visit("ops/console", **phone)
    (cookie,) = page.context.cookies()
    assert cookie["path"].startswith("/ops/console/~")
    assert page.url == f"{site.url[:-1]}{cookie['path']}/inbox"
    expect(page.locator("body")).to_have_css("background-color", "rgb(16, 19, 24)")
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    page.locator(".what").tap()
    assert button(page, "Approve").bounding_box()["height"] >= 44
    page.get_by_label("Amount").fill("5")
    button(page, "Approve").tap()
    expect(page.locator("main")).to_contain_text("completed in paid")
    go(page, f"run?id={'r' * 100}")
    assert page.evaluate("document.documentElement.scrollWidth") == 360


def test_a_decision_takes_only_the_keyboard(rt, visit):
    rt.start("payout", id="p")
    page = visit("inbox", "ben")
    for last, presses in ((page.get_by_role("link", name="Waiting in sign"), 5), (button(page, "Sign"), 4)):
        for key in ("Tab", "Enter", *["Tab"] * presses):
            page.keyboard.press(key)
        expect(last).to_be_focused()
        with page.expect_navigation():
            page.keyboard.press("Enter")
    expect(page.locator("main")).to_contain_text("completed in signed")


def test_it_serves_postgresql(site, visit, postgres_url):
    with Runtime(postgres_url, desk.workflows) as rt:
        site.show(rt)
        rt.start("refund", {"customer": "Ma\0ya"}, id="r", labels={"team": "a"})
        page = visit("runs?q=r&label=team=a&workflow=refund&status=waiting&state=review")
        link(page, "r").click()
        expect(page.locator("#context")).to_contain_text("Ma\\x00ya")
        page.get_by_label("Amount").fill("5")
        button(page, "Approve").click()
        expect(page.locator("#standing")).to_contain_text("completed in paid")
        link(page, "refund").click()
        expect(page.locator("#rules")).to_contain_text("proved Every path to 'paid' passes 'approve', taken by a human")
        expect(page.locator("#states tr", has_text="paid")).to_have_text("paid 0 0 1 0", use_inner_text=True)
        rt.start("refund", {"customer": "Zoë"}, id="z")
        go(page, "inbox?q=ZOË&mine=1&workflow=refund")
        expect(page.locator("#asks li")).to_have_count(1)
        assert go(page, "run?id=%00").status == 404


def test_a_workspace_and_a_team_show_their_owners_and_take_a_word(site, visit, tmp_path):
    with Runtime(tmp_path / "crew.db", crew.workflows) as rt:
        site.show(rt)
        crew.populate(rt)
        page = visit("run?id=site")
        expect(page.locator("#owners .edge")).to_have_count(2)
        expect(page.locator("#owners .node.status-stale")).to_contain_text("about.html")
        expect(page.locator("#owners tr").first).to_contain_text("It has no heading.")
        link(page.locator("#owners table"), "theme.css").click()
        said = page.locator(".conversation li")
        expect(said).to_contain_text(["Make it blue", "Done: Make it blue"])

        page.get_by_label("Tell its owner something").fill("<b>Bolder</b>")
        rt.submit("site", "tell", {"item": "theme.css", "message": "Meanwhile"})
        expect(said).to_have_count(4)
        button(page, "Tell").click()
        expect(said.last).to_contain_text("Done: <b>Bolder</b>")
        expect(page.locator("#content")).to_contain_text("/* <b>Bolder</b> */")

        go(page, "run?id=report")
        expect(page.locator("#owners .node.status-stale")).to_contain_text("reporter")
        link(page.locator("#owners table"), "analyst").click()
        expect(page.locator("#output")).to_contain_text("All about otters")
        page.get_by_label("should run again").fill("New prompt")
        with page.expect_navigation():
            button(page, "Recompile").click()
        assert [each.reason for each in rt.resume("report").context.recompile_history] == ["New prompt"]
