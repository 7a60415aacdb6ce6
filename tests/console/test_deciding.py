"""A day's work of the person who approves, in Chromium, on a desktop and on a phone."""

import pytest
from playwright.sync_api import expect

from tests.console import desk, newsroom
from tests.console.conftest import button, go, link, taken
from tests.console.desk import PEOPLE, token
from tests.console.newsroom import DRAFT
from waystate import Runtime, load


@pytest.fixture
def rt(site, tmp_path, state_folder):
    newsroom.bank_may_answer.clear()
    newsroom.bank_is_down.clear()
    (tmp_path / "claim.yaml").write_text(newsroom.YAML)
    with Runtime(tmp_path / "runs.db", [*desk.workflows, *newsroom.workflows, *load(tmp_path / "claim.yaml")]) as it:
        site.show(it)
        yield it
        newsroom.bank_may_answer.set()


def field(page, label):
    return page.get_by_label(label, exact=True)


def test_a_reason_stays_with_its_run_through_reload_and_back(rt, screen):
    for name in ("Maya", "Noor"):
        rt.start("refund", {"customer": name}, id=name)
    page = screen("inbox")
    page.get_by_role("link", name="Maya").click()
    field(page, "Reason").fill("Maya broke it")
    page.reload()
    expect(field(page, "Reason")).to_have_value("Maya broke it")
    button(page, "Reject").click()
    expect(page.get_by_role("article")).to_contain_text("Noor")
    expect(field(page, "Reason")).to_have_value("")
    field(page, "Amount").fill("17")

    page.go_back()
    expect(page.locator("main")).to_contain_text("ana human, operator took reject")
    expect(page.locator("main :is(textarea, #unsent:visible)")).to_have_count(0)
    page.go_back()
    page.get_by_role("link", name="Noor").click()
    expect(field(page, "Amount")).to_have_value("17")
    expect(field(page, "Reason")).to_have_value("")
    assert (taken(rt, "Maya"), taken(rt, "Noor")) == ([("ana", "reject", {"reason": "Maya broke it"})], [])


def test_the_fields_of_one_run_are_refused_for_another(rt, client):
    version = [rt.start("refund", {"customer": name}, id=name).version for name in ("Maya", "Noor")][-1]
    typed = {".reason": "Maya broke it"}
    answer = client().press("decide?id=Maya", "decide?id=Noor", transition="reject", version=version, **typed)
    assert (answer.status_code, "has no field" in answer.text, taken(rt, "Noor")) == (422, True, [])


def test_a_yaml_runs_input_comes_first_and_its_prefill_fills_the_form(rt, screen):
    for name, amount in (("Maya", 20), ("Noor", 480), ("Omar", 900)):
        rt.start("claim", {"customer": name, "amount": amount}, id=name)
    page = screen("inbox")
    expect(page.locator(".gist")).to_contain_text(["amount 20", "amount 480", "amount 900"])
    page.get_by_role("link", name="Noor").click()
    expect(page.locator(".ground").first).to_have_text("Input customer Noor amount 480", use_inner_text=True)
    expect(field(page, "Amount")).to_have_value("480")
    button(page, "Pay").click()
    expect(page.get_by_role("article")).to_contain_text("900")
    assert taken(rt, "Noor") == [("ana", "pay", {"amount": 480})]
    go(page, "run?id=Noor")
    expect(page.locator("#input")).to_contain_text("480")


def test_the_newest_messages_follow_what_is_decided(rt, screen):
    messages = [{"role": "user", "content": f"Message {number}"} for number in range(60)]
    rt.start("payout", {"messages": [*messages, {"role": "tool", "content": "Paid", "to": "Eve"}], "sum": 9}, id="p")
    page = screen("decide?id=p")
    expect(page.locator(".ground")).to_contain_text(["sum9", "Newest messages"])
    expect(page.locator(".conversation li")).to_contain_text(["Message 57", "Message 58", "Message 59", '"to":"Eve"'])
    link(page, "57 earlier messages").click()
    expect(page.locator("#value")).to_contain_text("Message 56")


def test_the_inbox_is_searched_and_filtered_and_the_next_item_follows_within_that(rt, screen):
    for number in range(30):
        rt.start("claim", {"customer": f"Customer {number}", "amount": number}, labels={"team": "red"})
    for id in ("first", "second", "third"):
        rt.start("refund", {"customer": "Zoë Åberg", "complaint": f"The {id} kettle leaks."}, id=id)
    rt.start("payout", {"to": "Zoë Åberg"}, id="finance only")
    page, rows = screen("inbox"), "#asks li"
    expect(page.locator("#number")).to_contain_text("34 waiting")
    field(page, "Search").fill("åberg ZOË")
    page.keyboard.press("Enter")
    expect(page.locator(rows)).to_contain_text(["first", "second", "third", "for finance"])
    field(page, "Mine").check()
    button(page, "Search").click()
    expect(page.locator(rows)).to_have_count(3)

    page.get_by_role("link", name="second kettle").click()
    for following in ("third kettle", "first kettle", "Nothing that waits matches."):
        field(page, "Amount").fill("5")
        button(page, "Approve").click()
        expect(page.locator("main")).to_contain_text(following)
        expect(page.locator("#done")).to_contain_text("Your decision was taken: Approve.")
    field(page, "Search").fill("")
    field(page, "Mine").uncheck()
    field(page, "Workflow").select_option("payout")
    button(page, "Search").click()
    expect(page.locator(rows)).to_contain_text(["Zoë Åberg"])
    expect(page.locator(rows)).to_have_count(1)


def test_a_second_click_does_not_decide_the_next_item(rt, visit):
    for name in ("Maya", "Noor"):
        rt.start("claim", {"customer": name, "amount": 5}, id=name)
    page = visit("decide?id=Maya")
    page.add_init_script("addEventListener('DOMContentLoaded', () => document.querySelector('.go button').click())")
    button(page, "Pay").click()
    expect(page.get_by_role("article")).to_contain_text("Noor")
    expect(button(page, "Pay")).to_be_enabled()
    assert taken(rt, "Noor") == []


def test_one_corrected_sentence_leaves_the_rest_of_a_long_draft(rt, screen):
    rt.start("article", {"draft": DRAFT}, id="a")
    page = screen("decide?id=a")
    expect(page.locator(".ground").get_by_text("**wrapped in kelp**")).to_be_visible()
    page.get_by_text("Preview as Markdown").click()
    expect(page.locator(".ground").get_by_role("heading", name="Why otters hold hands")).to_be_visible()
    expect(page.locator(".ground strong")).to_have_text("wrapped in kelp")
    text, card = field(page, "Text"), page.get_by_role("article")
    expect(text).to_have_value(DRAFT)
    assert text.bounding_box()["width"] > 0.9 * card.bounding_box()["width"]

    text.fill(corrected := DRAFT.replace("3,000", "2,960"))
    expect(page.locator(".preview del")).to_have_text("3,000")
    expect(page.locator(".preview ins")).to_have_text("2,960")
    page.get_by_text("Preview", exact=True).click()
    expect(page.locator(".preview .markdown")).to_contain_text("about 2,960 live")
    button(page, "Publish").click()
    expect(page.locator("#done")).to_contain_text("completed in published")
    assert rt.get("a").context["draft"] == corrected


def test_a_draft_that_comes_back_shows_what_changed_and_is_not_overwritten_by_the_old_one(rt, screen):
    rt.start("article", {"draft": DRAFT}, id="a")
    late = screen("decide?id=a", java_script_enabled=False)
    field(late, "Reason").fill("Check the numbers")
    rt.submit("a", "send_back", {"reason": "Too vague"}, actor=PEOPLE["ben"])
    rt.submit("a", "write", {"text": (second := DRAFT.replace("California", "Monterey"))})
    button(late, "Send back").click()
    expect(late.get_by_role("alert")).to_contain_text("ben human, finance took send_back")
    expect(field(late, "Text")).to_have_value(second)
    expect(field(late, "Reason")).to_have_value("Check the numbers")

    link(late, "See what changed since ben took send_back").click()
    expect(late.locator("#changes del")).to_have_text("California")
    expect(late.locator("#changes ins")).to_have_text("Monterey")


def test_objects_lists_dates_and_numbers_have_fields_and_all_their_errors_come_at_once(rt, screen):
    rt.start("order", {"items": [{"sku": "TEA", "count": 2}, {"sku": "CUP", "count": 6}]}, id="o")
    page = screen("decide?id=o", timezone_id="Asia/Kolkata")
    button(page, "Remove Items 1").click()
    expect(field(page, "Sku").first).to_have_value("CUP")
    button(page, "Add to Items").click()
    expect(field(page, "Sku").nth(1)).to_be_focused()
    page.keyboard.type("POT")
    typed = {"Postcode": "12", "Reference": "77", "Courier optional": '{"stret": "Elm", "postcode": "1234"}'}
    for label, text in (typed | {"Collect At optional": "2030-07-01T09:30"}).items():
        field(page, label).fill(text)
    field(page, "Count").nth(1).fill("1,5")
    field(page, "insured").check()
    page.reload()
    expect(field(page, "Sku").nth(1)).to_have_value("POT")
    button(page, "Ship").click()
    expect(page.locator(".remarks:has(.error)")).to_have_text(
        [
            "This is required.",
            "This is not in the right form. Four digits.",
            "Enter a whole number. More than 0, at most 99.",
            "This is required.",
            "There is no field 'stret'. Did you mean 'street'? As JSON.",
            "Our references begin with R-.",
        ]
    )

    typed = {"Street": "Elm", "Postcode": "1234", "Ship On": "2030-06-30", "Courier optional": "7", "Reference": "R-7"}
    for label, text in typed.items():
        field(page, label).fill(text)
    field(page, "Count").nth(1).fill("1")
    button(page, "Ship").click()
    expect(page.locator("#done")).to_contain_text("completed in shipped")
    assert taken(rt, "o")[0][2] == {
        "address": {"street": "Elm", "postcode": "1234"},
        "items": [{"sku": "CUP", "count": 6}, {"sku": "POT", "count": 1}],
        "ship_on": "2030-06-30",
        "collect_at": "2030-07-01T09:30:00+05:30",
        "extras": ["insured"],
        "courier": 7,
        "reference": "R-7",
    }


def test_a_time_keeps_its_zone_through_a_reload_and_a_correction(rt, visit):
    rt.start("order", {"items": []}, id="o")
    page = visit("decide?id=o", timezone_id="Asia/Kolkata")
    time, zone = field(page, "Collect At optional"), field(page, "Time zone")
    time.fill("2030-07-01T09:00")
    page.reload()
    expect(zone).to_have_value("+05:30")
    time.fill("")
    zone.select_option("-05:00")
    with page.expect_navigation():
        button(page, "Ship").click()
    time.fill("2030-07-01T09:30")
    page.reload()
    time.fill("2030-07-01T10:00")
    expect(zone).to_have_value("-05:00")


def test_text_typed_for_an_earlier_version_stays_until_it_is_discarded(rt, visit):
    rt.start("article", {"draft": DRAFT}, id="a")
    page = visit("decide?id=a")
    field(page, "Text").fill("My edit.")
    rt.submit("a", "send_back", {"reason": "Too vague"}, actor=PEOPLE["ben"])
    rt.submit("a", "write", {"text": "Another draft."})
    page.reload()
    field(page, "Reason").fill("h")
    page.reload()
    expect(page.locator("#unsent pre")).to_have_text(["My edit."])
    button(page, "Discard").click()
    page.reload()
    expect(field(page, "Reason")).to_have_value("h")
    expect(page.locator("#unsent")).to_be_hidden()


def test_a_list_grows_without_the_script(rt, visit):
    rt.start("order", {"items": [{"sku": "TEA", "count": 2}]}, id="o")
    page = visit("decide?id=o", java_script_enabled=False)
    field(page, "Street").fill("Elm")
    button(page, "Add to Items").click()
    expect(field(page, "Sku")).to_have_count(2)
    expect(field(page, "Street")).to_have_value("Elm")
    expect(page.locator(".error")).to_have_count(0)


def test_a_date_that_is_half_typed_is_not_sent_as_empty(rt, visit):
    rt.start("order", {"items": []}, id="o")
    page = visit("decide?id=o")
    field(page, "Collect At optional").press_sequentially("07")
    button(page, "Ship").click()
    expect(field(page, "Collect At optional")).to_be_focused()
    expect(page.locator("[data-posted]")).to_have_count(0)


@pytest.mark.parametrize("has_script", [True, False])
def test_typed_work_outlives_its_session(rt, screen, has_script):
    rt.start("article", {"draft": DRAFT}, id="a")
    page = screen("decide?id=a", java_script_enabled=has_script)
    field(page, "Text").fill(longer := DRAFT * 10)
    other = page.context.new_page()
    other.goto(page.url)
    button(other, "Sign out").click()
    expect(other.get_by_label("Token")).to_be_visible()
    page.bring_to_front()
    button(page, "Publish").click()
    expect(page.get_by_role("alert")).to_contain_text("Your session has ended")
    for secret in (token("nobody"), token("ana")):
        page.get_by_label("Token").fill(secret)
        with page.expect_navigation():
            button(page, "Sign in").click()
    expect(field(page, "Text")).to_have_value(longer)
    assert taken(rt, "a") == []
    button(page, "Publish").click()
    expect(page.locator("#done")).to_contain_text("Your decision was taken")
    assert rt.get("a").context["draft"] == longer


def test_a_slow_action_that_fails_says_so_and_gives_the_text_back(rt, screen):
    rt.start("transfer", id="t")
    rt.start("refund", {"customer": "Noor"})
    newsroom.bank_is_down.set()
    page = screen("decide?id=t")
    reason = page.get_by_role("group", name="Send").get_by_label("Reason")
    reason.fill("Checked with Maya by phone")
    button(page, "Send").click()
    expect(page.locator("#done")).to_contain_text("is being carried out")
    newsroom.bank_may_answer.set()
    expect(page.get_by_role("alert")).to_contain_text(
        "did not go through. 'send' failed with ConnectionError: The bank"
    )
    expect(reason).to_have_value("Checked with Maya by phone")

    elsewhere = screen("inbox")
    elsewhere.get_by_role("link", name="a decision failed").click()
    expect(elsewhere.locator(".setback")).to_contain_text("Your decision to send was not taken.")
    expect(field(elsewhere, "Reason").first).to_have_value("Checked with Maya by phone")

    newsroom.bank_is_down.clear()
    newsroom.bank_may_answer.clear()
    page.bring_to_front()
    button(page, "Send").click()
    expect(page.locator("#done")).to_contain_text("is being carried out")
    newsroom.bank_may_answer.set()
    expect(page.locator("#done")).to_contain_text("Your decision was taken: Send.")
    expect(page.get_by_role("article")).to_contain_text("Noor")


def test_the_button_of_another_transition_drops_no_text_unasked(rt, screen):
    rt.start("refund", {"customer": "Maya"}, id="r")
    page = screen("decide?id=r")
    field(page, "Reason").fill("She has had three already")
    field(page, "Amount").fill("5")
    for _ in range(2):
        with page.expect_navigation():
            field(page, "Amount").press("Enter")
        expect(page.get_by_role("alert")).to_contain_text("Approve does not take what you typed in Reason")
    expect(field(page, "Reason")).to_have_value("She has had three already")
    assert taken(rt, "r") == []
    button(page, "Approve without it").click()
    expect(page.locator("#done")).to_contain_text("completed in paid")


def test_the_loser_of_a_race_is_told_who_won_even_while_the_winners_action_runs(rt, screen):
    rt.start("transfer", id="t")
    watching, pressing = screen("decide?id=t"), screen("decide?id=t", java_script_enabled=False)
    for page in (watching, pressing):
        page.get_by_role("group", name="Hold").get_by_label("Reason").fill("A long and careful reason")
    rt.submit("t", "send", {"reason": "Fine"}, actor=PEOPLE["ben"], wait=False)
    expect(watching.get_by_role("alert")).to_contain_text("ben human, finance asked for send")
    expect(button(watching, "Hold")).to_be_disabled()
    button(pressing, "Hold").click()
    expect(pressing.get_by_role("alert")).to_contain_text("ben human, finance asked for send")
    expect(pressing.locator("#typed")).to_contain_text("A long and careful reason")

    newsroom.bank_may_answer.set()
    rt.resume("t")
    expect(watching.get_by_role("alert")).to_contain_text("ben human, finance took send")
    expect(watching.get_by_role("group", name="Hold").get_by_label("Reason")).to_have_value("A long and careful reason")
    watching.reload()
    expect(watching.locator("#unsent")).to_contain_text("A long and careful reason")


def test_a_live_page_never_swaps_a_question_under_its_reader(rt, visit):
    rt.start("refund", {"customer": "Maya"}, id="r")
    page = visit("decide?id=r")
    field(page, "Reason").fill("Half a thou")
    rt.submit("r", "amend")
    expect(page.get_by_text("This run has moved on")).to_be_visible()
    expect(button(page, "Approve")).to_be_disabled()
    expect(page.get_by_role("article")).not_to_contain_text("amended")
    page.keyboard.type("ght")
    expect(field(page, "Reason")).to_have_value("Half a thought")


def test_a_link_to_a_question_opens_for_whoever_is_signed_in(rt, site, screen):
    rt.start("refund", {"customer": "Maya"}, id="r")
    ana, ben = screen("decide?id=r"), screen("runs", "ben")
    shared = link(ana, "Link to this question").evaluate("link => link.href")
    assert shared == f"{site.url}decide?id=r"
    for address in (shared, ana.url):
        ben.goto(address, wait_until="commit")
        expect(ben.get_by_role("article")).to_contain_text("Maya")
        expect(ben.locator(".person")).to_have_text("ben")
    button(ben, "Sign out").click()
    expect(ben.get_by_label("Token")).to_be_visible()
    ben.goto(shared)
    expect(ben.get_by_label("Token")).to_be_visible()


def test_a_decision_is_called_taken_only_if_this_person_took_it(rt, client):
    rt.start("refund", {"customer": "Maya"}, id="r")
    ana, ben = client(), client("ben")
    assert "was taken" not in ana.get("inbox?done=r").text
    last = rt.submit("r", "approve", {"amount": 5}, actor=PEOPLE["ben"]).seq
    said = {
        person: [seq for seq in range(last + 2) if "was taken" in person.get(f"inbox?done=r&decision={seq}").text]
        for person in (ana, ben)
    }
    assert (said[ana], said[ben][-1]) == ([], last)
