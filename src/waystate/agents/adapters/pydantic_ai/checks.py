"""Refuses, before any model request, an agent whose tools would bypass the journal or the tool rules."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from inspect import isroutine
from typing import Any

from pydantic_ai import (
    AbstractToolset,
    FunctionToolset,
    PrefixedToolset,
    RenamedToolset,
    RunContext,
    ToolsetTool,
    UserError,
    WrapperToolset,
)
from pydantic_ai.agent import AbstractAgent
from pydantic_ai.durable_exec import BaseDurabilityCapability
from pydantic_ai.models import Model, ModelRequestParameters

from waystate.agents.adapters.known_tools import check_tools, governs_tools, is_governed, named_by_rules
from waystate.agents.adapters.options import Options
from waystate.agents.adapters.pydantic_ai.operations import running_step
from waystate.agents.adapters.pydantic_ai.toolsets import Named, RecordedToolset
from waystate.definition.compiled import Definition
from waystate.engine.extension import Extension
from waystate.engine.step.step import Step


@dataclass
class Checked(WrapperToolset[Any]):
    """Wraps all the tools that the model is offered, and checks each when it first appears."""

    options: Options
    seen: set[str] = field(default_factory=set)

    async def get_tools(self, ctx: RunContext[Any]) -> dict[str, ToolsetTool[Any]]:
        tools = await self.wrapped.get_tools(ctx)
        if self.seen and self.seen.issuperset(tools):
            return tools
        workflow = Extension(running_step()).definition
        for name, tool in tools.items():
            _check_tool(workflow, name, tool)
        if not self.seen:
            for name in _output_functions(ctx.agent and ctx.agent.output_type):
                if named_by_rules(workflow, name):
                    raise UserError(f"{name!r} is an output function, so no rule can govern it. Make it a tool.")
            check_tools(running_step(), await self._names(ctx, tools), self.options, partial(_inside, workflow))
        self.seen.update(tools, [""])
        return tools

    async def _names(self, ctx: RunContext[Any], offered: dict[str, ToolsetTool[Any]]) -> set[str]:
        """All tool names, including tools that are hidden for now or that the model reaches through another tool."""
        inner: AbstractToolset[Any] = self.wrapped
        while isinstance(inner, WrapperToolset) and not isinstance(inner, Named):
            inner = inner.wrapped
        is_indirect = not all(map(_is_recorded, offered.values()))
        tools = offered | (await inner.get_tools(ctx) if is_indirect else {})
        shown = {id(tool.args_validator) for tool in tools.values()}
        return {*tools, *(name for name, tool in _functions(self) if id(tool.function_schema.validator) not in shown)}


def check_hosted_tools(step: Step, model: Model, settings: Any, parameters: ModelRequestParameters) -> None:
    """Refuse tools that the provider runs inside a request, if the workflow governs its tools."""
    if not parameters.native_tools:
        return
    hosted = [each.kind for each in model.prepare_request(settings, parameters)[1].native_tools]
    if governs_tools(step) and (hosted := [each for each in hosted if each != "tool_search"]):
        raise UserError(
            f"The provider runs the tool {hosted[0]!r} itself, so the workflow's rules and its list of tools cannot"
            " govern it. Give the agent a function or an MCP toolset in its place."
        )


def _is_recorded(tool: ToolsetTool[Any]) -> bool:
    renames = isinstance(tool.toolset, PrefixedToolset | RenamedToolset) and tool.tool_def.durable is not False
    return (renames or isinstance(tool.toolset, RecordedToolset)) and tool.tool_def.kind != "external"


def _check_tool(workflow: Definition, name: str, tool: ToolsetTool[Any]) -> None:
    """Refuse an unrecorded tool, unless no rule governs it and it may run again on replay.

    pydantic-ai's own wrappers have such tools, which only steer the loop or call other tools.
    """
    if _is_recorded(tool):
        return
    is_of_loop = isinstance(tool.toolset, WrapperToolset) and type(tool.toolset).__module__.startswith("pydantic_ai")
    if not (is_of_loop or tool.tool_def.durable is False or tool.tool_def.kind == "external"):
        raise UserError(
            f"The tool {name!r} is run by a wrapper toolset, where it cannot be recorded. Put it in a toolset of its"
            " own, or give it durable=False if it may run again on every replay."
        )
    if named_by_rules(workflow, name):
        raise UserError(
            f"The tool {name!r} runs outside the journal, so the rule that names it cannot govern it. Make it an"
            " ordinary tool, or leave it out of the rule."
        )
    if is_governed(workflow, name):
        raise UserError(
            f"The tool {name!r} runs outside the journal, so it cannot be limited to some states. Make it an"
            " ordinary tool, or offer it everywhere with Workflow(tools=[...])."
        )


def _output_functions(output: Any) -> Iterator[str]:
    if isinstance(output, list | tuple):
        for each in output:
            yield from _output_functions(each)
    elif isroutine(function := getattr(output, "output", output)):
        yield function.__name__


def _functions(toolset: AbstractToolset[Any]) -> list[tuple[str, Any]]:
    leaves: list[AbstractToolset[Any]] = []
    toolset.apply(leaves.append)
    return [item for leaf in leaves if isinstance(leaf, FunctionToolset) for item in leaf.tools.items()]


def _inside(workflow: Definition, value: object) -> Iterator[tuple[str, object]]:
    if isinstance(value, AbstractAgent):
        for name, tool in (item for toolset in value.toolsets for item in _functions(toolset)):
            if named_by_rules(workflow, name) and BaseDurabilityCapability.from_agent(value) is None:
                raise UserError(
                    f"A rule names the tool {name!r}, but the agent that has it would bypass the rules."
                    " Give that agent capabilities=[WaystateDurability()] too."
                )
            yield name, tool.function
