"""Runs a function tool through `step.tool`, with the SDK's approvals, timeouts and error handlers."""

import asyncio
import json
from copy import copy
from dataclasses import replace
from inspect import isawaitable
from typing import Any

from agents import (
    ApplyPatchTool,
    ComputerTool,
    CustomTool,
    FunctionTool,
    HostedMCPTool,
    ItemHelpers,
    LocalShellTool,
    ShellTool,
    Tool,
    ToolTimeoutError,
    Usage,
)
from agents.tool import (
    _DEFAULT_FAILURE_HANDLED_ATTR,
    default_tool_timeout_error_message,
    invoke_function_tool,
    maybe_invoke_function_tool_failure_error_function,
    set_function_tool_failure_error_function,
)
from agents.tool_context import ToolContext
from agents.usage import deserialize_usage, serialize_usage

from waystate.agents.adapters.known_tools import governs_tools
from waystate.agents.adapters.openai_agents import callbacks
from waystate.agents.adapters.openai_agents.arguments import parsed, signature_of
from waystate.agents.adapters.openai_agents.errors import Fatal, call, details, failure, is_fatal, rebuilt, unsupported
from waystate.agents.adapters.openai_agents.mcp_tools import ErrorResult
from waystate.agents.adapters.openai_agents.values import as_json, digest, packed, unpacked
from waystate.agents.adapters.options import Options
from waystate.agents.adapters.tool_calls import edit_note, with_signature
from waystate.definition.policy import CallPolicy, seconds
from waystate.definition.question import ALLOW_TOOL
from waystate.engine.step.step import current_step
from waystate.values.errors import CallFailed, Refused, WorkError
from waystate.values.strict import Json

# Marks a stored result that holds more than the tool's own JSON. A result that an operator supplies lacks it.
_ENVELOPE = "openai_agents"
_PASSES_TO_CANCEL = 64


def recorded(tool: Tool, options: Options) -> Tool:
    """The recorded tool that a run uses in place of `tool`."""
    if not isinstance(tool, FunctionTool):
        _check_hosted(tool)
        return tool
    if isinstance(getattr(tool.on_invoke_tool, "__self__", None), _Recorder):
        return tool
    outer = set_function_tool_failure_error_function(copy(tool), None)
    outer.on_invoke_tool = _Recorder(tool, options.policy(tool.name)).invoke
    outer.needs_approval, outer.timeout_seconds = False, None
    outer._mcp_tool_binding = None  # noqa: SLF001  (Or the SDK would add the agent's approval policy again.)
    outer.tool_input_guardrails = callbacks.tool_guardrails(tool.tool_input_guardrails)
    outer.tool_output_guardrails = callbacks.tool_guardrails(tool.tool_output_guardrails)
    return outer


def _check_hosted(tool: Tool) -> None:
    """Refuse a tool that cannot be recorded or governed. A hosted tool is recorded as part of the model's reply."""
    what = f"The {type(tool).__name__} {tool.name!r}"
    is_local = isinstance(tool, ShellTool) and tool.executor is not None
    if is_local or isinstance(tool, LocalShellTool | ComputerTool | ApplyPatchTool | CustomTool):
        raise unsupported(what, "Do its work in a function tool, which is recorded and passes the rules.")
    if isinstance(tool, HostedMCPTool) and tool.tool_config.get("require_approval") != "never":
        raise unsupported(f"{what}, which may ask for approval,", "Connect to the server with mcp_servers=.")
    if governs_tools(_step()):
        advice = "Use a function tool or mcp_servers=, or run the agent in a workflow without tool rules and tools=."
        raise Fatal("INVALID_CALL", f"{what} runs at the provider, where the workflow cannot govern it. {advice}")


class _Retried(CallFailed):
    """A failure whose own exception is among those that the tool's `retry` names."""


class _Tally(Usage):
    """A run's usage as a tool sees it. `added` is what its sub-agents use, which a replay must add too."""

    def __init__(self, so_far: Usage) -> None:
        super().__init__()
        super().add(so_far)
        self.added = Usage()

    def add(self, other: Usage) -> None:
        super().add(other)
        self.added.add(other)


class _Recorder:
    def __init__(self, tool: FunctionTool, policy: CallPolicy) -> None:
        self._tool, self._retry, self._policy = tool, policy.get("retry"), policy.copy()
        # The SDK's timer would also run while the call waits for a person.
        self._policy.setdefault("timeout", tool.timeout_seconds)
        if self._retry is not None:
            timeouts = (TimeoutError,) if issubclass(TimeoutError, self._retry.on) else ()
            self._policy["retry"] = replace(self._retry, on=(_Retried, *timeouts))

    async def invoke(self, context: ToolContext[Any], text: str) -> Any:
        """Run the tool as a call, and return what the model is to read."""

        async def work(**arguments: Any) -> Any:
            return await self._run(context, arguments)

        tool, given, signature = self._tool, parsed(text), signature_of(self._tool)
        try:
            if tool.needs_approval and (objection := await self._objection(context, given, signature)):
                return _error_text(context, objection)
            stored = await _step().tool(with_signature(work, signature), given, tool.name, view=_own, **self._policy)
        except Refused as refusal:
            return _error_text(context, refusal.message)
        except CallFailed as failed:
            return await self._failed(context, failed)
        except WorkError as error:
            raise Fatal(error.code, error.message) from error
        except BaseException:
            # The step is unwinding. The SDK logs a traceback for a tool that raises once its run has been cancelled,
            # so let that cancellation reach the tool first.
            for _ in range(_PASSES_TO_CANCEL if _step().cancelled else 0):
                await asyncio.sleep(0)
            raise
        return self._output(context, stored[_ENVELOPE]) if _is_enveloped(stored) else stored

    async def _objection(self, context: ToolContext[Any], given: Any, signature: Any) -> str | None:
        """Ask for approval if the tool needs it, and return the rejection's text or None.

        Nobody is asked about arguments that `step.tool` will refuse.
        """
        name, needs_approval = self._tool.name, self._tool.needs_approval
        try:
            accepted = signature.accept(given) if isinstance(given, dict) else None
        except WorkError:
            accepted = None
        if accepted is None:
            return None

        async def decide() -> Json:
            needed = needs_approval(context, accepted, context.tool_call_id) if callable(needs_approval) else True
            needed = await needed if isawaitable(needed) else needed
            return {"needed": bool(needed), "arguments": accepted}

        # Stored, since `needs_approval` or an argument's default may give another value on replay.
        decision = await call("needs_approval", digest(name, given), decide)
        if not decision["needed"]:
            return None
        shown = {"tool": name, "arguments": decision["arguments"]}
        answer = await _step().ask_human(ALLOW_TOOL.format(name), details=shown)
        if answer.approved:
            return None
        return f"{answer.actor.name} rejected this call of {name}" + (f": {answer.reason}" if answer.reason else ".")

    async def _run(self, outer: ToolContext[Any], arguments: Json) -> Json:
        """Run the tool, inside the call. The SDK's error handler runs here too, where it has the real exception."""
        context, usage, note = copy(outer), _Tally(outer.usage), edit_note(_step())
        context.usage, context.tool_arguments = usage, json.dumps(arguments)
        raising = set_function_tool_failure_error_function(copy(self._tool), None)
        raising.timeout_seconds = None
        try:
            output = await invoke_function_tool(
                function_tool=raising, context=context, arguments=context.tool_arguments
            )
        except Exception as error:
            kind = _Retried if self._retry and isinstance(error, self._retry.on) else CallFailed
            answer = await self._handled(context, error)
            raise failure(error, (), kind, answer=answer, **_extras(context, usage, note)) from None
        parts = ItemHelpers._convert_tool_output_as_structured(output)  # noqa: SLF001
        is_object = parts is not None and not isinstance(output, dict)
        stored = ({"value": as_json(output)} if is_object else packed(output)) | _extras(context, usage, note)
        return (
            output if stored.keys() == {"value"} and not (is_object or _is_enveloped(output)) else {_ENVELOPE: stored}
        )

    async def _handled(self, context: ToolContext[Any], error: Exception) -> Json:
        """What the model reads of an error, or None if the error ends the agent's run."""
        if isinstance(error, ErrorResult):
            return error.output
        if is_fatal(error):
            return None
        try:
            return as_json(
                await maybe_invoke_function_tool_failure_error_function(
                    function_tool=self._tool, context=context, error=error
                )
            )
        except Exception as raised:
            raise failure(raised) from None

    def _output(self, context: ToolContext[Any], stored: Json) -> Any:
        _restore(context, stored)
        output = unpacked(stored, "text" if self._tool.output_json_schema is None else "value")
        return output if "note" not in stored else _noted(context, output, stored["note"])

    async def _failed(self, context: ToolContext[Any], failed: CallFailed) -> Any:
        stored, tool = details(failed), self._tool
        _restore(context, stored)
        if (answer := stored.get("answer")) is not None:
            return _noted(context, answer, stored["note"]) if "note" in stored else _error_text(context, answer)
        if stored or failed.type != "TimeoutError":
            raise rebuilt(failed) from failed
        limit = seconds(self._policy["timeout"]) or 0.0
        if tool.timeout_behavior == "raise_exception":
            raise ToolTimeoutError(tool.name, limit) from failed
        if tool.timeout_error_function is None:
            return _error_text(context, default_tool_timeout_error_message(tool_name=tool.name, timeout_seconds=limit))
        said = tool.timeout_error_function(context, ToolTimeoutError(tool.name, limit))
        return await said if isawaitable(said) else said


def _step() -> Any:
    if (step := current_step()) is None:
        raise unsupported("A tool of a run that has ended", "Use the tool that you defined.")
    return step


def _is_enveloped(stored: Json) -> bool:
    return isinstance(stored, dict) and _ENVELOPE in stored


def _own(stored: Json) -> Json:
    """The result as rules and people see it: the tool's value, or the text of an MCP result with one text part."""
    value = stored[_ENVELOPE]["value"] if _is_enveloped(stored) else stored
    is_text = isinstance(value, dict) and value.keys() == {"type", "text"} and value["type"] == "text"
    return value["text"] if is_text else value


def _extras(context: ToolContext[Any], usage: _Tally, note: str | None) -> dict[str, Json]:
    used = usage.added.requests and serialize_usage(usage.added)
    extras = {"note": note, "usage": used, "custom_data": context._custom_data}  # noqa: SLF001
    return {name: each for name, each in extras.items() if each}


def _restore(context: ToolContext[Any], stored: Json) -> None:
    context._custom_data = stored.get("custom_data")  # noqa: SLF001
    if "usage" in stored:
        context.usage.add(deserialize_usage(stored["usage"]))


def _noted(context: ToolContext[Any], output: Any, note: str) -> Any:
    if ItemHelpers._convert_tool_output_as_structured(output) is None:  # noqa: SLF001
        return _error_text(context, f"{output}\n\n{note}")
    return [*(output if isinstance(output, list) else [output]), {"type": "text", "text": note}]


def _error_text(context: ToolContext[Any], text: Any) -> Any:
    """Return `text`, and tell the SDK that it need not fit the tool's output schema."""
    setattr(context, _DEFAULT_FAILURE_HANDLED_ATTR, True)
    return text
