"""Validators judge and tidy what is written, and have no say in what is read."""

import time
from collections import defaultdict
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from typing import Annotated
from zoneinfo import ZoneInfo

import pytest
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    Field,
    FilePath,
    FutureDatetime,
    PlainValidator,
    PrivateAttr,
    StringConstraints,
    create_model,
    field_validator,
    model_validator,
)

from tests.codec.trips import finished, steps
from tests.engine.flows import kinds, one_step, refused
from tests.engine.ledger import soon
from waystate import Migration, Runtime, Transition, Workflow
from waystate.machine.run import stored_context


class Line(BaseModel):
    price: int
    count: int = 1
    sum: int = 0

    @model_validator(mode="after")
    def multiply(self):
        self.sum = self.price * self.count
        return self


class Basket(BaseModel):
    email: Annotated[str, AfterValidator(str.lower)] = ""
    domain: str = ""
    card: str = ""
    tags: list[str] = []
    codes: Annotated[list[str], BeforeValidator(lambda value: value.split(",") if type(value) is str else value)] = []
    seen: set[str] = set()
    lines: list[Line] = []
    total: int = 0

    @field_validator("card")
    @classmethod
    def mask(cls, value):
        return value[-4:]

    @field_validator("tags")
    @classmethod
    def distinct(cls, value):
        return sorted(set(value))

    @model_validator(mode="after")
    def derive(self):
        self.domain, self.total = self.email.partition("@")[2], sum(line.sum for line in self.lines)
        return self


class ReadWhole(Basket):
    """A validator of the raw data keeps it from being handled field by field."""

    @model_validator(mode="before")
    @classmethod
    def untouched(cls, data):
        return data


@pytest.mark.parametrize("model", [Basket, ReadWhole])
@pytest.mark.parametrize(
    ("change", "expected"),
    [
        (lambda it: setattr(it, "email", "Lee@Example.COM"), {"email": "lee@example.com", "domain": "example.com"}),
        (lambda it: it.tags.extend(["b", "a", "b"]), {"tags": ["a", "b"]}),
        (lambda it: setattr(it, "codes", "x,y"), {"codes": ["x", "y"]}),
        (lambda it: it.seen.update("abcdefgh"), {"seen": set("abcdefgh"), "total": 4}),
        (lambda it: it.lines.append(Line(price=3)), {"total": 7}),
        (lambda it: setattr(it.lines[0], "count", 5), {"total": 20}),
        (lambda it: setattr(it, "total", 99), {"total": 4}),
    ],
)
def test_what_validators_give_is_stored_and_seen_by_the_next_step(model, change, expected, warnings):
    seen = []
    run = finished(model, change, lambda it: seen.append(it.model_copy(deep=True)), given={"lines": [{"price": 4}]})
    assert (run.error, warnings(), seen) == (None, [], [run.context])
    assert {name: getattr(run.context, name) for name in expected} == expected
    assert model.model_validate(stored_context(run)).total == stored_context(run)["total"]


@pytest.mark.parametrize("model", [Basket, ReadWhole])
def test_what_a_validator_takes_out_never_reaches_the_journal(model):
    flow = steps(model, lambda it: setattr(it, "card", "4111111111111234"))
    with Runtime(":memory:", [flow]) as rt:
        assert rt.history(rt.start(flow).id)[-1].data["patch"] == [["set", ["card"], "1234"]]


def test_a_validator_that_changes_parts_in_place_is_stored_too():
    class Share(BaseModel):
        percent: float = 0

    class Pot(BaseModel):
        shares: list[Share] = []

        @model_validator(mode="after")
        def divide(self):
            for share in self.shares:
                share.percent = 100 / len(self.shares)
            return self

    run = finished(Pot, lambda it: it.shares.append(Share()), given={"shares": [{}]})
    assert stored_context(run) == {"shares": [{"percent": 50}, {"percent": 50}]}


def test_tidying_hides_no_loss_in_another_field():
    class Notes(ReadWhole):
        free: dict = {}

    def change(it):
        it.email, it.free["pair"] = "A@B", (1, 2)

    error = finished(Notes, change).error
    assert (error.code, "free.pair" in error.message) == ("INVALID_VALUE", True)


def test_a_private_attribute_that_is_derived_follows_the_fields():
    class Cached(BaseModel):
        words: list[str] = []
        _count: int = PrivateAttr(0)

        @model_validator(mode="after")
        def count(self):
            self._count = len(self.words)
            return self

    assert finished(Cached, lambda it: it.words.append("b"), given={"words": ["a"]}).context._count == 2


def test_tasks_in_parallel_do_not_conflict_on_what_is_derived():
    flow, begun = Workflow("flow", context=Basket), []

    @flow.task
    def add(step, price: int):
        step.context.lines.append(Line(price=price))
        begun.append(price)
        soon(lambda: len(begun) == 3)

    one_step(lambda step: [step.spawn(add, price) for price in (1, 2, 4)] and None, workflow=flow)
    with Runtime(":memory:", [flow]) as rt:
        run = rt.start(flow)
    assert (run.error, stored_context(run)["total"]) == (None, 7)


class Cents(BaseModel):
    amount: Annotated[int, AfterValidator(lambda euros: euros * 100)]
    note: Annotated[str, AfterValidator(str.strip)] = ""
    edits: int = 0

    @model_validator(mode="after")
    def plausible(self):
        assert self.edits >= 0
        return self


def test_a_validator_that_builds_on_its_own_result_runs_once_on_the_input(warnings):
    run = finished(
        Cents, lambda it: setattr(it, "note", " hi "), lambda it: setattr(it, "edits", 1), given={"amount": 5}
    )
    assert (run.context.amount, run.context.note, run.context.edits) == (500, "hi", 1)
    (warning,) = warnings()
    assert "'amount': a validator would change its own result" in warning


def test_nor_does_it_run_again_on_the_way_to_a_task_or_a_child():
    child, flow, seen = steps(Cents, lambda it: seen.append(it.amount), name="child"), Workflow("flow"), []

    @flow.task
    def relay(step, price: Cents) -> Cents:
        seen.append(price.amount)
        return price

    def work(step):
        step.spawn(relay, step.spawn(relay, Cents(amount=5)))
        step.spawn(relay, step.spawn(child, {"amount": 5}))

    with Runtime(":memory:", [one_step(work, workflow=flow), child]) as rt:
        assert (rt.start(flow).error, seen) == (None, [500] * 4)


def test_a_stamp_is_renewed_by_a_write_and_not_by_a_read(warnings):
    class Stamped(BaseModel):
        text: str = ""
        changed: datetime | None = None

        @model_validator(mode="after")
        def stamp(self):
            time.sleep(0.002)  # So that a coarse clock moves too.
            self.changed = datetime.now(UTC)
            return self

    flow = steps(Stamped, lambda it: setattr(it, "text", "new"), lambda it: it.text)
    with Runtime(":memory:", [flow]) as rt:
        id = rt.start(flow).id
        first, second, third = (rt.get(id, version).context.changed for version in range(3))
    assert (first < second == third, warnings()) == (True, [])


TODAY = [1]


def not_past(day):
    assert day >= TODAY[0], f"day {day} is before day {TODAY[0]}"
    return day


class ByField(BaseModel):
    due: int
    notes: list[str] = []
    check = field_validator("due")(not_past)


class ByAnnotation(BaseModel):
    due: Annotated[int, BeforeValidator(not_past)]
    notes: list[str] = []


class ByModel(BaseModel):
    due: int
    notes: list[str] = []

    @model_validator(mode="after")
    def check(self):
        not_past(self.due)
        return self


class ByPlainValidator(BaseModel):
    due: Annotated[int, PlainValidator(not_past)]
    notes: list[str] = []


class ByPostInit(BaseModel):
    due: int
    notes: list[str] = []

    def model_post_init(self, context):
        not_past(self.due)


@pytest.fixture
def today():
    yield TODAY
    TODAY[0] = 1


def offer(model, change=lambda it: it.notes.append("sent"), **options):
    flow = Workflow("offer", context=model, **options)
    flow.state("open", to={"accept": "work"})

    @flow.task
    def notify(step, offer: model):
        assert offer.due == step.context.due

    def work(step):
        change(step.context)
        step.spawn(notify, step.context)

    return one_step(work, workflow=flow)


@pytest.mark.parametrize("model", [ByField, ByAnnotation, ByModel, ByPlainValidator, ByPostInit])
@pytest.mark.parametrize("redeployed", [False, True])
def test_a_run_goes_on_after_a_validators_verdict_has_changed_with_time(model, redeployed, today, tmp_path):
    with Runtime(tmp_path / "runs.db", [offer(model)]) as rt:
        rt.start("offer", {"due": 2}, id="run")
    today[0] = 3
    with Runtime(tmp_path / "runs.db", [offer(model, version=1 + redeployed)]) as rt:
        waiting = rt.get("run")
        assert (waiting.error, type(waiting.context)) == (None, model)
        run = rt.submit("run", "accept")
        assert (run.error, run.context.due, run.context.notes) == (None, 2, ["sent"])
        with refused("INPUT_SCHEMA_VIOLATION", "before day 3"):
            rt.start("offer", {"due": 2})


@pytest.mark.parametrize("model", [ByField, ByAnnotation])
def test_a_new_value_must_still_pass_that_validator(model, today):
    with Runtime(":memory:", [offer(model, lambda it: setattr(it, "due", 1))]) as rt:
        rt.start("offer", {"due": 2}, id="run")
        today[0] = 3
        error = rt.submit("run", "accept").error
    assert (error.code, "day 1 is before day 3" in error.message) == ("INVALID_VALUE", True)


def test_a_change_that_a_models_validator_can_no_longer_judge_is_warned_of(today, warnings):
    with Runtime(":memory:", [offer(ByModel)]) as rt:
        rt.start("offer", {"due": 2}, id="run")
        today[0] = 3
        rt.submit("run", "accept")
    assert any("skips that validator" in each for each in warnings())


def test_what_a_migration_writes_must_pass_it_too(today, tmp_path):
    with Runtime(tmp_path / "runs.db", [offer(ByField)]) as rt:
        rt.start("offer", {"due": 2}, id="run")
    earlier = {1: Migration(context=lambda old: old | {"due": 0})}
    with Runtime(tmp_path / "runs.db", [offer(ByField, version=2, migrations=earlier)]) as rt:
        assert rt.get("run").error.code == "DEFINITION_CHANGED"


def test_a_validator_that_is_added_is_asked_once_and_may_then_change_its_verdict(today, tmp_path):
    class Unchecked(BaseModel):
        due: int
        notes: list[str] = []

    class Checked(Unchecked):
        model_config = {"title": "Unchecked"}
        check = field_validator("due")(not_past)

    with Runtime(tmp_path / "runs.db", [offer(Unchecked)]) as rt:
        rt.start("offer", {"due": 2}, id="valid")
        rt.start("offer", {"due": 0}, id="invalid")
    with Runtime(tmp_path / "runs.db", [offer(Checked)]) as rt:
        assert (rt.resume("valid").error, rt.get("invalid").error.code) == (None, "DEFINITION_CHANGED")
    today[0] = 3
    with Runtime(tmp_path / "runs.db", [offer(Checked)]) as rt:
        assert (rt.submit("valid", "accept").status, len(kinds(rt, "valid", "redefined"))) == ("completed", 1)


def test_pydantics_own_checks_of_the_clock_and_the_disk_strand_nothing(tmp_path):
    class Upload(BaseModel):
        file: FilePath
        until: FutureDatetime
        copies: list[FutureDatetime] = Field([], max_length=9)

    flow = Workflow("flow", context=Upload)
    flow.state("open", to={"send": Transition("hold", input=Upload)})
    flow.state(
        "hold", to={"go": Transition("work", action=lambda step: step.context.copies.append(step.context.until))}
    )
    one_step(lambda step: None, workflow=flow)
    (file := tmp_path / "upload").touch()
    with Runtime(":memory:", [flow]) as rt:
        given = {"file": file, "until": datetime.now(UTC) + timedelta(days=1)}
        rt.submit(rt.start(flow, given, id="warm").id, "send", given)
        given["until"] = until = datetime.now(UTC) + timedelta(seconds=3)
        rt.start(flow, given, id="run")
        rt.submit("run", "send", given | {"until": until + timedelta(days=1)})
        file.unlink()
        soon(lambda: datetime.now(UTC) > until)
        run = rt.submit("run", "go")
    assert (run.status, run.context.file, run.context.copies) == ("completed", file, [until])


def at_most(limit):
    def check(amount):
        assert amount <= limit, f"over {limit}"
        return amount

    return Annotated[int, AfterValidator(check)]


def test_passing_a_validator_with_one_limit_is_not_passing_it_with_another(tmp_path):
    quote, payment = (create_model("Sum", amount=(at_most(limit), ...)) for limit in (10_000, 100))
    flow = Workflow("flow")

    @flow.task
    def ask(step) -> quote:
        return quote(amount=5000)

    @flow.task
    def pay(step, order: payment):
        pass

    one_step(lambda step: step.spawn(pay, step.spawn(ask)) and None, workflow=flow)
    filled = steps(payment, lambda it: None, name="filled", input=quote)
    with Runtime(tmp_path / "runs.db", [flow, filled, offer(quote)]) as rt:
        assert "over 100" in rt.start(flow).error.message
        with refused("INPUT_SCHEMA_VIOLATION", "over 100"):
            rt.start(filled, {"amount": 5000})
        rt.start("offer", {"amount": 5000}, id="run")
    with Runtime(tmp_path / "runs.db", [offer(payment)]) as rt:
        assert rt.get("run").error.code == "DEFINITION_CHANGED"


@pytest.mark.parametrize("lost", [{"at": datetime(2030, 1, 1)}, {"n": float("nan")}, {"pair": (1, 2)}])
def test_trimming_a_list_hides_no_loss_in_its_items(lost):
    model = create_model("Window", items=(Annotated[list[dict], AfterValidator(lambda items: items[-2:])], []))
    error = finished(model, lambda it: it.items.append(lost), given={"items": [{}, {}]}).error
    assert (error.code, "items[2]" in error.message) == ("INVALID_VALUE", True)


def test_a_private_attribute_that_a_step_changed_is_warned_of(warnings):
    class Logged(ByModel):
        _log: list[int] = PrivateAttr(default_factory=list)

    assert finished(Logged, lambda it: it._log.append(1), given={"due": 1}).error is None
    assert ["'_log'" in each for each in warnings()] == [True]


@pytest.mark.parametrize(
    ("kind", "validator", "value"),
    [
        (datetime, lambda at: at.astimezone(ZoneInfo("Europe/Berlin")), datetime(2030, 3, 1, tzinfo=UTC)),
        (Decimal, lambda price: price.quantize(Decimal("0.01")), Decimal("1.5")),
        (dict[str, int], lambda counts: defaultdict(int, counts), {"a": 1}),
        (dict[str, int], lambda counts: dict(sorted(counts.items())), {"b": 1, "a": 2}),
        (list[float], lambda weights: [each / sum(weights) for each in weights], [9.0, 4.0, 6.0]),
    ],
)
def test_a_result_that_only_looks_the_same_is_the_validators_in_a_warm_process_and_a_fresh_one(kind, validator, value):
    validators, seen = {"tidy": field_validator("held")(lambda held: validator(held))}, []
    model = create_model("Holder", held=(kind, ...), __validators__=validators)
    other = {datetime: datetime(2020, 1, 1, tzinfo=UTC), Decimal: 0, list[float]: [1]}.get(kind, {})
    changes = (lambda it: setattr(it, "held", value), lambda it: seen.append(repr(it.held)))
    run = finished(model, *changes, given={"held": other})
    assert seen == [repr(run.context.held)] == [repr(validator(value))]


@dataclass
class Tally:
    marks: list[int]
    total: int = 0

    def __post_init__(self):
        self.total = sum(self.marks)


class Forms(BaseModel, str_strip_whitespace=True):
    name: str = ""
    code: Annotated[str, StringConstraints(to_upper=True)] = ""
    email: Annotated[str, PlainValidator(str.lower)] = ""
    tally: Tally | None = None


class PostInit(Forms):
    initial: str = ""

    def model_post_init(self, context):
        self.initial = self.name[:1]


@pytest.mark.parametrize("model", [Forms, PostInit])
def test_constraints_settings_and_hooks_tidy_as_validators_do(model):
    def change(it):
        it.name, it.code, it.email = " Kim ", "ab", "K@B"
        it.tally.marks.append(2)

    stored = stored_context(finished(model, change, given={"tally": {"marks": [1]}}))
    assert stored.pop("initial", "K") == "K"
    assert stored == {"name": "Kim", "code": "AB", "email": "k@b", "tally": {"marks": [1, 2], "total": 3}}
