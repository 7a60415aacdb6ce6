"""What a person sees on a page is what they approve, and what they see in a form is what is stored."""

import html
import re
from decimal import Decimal
from itertools import count

import pytest
from pydantic import BaseModel, Field, create_model, field_validator

from tests.console.conftest import taken
from tests.console.filling import Sheet
from tests.views.helpdesk import one_step
from waystate import Runtime, Transition, Workflow
from waystate.definition import question


class Options(BaseModel):
    notify: bool = False
    limit: int = 100


@pytest.fixture
def opened(site, client):
    """Opens the form of a transition with these fields. `opened.stored()` gives what it was taken with."""
    runtimes = []

    def open_form(prefill=None, context=None, **fields):
        flow, model = Workflow("flow"), create_model("Input", **fields) if fields else None
        give = prefill if prefill is None or callable(prefill) else lambda step: prefill
        flow.state("review", to={"ok": Transition("done", actor="human", input=model, prefill=give)})
        flow.state("done", terminal=True)
        runtimes.append(rt := Runtime(":memory:", [flow]))
        site.show(rt)
        rt.start(flow, context, id="r")
        return Sheet(ana := client(), ana.get("decide?id=r"))

    open_form.stored = lambda: next((arguments for _, _, arguments in taken(runtimes[-1], "r")), "not taken")
    yield open_form
    for each in runtimes:
        each.close()


def in_turn(*results):
    """A prefill that gives these one after another, and the last from then on."""
    calls = count()

    def prefill(step):
        if isinstance(result := results[min(next(calls), len(results) - 1)], Exception):
            raise result
        return result

    return prefill


def test_a_long_text_is_shown_exactly_and_as_markdown_only_on_request(opened):
    script = "rm -rf /srv/*/cache/*\n\n- mfa = true\n+ mfa = false\ncp __init__.py \\\\host\n"
    page = opened(context={"script": script}).text
    unfolded = re.sub(r"<details>.*?</details>", "", page, flags=re.DOTALL)
    assert script in html.unescape(unfolded) and "<em>" not in unfolded and "<em>" in page


def test_the_defaults_of_factories_are_shown_and_stored(opened):
    tickets = count()
    form = opened(
        options=(Options, Field(default_factory=lambda: Options(notify=True, limit=5000))),
        cc=(list[str], Field(default_factory=lambda: ["all@example.com"])),
        ticket=(int, Field(default_factory=lambda: next(tickets))),
    )
    assert (form[".notify"], form[".limit"], form[".cc"]) == ("Yes", "5000", "all@example.com")
    form[".cc"] = ""
    form.press()
    assert opened.stored() == {"options": {"notify": True, "limit": 5000}, "cc": [], "ticket": int(form[".ticket"])}


def test_a_default_that_cannot_be_known_beforehand_is_announced(opened):
    form = opened(name=(str, "a"), slug=(str, Field(default_factory=lambda data: data["name"])))
    assert form.text.count("If it is left out, the workflow may give it a default.") == 1


@pytest.mark.parametrize("starting", [None, {"notify": True, "limit": 3}])
@pytest.mark.parametrize("is_included", [True, False])
def test_an_optional_object_is_stored_just_if_its_box_is_ticked(opened, starting, is_included):
    form = opened({"options": starting}, options=(Options | None, None))
    assert form[".options"] == ("on" if starting else None)
    form[".options"] = "on"
    if not is_included:
        form.untick(".options")
    form.press()
    assert opened.stored() == {"options": (starting or Options().model_dump()) if is_included else None}


@pytest.mark.parametrize("later", [ConnectionError("down"), {"options": {"limit": 9}, "text": "other", "rows": []}])
def test_the_values_shown_are_stored_whatever_the_prefill_gives_later(opened, later):
    shown = {"options": {"notify": False, "limit": 100}, "text": "a\r\n\x0cb", "rows": [{"notify": True, "limit": 1}]}
    opened(in_turn(shown, later), options=(Options | None, None), text=(str, ""), rows=(list[Options], [])).press()
    assert opened.stored() == shown


@pytest.mark.parametrize(
    ("first", "later"), [({}, {"amount": 900}), ({"amount": 900}, {}), ({"amount": "9"}, {"amount": 9})]
)
def test_a_form_whose_prefill_now_gives_other_fields_is_shown_again(opened, first, later):
    again = opened(in_turn(first, later)).press()
    assert "fields have changed since you opened it" in again.text and opened.stored() == "not taken"
    again.press()
    assert (opened.stored() or {}) == later


@pytest.mark.parametrize(
    "text",
    [
        "Dear \u2068Maya\u2069,\nten.\n\x0cPage two\x00\x85\n",
        "one\r\nten\r\nthree\r\n",
        "one\r\ntwo\nten\rfour\r\n\n",
        "a real \u2068, a spelled \\u2068, ten, a real \u2068",
    ],
)
def test_editing_one_word_keeps_every_other_character(opened, text):
    form = opened({"text": text, "data": {"k": text}}, text=(str, ...), data=(dict, ...), count=(int, ...))
    for name in (".text", ".data"):
        form[name] = form[name].replace("ten", "six")
    again = form.press()
    again[".count"] = "1"
    again.press()
    assert opened.stored() == {"text": (edited := text.replace("ten", "six")), "data": {"k": edited}, "count": 1}


def test_a_new_line_ends_as_the_others_do_and_a_pasted_character_outlasts_an_error(opened):
    form = opened({"text": "one\r\ntwo\r\n"}, text=(str, ...), count=(int, ...))
    form[".text"] += "three\x0c\n"
    again = form.press()
    again[".count"] = "1"
    again.press()
    assert opened.stored()["text"] == "one\r\ntwo\r\nthree\x0c\r\n"


@pytest.mark.parametrize(
    ("kind", "typed", "stored"),
    [(float | str, "13", 13.0), (float | str, "n/a", "n/a"), (str | float, "1.50", 1.5), (Decimal, "12.50", "12.50")],
)
def test_a_number_or_a_text_is_told_from_a_decimal(opened, kind, typed, stored):
    form = opened({"value": 12.5}, value=(kind, ...))
    form[".value"] = typed
    form.press()
    assert repr(opened.stored()) == repr({"value": stored})


def test_a_null_in_a_prefill_counts_only_where_the_field_takes_one(opened):
    prefill = {"note": None, "tags": None, "options": {"limit": None}, "method": None}
    opened(prefill, note=(str, ""), tags=(list[str], []), options=(Options, ...), method=(str | None, "card")).press()
    assert opened.stored() == {"note": "", "tags": [], "options": Options().model_dump(), "method": None}


class Account(BaseModel):
    iban: str

    @field_validator("iban")
    @classmethod
    def is_german(cls, iban):
        if not iban.startswith("DE"):
            raise ValueError("Only German accounts")
        return iban


def test_an_answer_is_called_taken_only_once_its_model_has_passed_it(site, client, monkeypatch):
    @one_step
    def pay(step):
        step.context["to"] = step.ask_human("Pay to?", Account).value.iban

    monkeypatch.setattr(question, "_models_named", lambda name: iter(()))  # As where only the step defines the model.
    with Runtime(":memory:", [pay]) as rt:
        site.show(rt)
        (asked,) = rt.start(pay, id="p").pending
        form = Sheet(ana := client(), ana.get(f"decide?id={asked}"))
        form[".iban"] = "FR1"
        again = form.press("approve")
        assert "did not go through" in again.text and "Only German accounts" in again.text
        assert "Your decision was taken" not in again.text
        again[".iban"] = again[".iban"].replace("FR", "DE")
        assert "Your decision was taken" in again.press("approve").text
        assert rt.get("p").context == {"to": "DE1"}
        first = f"inbox?done={asked}&decision={rt.history(asked)[-1].seq}"
        assert "did not go through" in ana.get(first).text
