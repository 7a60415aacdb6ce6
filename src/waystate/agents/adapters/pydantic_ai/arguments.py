"""Converts a tool's arguments between JSON, which rules and people see, and the typed values that the tool takes."""

from typing import Any

from pydantic_ai import RunContext, ToolFailed, ToolsetTool
from pydantic_core import to_json, to_jsonable_python

from waystate.agents.adapters.tool_calls import SchemaSignature
from waystate.values.strict import Json

# The titles of the validators that let anything through: those of MCP tools, and of `Tool.from_schema`.
_LENIENT = ("any", "dict[str,any]")


class Arguments:
    """The arguments of one tool call. `typed` is pydantic-ai's validated form of what the model `sent`, if known."""

    def __init__(self, tool: ToolsetTool[Any], ctx: RunContext[Any], typed: dict[str, Any], sent: Json) -> None:
        self._tool, self._ctx, self._typed = tool, ctx, typed
        self._schema = tool.tool_def.parameters_json_schema
        # If the tool's only parameter is a model, the schema has that model's fields in its place.
        self._lone = None
        if len(typed) == 1 and (name := next(iter(typed))) not in self._schema.get("properties", ()):
            is_record = name not in (typed if sent is None else sent) or type(typed[name]) is not dict
            self._lone = name if is_record and isinstance(_json(typed[name]), dict) else None
        self._accepted = self._shown(typed)
        # A replay matches the call by these, since a default may differ each time.
        self.given: Json = self._accepted if sent is None else sent

    @property
    def signature(self) -> SchemaSignature:
        """The signature for `step.tool`, which also validates a person's edits."""
        if getattr(self._tool.args_validator, "title", None) not in _LENIENT:
            return SchemaSignature(self._schema, self._accept)
        by_schema = SchemaSignature(self._schema)
        return SchemaSignature(self._schema, lambda given: by_schema.accept(self._accept(given)))

    def typed(self, approved: Json) -> dict[str, Any]:
        """What the tool is called with, once the rules have let `approved` through."""
        if approved == self._accepted:
            return self._typed
        edited = self._validated(approved)
        if self._lone is None:
            same = {name for name, value in self._accepted.items() if approved.get(name) == value}
            edited |= {name: self._typed[name] for name in same}
        if self._shown(edited) != approved:
            raise ToolFailed("The tool did not run, since its validators change the arguments that were approved.")
        return edited

    def _accept(self, given: Json) -> Json:
        return self._accepted if given == self.given else self._shown(self._validated(given))

    def _validated(self, given: Json) -> dict[str, Any]:
        typed: dict[str, Any] = self._tool.args_validator.validate_json(
            to_json(given), context=self._ctx.validation_context
        )
        return typed

    def _shown(self, typed: dict[str, Any]) -> Json:
        return _json(typed if self._lone is None else typed[self._lone])


def _json(value: object) -> Json:
    return to_jsonable_python(value, by_alias=True, fallback=lambda other: type(other).__name__)
