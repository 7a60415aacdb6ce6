"""Checking JSON against a JSON Schema."""

from typing import TYPE_CHECKING

from waystate.values.errors import WorkError
from waystate.values.strict import Json, spell

if TYPE_CHECKING:
    from jsonschema_rs import Validator


def validator_of(schema: Json, formats: bool | None = None) -> "Validator":
    """One that fetches nothing, and quotes no value. A schema that is not valid raises `ValueError`.

    Unless `formats` says so, the schema's draft says whether a `format` is checked.
    """
    from jsonschema_rs import validator_for

    return validator_for(schema, validate_formats=formats, offline=True, mask="the value")


def check_fit(validator: "Validator", value: Json) -> None:
    """Raise `INPUT_SCHEMA_VIOLATION`, with each place that does not fit."""
    reasons = [
        f"'{spell(error.instance_path)}': {error.message}" if error.instance_path else error.message
        for error in validator.iter_errors(value)
    ]
    if reasons:
        more = f"; and {len(reasons) - 10} more" if len(reasons) > 10 else ""
        raise WorkError("INPUT_SCHEMA_VIOLATION", "; ".join(reason[:500] for reason in reasons[:10]) + f"{more}.")
