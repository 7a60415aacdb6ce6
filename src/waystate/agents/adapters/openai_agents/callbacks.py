"""Records guardrails and `on_handoff` as calls, since they may have effects and must decide the same on replay."""

from collections.abc import Callable, Iterable
from copy import copy
from dataclasses import replace
from inspect import isawaitable
from typing import Any

from agents import (
    Agent,
    GuardrailFunctionOutput,
    Handoff,
    InputGuardrail,
    OutputGuardrail,
    RunContextWrapper,
    ToolGuardrailFunctionOutput,
)

from waystate.agents.adapters.openai_agents.errors import call, unsupported
from waystate.agents.adapters.openai_agents.values import content, digest, packed, unpacked
from waystate.values.strict import Json


def input_guardrails(guardrails: Iterable[InputGuardrail[Any]]) -> list[InputGuardrail[Any]]:
    """Recorded input guardrails. They run before the model, since a replay could not repeat a race with it."""
    return [
        replace(_guardrail(each, lambda _, agent, input: (agent.name, content(input))), run_in_parallel=False)
        for each in guardrails
    ]


def output_guardrails(guardrails: Iterable[OutputGuardrail[Any]]) -> list[OutputGuardrail[Any]]:
    """Recorded output guardrails, of an agent or a run."""
    return [_guardrail(each, lambda _, agent, output: (agent.name, output)) for each in guardrails]


def tool_guardrails(guardrails: Iterable[Any] | None) -> list[Any]:
    """Recorded guardrails of a tool's input or output."""
    return [
        _guardrail(each, lambda data: (data.context.tool_name, data.context.tool_arguments))
        for each in guardrails or ()
    ]


def _guardrail(guardrail: Any, subject: Callable[..., object]) -> Any:
    name = guardrail.get_name()

    async def check(*args: Any) -> GuardrailFunctionOutput | ToolGuardrailFunctionOutput:
        async def judge() -> Json:
            verdict = guardrail.guardrail_function(*args)
            verdict = await verdict if isawaitable(verdict) else verdict
            if isinstance(verdict, ToolGuardrailFunctionOutput):
                return {"behavior": verdict.behavior, "info": packed(verdict.output_info)}
            return {"tripped": bool(verdict.tripwire_triggered), "info": packed(verdict.output_info)}

        stored = await call(name, digest(subject(*args)), judge)
        info = unpacked(stored["info"], "value")
        if "behavior" in stored:
            return ToolGuardrailFunctionOutput(info, stored["behavior"])
        return GuardrailFunctionOutput(info, stored["tripped"])

    return replace(guardrail, guardrail_function=check, name=name)


def target(given: Handoff[Any, Any]) -> Any:
    """The agent that a handoff leads to. None unless `handoff()` made it."""
    reference = given._agent_ref  # noqa: SLF001
    return reference and reference()


def handoff(given: Handoff[Any, Any], copy_of: Callable[[Agent[Any]], Any]) -> Handoff[Any, Any]:
    """A recorded copy of the handoff, which leads to the run's copy of the agent."""
    if (agent := target(given)) is None:
        advice = "Make it with handoff(agent, ...), one for each agent that it may lead to, and choose by is_enabled."
        raise unsupported(f"The Handoff {given.tool_name!r}", advice)
    twin = copy_of(agent)

    async def invoke(context: RunContextWrapper[Any], arguments: str) -> Any:
        async def transfer() -> str:
            if await given.on_invoke_handoff(context, arguments) is not agent:
                raise unsupported(f"The Handoff {given.tool_name!r}", f"It must lead to {agent.name!r}.")
            return str(agent.name)

        await call(given.tool_name, digest(arguments), transfer)
        return twin

    recorded = copy(given)
    recorded.on_invoke_handoff = invoke
    return recorded
