"""Relays a streamed reply from its call to the agent: live the first time, and all at once on replay."""

import asyncio
from collections.abc import AsyncIterator, Coroutine
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cache
from typing import Any

from pydantic_ai import ModelResponse, ModelResponseStreamEvent, PartDeltaEvent, PartStartEvent
from pydantic_ai.models import Model, ModelRequestParameters, StreamedResponse
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.wrapper import WrapperModel


def streams_as_it_answers(model: Model) -> bool:
    """Whether a stream can stand in for a whole reply. A `FallbackModel` judges only whole ones."""
    if isinstance(model, FallbackModel) or not _has_own_stream(type(model)):
        return False
    if isinstance(model, WrapperModel):
        return streams_as_it_answers(model.wrapped)
    return getattr(model, "stream_function", True) is not None


@cache
def _has_own_stream(kind: type) -> bool:
    """Whether the class streams by its own code. Streaming would bypass a subclass that overrides only `request`."""
    return "request_stream" in next(vars(each) for each in kind.__mro__ if vars(each).keys() & _REQUESTS)


_REQUESTS = {"request", "request_stream"}


@dataclass
class Feed:
    """Carries the provider's stream, its events and then None out of the call. Without a queue, it drops them."""

    queue: asyncio.Queue[Any] | None = None
    is_unwanted: bool = False
    # What had come when the call failed.
    partial: ModelResponse | None = None

    def put(self, item: object) -> None:
        """The call never waits for the reader, who may be waiting for a person."""
        if self.queue is not None:
            self.queue.put_nowait(item)


@asynccontextmanager
async def relayed(
    reply: Coroutine[Any, Any, ModelResponse], feed: Feed, parameters: ModelRequestParameters
) -> AsyncIterator[StreamedResponse]:
    """The stream that the agent reads. It fails where the provider's did: on opening, or after some events."""
    assert feed.queue is not None
    call = asyncio.create_task(reply)
    call.add_done_callback(lambda _: feed.put(None))
    try:
        source = await feed.queue.get()
        first = None if source is None else await feed.queue.get()
        if first is not None:
            yield _Stream(source.model_request_parameters, call, feed, source.get(), first)
        else:
            yield _Stream(parameters, call, feed, feed.partial or call.result(), None)
        feed.is_unwanted = True
        await asyncio.wait([call])
    finally:
        if not call.cancel() and not call.cancelled():
            call.exception()  # A reader who left early has no use for it.


@dataclass
class _Stream(StreamedResponse):
    call: asyncio.Task[ModelResponse]
    feed: Feed
    # The reply so far, as of the first event. If that is None, it is all there will be.
    response: ModelResponse
    first: ModelResponseStreamEvent | None
    is_whole: bool = False

    async def _get_event_iterator(self) -> AsyncIterator[ModelResponseStreamEvent]:
        assert self.feed.queue is not None
        if (event := self.first) is None:
            for part in self.response.parts:
                yield self._parts_manager.handle_part(vendor_part_id=None, part=part)
        while event is not None:
            if isinstance(event, PartStartEvent | PartDeltaEvent):  # The base class adds the others again.
                self._parts_manager.apply_event(event)
                yield event
            event = await self.feed.queue.get()
        self.response = self.feed.partial or self.response
        self._usage = self.response.usage
        self.response, self.is_whole = self.call.result(), True
        self._usage, self.state = self.response.usage, self.response.state

    def get(self) -> ModelResponse:
        if self.is_whole:
            return self.response
        so_far = super().get()
        return replace(self.response, parts=so_far.parts, state=so_far.state)

    async def close_stream(self) -> None:
        self.feed.is_unwanted = True

    @property
    def model_name(self) -> str:
        return self.response.model_name or ""

    @property
    def provider_name(self) -> str | None:
        return self.response.provider_name

    @property
    def provider_url(self) -> str | None:
        return self.response.provider_url

    @property
    def timestamp(self) -> datetime:
        return self.response.timestamp
