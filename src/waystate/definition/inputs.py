"""Validating what comes into a context from outside: a run's input, and an operator's changes."""

from collections.abc import Iterable, Mapping
from typing import Any

from waystate.definition.codec import Codec, is_model, jsonable
from waystate.definition.compiled import Definition
from waystate.definition.fitting import intact
from waystate.values.errors import WorkError
from waystate.values.strict import Json, fingerprint, plain, plain_key, printable
from waystate.values.suggestions import suggest


def opened(workflow: Definition, given: Any) -> tuple[Json, Json]:
    """Validate a caller's input. Return the run's first context and the input to store, or raise `WorkError`."""
    given = {} if given is None else given
    if workflow.opening is not None:
        return workflow.opening(given)
    if not isinstance(given, Mapping) and not hasattr(given, "model_dump"):
        raise WorkError("INPUT_SCHEMA_VIOLATION", f"The input must be an object, not {type(given).__name__}.")
    given = dict(given) if isinstance(given, Mapping) else given
    if workflow.input is not None:
        return _filled(workflow, workflow.input, _only_its_fields(workflow.input, given))
    model = workflow.context.model
    if model is not None and isinstance(given, dict) and "extra" not in model.model_config:
        # pydantic would drop a misspelt key in silence. Aliases and validators may have their own use for one.
        fields = model.model_fields
        if workflow.context.container and not any(field.validation_alias for field in fields.values()):
            _refuse_any(model, (key for key in given if key not in fields), "INPUT_SCHEMA_VIOLATION")
    return workflow.context.accept(given), None


def reopened(workflow: Definition, stored: Json) -> tuple[Json, Json]:
    """As `opened`, for a child's input that was checked when it was spawned. No validator changes it twice."""
    codec = workflow.input or workflow.context
    if workflow.opening is not None or not codec.validators:
        return opened(workflow, stored)
    checked = intact(codec, stored, "Its input")
    return (checked, None) if workflow.input is None else _filled(workflow, codec, checked)


def _only_its_fields(input: Codec, given: Any) -> Json:
    """The JSON of a caller's input. Unknown keys are refused, whatever the model's `extra` setting is."""
    model = input.model
    assert model is not None
    if is_model(type(given)) and type(given) is not model:  # Such as the context's model, which may be a subclass.
        given = {name: getattr(given, name) for name in given.model_fields_set}
    if isinstance(given, dict) and not given.keys() <= model.model_fields.keys():
        _refuse_any(model, input.storage.unused_keys(given), "INPUT_SCHEMA_VIOLATION")
    stored = input.accept(given)
    _refuse_any(model, stored.keys() - model.model_fields.keys(), "INPUT_SCHEMA_VIOLATION")
    return stored


def _filled(workflow: Definition, input: Codec, stored: Json) -> tuple[Json, Json]:
    context = workflow.context
    try:
        return context.restored(context.decode(context.validated(stored, earlier=[(input, stored)]))), stored
    except WorkError as error:
        raise WorkError("INPUT_SCHEMA_VIOLATION", error.message) from None


def _refuse_any(model: Any, keys: Iterable[object], code: str) -> None:
    for key in keys:
        message = f"{key!r:.200} is not a field of {model.__name__}.{suggest(key, model.model_fields)}"
        raise WorkError(code, printable(message))


def settable(workflow: Definition) -> list[str]:
    """The context fields that any caller can set because the workflow has no `input`. "*" means any other key."""
    if workflow.internal or workflow.opening is not None or workflow.input is not None:
        return []
    model = workflow.context.model
    if model is None:
        return ["*"]
    return [*model.model_fields, *["*"] * (model.model_config.get("extra") == "allow")]


def describe_settable(fields: Iterable[str]) -> str:
    """The warning about the fields that `settable` returned."""
    listed = ", ".join("any key" if name == "*" else name for name in fields)
    return f"an MCP caller can set these context fields when it starts a run: {listed}. Workflow(input=) limits that."


def input_digest(given: Any, context: Json) -> str:
    """A digest that identifies a repeated `start`. It uses the raw input, since defaults may differ each time."""
    try:
        return fingerprint(jsonable({} if given is None else given))
    except WorkError:
        return fingerprint(context)


def amended(context: Codec, stored: Json, changes: Mapping[str, Any]) -> Json:
    """A stored context with some keys set, each to a value of its type or to the JSON of one."""
    model, given = context.model, dict(stored)
    if model is not None and model.model_config.get("extra") != "allow":
        _refuse_any(model, (key for key in changes if key not in model.model_fields), "INVALID_VALUE")
    for key, value in changes.items():
        path = (plain_key(key, ()),)
        try:
            given[key] = context.part(key).encode(value, path, lenient=True, over=[stored.get(key)])
        except WorkError as error:
            if error.code == "TOO_LARGE":
                raise
            try:
                given[key] = plain(value, path)
            except WorkError:
                raise error from None
    return intact(context, context.validated(given, earlier=[(context, stored)]), "The context")
