"""How a typed reply is asked for: as native output where the schema survives that, or else as a tool call."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from types import UnionType
from typing import Any, Union, get_args, get_origin

from pydantic_ai import NativeOutput, PromptedOutput, RunContext, TextOutput, ToolOutput
from pydantic_ai.capabilities import AbstractCapability
from pydantic_ai.exceptions import ModelRequestRejectedError, ModelSchemaTooComplexError, RetryModelRequest, UserError
from pydantic_ai.messages import ModelResponse
from pydantic_ai.models import Model, ModelRequestContext, ModelRequestParameters
from pydantic_ai.output import OutputObjectDefinition

from waystate.values.strict import Json

_OPEN_OBJECT = {"type": "object", "properties": {"optional": {"type": "string"}}}


def output_for(output_type: Any, model: Model) -> tuple[Any, "OutputMode"]:
    """The output type and the mode for a model that came with no agent.

    pydantic-ai defaults to a tool call, which small models cannot fill in. A server can hold any model to a schema.
    """
    kinds = output_type if isinstance(output_type, list | tuple) else [output_type]
    chosen = any(
        kind in (None, str) or isinstance(kind, NativeOutput | PromptedOutput | TextOutput | ToolOutput)
        for kind in kinds
    )
    # A FunctionModel claims the ability, but tests are written against its output tools.
    if chosen or model.system == "function" or hasattr(model, "models") or not _offers_native(model):
        return output_type, OutputMode()
    if any(map(_is_union_with_text, kinds)):
        # Left unmarked, a union with `str` has no schema: any text would do.
        return NativeOutput(output_type), OutputMode(marked_native=True)
    return output_type, OutputMode(prefers_native=True)


def _is_union_with_text(kind: Any) -> bool:
    origin: Any = get_origin(kind)
    return origin in (Union, UnionType) and str in get_args(kind)


@dataclass
class OutputMode(AbstractCapability[Any]):
    """Chooses the output mode of each request for which the caller named none.

    Agents need this too: even a profile that defaults to tools turns to native output when its model thinks.
    """

    prefers_native: bool = False
    # The NativeOutput around the type is ours. Such a type has no output tools.
    marked_native: bool = False
    _too_complex: bool = field(default=False, init=False)

    async def prepare_model_request(
        self, ctx: RunContext[Any], request_context: ModelRequestContext
    ) -> ModelRequestContext:
        """Leave the mode to the profile, unless there is a reason for native output or against it."""
        parameters = request_context.model_request_parameters
        if parameters.output_mode != "auto" and not self.marked_native:
            return request_context
        if self._too_complex or any(_loses_schema(each, request_context) for each in _members(request_context.model)):
            if self.marked_native:
                parameters = replace(parameters, output_mode="prompted")
            else:
                parameters = parameters.with_default_output_mode("tool")
        elif self.prefers_native:
            parameters = parameters.with_default_output_mode("native")
        return replace(request_context, model_request_parameters=parameters)

    async def on_model_request_error(
        self, ctx: RunContext[Any], *, request_context: ModelRequestContext, error: Exception
    ) -> ModelResponse:
        """Some limits on a schema are known only to the provider, which refuses it before the model runs."""
        ours = self.prefers_native or self.marked_native
        native = request_context.model_request_parameters.output_mode == "native"
        if ours and native and isinstance(error, ModelSchemaTooComplexError):
            self._too_complex = True
            raise RetryModelRequest
        raise error


def _members(model: Any) -> Iterator[Model]:
    """The models that may serve a request: those of a FallbackModel, or this one."""
    if hasattr(model, "models"):
        for each in model.models:
            yield from _members(each)
    else:
        yield model


def _offers_native(model: Model) -> bool:
    profile = model.profile
    prompted = profile.get("default_structured_output_mode") == "prompted"
    return profile.get("supports_json_schema_output", False) and not prompted


def _loses_schema(model: Model, request: ModelRequestContext) -> bool:
    """Whether the model offers native output, but in that mode would refuse the schema or leave part of it empty."""
    parameters = request.model_request_parameters
    if parameters.output_object is None or not _offers_native(model):
        return False
    if _has_free_keys(parameters.output_object.json_schema) and _closes_objects(model):
        return True
    try:
        model.prepare_request(request.model_settings, parameters.with_default_output_mode("native"))
    except (ModelRequestRejectedError, UserError, ValueError):
        return True
    return False


def _closes_objects(model: Model) -> bool:
    """Whether its native output always forbids unlisted keys. Trying a `dict` itself would make pydantic-ai warn."""
    probe = ModelRequestParameters(output_mode="native", output_object=OutputObjectDefinition(_OPEN_OBJECT))
    sent = model.prepare_request(None, probe)[1].output_object
    return bool(sent and sent.strict and sent.json_schema.get("additionalProperties") is False)


def _has_free_keys(schema: Json) -> bool:
    """Whether an object in it takes keys that it does not list, as a `dict` does."""
    if isinstance(schema, list):
        return any(map(_has_free_keys, schema))
    if not isinstance(schema, dict):
        return False
    unlisted = schema.get("additionalProperties", schema.get("type") == "object" and "properties" not in schema)
    return unlisted is not False or "patternProperties" in schema or any(map(_has_free_keys, schema.values()))
