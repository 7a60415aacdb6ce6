"""Runs one pydantic-ai tool call through `step.tool`, and stores its outcome."""

from collections.abc import Awaitable, Callable
from contextlib import nullcontext
from copy import copy
from dataclasses import replace
from inspect import isawaitable
from typing import Any

from pydantic_ai import AbstractToolset, ModelRetry, RunContext, RunUsage, ToolFailed, ToolReturn, ToolsetTool
from pydantic_ai.durable_exec import CallToolResult
from pydantic_core import PydanticSerializationError

from waystate.agents.adapters.pydantic_ai import errors
from waystate.agents.adapters.pydantic_ai.arguments import Arguments
from waystate.agents.adapters.pydantic_ai.digest import of_json
from waystate.agents.adapters.pydantic_ai.operations import Codec, Relayed, running_step
from waystate.agents.adapters.pydantic_ai.recording import Recording
from waystate.agents.adapters.tool_calls import edit_note, with_signature
from waystate.values.errors import CallFailed, Refused
from waystate.values.strict import Json

_CODEC = Codec()
_SUCCESSES = ("tool_return", "tool_content_result", "tool_return_with_raw_content")
_NO_FILES: dict[str, Json] = {"content_file_digests": []}
_UNSAID = {"approval_required": "It asked for approval.", "call_deferred": "It was deferred."}

_Unit = Callable[[dict[str, Any]], Awaitable[Any]]


class ToolCall:
    """One tool call. A plain result is stored as it is, so that an operator can supply one. Others are wrapped."""

    def __init__(
        self,
        toolset: AbstractToolset[Any],
        name: str,
        tool: ToolsetTool[Any],
        ctx: RunContext[Any],
        units: AbstractToolset[Any],
    ) -> None:
        self._toolset, self._name, self._tool, self._ctx, self._units = toolset, name, tool, ctx, units
        self._failure: CallFailed | None = None
        self._note: str | None = None
        self._used: RunUsage | None = None

    async def make(self, name: str, typed: dict[str, Any], sent: Json, recording: Recording) -> Any:
        """Run the tool under the rules.

        The call's id covers the conversation, so that equal calls of parallel agents are told apart in any order.
        """
        arguments, background = Arguments(self._tool, self._ctx, typed, sent), recording.background
        work = None if sent is None else background.claim(name, self._ctx.tool_call_id)
        latest = recording.digest.latest
        conversation = latest if work is None else background.began_after(work, latest)

        async def run(approved: dict[str, Any], ctx: RunContext[Any]) -> Any:
            edited = arguments.typed(approved)
            if edited is not typed:
                await self._check(edited, ctx)
            # A sub-agent adds to the usage, and a replay must add the same, whatever ran beside it.
            before = copy(ctx.usage)
            ctx.usage = copy(before)
            try:
                with background.foreground() if work is None else nullcontext():
                    return await self._toolset.call_tool(self._name, edited, ctx, self._tool)
            finally:
                self._used = None if ctx.usage == before else ctx.usage - before

        def call(unit: _Unit) -> Awaitable[Json]:
            async def tool(**approved: Json) -> Json:
                return self._stored(await unit(approved), edit_note(running_step()))

            id, function = of_json([conversation, name, arguments.given]), with_signature(tool, arguments.signature)
            policy = recording.options.policy(name)
            pending = running_step().tool(function, arguments.given, name, id, Any, _own_value, **policy)
            return pending if work is None else background.held(work, pending)

        value = await self._through_base(run, call)
        return value if self._note is None else _with_note(self._note, value)

    async def validate(self, typed: dict[str, Any], digest: str) -> None:
        """Run the tool's `args_validator`, as a call of its own."""

        def call(unit: _Unit) -> Awaitable[Json]:
            async def check(digest: str) -> Json:
                return self._stored(await unit(typed), None)

            return running_step().call(check, digest, name=f"{self._name}.args_validator", output=Any)

        await self._through_base(self._check, call)

    async def _check(self, typed: dict[str, Any], ctx: RunContext[Any]) -> None:
        if self._tool.args_validator_func and isawaitable(verdict := self._tool.args_validator_func(ctx, **typed)):
            await verdict

    async def _through_base(self, run: Any, call: Callable[[_Unit], Awaitable[Json]]) -> Any:
        """Run through pydantic-ai's durability base class.

        It records what the function emits and enqueues, and converts signals such as `ModelRetry` to values and back.
        """

        async def record(unit: _Unit) -> Any:
            try:
                stored = await call(unit)
            except Refused as refusal:
                raise ToolFailed(refusal.message) from None
            except CallFailed as failure:
                if "outcome" not in errors.wrapped_in(failure.data):
                    errors.raise_again(failure)
                stored, self._failure = failure.data, failure
            return self._loaded(stored)

        tool = self._tool
        relayed = Relayed(
            toolset=self._units,
            tool_def=tool.tool_def,
            max_retries=tool.max_retries,
            args_validator=tool.args_validator,
            run=run,
            record=record,
        )
        try:
            return await self._units.call_tool(self._name, {}, self._ctx, relayed)
        except Exception as error:
            if self._failure is None:
                raise
            if self._note is not None and isinstance(error, ModelRetry | ToolFailed):
                raise type(error)(_with_note(self._note, error.message)) from self._failure
            raise error from self._failure

    def _stored(self, result: Any, note: str | None) -> Json:
        try:
            outcome = _CODEC.dump(CallToolResult, result)
        except PydanticSerializationError:
            if result.kind not in _SUCCESSES:
                raise
            return result.result  # The tool has had its effect, and the engine knows not to run it again.
        more = {"note": note} if note else {}
        if self._used is not None:
            more["usage"] = _CODEC.dump(RunUsage, self._used)
        if outcome["kind"] not in _SUCCESSES:
            outcome = errors.without_keys(outcome, self._ctx.model)
            message = outcome.get("message") or _UNSAID.get(outcome["kind"]) or str(outcome.get("errors"))
            raise CallFailed(message, {errors.KEY: {"outcome": outcome, **more}}, type=_class_name(outcome["kind"]))
        is_plain = _NO_FILES | outcome == _plain(outcome["result"]) and not isinstance(result.result, ToolReturn)
        if is_plain and not more and not errors.wrapped_in(outcome["result"]):
            return outcome["result"]
        return {errors.KEY: {"outcome": outcome, **more}}

    def _loaded(self, stored: Json) -> Any:
        wrapped = errors.wrapped_in(stored) or {"outcome": _plain(stored)}
        self._note = wrapped.get("note")
        if "usage" in wrapped:
            self._ctx.usage.incr(_CODEC.load(RunUsage, wrapped["usage"]))
        return _CODEC.load(CallToolResult, wrapped["outcome"])


def _plain(value: Json) -> Json:
    return {"kind": "tool_return", "result": value, **_NO_FILES}


def _class_name(kind: str) -> str:
    return kind.title().replace("_", "")


def _own_value(stored: Json) -> Json:
    if not (wrapped := errors.wrapped_in(stored)):
        return stored
    kind, result = wrapped["outcome"]["kind"], wrapped["outcome"]["result"]
    is_tool_return = kind == "tool_return" and isinstance(result, dict) and result.get("kind") == "tool-return"
    return result["return_value"] if is_tool_return or kind == "tool_return_with_raw_content" else result


def _with_note(note: str, value: Any) -> Any:
    if isinstance(value, ToolReturn):
        return replace(value, return_value=_with_note(note, value.return_value))
    if isinstance(value, str):
        return f"{note}\n{value}"
    return [note, *value] if isinstance(value, list) else [note, value]
