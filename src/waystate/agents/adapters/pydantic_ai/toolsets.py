"""Toolsets whose tools go through `step.tool`, under the names that the model knows them by."""

from contextvars import ContextVar
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from pydantic_ai import AbstractToolset, RunContext, ToolCallPart, ToolsetTool, WrapperToolset

from waystate.agents.adapters.pydantic_ai.digest import of_json
from waystate.agents.adapters.pydantic_ai.recording import Recording
from waystate.agents.adapters.pydantic_ai.tool_call import ToolCall

MODELS_CALL: ContextVar[ToolCallPart | None] = ContextVar("models_call", default=None)
"""The call that is being executed, as the model made it."""

_NAME: ContextVar[str | None] = ContextVar("tool_name", default=None)


@dataclass
class Named(WrapperToolset[Any]):
    """Wraps all of an agent's toolsets, to note a tool's name before inner wrappers strip a prefix or rename it."""

    async def call_tool(
        self, name: str, tool_args: dict[str, Any], ctx: RunContext[Any], tool: ToolsetTool[Any]
    ) -> Any:
        outer = _NAME.set(name)
        try:
            return await self.wrapped.call_tool(name, tool_args, ctx, tool)
        finally:
            _NAME.reset(outer)


@dataclass
class RecordedToolset(WrapperToolset[Any]):
    """Wraps one toolset that runs tools itself. An approval wrapper is outside it, so approval comes first."""

    units: AbstractToolset[Any]
    recording: Recording

    @property
    def id(self) -> str | None:
        return self.wrapped.id

    async def get_tools(self, ctx: RunContext[Any]) -> dict[str, ToolsetTool[Any]]:
        tools = await self.wrapped.get_tools(ctx)
        return {name: tool if tool.tool_def.durable is False else self._own(tool) for name, tool in tools.items()}

    def _own(self, tool: ToolsetTool[Any]) -> ToolsetTool[Any]:
        check = tool.args_validator_func and partial(self._validate, tool)
        return Recorded(
            toolset=self,
            tool_def=tool.tool_def,
            max_retries=tool.max_retries,
            args_validator=tool.args_validator,
            args_validator_func=check,
            source=tool,
        )

    async def _validate(self, tool: ToolsetTool[Any], ctx: RunContext[Any], /, **arguments: Any) -> None:
        """A tool's `args_validator` may read what the tool then changes, so its verdict is stored."""
        call = ToolCall(self.wrapped, tool.tool_def.name, tool, ctx, self.units)
        await call.validate(arguments, of_json([self.recording.digest.latest, ctx.tool_call_id]))

    async def call_tool(
        self, name: str, tool_args: dict[str, Any], ctx: RunContext[Any], tool: ToolsetTool[Any]
    ) -> Any:
        if not isinstance(tool, Recorded):
            return await self.wrapped.call_tool(name, tool_args, ctx, tool)
        known_as, made = _NAME.get() or name, MODELS_CALL.get()
        is_this = made is not None and (made.tool_name, made.tool_call_id) == (known_as, ctx.tool_call_id)
        source = tool.source if tool.tool_def is tool.source.tool_def else replace(tool.source, tool_def=tool.tool_def)
        sent = made.args_as_dict() if made is not None and is_this else None
        call, outer = ToolCall(self.wrapped, name, source, ctx, self.units), _NAME.set(None)
        try:
            return await call.make(known_as, tool_args, sent, self.recording)
        finally:
            _NAME.reset(outer)


@dataclass(kw_only=True)
class Recorded(ToolsetTool[Any]):
    """A tool of a `RecordedToolset`."""

    source: ToolsetTool[Any]
