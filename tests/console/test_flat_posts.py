"""Programs post the fields of the console's first forms, each named by a dot and its property."""

import re
from datetime import datetime
from typing import Literal

import pytest
from pydantic import BaseModel, Field

from tests.console import desk
from tests.console.conftest import taken
from waystate import Limits, Runtime, Transition, Workflow


class Address(BaseModel):
    street: str


class Order(BaseModel):
    note: str = Field("", alias="the note")
    gift: bool = False
    at: datetime | None = None
    address: Address | None = None
    counts: list[int] = []
    extras: list[Literal["insured", "wrapped"]] = []


shop = Workflow("shop")
shop.state("open", to={"order": Transition(None, actor="human", input=Order, prefill=lambda step: {"gift": True})})


@pytest.fixture
def rt(site):
    desk.service_is_up.clear()
    with Runtime(":memory:", [shop, desk.sync, desk.loop]) as runtime:
        site.show(runtime)
        yield runtime


@pytest.fixture
def post(rt, client):
    ana = client()

    def send(address, fields):
        key = re.search(r'name="form_key" value="([^"]*)"', ana.get(address).text)[1]
        return ana.send_form(address, {"form_key": key, **fields})

    return send


def test_a_decision_takes_each_kind_of_field_and_no_prefill(rt, post):
    rt.start(shop, id="s")
    fields = {".the note": "hi", ".gift": "Yes", ".at": "2030-01-31T09:00:00Z", ".address": '{"street": "Elm"}'}
    post("decide?id=s", {"version": 0, "transition": "order", ".counts": "[1, 2]", ".extras": "wrapped\n", **fields})
    post("decide?id=s", {"version": 1, "transition": "order"})
    first = {"note": "hi", "gift": True, "at": "2030-01-31T09:00:00Z", "address": {"street": "Elm"}}
    assert [arguments for _, _, arguments in taken(rt, "s")] == [
        first | {"counts": [1, 2], "extras": ["wrapped"]},
        Order().model_dump(),
    ]


@pytest.mark.parametrize(("fields", "said"), [({".gfit": "Yes"}, "has no field"), ({".gift": "1"}, "Choose one")])
def test_a_decision_with_a_wrong_field_is_refused(rt, post, fields, said):
    rt.start(shop, id="s")
    answer = post("decide?id=s", {"version": 0, "transition": "order", **fields})
    assert (answer.status_code, said in answer.text, taken(rt, "s")) == (422, True, [])


def test_resolve_takes_its_output_and_refuses_a_field_that_it_lacks(rt, post):
    run = rt.start("sync", id="s")
    address = f"operate?id=s&verb=resolve&task={next(each.id for each in run.tasks if each.name == 'fetch')}"
    for stray in (".outptu", "x0123456789ab.output.output"):
        answer = post(address, {"seq": run.seq, stray: "7"})
        assert (answer.status_code, "has no field" in answer.text, rt.get("s").seq) == (422, True, run.seq)
    post(address, {"seq": run.seq, ".output": "7"})
    assert rt.get("s").context == {"rows": 7}


def test_retry_takes_its_limits(rt, post):
    run = rt.start("loop", {"left": 5}, id="l", limits=Limits(steps=2))
    post("operate?id=l&verb=retry", {"seq": run.seq, ".steps": "50", ".tasks": "100", ".parallel": "4"})
    assert (run.status, rt.get("l").status, rt.get("l").limits.steps) == ("failed", "completed", 50)
