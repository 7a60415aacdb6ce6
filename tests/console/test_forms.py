"""From a schema to fields, and from what was typed to arguments."""

from datetime import date
from enum import Enum

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel, Field, model_validator

from waystate import Refused, Runtime, Transition, Workflow
from waystate.console.forms.form import Form


class Size(Enum):
    small = 1
    large = 2


class Address(BaseModel):
    street: str


class Order(BaseModel):
    count: int = Field(alias="howMany", le=10)
    size: Size = Size.small
    gift: bool = False
    due: date | None = None
    note: str = "none"
    ceiling: float | None = 5
    tags: list[str] = []
    address: Address | None = None

    @model_validator(mode="after")
    def sensible(self):
        if self.gift and self.address is None:
            raise ValueError("A gift needs an address")
        return self


shop = Workflow("shop")
shop.state("open", to={"order": Transition(None, input=Order)})


def filled(form, typed):
    """The arguments when somebody changes these fields and leaves the rest. Two underscores lead into an object."""
    form.take({f"f.{name.replace('__', '.')}": text for name, text in typed.items()})
    return form.read()


def ordered(**typed):
    """The stored arguments, or else the errors."""
    form = Form("f", Order.model_json_schema())
    arguments = filled(form, typed)
    with Runtime(":memory:", [shop]) as rt:
        try:
            if not form.faulty:
                return rt.history(rt.submit(rt.start(shop).id, "order", arguments).id)[-1].data["arguments"]
        except Refused as error:
            form.blame(error.message)
    return {field.key[2:]: field.error for field in form.faults} or form.error


def one(schema, **options):
    starting = {"a": options.pop("starting")} if "starting" in options else {}
    return Form("f", {"properties": {"a": schema}}, starting, **options)


def test_each_type_gets_its_kind_of_field():
    kinds = [field.input.kind for field in Form("f", Order.model_json_schema()).entries()]
    assert kinds == ["integer", "choice", "choice", "date", "text", "number", "lines", "text"]


def test_untouched_fields_keep_their_defaults():
    assert ordered(howMany="3") == Order(howMany=3).model_dump(mode="json")


def test_what_is_typed_arrives_typed_and_what_is_emptied_arrives_empty():
    typed = {"size": "2", "gift": "Yes", "due": "2030-01-31", "tags": "a\n\n b\n", "address__street": "Elm"}
    assert ordered(howMany=" 007 ", note="", ceiling="", **typed) == {
        "count": 7,
        "size": 2,
        "gift": True,
        "due": "2030-01-31",
        "note": "",
        "ceiling": None,
        "tags": ["a", "b"],
        "address": {"street": "Elm"},
    }


def test_each_error_goes_to_its_field():
    assert ordered(size="3", ceiling="1e999", due="31.1.") == {
        "howMany": "This is required.",
        "size": "Choose one of these.",
        "due": "Enter a date, such as 2030-01-31.",
        "ceiling": "Enter a smaller number.",
    }
    assert ordered(howMany="11") == {"howMany": "Enter at most 10."}
    assert ordered(howMany="1", gift="Yes") == "A gift needs an address."


@pytest.mark.parametrize(
    "schema", [{"oneOf": [{"required": ["a"]}, {}]}, {"additionalProperties": {"type": "integer"}}]
)
def test_a_schema_that_has_no_plain_fields_takes_json(schema):
    assert filled(Form("f", schema), {"": '{"a": 1}'}) == {"a": 1}


def test_choices_that_would_look_alike_are_told_apart():
    form = one({"enum": [1, "1"]})
    assert [filled(form, {"a": caption})["a"] for caption in form.fields["a"].input.choices] == [1, "1"]


def test_names_that_would_give_the_same_key_are_told_apart():
    inner = {"properties": {"b": {"type": "integer"}}}
    form = Form("f", {"properties": {"a": inner, "a.b": {"type": "integer"}, "a~": {"type": "integer"}}})
    form.take({each.key: str(number) for number, each in enumerate(form.entries())})
    assert form.read() == {"a": {"b": 0}, "a.b": 1, "a~": 2}


STREET = {"properties": {"street": {"type": "string"}}}


@pytest.mark.parametrize(
    ("schema", "typed", "said"),
    [
        ({"additionalProperties": STREET}, '{"home": {"stret": 1}}', "no field 'home.stret'. Did you mean 'street'?"),
        ({"anyOf": [STREET, {"type": "integer"}]}, '{"stret": "Elm"}', "There is no field 'stret'."),
        ({"anyOf": [STREET, {"properties": {"box": {}}}]}, '{"box": 7}', ""),
        ({"anyOf": [STREET | {"additionalProperties": True}, {"type": "integer"}]}, '{"floor": 2}', ""),
        ({"type": "object"}, '{"anything": 2}', ""),
    ],
)
def test_a_key_that_would_be_dropped_is_an_error(schema, typed, said):
    filled(form := one(schema), {"a": typed})
    assert said in form.fields["a"].error and form.faulty == bool(said)


@pytest.mark.parametrize(
    ("schema", "value"),
    [
        ({"type": "string", "format": "date-time"}, "2030-01-31T09:00:00.123456+05:45"),
        ({"type": "string", "format": "date"}, "soon"),
        ({"type": "string", "maxLength": 20}, "two\r\nlines\x07"),
        ({"type": "array", "items": {"type": "string"}}, [" a", "b\nc"]),
        ({"type": "array", "items": {"enum": ["a", "b"]}}, ["b", "a", "b"]),
        ({"type": "array", "items": STREET}, [{"street": str(number)} for number in range(300)]),
        ({"type": "number"}, 3.0),
        ({"type": "integer"}, "not one"),
        ({"enum": ["a"]}, "other"),
        (STREET, {"street": "Elm", "floor": 2}),
        ({}, None),
    ],
)
def test_a_starting_value_that_nobody_touches_is_sent_exactly(schema, value):
    form = one(schema, starting=value)
    form.take({key: text for _, each in form.walk() for key, text in each.posted().items()})
    assert (repr(form.read()), form.faulty, form.changed) == (repr({"a": value}), False, [])


def test_an_emptied_field_is_left_out_only_if_that_does_not_keep_its_value():
    assert filled(one({"type": "integer"}, starting=5), {"a": ""}) == {}
    filled(form := one({"type": "integer"}, starting=5, edits=True), {"a": ""})
    assert form.fields["a"].error == "This is required."


def test_starting_values_give_fields_to_a_transition_without_a_schema_and_are_named_if_no_field_takes_them():
    assert filled(Form("f", None, {"text": "Hi", "amount": 5}), {"amount": "7.5"}) == {"text": "Hi", "amount": 7.5}
    assert Form("f", STREET, {"stret": "Elm"}).strays == {"stret": "Elm"}


def test_a_model_that_holds_itself_takes_json_from_there_on():
    class Part(BaseModel):
        left: "Part | None" = None
        right: "Part | None" = None

    assert len(Form("f", Part.model_json_schema()).entries()) == 4


def test_items_are_added_and_removed_up_to_a_bound():
    form = one({"type": "array", "items": {"type": "integer"}}, starting=[10, 11])
    form.take({"f.a": "0 1", "redraw": "remove f.a.0"})
    assert form.read() == {"a": [11]}
    form.take({"f.a": "0", "redraw": "add f.a", "f.a.2": "12"})
    assert form.read() == {"a": [10, 12]}
    filled(form, {"a": " ".join(map(str, range(101)))})
    assert form.fields["a"].error == "A form holds at most 100 items of a list."


WORDS = st.sampled_from(
    ["type", "properties", "required", "anyOf", "$ref", "#", "enum", "items", "default", "string", "array", "null"]
)
ANYTHING = st.recursive(
    st.none() | st.booleans() | WORDS,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(WORDS, inner, max_size=3),
    max_leaves=8,
)


@settings(max_examples=200, derandomize=True)
@given(ANYTHING, ANYTHING, ANYTHING, st.text(max_size=5))
def test_any_schema_gives_a_form_that_takes_any_text(part, rest, starting, typed):
    form = Form("f", {"properties": {"a": part}, "required": rest}, {"a": starting})
    form.take({each.key: typed for each in form.entries()})
    assert "a" in form.read() or form.faulty or not typed.strip()
