"""Builds the recorded copies of the agents and the `RunConfig` for one run of the SDK's runner."""

from collections.abc import Iterator
from contextvars import ContextVar
from dataclasses import replace
from typing import Any

from agents import Agent, FunctionTool, Handoff, Model, ModelProvider, RunConfig, RunContextWrapper, Tool
from agents.sandbox import SandboxAgent

from waystate.agents.adapters.known_tools import check_tools, governs_tools, is_governed
from waystate.agents.adapters.openai_agents import callbacks, mcp_tools, tools
from waystate.agents.adapters.openai_agents.copies import Marked, marked, unrecorded
from waystate.agents.adapters.openai_agents.errors import Fatal, unsupported
from waystate.agents.adapters.openai_agents.models import RecordedModel, Turn
from waystate.agents.adapters.options import Options
from waystate.engine.extension import Extension
from waystate.engine.step.step import current_step

ACTIVE: ContextVar["Recording | None"] = ContextVar("waystate_recording", default=None)

_USE_TOOLS = "Give a plain Agent function tools that do the work."


def active() -> "Recording | None":
    """The recording that the caller is part of. A child run starts without its parent's."""
    recording, step = ACTIVE.get(), current_step()
    return recording if recording and step and recording.step.run_id == step.run_id else None


class Recording(ModelProvider):
    """One recorded run of the SDK. It is also the run's model provider, so that a model given by name is recorded."""

    given: RunConfig

    def __init__(self, agent: Agent[Any], config: RunConfig, *, owns_provider: bool) -> None:
        step, outer = current_step(), active()
        assert step is not None
        if outer is not None and config is outer.config:  # `as_tool` hands it down.
            config = outer.given
        if config.sandbox is not None:
            raise unsupported("RunConfig(sandbox=)", _USE_TOOLS)
        if config.input_queue is not None:
            raise unsupported("RunConfig(input_queue=)", "Take messages with step.receive, and start a run for each.")
        self.step, self.given, self._owns_provider = step, config, owns_provider
        self.options: Options = _merged(outer.options if outer else _Inherited(None, None), agent)
        self._copies: dict[int, tuple[Agent[Any], Any]] = {}
        self._is_checked = False
        self._outer = outer
        self.config: RunConfig = replace(
            config,
            model=self._model(config.model),
            model_provider=self,
            model_settings=_untimed(config.model_settings),
            input_guardrails=callbacks.input_guardrails(config.input_guardrails or []),
            output_guardrails=callbacks.output_guardrails(config.output_guardrails or []),
        )
        self.first = self.speaker = self.copy_of(agent)

    def get_model(self, model_name: str | None) -> Model:
        return self._model(self.given.model_provider.get_model(model_name))  # type: ignore[no-any-return]

    async def close(self) -> None:
        """Close the default provider. The SDK would, but it now takes this object for a provider of the user's."""
        if self._owns_provider:
            await self.given.model_provider.aclose()

    def copy_of(self, agent: Agent[Any]) -> Any:
        """The run's recorded copy of an agent. Each agent is copied once, so that handoffs may form a cycle."""
        agent = unrecorded(agent)
        if id(agent) in self._copies:
            return self._copies[id(agent)][1]
        if isinstance(agent, SandboxAgent):
            raise unsupported(f"The SandboxAgent {agent.name!r}", _USE_TOOLS)
        options = _merged(self.options, agent)
        twin: Any = marked(agent, options, _Running)
        self._copies[id(agent)] = agent, twin
        twin.waystate_source = agent if isinstance(agent, Marked) else marked(agent, options)
        twin.waystate_recording = self
        twin.model, twin.model_settings = self._model(agent.model), _untimed(agent.model_settings)
        # The SDK adds the agent's approval policy to an MCP tool on each turn, so that one is wrapped afterwards.
        twin.tools = [each if mcp_tools.is_mcp(each) else tools.recorded(each, options) for each in agent.tools]
        twin.input_guardrails = callbacks.input_guardrails(agent.input_guardrails)
        twin.output_guardrails = callbacks.output_guardrails(agent.output_guardrails)
        twin.handoffs = [
            callbacks.handoff(each, self.copy_of) if isinstance(each, Handoff) else self.copy_of(each)
            for each in agent.handoffs
        ]
        return twin

    async def check_names(self, context: RunContextWrapper[Any]) -> None:
        """Check once, before the first request, that rules and policies name existing tools.

        For a nested run, the outer run has checked the rules already.
        """
        if self._is_checked:
            return
        self._is_checked = True
        agents = [agent for agent, _ in self._copies.values()]
        given = [getattr(agent, "waystate_options", None) for agent in agents]
        patterns = {name: policy for each in given if type(each) is Options for name, policy in each.tools.items()}
        if not patterns and (self._outer is not None or not Extension(self.step).definition.tool_rules):
            return
        check_tools(self.step, await self.tool_names(context), Options(patterns, None), _inside)

    async def tool_names(self, context: RunContextWrapper[Any]) -> set[str]:
        """The tool names of every agent that this run can reach, and of the runs around it."""
        names = set() if self._outer is None else await self._outer.tool_names(context)
        agents = [agent for agent, _ in self._copies.values()]
        for agent in agents:
            names.update(each.name for each in (*agent.tools, *await agent.get_mcp_tools(context)))
            agents += [each for each in _reached(agent) if all(each is not seen for seen in agents)]
        return names

    def _model(self, model: Any) -> Any:
        if isinstance(model, RecordedModel):
            model = model.inner
        return RecordedModel(model, self._turn) if isinstance(model, Model) else model

    def _turn(self) -> Turn:
        source = self.speaker.waystate_source
        timeout = getattr(self.given.model_settings, "timeout", None) or source.model_settings.timeout
        return Turn(source.name, self.speaker.waystate_options, timeout)


class _Running(Marked):
    """The copy that one run uses. The SDK asks it for its tools at the start of each turn."""

    waystate_recording: Recording

    async def get_all_tools(self, run_context: RunContextWrapper[Any]) -> list[Tool]:
        recording = self.waystate_recording
        if active() is not recording:
            raise unsupported("A handoff to the last_agent of another run", "Hand off to the agent that you defined.")
        recording.speaker = self
        await recording.check_names(run_context)
        found = await super(Marked, self).get_all_tools(run_context)  # type: ignore[misc]
        return [tools.recorded(each, self.waystate_options) for each in found]

    async def get_mcp_tools(self, run_context: RunContextWrapper[Any]) -> list[Tool]:
        return await mcp_tools.listed(self, run_context)

    def clone(self, **changes: Any) -> Any:
        return self.waystate_source.clone(**changes)


class _Inherited(Options):
    """Options merged with those of earlier agents, so their patterns need not match this agent's tools."""


def _merged(outer: Options, agent: Agent[Any]) -> Options:
    own = getattr(agent, "waystate_options", None)
    if own is None:
        return outer
    policies = {name: {**outer.tools.get(name, {}), **own.tools.get(name, {})} for name in (*outer.tools, *own.tools)}
    return _Inherited(policies, own.prices or outer.prices)  # type: ignore[arg-type]


def _untimed(settings: Any) -> Any:
    """The settings without a timeout. The call enforces it, since the SDK's timer would record nothing."""
    return settings if settings is None or settings.timeout is None else replace(settings, timeout=None)


def check_ungoverned(first: Agent[Any]) -> None:
    """Refuse to run an agent without `durable` in a step, if it can reach a tool that the workflow governs."""
    if (step := current_step()) is None:
        return
    workflow, agents = Extension(step).definition, [first]
    for agent in agents:
        # The names of a server's tools are not known yet.
        may_be = agent.mcp_servers and governs_tools(step)
        if may_be or any(is_governed(workflow, each.name) for each in agent.tools):
            advice = "Put durable() around the agent that the run starts with."
            raise Fatal("INVALID_CALL", f"The tools of {agent.name!r} would not pass the workflow's rules. {advice}")
        agents += [each for each in _reached(agent) if all(each is not seen for seen in agents)]


def _reached(agent: Agent[Any]) -> Iterator[Agent[Any]]:
    """The agents that it hands off to, or has as tools."""
    targets = [callbacks.target(each) if isinstance(each, Handoff) else each for each in agent.handoffs]
    return filter(None, [*targets, *(getattr(each, "_agent_instance", None) for each in agent.tools)])


def _inside(value: object) -> Iterator[tuple[str, object]]:
    if isinstance(value, FunctionTool):
        yield value.name, getattr(value, "__wrapped__", None)
    elif isinstance(value, Agent):
        yield from ((each.name, each) for each in value.tools)
        yield from (("", each) for each in _reached(value))
