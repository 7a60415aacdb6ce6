"""A model whose requests are calls: each reply is emitted, charged and stored once."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any

from pydantic_ai import ModelMessage, ModelResponse, RequestUsage, RunContext
from pydantic_ai.exceptions import FallbackExceptionGroup, ModelConnectionError
from pydantic_ai.models import Model, ModelRequestContext, ModelRequestParameters, StreamedResponse
from pydantic_ai.models.wrapper import WrapperModel

from waystate.agents.adapters.model_calls import MODEL_CALL, charge
from waystate.agents.adapters.pydantic_ai import errors
from waystate.agents.adapters.pydantic_ai.checks import check_hosted_tools
from waystate.agents.adapters.pydantic_ai.operations import Codec, running_step
from waystate.agents.adapters.pydantic_ai.recording import Recording
from waystate.agents.adapters.pydantic_ai.streams import Feed, relayed, streams_as_it_answers
from waystate.agents.llm.endings import ending_of, unfinished
from waystate.agents.llm.meter import text_of
from waystate.agents.llm.prices import tokens_of
from waystate.values.errors import CallFailed
from waystate.values.strict import Json, printable

_CODEC = Codec()
# Set inside a request's call. Other capabilities' wrappers may stand between two of ours, and only the outer records.
_SENDING: ContextVar[Recording | None] = ContextVar("sending", default=None)


class RecordedModel(WrapperModel):
    """Wraps the model for one request of one agent run, and records that request as a call."""

    def __init__(self, wrapped: Model, recording: Recording) -> None:
        super().__init__(wrapped)
        self._recording = recording

    async def request(
        self, messages: list[ModelMessage], model_settings: Any, model_request_parameters: ModelRequestParameters
    ) -> ModelResponse:
        request = (messages, model_settings, model_request_parameters)
        if _SENDING.get() is self._recording:
            return await self.wrapped.request(*request)
        check_hosted_tools(running_step(), self.wrapped, model_settings, model_request_parameters)
        if self._recording.streams and streams_as_it_answers(self.wrapped):
            return await self._reply(messages, partial(self._streamed, (*request, None), Feed()))
        return await self._reply(messages, partial(self._whole, partial(self.wrapped.request, *request)))

    @asynccontextmanager
    async def request_stream(
        self,
        messages: list[ModelMessage],
        model_settings: Any,
        model_request_parameters: ModelRequestParameters,
        run_context: RunContext[Any] | None = None,
    ) -> AsyncIterator[StreamedResponse]:
        request = (messages, model_settings, model_request_parameters, run_context)
        if _SENDING.get() is self._recording:
            async with self.wrapped.request_stream(*request) as stream:
                yield stream
            return
        check_hosted_tools(running_step(), self.wrapped, model_settings, model_request_parameters)
        feed = Feed(asyncio.Queue())
        reply = self._reply(messages, partial(self._streamed, request, feed), feed)
        parameters = self.wrapped.prepare_request(model_settings, model_request_parameters)[1]
        async with relayed(reply, feed, parameters) as stream:
            yield stream

    async def compact_messages(
        self, request_context: ModelRequestContext, *, instructions: str | None = None
    ) -> ModelResponse:
        compact = partial(self.wrapped.compact_messages, request_context, instructions=instructions)
        if _SENDING.get() is self._recording:
            return await compact()
        return await self._reply(request_context.messages, partial(self._whole, compact, emits=False))

    async def count_tokens(
        self, messages: list[ModelMessage], model_settings: Any, model_request_parameters: ModelRequestParameters
    ) -> RequestUsage:
        async def counted() -> Json:
            usage = await self.wrapped.count_tokens(messages, model_settings, model_request_parameters)
            return _CODEC.dump(RequestUsage, usage)

        usage: RequestUsage = _CODEC.load(RequestUsage, await self._call("count_tokens", messages, counted))
        return usage

    async def cancel_suspended_response(self, response: ModelResponse) -> None:
        await self._call("cancel_response", [], partial(self.wrapped.cancel_suspended_response, response))

    async def _call(self, name: str, messages: list[ModelMessage], send: Callable[[], Awaitable[Json]]) -> Json:
        if _SENDING.get() is self._recording:
            return await send()

        async def request(digest: str) -> Json:
            _SENDING.set(self._recording)
            # In a step, pydantic-ai leaves out this check for another event loop, which `run_sync` has in each thread.
            self.wrapped._refresh_http_client()  # noqa: SLF001
            try:
                return await send()
            except CallFailed:
                raise
            except Exception as error:
                raise errors.failure(error, self.wrapped) from None

        try:
            return await running_step().call(request, self._recording.digest.of(messages), name=name, output=Any)
        except CallFailed as failure:
            errors.raise_again(failure)

    async def _reply(
        self, messages: list[ModelMessage], send: Callable[[], Awaitable[Json]], feed: Feed | None = None
    ) -> ModelResponse:
        try:
            return _loaded(await self._call(MODEL_CALL, messages, send))
        except Exception as error:
            failure = error if isinstance(error, CallFailed) else error.__cause__
            stored = errors.wrapped_in(getattr(failure, "data", None))
            if "unfinished" in stored:
                if self._recording.meter is not None:
                    self._recording.meter.unfinished_call = failure
                return _loaded(stored["unfinished"])
            if feed is not None and "partial" in stored:
                feed.partial = _loaded(stored["partial"])
            raise

    async def _whole(self, send: Callable[[], Awaitable[ModelResponse]], emits: bool = True) -> Json:
        try:
            response = await send()
        except FallbackExceptionGroup as group:
            self._charge_attempts(group.attempts)
            raise
        self._emit(response.text if emits else None)
        self._charge(response)
        return self._accepted(response)

    async def _streamed(self, request: tuple[Any, ...], feed: Feed) -> Json:
        stream, pieces = None, 0
        try:
            async with self.wrapped.request_stream(*request) as stream:
                feed.put(stream)
                async for event in stream:
                    pieces += event.event_kind in ("part_start", "part_delta")
                    self._emit(text_of(event))
                    feed.put(event)
                    if feed.is_unwanted:
                        await stream.cancel()
                        break
            response = stream.get()
            if ending_of(response, streamed=pieces > 0) == "broke off":  # A whole reply that did so would have raised.
                raise ModelConnectionError(self.model_name, "The reply broke off before its end.", in_stream=True)
        except BaseException as error:
            self._charge_attempts(error.attempts if isinstance(error, FallbackExceptionGroup) else ())
            if stream is None or not pieces:
                raise
            self._charge(stream.get(), pieces)
            if not isinstance(error, Exception):
                raise
            raise errors.failure(error, self.wrapped, partial=self._stored(stream.get())) from None
        self._charge(response, pieces if stream.cancelled or not response.usage.output_tokens else 0)
        return self._accepted(response)

    def _accepted(self, response: ModelResponse) -> Json:
        """The reply to store. If `ask` would reject it, the call fails, so that a retry asks for another."""
        meter, stored = self._recording.meter, self._stored(response)
        if meter is not None and not meter.accepts(ending := ending_of(response, streamed=False)):
            error = unfinished(ending, response, self.wrapped)
            raise CallFailed(error.message, {errors.KEY: {"unfinished": stored}}, code=error.code)
        return stored

    def _stored(self, response: ModelResponse) -> Json:
        stored = _without_nulls(_CODEC.dump(ModelResponse, response))
        stored["parts"] = [_without_nulls(part) for part in stored["parts"]]
        for key in stored.keys() & {"provider_url", "failed_attempts"}:
            stored[key] = errors.without_keys(stored[key], self.wrapped)
        return stored

    def _emit(self, text: str | None) -> None:
        if text and self._recording.emits:
            running_step().emit(printable(text))

    def _charge(self, response: ModelResponse, pieces: int = 0) -> None:
        """Charge for a reply. `pieces` counts the chunks of a stream without final usage, each at least one token."""
        self._charge_attempts(response.failed_attempts or ())
        tokens, name = tokens_of(response.usage), response.model_name or self.model_name
        tokens = tokens._replace(output_tokens=max(tokens.output_tokens, pieces))
        notes = {"incomplete": True} if pieces else {}
        charge(running_step(), self._recording.options, name, response.provider_name, tokens, **notes)

    def _charge_attempts(self, attempts: Any) -> None:
        """Charge for replies that a `FallbackModel` rejected, which the provider bills too."""
        for each in attempts:
            if each.usage is not None:
                options = self._recording.options
                charge(running_step(), options, each.model_name, each.provider_name, tokens_of(each.usage))


def _without_nulls(stored: dict[str, Json]) -> dict[str, Json]:
    return {key: value for key, value in stored.items() if value is not None or key == "content"}


def _loaded(stored: Json) -> ModelResponse:
    response: ModelResponse = _CODEC.load(ModelResponse, stored)
    return response
