"""Watches each model request of `ask` or `drive`: checks limits, emits text, charges, and checks the ending."""

from collections.abc import AsyncIterable, Awaitable, Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from pydantic_ai import RequestUsage, RunContext, ToolDefinition
from pydantic_ai.capabilities import AbstractCapability, WrapModelRequestHandler
from pydantic_ai.exceptions import FallbackExceptionGroup
from pydantic_ai.messages import (
    AgentStreamEvent,
    ModelRequestAttempt,
    ModelResponse,
    PartDeltaEvent,
    PartStartEvent,
    TextPart,
    TextPartDelta,
)
from pydantic_ai.models import ModelRequestContext

from waystate.agents.llm.charges import Prices
from waystate.agents.llm.endings import Ending, ending_of, unfinished
from waystate.agents.llm.errors import ModelError
from waystate.agents.llm.faults import hide_in, named
from waystate.agents.llm.prices import cost_of, tokens_of
from waystate.values.strict import Json, printable

Spend = Callable[[float | None, dict[str, Json]], Awaitable[None]]


def text_of(event: AgentStreamEvent) -> str | None:
    """The piece of a reply's text that the event carries, if any."""
    match event:
        case PartStartEvent(part=TextPart(content=text)) | PartDeltaEvent(delta=TextPartDelta(content_delta=text)):
            return text
    return None


@dataclass
class Meter(AbstractCapability[Any]):
    """Watches one run of an agent. Its settings are those of the `Call`."""

    model: Any
    spend: Spend
    emit: Callable[[str], None] | None
    permit: Callable[[], Awaitable[None]] | None
    prices: Prices | None
    max_requests: int | None
    allow_cut_off: bool
    # Whether the agent has the adapter, which then emits and charges inside each request's call.
    is_recorded: bool = False
    # The failure of a recorded call whose reply was unfinished. It becomes our error's cause, so a retry asks again.
    unfinished_call: BaseException | None = field(default=None, init=False)
    # The pieces of the response that is coming in, and is not yet charged.
    _pieces: int = field(default=0, init=False)
    # Whether the latest response came in pieces.
    _streamed: bool = field(default=False, init=False)
    _requests: int = field(default=0, init=False)
    # The tokens in and out of each reply to the current request that is paid for.
    _paid: list[tuple[int, int]] = field(default_factory=list, init=False)

    @property
    def streams(self) -> bool:
        can_stream = getattr(self.model, "stream_function", True) is not None
        return self.emit is not None and can_stream and not self.is_recorded

    def accepts(self, ending: Ending) -> bool:
        """Whether a reply with this ending may be returned."""
        return ending == "whole" or (ending == "cut off" and self.allow_cut_off)

    async def listen(self, _: RunContext[Any], events: AsyncIterable[AgentStreamEvent]) -> None:
        async for event in events:
            self._say(text_of(event))
            self._pieces += isinstance(event, PartStartEvent | PartDeltaEvent)

    def _say(self, text: str | None) -> None:
        if text and self.emit is not None:
            self.emit(printable(text))

    async def before_model_request(
        self, ctx: RunContext[Any], request_context: ModelRequestContext
    ) -> ModelRequestContext:
        if self._requests == self.max_requests:
            message = (
                f"{named(self.model)} has had its max_requests={self._requests}, and has not finished. Give ask or"
                " drive a higher max_requests, or the agent a smaller job. A retry starts from its first request."
            )
            raise ModelError("LIMIT_REACHED", message, {"limit": "max_requests"})
        self._requests += 1
        if self.permit is not None:
            await self.permit()
        return request_context

    async def on_model_request_error(
        self, ctx: RunContext[Any], *, request_context: ModelRequestContext, error: Exception
    ) -> ModelResponse:
        # Spans record the error and its causes, before it is translated.
        hide_in(error, self.model)
        raise error

    async def after_model_request(
        self, ctx: RunContext[Any], *, request_context: ModelRequestContext, response: ModelResponse
    ) -> ModelResponse:
        if self.is_recorded:
            return response
        pieces, self._pieces = self._pieces, 0
        self._streamed = pieces > 0
        await self._charge_attempts(response.failed_attempts or ())
        if not self.streams:
            self._say(response.text)
        charged = replace(response, model_name=response.model_name or request_context.model.model_name)
        ending = ending_of(response, streamed=self._streamed)
        if ending == "broke off" or (ending != "whole" and pieces and not response.usage.output_tokens):
            await self._charge_pieces(charged, pieces)
        else:
            await self._charge(charged)
        return response

    async def wrap_model_request(
        self, ctx: RunContext[Any], *, request_context: ModelRequestContext, handler: WrapModelRequestHandler
    ) -> ModelResponse:
        self._paid.clear()
        self.unfinished_call = None
        try:
            response = await handler(request_context)
        except FallbackExceptionGroup as group:
            if group.attempts and group.attempts[-1].outcome == "rejected":
                self._pieces = 0  # That reply came to its end, and has a count of its own.
            await self._charge_attempts(group.attempts)
            raise
        # By now the reply is paid for and an agent's own fallback has had its chance, but no tool has run.
        ending = ending_of(response, streamed=self._streamed)
        # The agent asks again after a failure that left nothing to act on.
        if ending != "failed" or response.text or response.tool_calls:
            self.check_ending(response, request_context.model_request_parameters.function_tools)
        return response

    def check_ending(self, response: ModelResponse, tools: Sequence[ToolDefinition] = ()) -> None:
        """Raise unless the model finished the reply. `allow_cut_off` never lets a tool run on half its arguments."""
        ending = ending_of(response, streamed=self._streamed)
        calls_a_tool = any(call.tool_name == tool.name for call in response.tool_calls for tool in tools)
        if not self.accepts(ending) or (ending != "whole" and calls_a_tool):
            raise unfinished(ending, response, self.model) from self.unfinished_call

    async def broke_off(self) -> None:
        """Charge for a stream that an error or a cancellation ended."""
        if self._pieces:
            name, provider = getattr(self.model, "model_name", None), getattr(self.model, "system", None)
            await self._charge_pieces(ModelResponse([], model_name=name, provider_name=provider), self._pieces)

    async def _charge_pieces(self, response: ModelResponse, pieces: int) -> None:
        """Charge for a broken stream, which is billed but has no final count.

        Each piece counts as at least one token.
        """
        known = response.usage
        usage = RequestUsage(
            input_tokens=known.input_tokens,
            cache_read_tokens=known.cache_read_tokens,
            cache_write_tokens=known.cache_write_tokens,
            cache_write_1h_tokens=known.cache_write_1h_tokens,
            output_tokens=max(known.output_tokens, pieces),
        )
        await self._charge(replace(response, usage=usage), incomplete=True)

    async def _charge_attempts(self, attempts: Sequence[ModelRequestAttempt]) -> None:
        """Charge for replies that a fallback rejected, which the provider bills too. Skip those already charged."""
        paid = list(self._paid)
        for each in attempts:
            if each.usage is None:
                continue
            if (tokens := (each.usage.input_tokens, each.usage.output_tokens)) in paid:
                paid.remove(tokens)
            else:
                await self._charge(
                    ModelResponse([], usage=each.usage, model_name=each.model_name, provider_name=each.provider_name)
                )

    async def _charge(self, response: ModelResponse, **notes: Json) -> None:
        self._paid.append((response.usage.input_tokens, response.usage.output_tokens))
        cost = cost_of(response, self.prices)
        details = {"model": response.model_name, **tokens_of(response.usage).stored(), **notes}
        await self.spend(cost, details if cost is not None else details | {"priced": False})
