"""What is too large for an entry is refused before it is copied, and nothing else is."""

from dataclasses import dataclass
from typing import Annotated, Any

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import AfterValidator, BaseModel, Field, PlainSerializer, field_validator, model_validator

from tests.codec.trips import finished, steps
from waystate import AsJson, Migration, Runtime, StateBag, Transition, WaystateError, Workflow
from waystate.definition.codec import Codec
from waystate.values.size import is_too_large
from waystate.values.strict import dumps

MEGABYTE = "x" * 2**20
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text(),
    lambda parts: st.lists(parts) | st.dictionaries(st.text(), parts),
)
# The journal, which refuses a value only once it has spelled it, has other words.
EARLY = "would take more than the 16 MB that an entry holds"


@dataclass
class Page:
    text: str


class Book(BaseModel):
    pages: list[Page] = []
    rows: list[list[int]] = []


def shared(levels):
    """A few lists, whose JSON no machine could hold."""
    return [shared(levels - 1)] * 10 if levels else 0


@given(JSON)
def test_the_measure_never_exceeds_the_json(value):
    for measured in (value, [0.5] * 2**18 + [value] * 3 if isinstance(value, float) else [value] * 3):
        assert not is_too_large(measured, len(dumps(measured).encode()))


@pytest.mark.parametrize(
    "value",
    [[MEGABYTE] * 17, {MEGABYTE * 17: 0}, [0] * 9_000_000, [1 / 3] * 1_200_000, [10**5000] * 10_000, shared(30)],
    ids=["texts", "key", "zeros", "floats", "huge integers", "shared"],
)
def test_the_measure_sees_each_way_to_be_large(value):
    assert is_too_large(value)


def test_a_value_that_contains_itself_is_refused_with_its_path():
    loop = []
    loop += [loop, loop]
    error = finished(None, lambda it: it.update(loop=loop)).error
    assert error.code == "TOO_LARGE" and "'loop[0][0]" in error.message


@pytest.mark.parametrize(
    "act",
    [
        lambda step, value: step.context.update(value=value),
        lambda step, value: step.emit(value),
        lambda step, value: step.spawn("give", value),
        lambda step, value: step.spawn("child", {"value": value}),
        lambda step, value: step.spawn("give"),
    ],
    ids=["write", "emit", "spawn", "child", "result"],
)
def test_what_a_step_gives_is_refused_early(act):
    value = [MEGABYTE] * 300
    flow = Workflow("flow")
    flow.step(to="done", name="act")(lambda step: act(step, value) and None)
    flow.task(lambda step, *_: value, name="give")
    flow.state("done", terminal=True)
    with Runtime(":memory:", [flow, steps(None, lambda it: None, name="child")]) as rt:
        error = rt.start(flow).error
    assert error.code == "TOO_LARGE" and EARLY in error.message


@pytest.mark.parametrize(
    ("model", "value"),
    [
        (None, {"value": shared(30)}),
        (None, Book(pages=[Page(MEGABYTE)] * 300)),
        (Book, Book(pages=[Page(MEGABYTE)] * 300)),
        (Book, {"pages": [{"text": MEGABYTE}] * 300}),
        (Book, {"rows": [[0] * 100_000] * 100_000}),
    ],
    ids=["untyped", "a model for a dict", "a model", "a dict for a model", "shared rows"],
)
def test_what_a_caller_gives_is_refused_early(model, value):
    flow = Workflow("flow", context=model)
    flow.state("open", to={"go": Transition("done", input=model)})
    flow.state("done", terminal=True)
    with Runtime(":memory:", [flow]) as rt:
        run = rt.start(flow)
        for call in (lambda: rt.start(flow, value), lambda: rt.submit(run.id, "go", value)):
            with pytest.raises(WaystateError, match=EARLY) as caught:
                call()
            assert caught.value.code == "TOO_LARGE"
        assert rt.submit(run.id, "go").status == "completed"


def test_what_an_operator_gives_is_refused_early():
    flow = Workflow("flow")
    flow.step(to="done", name="act")(lambda step: step.spawn("fail") and None)
    flow.task(lambda step: 1 / 0, name="fail")
    flow.state("done", terminal=True)
    with Runtime(":memory:", [flow]) as rt:
        id = rt.start(flow).id
        for change in ({"output": shared(30)}, {"context": {"value": shared(30)}}):
            with pytest.raises(WaystateError, match=EARLY):
                rt.resolve(id, "2", **change)
        assert rt.resolve(id, "2", output=1).status == "completed"


def test_what_validators_leave_too_large_is_refused_early():
    class Sorted(BaseModel):
        texts: Annotated[list[str], AfterValidator(sorted)] = []

    assert EARLY in finished(Sorted, lambda it: setattr(it, "texts", [MEGABYTE] * 300)).error.message


class CutByType(BaseModel):
    text: Annotated[str, AfterValidator(lambda text: text[:3])] = ""


class CutByField(BaseModel):
    text: str = ""

    @field_validator("text")
    @classmethod
    def cut(cls, text):
        return text[:3]


class CutByModel(BaseModel):
    text: str = ""

    @model_validator(mode="after")
    def cut(self):
        self.text = self.text[:3]
        return self


class CutBySerialiser(BaseModel):
    text: Annotated[str, PlainSerializer(lambda text: text[:3]), AsJson] = ""


@pytest.mark.parametrize("model", [CutByType, CutByField, CutByModel, CutBySerialiser])
def test_a_value_that_its_type_shortens_is_stored(model):
    assert finished(model, lambda it: setattr(it, "text", MEGABYTE * 20)).context.text == "xxx"
    assert finished(model, lambda it: None, given={"text": MEGABYTE * 20}).context.text == "xxx"


def test_what_a_model_leaves_out_does_not_count():
    class Brief(BaseModel, extra="ignore"):
        title: str = ""

    class Progress(BaseModel):
        done: int
        raw: Any = Field(exclude=True)

    flow = Workflow("flow", context=Brief)
    flow.step(to="done", name="act")(lambda step: step.emit(Progress(done=1, raw=MEGABYTE * 20)))
    flow.state("done", terminal=True)
    with Runtime(":memory:", [flow]) as rt:
        assert rt.start(flow, {"title": "a", "raw": MEGABYTE * 20}).status == "completed"


def test_a_value_that_is_valid_only_whole_may_grow_past_an_entry():
    class Bounded(BaseModel):
        texts: list[str] = Field([], max_length=100)

    run = finished(Bounded, *[lambda it: it.texts.extend([MEGABYTE] * 9)] * 3)
    assert (run.error, len(run.context.texts)) == (None, 27)


def test_a_context_larger_than_an_entry_is_migrated_and_amended(tmp_path):
    def flow(**options):
        grow = [lambda it: it["texts"].extend([MEGABYTE] * 9)] * 2
        return steps(None, *grow, lambda it: it["texts"][18], **options)

    with Runtime(tmp_path / "runs.db", [flow()]) as rt:
        id = rt.start("flow", {"texts": []}).id
    renewed = flow(version=2, migrations={1: Migration(context=lambda context: context | {"new": 1})})
    with Runtime(tmp_path / "runs.db", [renewed]) as rt:
        run = rt.resolve(id, "3", context={"texts": [*[MEGABYTE] * 18, "more"]})
    assert (run.status, run.context["new"], len(run.context["texts"])) == ("completed", 1, 19)


def test_a_bag_has_no_such_limit(tmp_path):
    bag = StateBag({"texts": [MEGABYTE] * 20})
    bag.save(tmp_path / "bag.json")
    assert len(StateBag.load(tmp_path / "bag.json")["texts"]) == 20


def test_values_that_each_fit_are_refused_together_unless_their_type_may_shorten_them():
    Codec(CutByType).check_together([CutByType.model_construct(text=MEGABYTE)] * 300, ("texts",))
    with pytest.raises(WaystateError, match=f"'pages' {EARLY}"):
        Codec(Page).check_together([Page(MEGABYTE)] * 300, ("pages",))
