"""Checking JSON against a JSON Schema."""

from typing import TYPE_CHECKING

from waystate.values.errors import WorkError
from waystate.values.strict import Json, spell

if TYPE_CHECKING:
    from jsonschema_rs import Validator


def validator_of(schema: Json, formats: bool | None = None) -> "Validator":
    """Build a validator that fetches no remote schema and quotes no value. An invalid schema raises `ValueError`.

    `formats` says whether `format` keywords are checked. With None, the schema's draft decides.
    """
    from jsonschema_rs import validator_for

    return validator_for(schema, validate_formats=formats, offline=True, mask="the value")


def check_fit(validator: "Validator", value: Json) -> None:
    """If `value` does not match the schema, raise `INPUT_SCHEMA_VIOLATION` with the path of each mismatch."""
    reasons = [
        f"'{spell(error.instance_path)}': {error.message}" if error.instance_path else error.message
        for error in validator.iter_errors(value)
    ]
    if reasons:
        more = f"; and {len(reasons) - 10} more" if len(reasons) > 10 else ""
        raise WorkError("INPUT_SCHEMA_VIOLATION", "; ".join(reason[:500] for reason in reasons[:10]) + f"{more}.")
