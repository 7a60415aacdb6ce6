"""From a schema to fields, and from what was typed to arguments."""

from datetime import date
from enum import Enum

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel, Field, model_validator

from waystate import Refused, Runtime, Transition, Workflow
from waystate.console.forms import Form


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


def ordered(**typed):
    """The stored arguments, or the errors, when somebody changes these fields and leaves the rest."""
    form = Form(Order.model_json_schema())
    arguments = form.fill({f".{field.name}": typed.get(field.name, field.typed) for field in form.fields})
    with Runtime(":memory:", [shop]) as rt:
        try:
            if not form.faulty:
                return rt.history(rt.submit(rt.start(shop).id, "order", arguments).id)[-1].data["arguments"]
        except Refused as error:
            form.blame(error.message)
    return {field.name: field.error for field in form.fields if field.error} or form.error


def test_each_type_gets_its_kind_of_field():
    kinds = [field.kind for field in Form(Order.model_json_schema()).fields]
    assert kinds == ["integer", "choice", "choice", "line", "text", "number", "lines", "json"]


def test_untouched_fields_keep_their_defaults():
    assert ordered(howMany="3") == Order(howMany=3).model_dump(mode="json")


def test_what_is_typed_arrives_typed_and_what_is_emptied_arrives_empty():
    typed = {"size": "2", "gift": "Yes", "due": "2030-01-31", "tags": "a\n\n b\n", "address": '{"street": "Elm"}'}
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
    assert ordered(size="3", ceiling="1e999") == {
        "howMany": "This is required.",
        "size": "Choose one of these.",
        "ceiling": "Enter a smaller number.",
    }
    assert ordered(howMany="11", address="{}") == {
        "howMany": "Input should be less than or equal to 10.",
        "address": "address.street: Field required.",
    }
    assert ordered(howMany="1", gift="Yes") == "A gift needs an address."


@pytest.mark.parametrize("schema", [{"oneOf": [{"required": ["a"]}]}, {"additionalProperties": {"type": "integer"}}])
def test_a_schema_that_has_no_plain_fields_takes_json(schema):
    assert Form(schema).fill({".": '{"a": 1}'}) == {"a": 1}


def test_choices_that_would_look_alike_are_told_apart():
    form = Form({"properties": {"a": {"enum": [1, "1"]}}})
    assert [form.fill({".a": caption})["a"] for caption in form.fields[0].choices] == [1, "1"]


WORDS = st.sampled_from(
    ["type", "properties", "required", "anyOf", "$ref", "#", "enum", "items", "default", "string", "array", "null"]
)
ANYTHING = st.recursive(
    st.none() | st.booleans() | WORDS,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(WORDS, inner, max_size=3),
    max_leaves=8,
)


@settings(max_examples=60)
@given(ANYTHING, ANYTHING, st.text(max_size=5))
def test_any_schema_gives_a_form_that_takes_any_text(part, rest, typed):
    form = Form({"properties": {"a": part}, "required": rest})
    arguments = form.fill({".a": typed})
    assert "a" in arguments or form.fields[0].error or not typed.strip()
