"""Runs one LangChain tool call through `step.tool`."""

from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from langchain.agents.middleware import ToolCallRequest
from langchain_core.messages import ToolMessage
from langchain_core.tools import BaseTool
from langgraph.errors import GraphInterrupt, ParentCommand
from langgraph.types import Command

from waystate.agents.adapters.langchain.answers import answer_in, as_answer, noted, own_value
from waystate.agents.adapters.langchain.arguments import signature_of, to_pass
from waystate.agents.adapters.langchain.calling import at_once, tool_call_id
from waystate.agents.adapters.langchain.failures import Unsupported, rebuilding_errors, retrying, storing_errors
from waystate.agents.adapters.langchain.stored import decoded, encoded
from waystate.agents.adapters.langchain.watch import NO_INTERRUPTS
from waystate.agents.adapters.options import Options
from waystate.agents.adapters.tool_calls import edit_note, with_signature
from waystate.agents.llm.secrets import without_secrets
from waystate.engine.step.step import Step
from waystate.values.errors import CallFailed, Refused
from waystate.values.strict import Json, dumps

_ERROR_ANSWER = "langchain_answer"


class ToolRun:
    """One tool call. The stored result is the tool's text, or its whole answer if that holds more than text."""

    def __init__(self, step: Step, options: Options, request: ToolCallRequest, tool: BaseTool) -> None:
        self._step, self._request, self._call, self._name = step, request, request.tool_call, tool.name
        self._signature, self._policy = signature_of(tool), options.policy(tool.name)
        # What the tool returned in this process, before a note is added.
        self._result: Any = None

    def run(self, handler: Callable[[ToolCallRequest], Any]) -> Any:
        """The tool's answer, or the refusal that the model is to read."""

        def execute(**arguments: Json) -> Any:
            with self._running():
                self._result = handler(self._allowed(arguments))
            return self._stored()

        with rebuilding_errors():
            try:
                return self._answer(at_once(self._ask(execute)))
            except (Refused, CallFailed) as error:
                return self._error_answer(error)

    async def run_async(self, handler: Callable[[ToolCallRequest], Awaitable[Any]]) -> Any:
        """As `run`."""

        async def execute(**arguments: Json) -> Any:
            with self._running():
                self._result = await handler(self._allowed(arguments))
            return self._stored()

        with rebuilding_errors():
            try:
                return self._answer(await self._ask(execute))
            except (Refused, CallFailed) as error:
                return self._error_answer(error)

    def _ask(self, execute: Callable[..., Any]) -> Any:
        return self._step.tool(
            with_signature(execute, self._signature),
            self._call["args"],
            name=self._name,
            id=tool_call_id(self._call),
            view=lambda _: own_value(self._result, self._call),
            **retrying(self._policy),
        )

    def _allowed(self, arguments: Json) -> ToolCallRequest:
        passed = to_pass(self._signature, self._call["args"], arguments)
        return self._request.override(tool_call={**self._call, "args": passed})

    @contextmanager
    def _running(self) -> Iterator[None]:
        with storing_errors(self._policy):
            try:
                yield
            except ParentCommand as handoff:  # From a graph inside the tool. It is a result, and no failure.
                self._result = _Handoff(handoff.args[0])
            except GraphInterrupt:
                raise Unsupported(NO_INTERRUPTS) from None

    def _stored(self) -> Any:
        answer = answer_in(self._result, self._call)
        has_failed = answer is not None and answer.status == "error"
        if has_failed and answer is not None and isinstance(answer.content, str):
            answer.content = without_secrets(answer.content)
        result = noted(self._result, self._call, edit_note(self._step))
        if has_failed and answer is not None:
            raise CallFailed(without_secrets(str(answer.text)), {_ERROR_ANSWER: encoded(result)}, type="ToolException")
        is_text = isinstance(result, ToolMessage) and isinstance(result.content, str)
        return result.content if is_text and result == as_answer(result.content, self._call) else encoded(result)

    def _answer(self, stored: Any) -> Any:
        result = decoded(stored)
        if isinstance(result, _Handoff):
            raise ParentCommand(result.command)
        parts = result if isinstance(result, list) else [result]
        if parts and all(isinstance(each, ToolMessage | Command) for each in parts):
            return result
        # Text, or whatever an operator has resolved the call with.
        return as_answer(stored if isinstance(stored, str) else dumps(stored), self._call)

    def _error_answer(self, error: Refused | CallFailed) -> Any:
        if isinstance(error, Refused):
            return as_answer(error.message, self._call, status="error")
        if isinstance(error.data, dict) and _ERROR_ANSWER in error.data:
            return decoded(error.data[_ERROR_ANSWER])
        raise error


@dataclass
class _Handoff:
    command: Command[Any]
