"""A tool's arguments, validated as the SDK would, but before the rules see them."""

import json
from contextlib import suppress
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

from agents import FunctionTool
from agents.function_schema import function_schema
from pydantic import BaseModel, ValidationError

from waystate.agents.adapters.tool_calls import SchemaSignature
from waystate.values.strict import Json

_MODELS: WeakKeyDictionary[Any, type[BaseModel]] = WeakKeyDictionary()


def parsed(text: str) -> Any:
    """The parsed JSON. Invalid JSON is returned as text, which `step.tool` refuses."""
    try:
        return json.loads(text or "{}")
    except (ValueError, RecursionError):
        return text


def signature_of(tool: FunctionTool) -> SchemaSignature:
    """The tool's signature: from its function's parameters if it wraps a plain function, or else from its schema."""
    with suppress(AttributeError, TypeError):
        function = tool.__wrapped__
        if function not in _MODELS:
            schema = function_schema(function, use_docstring_info=False, strict_json_schema=False)
            _MODELS[function] = schema.params_pydantic_model
        return SchemaSignature(tool.params_json_schema, partial(_validated, _MODELS[function]))
    return SchemaSignature(tool.params_json_schema)


def _validated(model: type[BaseModel], given: Json) -> Json:
    try:
        value = model.model_validate_json(json.dumps(given))
    except ValidationError as error:
        problems = (f"In {'.'.join(map(str, each['loc']))!r}: {each['msg']}." for each in error.errors())
        raise ValueError(" ".join(problems)) from None
    coerced = value.model_dump(mode="json", by_alias=True)
    # The tool validates them once more. A secret, or what a validator changes each time, would not survive that.
    with suppress(ValidationError):
        again = model.model_validate_json(json.dumps(coerced))
        changed = [name for name, each in value if getattr(again, name) != each]
        return coerced | {name: given[name] for name in changed if name in given}
    return given
