"""One run of a pydantic-ai agent, with its text and the cost of each request reported as they come."""

import asyncio
from collections.abc import AsyncIterable, Awaitable, Callable, Mapping
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from typing import Any

import pydantic_ai
from pydantic import ValidationError
from pydantic_ai import Agent, NativeOutput, PromptedOutput, RequestUsage, RunContext, TextOutput, ToolOutput
from pydantic_ai.agent import AbstractAgent
from pydantic_ai.capabilities import AbstractCapability, Instrumentation
from pydantic_ai.messages import (
    AgentStreamEvent,
    ModelMessage,
    ModelMessagesTypeAdapter,
    ModelResponse,
    PartDeltaEvent,
    PartStartEvent,
    TextPart,
    TextPartDelta,
)
from pydantic_ai.models import Model, ModelRequestContext, infer_model
from pydantic_ai.models.instrumented import InstrumentationSettings

from waystate.agents.model_errors import ModelError, ModelUnavailable
from waystate.agents.model_faults import CUT_OFF, check_keys, hidden, named, translated, unusable
from waystate.values.strict import Json, printable

# Its banner prints into the user's program, and starts a daily request to its makers.
pydantic_ai.BANNER_ENABLED = False

Spend = Callable[[float | None, dict[str, Json]], Awaitable[None]]


@dataclass
class Call:
    """What to ask, and whom to tell. `spend` gets None for a cost that nobody knows."""

    model: Any
    prompt: Any
    spend: Spend
    output_type: Any = None
    instructions: str | None = None
    history: list[Any] | None = None
    settings: Mapping[str, Any] | None = None
    prices: tuple[float, float] | None = None
    allow_cut_off: bool = False
    emit: Callable[[str], None] | None = None
    # Awaited before each request, to forbid it by raising.
    permit: Callable[[], Awaitable[None]] | None = None
    deps: Any = None
    tracer: Any = None

    async def run(self) -> Any:
        """The output. The exchange is added to `history` only if there is one."""
        if not isinstance(self.prompt, str | list | tuple | None):
            raise ModelError("INVALID_ARGUMENT", f"A prompt is text or a list of parts, not {type(self.prompt)}.")
        given = self.model if isinstance(self.model, AbstractAgent) else None
        model = self.model if given is None else given.model
        async with AsyncExitStack() as stack:
            if isinstance(model, str):
                # Making it imports a provider's SDK and reads certificates, which would stall the loop.
                model = await stack.enter_async_context(await asyncio.to_thread(_made, model))
            elif given is None and not isinstance(model, Model):
                raise ModelError("INVALID_ARGUMENT", f"A model is a name, a Model or an Agent, not {type(model)}.")
            check_keys(model)
            meter = _Meter(self, model)
            try:
                result = await self._run(given, model, meter)
            except BaseException as error:
                await meter.broke_off()
                fault = translated(error, model)
                if fault is None:
                    raise
                # The cause may quote a key, and tracebacks are stored.
                raise fault from None
        if result.response.finish_reason == "length" and not self.allow_cut_off:
            raise ModelError("REPLY_CUT_OFF", f"{named(model)} was cut off. {CUT_OFF}")
        if self.history is not None:
            for message in ModelMessagesTypeAdapter.dump_python(result.new_messages(), mode="json"):
                if message.get("provider_url"):
                    message["provider_url"] = hidden(message["provider_url"], model)
                self.history.append(message)
        return result.output

    async def _run(self, given: AbstractAgent[Any, Any] | None, model: Any, meter: "_Meter") -> Any:
        capabilities: list[AbstractCapability[Any]] = [meter]
        if self.tracer is not None:
            traced = InstrumentationSettings(tracer_provider=self.tracer.provider, include_content=self.tracer.content)
            capabilities.append(Instrumentation(settings=traced))
        # The SDK's own retries would multiply with the step's, and the journal would not show them.
        settings: Any = {"max_retries": 0, **(self.settings or {})}
        agent = given or Agent(name="ask")
        return await agent.run(
            _sendable(self.prompt),
            output_type=self.output_type if given else _constrained(self.output_type, model),
            message_history=_read(self.history),
            model=model,
            instructions=_sendable(self.instructions),
            deps=self.deps,
            model_settings=settings,
            infer_name=False,
            event_stream_handler=meter.listen if meter.streams else None,
            capabilities=capabilities,
        )


def _made(name: str) -> Model:
    try:
        return infer_model(name)
    except Exception as error:
        raise unusable(name, error) from None


def _sendable(prompt: Any) -> Any:
    """A file's name or a command's argument may hold bytes of another encoding, which no request can."""
    if isinstance(prompt, list | tuple):
        return [_sendable(part) for part in prompt]
    return printable(prompt) if isinstance(prompt, str) else prompt


def _read(history: list[Any] | None) -> list[ModelMessage] | None:
    try:
        return ModelMessagesTypeAdapter.validate_python(history) if history else None
    except ValidationError as error:
        place = error.errors()[0]["loc"][0]
        message = f"history[{place}] is not one of pydantic-ai's messages. Start with an empty list: ask fills it."
        raise ModelError("INVALID_ARGUMENT", message) from None


def _constrained(output_type: Any, model: Model) -> Any:
    """Have the server hold the model to the schema where it can: small models cannot fill in a tool call."""
    kinds = output_type if isinstance(output_type, list | tuple) else [output_type]
    chosen = any(
        kind in (None, str) or isinstance(kind, NativeOutput | PromptedOutput | TextOutput | ToolOutput)
        for kind in kinds
    )
    # A FunctionModel claims the ability, but tests are written against its output tools.
    if chosen or model.system == "function" or hasattr(model, "models"):
        return output_type
    return NativeOutput(output_type) if model.profile.get("supports_json_schema_output") else output_type


@dataclass
class _Meter(AbstractCapability[Any]):
    call: Call
    model: Any
    # The pieces of the response that is coming in, and is not yet charged.
    _pieces: int = field(default=0, init=False)

    @property
    def streams(self) -> bool:
        return self.call.emit is not None and getattr(self.model, "stream_function", True) is not None

    async def listen(self, _: RunContext[Any], events: AsyncIterable[AgentStreamEvent]) -> None:
        async for event in events:
            match event:
                case (
                    PartStartEvent(part=TextPart(content=text))
                    | PartDeltaEvent(delta=TextPartDelta(content_delta=text))
                ):
                    self._say(text)
            self._pieces += isinstance(event, PartStartEvent | PartDeltaEvent)

    def _say(self, text: str | None) -> None:
        if text and self.call.emit is not None:
            self.call.emit(printable(text))

    async def before_model_request(
        self, ctx: RunContext[Any], request_context: ModelRequestContext
    ) -> ModelRequestContext:
        if self.call.permit is not None:
            await self.call.permit()
        return request_context

    async def on_model_request_error(
        self, ctx: RunContext[Any], *, request_context: ModelRequestContext, error: Exception
    ) -> ModelResponse:
        # Spans record the error and its causes, before it is translated.
        cause: BaseException | None = error
        while cause is not None:
            cause.args = tuple(hidden(each, self.model) if isinstance(each, str) else each for each in cause.args)
            if isinstance(message := vars(cause).get("message"), str):
                vars(cause)["message"] = hidden(message, self.model)
            cause = cause.__cause__ or cause.__context__
        raise error

    async def after_model_request(
        self, ctx: RunContext[Any], *, request_context: ModelRequestContext, response: ModelResponse
    ) -> ModelResponse:
        usage = response.usage
        # pydantic-ai takes a stream that just ends for a whole reply. A whole one has a reason or a count at its end.
        ended = usage.output_tokens or "finish_reason" in (response.provider_details or {})
        if self._pieces and response.provider_url and not ended:
            raise ModelUnavailable("MODEL_UNAVAILABLE", f"{named(self.model)} broke off its reply. Try again.")
        self._pieces = 0
        if not self.streams:
            self._say(response.text)
        details: dict[str, Json] = {
            "model": response.model_name or request_context.model.model_name,
            "input_tokens": usage.input_tokens,
            "output_tokens": usage.output_tokens,
        }
        await self._charge(details, _listed_price(response) if usage.has_values() else None)
        return response

    async def broke_off(self) -> None:
        """A stream that ends early reports no usage, and is billed all the same. Each piece was at least a token."""
        if self._pieces:
            name = getattr(self.model, "model_name", None)
            details = {"model": name, "input_tokens": 0, "output_tokens": self._pieces, "incomplete": True}
            usage, provider = RequestUsage(output_tokens=self._pieces), getattr(self.model, "system", None)
            partial = ModelResponse([], usage=usage, model_name=name, provider_name=provider)
            await self._charge(details, _listed_price(partial) if name else None)

    async def _charge(self, details: dict[str, Json], cost: float | None) -> None:
        if (prices := self.call.prices) is not None:
            cost = (details["input_tokens"] * prices[0] + details["output_tokens"] * prices[1]) / 1e6
        await self.call.spend(cost, details if cost is not None else details | {"priced": False})


def _listed_price(response: ModelResponse) -> float | None:
    try:
        return float(response.cost().total_price if response.usage.cost is None else response.usage.cost)
    except (LookupError, ValueError):
        return None
