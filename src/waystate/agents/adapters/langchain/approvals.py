"""LangChain's human-in-the-loop middleware, asking through `step.ask_human` in place of `interrupt()`."""

from collections.abc import Awaitable, Callable
from typing import Any

from langchain.agents import middleware
from langchain.agents.middleware import InterruptOnConfig, ToolCallRequest
from langchain_core.messages import ToolMessage
from langgraph.runtime import get_runtime
from pydantic import BaseModel, create_model

from waystate.agents.adapters.langchain.answers import as_answer, noted
from waystate.agents.adapters.langchain.calling import at_once, tool_call_id
from waystate.agents.adapters.tool_calls import described_edit
from waystate.engine.step.step import Step, current_step


class HumanInTheLoopMiddleware(middleware.HumanInTheLoopMiddleware[Any, Any, Any]):
    """A replacement for LangChain's middleware of this name that needs no checkpointer.

    In a step, each tool call that `interrupt_on` matches waits in `step.ask_human`. Outside a step it behaves as
    LangChain's does.
    """

    def after_model(self, state: Any, runtime: Any) -> dict[str, Any] | None:
        return super().after_model(state, runtime) if current_step() is None else None

    def wrap_tool_call(self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Any]) -> Any:
        if (step := current_step()) is None:
            return super().wrap_tool_call(request, handler)
        if (config := self._marked(request)) is None:
            return handler(request)
        decided, note = _decided(request, at_once(self._ask(step, request, config)))
        return decided if isinstance(decided, ToolMessage) else noted(handler(decided), request.tool_call, note)

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[Any]]
    ) -> Any:
        if (step := current_step()) is None:
            return await super().awrap_tool_call(request, handler)
        if (config := self._marked(request)) is None:
            return await handler(request)
        decided, note = _decided(request, await self._ask(step, request, config))
        return decided if isinstance(decided, ToolMessage) else noted(await handler(decided), request.tool_call, note)

    def _marked(self, request: ToolCallRequest) -> InterruptOnConfig | None:
        config = self.interrupt_on.get(request.tool_call["name"])
        return config if config is not None and ("when" not in config or config["when"](request)) else None

    def _ask(self, step: Step, request: ToolCallRequest, config: InterruptOnConfig) -> Any:
        call = request.tool_call
        text = config.get("description") or f"{self.description_prefix}: {call['name']}"
        return step.ask_human(
            text(call, request.state, get_runtime()) if callable(text) else text,
            _form(config),
            details={"tool": call["name"], "arguments": call["args"]},
            id=f"approve-{tool_call_id(call)}",
        )


def _form(config: InterruptOnConfig) -> type[BaseModel] | None:
    """The form for the decision: `arguments` holds edits, and `response` replaces the tool's answer.

    None if approving and rejecting are the only choices. Rejecting is always allowed.
    """
    allowed = config["allowed_decisions"]
    offered = {"edit": ("arguments", dict[str, Any]), "respond": ("response", str)}
    kinds = dict(offered[each] for each in offered if each in allowed)
    if "approve" in allowed and not kinds:
        return None

    class Decision(BaseModel, extra="forbid"):
        def model_post_init(self, _: Any) -> None:
            if "approve" not in allowed and all(getattr(self, name) is None for name in kinds):
                raise ValueError(f"This call cannot be approved as it is. The decisions are: {', '.join(allowed)}.")

    fields: dict[str, Any] = {name: (kind | None, None) for name, kind in kinds.items()}
    return create_model("Decision", __base__=Decision, **fields)


def _decided(request: ToolCallRequest, answer: Any) -> tuple[ToolCallRequest | ToolMessage, str | None]:
    """The request to run or the message that replaces it, and a note for the model if arguments were edited."""
    call, who = request.tool_call, answer.actor.name
    if not answer.approved:
        text = f"{who} rejected this call, so it did not run." + (f" Reason: {answer.reason}" if answer.reason else "")
        return as_answer(text, call, status="error"), None
    if (response := getattr(answer.value, "response", None)) is not None:
        return as_answer(response, call), None
    asked, edits = call["args"], getattr(answer.value, "arguments", None) or {}
    return request.override(tool_call={**call, "args": asked | edits}), described_edit(who, asked, asked | edits)
