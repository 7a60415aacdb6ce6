"""One run of a pydantic-ai agent, with its text and the cost of each request reported as they come."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from contextlib import AsyncExitStack
from dataclasses import dataclass
from typing import Any

import pydantic_ai
from pydantic import ValidationError
from pydantic_ai import Agent, UsageLimits
from pydantic_ai.agent import AbstractAgent
from pydantic_ai.capabilities import AbstractCapability, Instrumentation
from pydantic_ai.durable_exec import BaseDurabilityCapability
from pydantic_ai.messages import (
    ModelMessage,
    ModelMessagesTypeAdapter,
)
from pydantic_ai.models import Model, infer_model
from pydantic_ai.models.instrumented import InstrumentationSettings

from waystate.agents.llm.charges import Prices
from waystate.agents.llm.errors import ModelError
from waystate.agents.llm.faults import check_keys, hidden, translated, unusable
from waystate.agents.llm.meter import Meter, Spend
from waystate.agents.llm.output import OutputMode, output_for
from waystate.values.strict import printable

# Its banner prints into the user's program, and starts a daily request to its makers.
pydantic_ai.BANNER_ENABLED = False


@dataclass
class Call:
    """One run of a model or agent, with the callbacks that it reports to. `spend` gets None for an unknown cost."""

    model: Any
    prompt: Any
    spend: Spend
    output_type: Any = None
    instructions: str | None = None
    history: list[Any] | None = None
    settings: Mapping[str, Any] | None = None
    prices: Prices | None = None
    max_requests: int | None = 50
    allow_cut_off: bool = False
    emit: Callable[[str], None] | None = None
    # Awaited before each request, to forbid it by raising.
    permit: Callable[[], Awaitable[None]] | None = None
    deps: Any = None
    tracer: Any = None

    async def run(self) -> Any:
        """Run the agent and return its output. New messages are added to `history` only if it succeeds."""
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
            meter = Meter(model, self.spend, self.emit, self.permit, self.prices, self.max_requests, self.allow_cut_off)
            meter.is_recorded = given is not None and _is_recorded(given)
            try:
                result = await self._run(given, model, meter)
            except BaseException as error:
                await meter.broke_off()
                fault = translated(error, model)
                if fault is None:
                    raise
                # The cause may quote a key, and tracebacks are stored.
                raise fault from meter.unfinished_call
        meter.check_ending(result.response)
        if self.history is not None:
            for message in ModelMessagesTypeAdapter.dump_python(result.new_messages(), mode="json"):
                if message.get("provider_url"):
                    message["provider_url"] = hidden(message["provider_url"], model)
                self.history.append(message)
        return result.output

    async def _run(self, given: AbstractAgent[Any, Any] | None, model: Any, meter: Meter) -> Any:
        output_type, mode = (self.output_type, OutputMode()) if given else output_for(self.output_type, model)
        capabilities: list[AbstractCapability[Any]] = [mode, meter]
        if self.tracer is not None:
            traced = InstrumentationSettings(tracer_provider=self.tracer.provider, include_content=self.tracer.content)
            capabilities.append(Instrumentation(settings=traced))
        # The SDK's own retries would multiply with the step's, and the journal would not show them.
        settings: Any = {"max_retries": 0, **(self.settings or {})}
        agent = given or Agent(name="ask")
        return await agent.run(
            _sendable(self.prompt),
            output_type=output_type,
            message_history=_read(self.history),
            model=model,
            instructions=_sendable(self.instructions),
            deps=self.deps,
            model_settings=settings,
            # The meter counts requests, and its error says how to allow more.
            usage_limits=UsageLimits(request_limit=None),
            infer_name=False,
            event_stream_handler=meter.listen if meter.streams else None,
            capabilities=capabilities,
        )


def _is_recorded(agent: AbstractAgent[Any, Any]) -> bool:
    engine = BaseDurabilityCapability.from_agent(agent)
    return engine is not None and engine.engine_name == "waystate" and engine.in_durable_context


def _made(name: str) -> Model:
    try:
        return infer_model(name)
    except Exception as error:
        raise unusable(name, error) from None


def _sendable(prompt: Any) -> Any:
    """The prompt without lone surrogates, which file names and command arguments may hold and no request can."""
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
