"""Validates a tool's arguments as the tool itself will, so that rules and approvers see the real values."""

from functools import lru_cache
from typing import Any

from langchain_core.tools import BaseTool
from pydantic import BaseModel, ValidationError, create_model

from waystate.agents.adapters.tool_calls import SchemaSignature
from waystate.values.errors import CallFailed
from waystate.values.strict import Json


def signature_of(tool: BaseTool) -> SchemaSignature:
    """The tool's signature without injected arguments, which LangChain supplies whatever the model says."""
    full: Any = tool.args_schema
    if full is None:
        return SchemaSignature({"type": "object"})
    if isinstance(full, dict):
        return SchemaSignature(full)
    shown: Any = tool.tool_call_schema
    return _of_model(full, shown) if issubclass(full, BaseModel) else SchemaSignature(shown.schema())


@lru_cache(maxsize=1024)
def _of_model(full: type[BaseModel], shown: type[BaseModel]) -> SchemaSignature:
    """Validates with the `full` model, because the one `shown` to the LLM lacks the tool's validators."""
    injected: dict[str, Any] = dict.fromkeys(full.model_fields.keys() - shown.model_fields.keys(), (Any, None))
    model = create_model(full.__name__, __base__=full, **injected) if injected else full

    def validate(given: Json) -> Json:
        try:
            valid = model.model_validate({name: value for name, value in given.items() if name not in injected})
        except ValidationError as error:
            problems = (f"{'.'.join(map(str, each['loc'])) or 'arguments'}: {each['msg']}" for each in error.errors())
            raise ValueError("; ".join(problems)) from None
        return valid.model_dump(mode="json", by_alias=True, exclude=set(injected))

    return SchemaSignature(shown.model_json_schema(), validate)


def to_pass(signature: SchemaSignature, asked: Json, allowed: Json) -> Json:
    """What to give the tool, so that its own validation arrives at the arguments that were allowed.

    An argument that nobody edited keeps the model's raw value, so that no validator is applied twice.
    """
    accepted = signature.accept(asked)
    changed = {name: value for name, value in allowed.items() if name not in accepted or accepted[name] != value}
    if changed and (again := signature.accept(asked | changed)) != allowed:
        raise CallFailed(f"The tool did not run: its validators turn the allowed arguments {allowed} into {again}.")
    return asked | changed
