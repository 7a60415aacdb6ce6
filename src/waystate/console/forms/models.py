"""The schemas of Python types, with what a form needs and pydantic leaves out."""

from contextlib import suppress
from typing import Any

from pydantic import TypeAdapter
from pydantic.json_schema import GenerateJsonSchema, NoDefault

from waystate.definition.codec import jsonable
from waystate.values.strict import Json


class _ForForms(GenerateJsonSchema):
    """A schema generator that includes the defaults of factories, and tells a `Decimal` from a `float | str`."""

    def get_default_value(self, schema: Any) -> Any:
        if "default_factory" in schema and not schema.get("default_factory_takes_data"):
            with suppress(Exception):  # If it fails again when the value is validated, that says why.
                return schema["default_factory"]()
        return schema.get("default", NoDefault)

    def decimal_schema(self, schema: Any) -> dict[str, Any]:
        return super().decimal_schema(schema) | {"format": "decimal"}

    def emit_warning(self, kind: Any, detail: str) -> None:
        """A page is drawn too often to warn of its schema each time."""


def given_schema(model: Any) -> Json:
    """The schema of a model's input, or None if pydantic cannot make one."""
    with suppress(Exception):
        return jsonable(model.model_json_schema(schema_generator=_ForForms))
    return None


def stored_schema(annotation: Any) -> dict[str, Json]:
    """The schema of a type's stored form, or {} if pydantic cannot make one."""
    with suppress(Exception):
        return TypeAdapter(annotation).json_schema(by_alias=False, schema_generator=_ForForms)
    return {}
