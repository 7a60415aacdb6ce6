"""Records a model request as a call: it is streamed, charged, and stored without its prompt."""

import asyncio
from collections.abc import AsyncIterator, Callable
from dataclasses import replace
from inspect import iscoroutine, signature
from typing import Any, NamedTuple

from agents import HostedMCPTool, Model, ModelBehaviorError, ModelResponse, ModelSettings, ModelTimeoutError, Usage
from agents.items import TResponseStreamEvent

from waystate.agents.adapters.model_calls import MODEL_CALL, charge
from waystate.agents.adapters.openai_agents import replies
from waystate.agents.adapters.openai_agents.errors import details, failure, rebuilt
from waystate.agents.adapters.openai_agents.values import content, digest
from waystate.agents.adapters.options import Options
from waystate.agents.llm.charges import Tokens
from waystate.engine.step.step import current_step
from waystate.values.errors import CallFailed
from waystate.values.strict import Json

_PARAMETERS = list(signature(Model.get_response).parameters)[1:]
_OPENINGS = ("response.created", "response.in_progress")
_ENDINGS = ("response.completed", "response.incomplete", "response.failed", "response.error", "error")


class Turn(NamedTuple):
    """The name, options and timeout of the agent that is making a request."""

    agent: str
    options: Options
    timeout: float | None


class RecordedModel(Model):
    """Wraps the model that the SDK would have used, and records its requests."""

    def __init__(self, inner: Model, turn: Callable[[], Turn]) -> None:
        self.inner, self._turn = inner, turn
        for name in ("get_default_model_settings", "get_retry_advice", "_get_request_settings", "_cleanup_on_run_end"):
            setattr(self, name, getattr(inner, name))

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "inner"), name)

    async def get_response(self, *args: Any, **keywords: Any) -> ModelResponse:
        request = _Request(self.inner, self._turn(), dict(zip(_PARAMETERS, args, strict=False)) | keywords)
        return replies.response(await request.reply())

    async def stream_response(self, *args: Any, **keywords: Any) -> AsyncIterator[TResponseStreamEvent]:
        """The last event waits until the reply is stored, since the SDK acts on it."""
        live: asyncio.Queue[Any] = asyncio.Queue()
        request = _Request(self.inner, self._turn(), dict(zip(_PARAMETERS, args, strict=False)) | keywords, live)
        pending = asyncio.ensure_future(request.reply())
        pending.add_done_callback(lambda _: live.put_nowait(None))
        try:
            while (event := await live.get()) is not None:
                yield event
        finally:
            pending.cancel()
            await asyncio.gather(pending, return_exceptions=True)
        for event in replies.events(pending.result(), only_the_end=request.has_begun):
            yield event


class _Request:
    def __init__(self, model: Model, turn: Turn, given: dict[str, Any], live: asyncio.Queue[Any] | None = None) -> None:
        self._model, self._turn, self._given, self._live = model, turn, given, live
        self._name = str(getattr(model, "model", type(model).__name__))
        self._pieces: list[str] = []
        self._usage: Usage | None = None
        self._was_sent = self.has_begun = False

    async def reply(self) -> Json:
        """The stored reply, or the model's own error."""
        step, given = current_step(), self._given
        assert step is not None
        conversation = given.get("conversation_id")
        known_by = digest(self._turn.agent, content(given["input"]), given.get("previous_response_id"), conversation)
        has_effects = conversation is not None or any(isinstance(each, HostedMCPTool) for each in given["tools"])
        try:
            return await step.call(self._send, known_by, name=MODEL_CALL, repeatable=not has_effects)
        except CallFailed as failed:
            if not self._was_sent:
                self._replay(details(failed))
            raise rebuilt(failed) from failed

    def _replay(self, stored: Json) -> None:
        """Adjust a stored failure for replay.

        A stream that had begun emits its text again, because the SDK does not retry such a stream. `Retry-After`
        becomes 0, because that time has passed.
        """
        if self._live is not None and "text" in stored:
            self._live.put_nowait(replies.text_event(stored["text"]))
        headers = stored.get("error", {}).get("response", {}).get("headers", {})
        headers.update({name: "0" for name in headers if name.startswith("retry-after")})

    async def _send(self, _: str) -> Any:
        """Send the request. This runs inside the call, so a replay skips it."""
        self._was_sent, timeout = True, self._turn.timeout
        try:
            async with asyncio.timeout(timeout) as timer:
                reply = await self._streamed() or await self._model.get_response(**self._given)
        except Exception as error:
            if usage := self._usage or getattr(error, "_terminal_usage", None):
                self._charge(usage)
            elif self.has_begun:
                self._charge(Usage(output_tokens=len(self._pieces)), incomplete=True)
            cause = ModelTimeoutError(timeout) if timeout and timer.expired() else error
            partial: Any = {"text": "".join(self._pieces)} if self.has_begun else {}
            raise failure(cause, self._keys(), **partial) from None
        self._charge(reply.usage)
        stored = replies.stored(reply, self._name)
        if not self._pieces:
            for event in replies.events(stored, only_the_end=False):
                self._emit(event)
        return stored

    async def _streamed(self) -> ModelResponse | None:
        """None if the model cannot stream."""
        settings: ModelSettings = self._given["model_settings"]
        if settings.include_usage is None:  # The SDK asks only OpenAI's own servers for it.
            settings = replace(settings, include_usage=True)
        end, items, is_silent = None, [], True
        try:
            given: dict[str, Any] = self._given | {"model_settings": settings}
            first = [given.pop(name) for name in _PARAMETERS[:7]]  # As the SDK passes them.
            stream: Any = self._model.stream_response(*first, **given)
            if iscoroutine(stream) and (stream := await stream) is None:  # A stub, which only says `pass`.
                return None
            async for event in stream:
                is_silent = False
                if event.type in _ENDINGS:
                    end = event
                    if getattr(getattr(event, "response", None), "usage", None):
                        self._usage = replies.usage_of(event.response)
                    continue
                if event.type == "response.output_item.done":
                    items.append(event.item)
                self.has_begun = self.has_begun or event.type not in _OPENINGS
                self._emit(event)
                if self._live is not None:
                    self._live.put_nowait(event)
        except NotImplementedError:
            if not is_silent:
                raise
        if is_silent:
            return None
        checkpoint = getattr(getattr(end, "_agents_control", None), "checkpoint_reason", None)
        if end is None or not (end.type == "response.completed" or checkpoint):
            raise ModelBehaviorError(f"The model's stream ended without a complete response ({end and end.type}).")
        self._name = end.response.model if not hasattr(self._model, "model") else self._name
        return replies.of_stream(end, items)

    def _emit(self, event: Any) -> None:
        if event.type == "response.output_text.delta" and event.delta and (step := current_step()):
            self._pieces.append(event.delta)
            step.emit(event.delta)

    def _charge(self, usage: Usage, **notes: Json) -> None:
        step, cache = current_step(), usage.input_tokens_details
        assert step is not None
        written = getattr(cache, "cache_write_tokens", 0) or 0
        tokens = Tokens(usage.input_tokens, usage.output_tokens, cache.cached_tokens or 0, written)
        charge(step, self._turn.options, self._name, None, tokens, **notes)

    def _keys(self) -> list[str]:
        """The API keys of the model and its client."""
        keys = [getattr(each, "api_key", None) for each in (self._model, getattr(self._model, "_client", None))]
        return [each for each in keys if isinstance(each, str)]
