"""A draft that is kept between steps behaves like one that is decoded afresh for each."""

import copy
import json
import random
from dataclasses import dataclass, field
from datetime import date
from enum import StrEnum
from typing import Annotated, Any

import pytest
from pydantic import BaseModel, ConfigDict, Field, SecretStr, model_validator

from waystate import AsJson, Runtime, Transition, Workflow
from waystate.definition.codec import OBJECT, Codec
from waystate.engine.draft.lending import Drafts
from waystate.values.patch import patched


@pytest.fixture(autouse=True, params=[64, 1], ids=["as it is", "with every list put off"])
def putting_off(request, monkeypatch):
    monkeypatch.setattr("waystate.engine.draft.shadows._WORTH_PUTTING_OFF", request.param)


class Colour(StrEnum):
    RED = "red"
    BLUE = "blue"


@dataclass
class Point:
    x: int = 0
    trail: list[int] = field(default_factory=list)


class Message(BaseModel):
    text: str = ""
    tags: list[str] = []


class Checked(BaseModel):
    model_config = ConfigDict(validate_assignment=True)
    n: int = 0


class Typed(BaseModel):
    messages: list[Message] = []
    by_name: dict[str, Message] = {}
    checked: list[Checked] = []
    points: list[Point] = []
    either: list[Message | int] = []
    bounded: Annotated[list[int], Field(max_length=10_000)] = []
    by_number: dict[int, list[int]] = {}
    numbers: set[int] = set()
    pair: tuple[int, list[int]] = (0, [])
    colour: Colour = Colour.RED
    day: date = date(2020, 1, 1)
    maybe: Message | None = None
    free: dict[str, Any] = {}


def random_json(rng, depth=0):
    roll = rng.random()
    if depth > 2 or roll < 0.5:
        return rng.choice([0, 1, True, False, 1.0, None, "", "a", "b", 2**70])
    size = rng.choice([0, 1, 2, 3, 15] if not depth else [0, 1, 2])
    if roll < 0.75:
        return [random_json(rng, depth + 1) for _ in range(size)]
    return {rng.choice("abcdefghijklmnopqrstuvwxyz"): random_json(rng, depth + 1) for _ in range(size)}


def containers(value):
    found = [value]
    for box in found:
        found += [each for each in (box.values() if type(box) is dict else box) if type(each) in (list, dict)]
    return found


def change_json(rng, root):
    boxes = containers(root)
    box, other = rng.choice(boxes), rng.choice(boxes)
    shared = all(each is not box for each in containers(other)) and len(boxes) < 150 and rng.random() < 0.15
    new = other if shared else random_json(rng)
    key = rng.choice(list(box) if type(box) is dict else range(len(box))) if box else None
    roll = rng.randrange(7) if box else 0
    if roll == 0:
        box.append(new) if type(box) is list else box.update({rng.choice("abcxyz"): new})
    elif roll == 1:
        box[key] = new
    elif roll == 2:
        gone = box.pop(key)
        if type(gone) is list:
            gone.append("changed after its removal")
    elif roll == 3:
        box.reverse() if type(box) is list else box.update({key: box.pop(key)})
    elif roll == 4:
        box[key] = copy.deepcopy(box[key]) if rng.random() < 0.5 else copy.copy(box[key])
    elif roll == 5 and type(box) is list:
        box.insert(key, new)
    elif box[key] == 1:
        box[key] = rng.choice([1, True, 1.0])


def change_typed(rng, it):
    n, pick = rng.randrange(5), lambda items: rng.choice(list(items))
    changes = [
        lambda: it.messages.extend(Message(text=str(n)) for _ in range(n * 2)),
        lambda: pick(it.messages).tags.append(str(n)),
        lambda: setattr(pick(it.messages), "text", str(n)),
        lambda: setattr(it, "messages", [*it.messages[1:], Message()]),
        lambda: it.by_name.update({str(n): pick(it.messages)}),
        lambda: pick(it.by_name.values()).tags.append("x"),
        lambda: it.checked.extend(Checked() for _ in range(n * 2)),
        lambda: setattr(pick(it.checked), "n", n),
        lambda: it.points.extend(Point(n) for _ in range(n * 2)),
        lambda: pick(it.points).trail.append(n),
        lambda: setattr(pick(it.points), "x", n),
        lambda: it.points.pop(0).trail.append(n),
        lambda: it.either.insert(0, pick([n, Message()])),
        lambda: pick(each for each in it.either if isinstance(each, Message)).tags.append("y"),
        lambda: it.bounded.append(n),
        lambda: it.by_number.setdefault(n, []).append(n),
        lambda: it.numbers.symmetric_difference_update({n}),
        lambda: it.pair[1].append(n),
        lambda: setattr(it, "colour", pick(Colour)),
        lambda: setattr(it, "day", date(2020, 1, 1 + n)),
        lambda: setattr(it, "maybe", pick([None, *it.messages])),
        lambda: change_json(rng, it.free),
    ]
    try:
        rng.choice(changes)()
    except IndexError:
        return


def spelled(stored):
    """Its exact text, but for the order of the set's members."""
    return json.dumps({key: sorted(value) if key == "numbers" else value for key, value in stored.items()})


@pytest.mark.parametrize("seed", range(40))
@pytest.mark.parametrize(
    ("codec", "change"), [(OBJECT, change_json), (Codec(Typed), change_typed)], ids=["dict", "model"]
)
def test_a_kept_draft_shows_what_was_committed_and_gives_exactly_its_changes(codec, change, seed):
    rng, drafts, stored = random.Random(seed), Drafts(codec), codec.accept({})
    moments = [(drafts.latest, stored)]
    for _ in range(60):
        mark, base = moments[-1] if rng.random() < 0.8 else rng.choice(moments)
        draft = drafts.borrow(mark, base)
        assert spelled(codec.encode(draft.value)) == spelled(codec.encode(codec.decode(base)))
        for _ in range(rng.randrange(4)):
            change(rng, draft.value)
        wanted = spelled(codec.encode(draft.value))
        patch = json.loads(json.dumps(drafts.give_back(draft)))
        assert spelled(patched(base, patch)) == wanted
        if mark is drafts.latest and patch and rng.random() < 0.8:
            if rng.random() < 0.2:
                drafts.give_back(drafts.borrow(mark, base, preview=patch))
            drafts.advance(patch)
            moments.append((drafts.latest, patched(base, patch)))


def after_step(change, context=None, given=None):
    flow = Workflow("flow", context=context)
    flow.step(to="done", name="work")(lambda step: change(step.context) and None)
    flow.state("done", terminal=True)
    with Runtime(":memory:", [flow]) as rt:
        run = rt.start(flow, given)
        return run, rt.history(run.id)[-1]


@pytest.mark.parametrize(
    "change",
    [
        lambda it: it.messages.append(Message(text="new")),
        lambda it: setattr(it, "messages", [*it.messages, Message(text="new")]),
        lambda it: setattr(it, "messages", [*copy.deepcopy(it.messages[1:]), Message(text="new")]),
        lambda it: setattr(it.messages[50], "text", "new"),
        lambda it: it.points[50].trail.append(1),
    ],
)
def test_the_bytes_written_follow_the_change(change):
    given = {"messages": [{"text": f"{n} {'x' * 100}"} for n in range(100)], "points": [{"x": n} for n in range(100)]}
    run, entry = after_step(change, Typed, given)
    assert run.status == "completed"
    assert 0 < len(json.dumps(entry.data["patch"])) < 150


class Longer(Message):
    more: int = 1


class Awkward(Typed):
    hidden: str = Field("", exclude=True)
    secret: SecretStr | None = None
    ratio: float = 0
    loose: Annotated[list[Any], AsJson] = []


@pytest.mark.parametrize(
    ("change", "place"),
    [
        (lambda it: setattr(it, "ratio", float("nan")), "ratio"),
        (lambda it: it.free.update(a={1: 2}), "free.a"),
        (lambda it: it.free.update(a=[{1}]), "free.a[0]"),
        (lambda it: it.free.update(a="\ud800"), "free.a"),
        (lambda it: it.messages.append(Longer()), "messages[0]"),
        (lambda it: it.messages.append(7), "messages[0]"),
        (lambda it: setattr(it, "messages", None), "messages"),
        (lambda it: setattr(it, "hidden", "x"), "hidden"),
        (lambda it: setattr(it, "secret", SecretStr("hunter2")), "secret"),
        (lambda it: delattr(it, "ratio"), "ratio"),
    ],
)
def test_a_value_that_would_not_come_back_is_refused_by_path(change, place):
    run, _ = after_step(change, Awkward)
    assert (run.status, run.error.code) == ("failed", "INVALID_VALUE")
    assert place in run.error.message
    assert "hunter2" not in run.error.message
    assert run.context == Awkward()


def test_a_field_marked_as_json_is_read_back_as_parsed():
    run, _ = after_step(lambda it: it.loose.append((1, Message(text="a"))), Awkward)
    assert run.context.loose == [[1, {"text": "a", "tags": []}]]


def test_huge_integers_and_nul_are_kept():
    run, _ = after_step(lambda it: it.update(n=10**5000, text="a\0b"))
    assert run.context == {"n": 10**5000, "text": "a\0b"}


def test_a_value_that_contains_itself_is_too_large():
    run, _ = after_step(lambda it: it.update(me=it))
    assert run.error.code == "TOO_LARGE"


def test_a_validator_of_the_whole_sees_a_change_to_a_part():
    class Span(BaseModel):
        low: int = 0
        high: int = 1

        @model_validator(mode="after")
        def ordered(self):
            assert self.low <= self.high, "low is above high"
            return self

    run, _ = after_step(lambda it: setattr(it, "low", 5), Span)
    assert run.error.code == "INVALID_VALUE"
    assert "low is above high" in run.error.message


def test_what_a_guard_changes_is_thrown_away():
    flow, seen = Workflow("flow"), []
    flow.state("open", to={"go": Transition("look", guard=lambda step: step.context["items"].append(1) or True)})
    flow.step(to="open", name="look")(lambda step: seen.append(list(step.context["items"])))
    with Runtime(":memory:", [flow]) as rt:
        run = rt.submit(rt.start(flow, {"items": []}).id, "go")
    assert seen == [[]]
    assert run.context == {"items": []}


def test_a_change_deep_in_an_item_of_a_long_list_is_stored():
    flow = Workflow("flow")
    flow.step(name="edit", to="done")(lambda step: step.context["rows"][5]["cells"][3].update(text="new"))
    flow.state("done", terminal=True)
    rows = [{"cells": [{"text": "old"} for _ in range(20)]} for _ in range(100)]
    with Runtime(":memory:", [flow]) as rt:
        assert rt.history(rt.start(flow, {"rows": rows}).id)[-1].data["patch"] == [
            ["set", ["rows", 5, "cells", 3, "text"], "new"]
        ]
