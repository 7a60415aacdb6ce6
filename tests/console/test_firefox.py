"""Back and reload in Firefox, which restores forms in its own way."""

import pytest

from tests.conftest import needed
from tests.console.conftest import SCREENS, taken
from tests.console.desk import token
from tests.console.firefox import Firefox
from tests.services import wait_until

REASON, AMOUNT = "textarea[name$='.reason']", "input[name$='.amount']"


@pytest.fixture(scope="module")
def firefox():
    with needed(), Firefox() as it:
        yield it


@pytest.mark.parametrize("size", SCREENS)
def test_what_is_typed_stays_with_its_run_through_reload_and_back(rt, site, firefox, size):
    for name in ("Maya", "Noor"):
        rt.start("refund", {"customer": name}, id=name)
    firefox.resize(SCREENS[size])
    firefox.goto(f"{site.url}inbox?token={token('ana')}")
    firefox.click("#asks a")
    firefox.shows("Link to this question")
    firefox.type(REASON, "Maya broke it")
    firefox.reload()
    wait_until(lambda: firefox.value(REASON) == "Maya broke it", "the draft")
    firefox.click("button[value=reject]")
    firefox.shows("Your decision was taken")
    firefox.shows("Noor")
    assert firefox.value(REASON) == ""
    firefox.type(AMOUNT, "17")

    firefox.back()
    firefox.shows("took reject")
    assert firefox.read("document.querySelectorAll('button[name=transition]:not(:disabled)').length") == 0
    firefox.back()
    firefox.shows("1 waiting")
    firefox.click("#asks a")
    wait_until(lambda: firefox.value(AMOUNT) == "17", "the draft")
    assert firefox.value(REASON) == ""
    assert firefox.read("document.documentElement.scrollWidth") <= SCREENS[size]["width"]
    assert (taken(rt, "Maya"), taken(rt, "Noor")) == ([("ana", "reject", {"reason": "Maya broke it"})], [])


def test_a_reload_after_an_error_keeps_the_text_and_posts_nothing(rt, site, firefox):
    run = rt.start("refund", {"customer": "Maya"}, id="r")
    firefox.goto(f"{site.url}decide?id=r&token={token('ana')}")
    firefox.type(REASON, "No")
    firefox.click("button[value=reject]")
    firefox.shows("This takes at least 5 characters")
    firefox.read("location.reload()")
    wait_until(lambda: firefox.read("!document.querySelector('[data-posted]')"), "the page to be read again")
    wait_until(lambda: firefox.value(REASON) == "No", "the draft")
    assert rt.get("r").seq == run.seq


def test_a_reload_never_puts_text_in_the_form_of_a_later_version(rt, site, firefox):
    rt.start("refund", {"customer": "Maya"}, id="r")
    firefox.goto(f"{site.url}decide?id=r&token={token('ana')}")
    firefox.type(REASON, "For the first version")
    rt.submit("r", "amend")
    firefox.reload()
    firefox.shows("What you typed here earlier")
    firefox.shows("For the first version")
    assert firefox.value(REASON) == ""
