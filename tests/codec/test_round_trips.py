"""Each value comes back behaving the same, or is refused or warned of by its path."""

import ipaddress
import logging
import re
from collections import ChainMap, Counter, OrderedDict, defaultdict, deque
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from enum import Enum, Flag, IntEnum, StrEnum
from fractions import Fraction
from pathlib import Path, PurePosixPath
from typing import Annotated, Any, Literal, NamedTuple
from uuid import UUID
from zoneinfo import ZoneInfo

import pydantic
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from pydantic import BaseModel, ConfigDict, Field, create_model
from typing_extensions import TypedDict

from tests.codec.trips import finished, steps, trip
from waystate import AsJson, Runtime, StateBag, Workflow
from waystate.machine.run import stored_context

BERLIN = ZoneInfo("Europe/Berlin")
PNG = b"\x89PNG\r\n\x1a\n\xff\x00"


class Colour(StrEnum):
    RED = "red"


class Rank(IntEnum):
    LOW = 1


class Shape(Enum):
    ROUND = "round"


class Rights(Flag):
    READ = 1
    WRITE = 2


class Pair(NamedTuple):
    left: int
    right: str


@dataclass
class Point:
    x: int
    note: str = field(default="", compare=False)


class Line(BaseModel):
    text: str
    image: bytes = b""


class Row(TypedDict):
    name: str


class Markup(str):
    pass


class Moment(datetime):
    pass


numbers, words = st.integers(-9, 9), st.text(max_size=4)
tallies = st.dictionaries(words, numbers, max_size=3)
zones = st.sampled_from(
    [None, UTC, BERLIN, ZoneInfo("UTC"), timezone(timedelta(hours=2)), timezone(timedelta(hours=1), "CET")]
)
moments = st.datetimes(datetime(1990, 1, 1), datetime(2100, 1, 1), timezones=zones)
mappings = st.one_of(
    *(tallies.map(kind) for kind in (dict, Counter, OrderedDict, ChainMap)),
    st.builds(defaultdict, st.sampled_from([int, list, lambda: 7]), tallies),
)
sequences = st.one_of(
    *(st.lists(numbers, max_size=3).map(kind) for kind in (list, tuple, set, frozenset, deque)),
    st.builds(deque, st.lists(numbers, max_size=3), st.just(5)),
)
texts = st.one_of(words, words.map(Markup), st.just(Colour.RED))
integers = st.one_of(st.integers(), st.booleans(), st.just(Rank.LOW))
binaries = st.one_of(st.binary(max_size=6), st.binary(max_size=6).map(bytearray))
pairs = st.builds(Pair, numbers, words)


def parsed(kind, *spellings):
    return kind, st.sampled_from(spellings).map(pydantic.TypeAdapter(kind).validate_python)


TYPES = [
    (str, texts),
    (int, integers),
    (float, st.floats()),
    (bool, st.booleans()),
    (complex, st.complex_numbers(allow_nan=False, allow_infinity=False)),
    (bytes, binaries),
    (pydantic.StrictBytes, st.binary(max_size=6)),
    (pydantic.Base64Bytes, st.binary(max_size=6)),
    (str | bytes, st.one_of(words, st.binary(max_size=6))),
    (Decimal, st.decimals(allow_nan=False)),
    (Fraction, st.fractions()),
    (datetime, st.one_of(moments, st.just(Moment(2030, 1, 1)))),
    (pydantic.AwareDatetime, moments),
    (pydantic.NaiveDatetime, moments),
    (date, st.one_of(st.dates(), moments)),
    (time, st.times(timezones=zones)),
    (timedelta, st.timedeltas(timedelta(-9999), timedelta(9999))),
    (ZoneInfo, st.just(BERLIN)),
    (UUID, st.uuids()),
    (Path, st.sampled_from([Path("a/b"), Path("/"), PurePosixPath("c")])),
    (re.Pattern, st.builds(re.compile, st.just("a+"), st.sampled_from([0, re.I]))),
    (ipaddress.IPv4Address, st.ip_addresses(v=4)),
    (pydantic.IPvAnyAddress, st.ip_addresses()),
    parsed(pydantic.IPvAnyNetwork, "10.0.0.0/8"),
    parsed(pydantic.AnyUrl, "https://example.com", "ftp://a:b@example.com/x?y=é"),
    parsed(pydantic.PostgresDsn, "postgresql://a,b/c"),
    parsed(pydantic.ByteSize, "1KiB", 3),
    parsed(pydantic.ImportString, "math.cos"),
    parsed(pydantic.Json[list[int]], "[1, 2]"),
    parsed(pydantic.SecretStr, "hunter2", ""),
    parsed(pydantic.SecretBytes, b"hunter2"),
    (pydantic.PositiveInt, numbers),
    (Annotated[str, pydantic.StringConstraints(max_length=2)], words),
    (pydantic.JsonValue, st.one_of(texts, integers, mappings)),
    (Colour, st.just(Colour.RED)),
    (Rank, st.just(Rank.LOW)),
    (Shape, st.just(Shape.ROUND)),
    (Rights, st.sampled_from([Rights.READ, Rights.READ | Rights.WRITE])),
    (Literal["red"], st.sampled_from(["red", Colour.RED])),
    (Pair, pairs),
    (tuple[int, str], pairs),
    (Point, st.builds(Point, numbers, words)),
    (Line, st.builds(Line, text=words, image=st.binary(max_size=6))),
    (Row, st.fixed_dictionaries({"name": texts}, optional={"more": numbers})),
    *((kind[int], sequences) for kind in (list, set, frozenset, deque, Sequence, Iterable)),
    (tuple[int, ...], sequences),
    *((kind[str, int], mappings) for kind in (dict, OrderedDict, defaultdict, Mapping)),
    (Counter[str], mappings),
    (dict[int, str], st.dictionaries(integers, words, max_size=2)),
    (dict[str, int], st.dictionaries(texts, numbers, max_size=2)),
    (set[str], st.sets(texts, max_size=2)),
    (set[datetime], st.sets(moments, max_size=2)),
    (Any, st.one_of(texts, integers, st.floats(), binaries, moments, mappings, sequences, pairs)),
]


def behaviour(value):
    """All that a program could tell it from another value by. It is written apart from waystate's own comparison."""
    match value:
        case datetime():
            later = value + timedelta(days=180)
            name = value.tzname() or ""
            return type(value), value.isoformat(), later.isoformat(), name.isalpha() and name, value.timestamp()
        case time():
            name = value.tzname() or ""
            return time, value.isoformat(), value.tzinfo is None, name.isalpha() and name
        case defaultdict():
            return defaultdict, value.default_factory(), behaviour(dict(value))
        case Mapping():
            return type(value), [(behaviour(key), behaviour(item)) for key, item in value.items()]
        case set() | frozenset():
            return type(value), sorted(repr(behaviour(each)) for each in value)
        case list() | tuple() | deque():
            return type(value), getattr(value, "maxlen", None), [*map(behaviour, value)]
        case BaseModel() | Point():
            return type(value), behaviour(vars(value))
    return type(value), repr(value)


def is_made_by_its_type(value, annotation):
    """A plain dict in a field that is declared a Counter comes back as one, which is what the declaration asks for."""
    return type(value) is dict and getattr(annotation, "__origin__", None) in (Counter, OrderedDict, defaultdict)


@pytest.mark.parametrize(("annotation", "values"), TYPES, ids=[str(kind)[:40] for kind, _ in TYPES])
@settings(max_examples=25, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
@given(data=st.data())
def test_a_value_behaves_the_same_or_is_refused_or_warned_of_by_path(annotation, values, data, caplog):
    value, in_a_list = data.draw(values), data.draw(st.booleans())
    caplog.clear()
    outcome = trip(list[annotation], [value]) if in_a_list else trip(Annotated[annotation, Field()], value)
    warned = [each.getMessage() for each in caplog.records if each.levelno == logging.WARNING]
    if outcome.error:
        assert (outcome.error.code, "'held" in outcome.error.message) == ("INVALID_VALUE", True), outcome.error
    elif warned:
        assert all("'held" in each for each in warned)
    elif not is_made_by_its_type(value, annotation):
        assert behaviour(outcome.seen) == behaviour(outcome.reread) == behaviour([value] if in_a_list else value)


@pytest.mark.parametrize(
    ("annotation", "value"),
    [
        (bytes, PNG),
        (list[Line], [Line(text="a", image=PNG), Line(text="b", image=b"text")]),
        (dict[str, bytes], {"a": PNG}),
        (Sequence[bytes], [PNG]),
        (pydantic.StrictBytes, PNG),
        (Counter[str], Counter(a=2)),
        (OrderedDict[str, int], OrderedDict(b=1, a=2)),
        (defaultdict[str, list[int]], defaultdict(list, a=[1])),
        (deque[int], deque([1])),
        (Iterable[int], [1, 2]),
        (Pair, Pair(1, "a")),
        (Colour, Colour.RED),
        (ZoneInfo, BERLIN),
        (datetime, datetime(2030, 1, 1, tzinfo=UTC)),
        (datetime, datetime(2030, 1, 1, tzinfo=timezone(timedelta(hours=2)))),
    ],
    ids=str,
)
def test_what_the_declared_type_can_keep_is_kept_without_a_word(annotation, value, warnings):
    outcome = trip(Annotated[annotation, Field()], value)
    assert (outcome.error, warnings()) == (None, [])
    assert behaviour(outcome.seen) == behaviour(outcome.reread) == behaviour(value)


def tagged():
    point = Point(1)
    point.tag = "first"
    return point


@pytest.mark.parametrize(
    ("annotation", "value", "words"),
    [
        (datetime, datetime(2027, 3, 27, 9, tzinfo=BERLIN), ["'held'", "Europe/Berlin", "ZoneInfo"]),
        (datetime, datetime(2027, 10, 31, 2, 30, tzinfo=BERLIN, fold=1), ["Europe/Berlin"]),
        (datetime, datetime(2027, 1, 1, tzinfo=timezone(timedelta(hours=1), "CET")), ["CET"]),
        (dict[str, Any], {"votes": Counter()}, ["'held.votes'", "Counter", "Declare"]),
        (dict[str, int], Counter(a=1), ["'held'", "Counter"]),
        (list[str], [Colour.RED] * 3, ["'held[0]'", "Colour"]),
        (dict[str, Any], {Colour.RED: 1}, ["Colour"]),
        (tuple[int, str], Pair(1, "a"), ["Pair"]),
        (deque[int], deque([1], maxlen=3), ["maxlen"]),
        (defaultdict[str, int], defaultdict(lambda: 7), ["default"]),
        (bytes, bytearray(b"a"), ["bytearray"]),
        (Point, tagged(), ["'held.tag'"]),
        (Annotated[Line, AsJson], create_model("Long", __base__=Line, more=(int, 1))(text="a"), ["'held.more'"]),
    ],
    ids=lambda each: str(each)[:30],
)
def test_what_will_behave_differently_is_stored_with_one_warning(annotation, value, words, warnings):
    assert trip(annotation, value).error is None
    (warning,) = warnings()
    assert all(word in warning for word in words), warning


def test_a_warning_comes_once_however_many_runs_and_keys_have_the_value(warnings):
    flow = steps(None, lambda it: it.update(votes=Counter(), by_user={str(n): Counter() for n in range(50)}))
    with Runtime(":memory:", [flow]) as rt:
        assert [rt.start(flow).status for _ in range(3)] == ["completed"] * 3
    assert [sum(place in each for each in warnings()) for place in ("'votes'", "'by_user.")] == [1, 5]


@pytest.mark.parametrize("is_async", [False, True])
def test_inputs_arguments_and_outputs_are_warned_of_too(is_async, warnings):
    flow = Workflow("flow")
    flow.state("open", to={"go": "work"})

    async def count_later(step, seed):
        return Counter()

    flow.task(count_later if is_async else lambda step, seed: Counter(), name="count")
    flow.step(to="done", name="work")(lambda step: step.spawn("count", OrderedDict()) and None)
    flow.state("done", terminal=True)
    with Runtime(":memory:", [flow]) as rt:
        rt.submit(rt.start(flow, {"given": Counter()}).id, "go", {"sent": Colour.RED})
    assert [re.search(r"'(\w+)':", each)[1] for each in warnings()] == ["given", "sent", "seed", "output"]


def test_a_bag_warns_of_what_its_snapshots_flatten(warnings):
    bag = StateBag()
    bag["tallies of a bag"] = Counter(a=1)
    assert [type(bag.snapshot()["tallies of a bag"]) for _ in range(2)] == [dict, dict]
    (warning,) = warnings()
    assert "'tallies of a bag': this Counter" in warning


def test_bytes_that_are_text_are_stored_as_that_text_and_others_as_base64():
    model = create_model("Files", text=(bytes, b""), image=(bytes, b""))
    run = finished(model, lambda it: None, given={"text": "é".encode(), "image": b"\xff"})
    assert stored_context(run) == {"text": "é", "image": {"$base64": "/w=="}}


def test_a_models_own_spelling_of_bytes_is_kept():
    class Hex(BaseModel):
        model_config = ConfigDict(ser_json_bytes="hex", val_json_bytes="hex", strict=True)
        data: list[bytes] = []

    run = finished(Hex, lambda it: it.data.append(b"\xff"))
    assert (stored_context(run), run.context.data) == ({"data": ["ff"]}, [b"\xff"])


def test_bytes_pass_through_tasks_and_child_runs():
    child, flow, seen = steps(Line, lambda it: None, name="child"), Workflow("flow"), []

    @flow.task
    def render(step) -> bytes:
        return PNG

    @flow.task
    def look(step, image: bytes, first: Line, second: Line):
        seen.extend([image, first.image, second.image])

    @flow.step(to="done")
    def work(step):
        image = step.spawn(render)
        lines = (step.spawn(child, {"text": "a", "image": each}) for each in (PNG, image))
        step.spawn(look, image, *lines)

    flow.state("done", terminal=True)
    with Runtime(":memory:", [flow, child]) as rt:
        assert (rt.start(flow).error, seen) == (None, [PNG] * 3)
