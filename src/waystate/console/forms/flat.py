"""The flat form that scripts may post: one text field for each property, named `.PROPERTY`.

It is kept for scripts that were written for the console's first forms. It has no prefill, a field that is not posted is
empty, a list of text has an item on each line, and any other list or object is JSON.
"""

from collections.abc import Mapping

from waystate.console.forms.fields import ABSENT, Entry, Field
from waystate.console.forms.form import Form
from waystate.console.forms.inputs import Input, inputs_for
from waystate.console.forms.schemas import plain, properties_of
from waystate.values.strict import Json

_AS_TEXT = ("date", "time", "date-time", "decimal", "number-or-text")


def has_flat_names(posted: Mapping[str, str]) -> bool:
    """Whether a posted form has any field named `.PROPERTY`."""
    return any(name.startswith(".") for name in posted)


class FlatForm(Form):
    """A form that is posted with flat names. If it is shown again with errors, its fields have the usual keys."""

    def __init__(self, key: str, schema: Json) -> None:
        super().__init__(key, schema)
        declared = properties_of(plain(schema, schema).schema) or {}
        self.fields = {name: _flattened(each, declared.get(name), schema) for name, each in self.fields.items()}

    def take(self, posted: Mapping[str, str]) -> None:
        """Load the fields from a posted form."""
        super().take({each.key: posted.get(f".{name}", "") for name, each in self.fields.items()})

    def keys(self) -> set[str]:
        """The field names that this form accepts."""
        return {f".{name}" for name in self.fields}


def _flattened(field: Field, declared: Json, root: Json) -> Entry:
    input, default = _input(plain(declared, root).schema, root), field.starting
    return Entry(
        key=field.key,
        label=field.label,
        schema=field.schema,
        required=field.required,
        nullable=field.nullable,
        starting=default,
        input=input,
        root=root,
        shown="" if default is ABSENT else input.text(default) or "",
    )


def _input(schema: dict[str, Json], root: Json) -> Input:
    if schema.get("type") == "array":
        return Input("lines" if plain(schema.get("items"), root).schema.get("type") == "string" else "json")
    best = next(iter(inputs_for(schema, root)), Input("json"))
    return Input("line") if best.kind in _AS_TEXT else best
