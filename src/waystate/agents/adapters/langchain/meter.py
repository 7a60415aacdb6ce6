"""Callback handlers that emit a model's text and charge for its tokens, from inside the model's call."""

import json
from collections import defaultdict
from typing import Any, TypeVar
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import AIMessage, AIMessageChunk, InvalidToolCall
from langchain_core.outputs import ChatGeneration, LLMResult
from langgraph.constants import TAG_NOSTREAM

from waystate.agents.adapters.model_calls import charge
from waystate.agents.adapters.options import Options
from waystate.agents.llm.charges import Tokens
from waystate.engine.step.step import Step
from waystate.values.strict import printable

Output = TypeVar("Output")


class Meter(BaseCallbackHandler):
    """Emits and charges for each request in one call. A model with its own retries or fallbacks makes several."""

    run_inline = raise_error = True

    def __init__(self, step: Step, options: Options) -> None:
        self._step, self._options = step, options
        self._model, self._provider, self._is_quiet = "unknown", None, False
        self._chunks: list[AIMessageChunk] = []

    def on_chat_model_start(self, serialized: Any, messages: Any, **run: Any) -> None:
        metadata = run.get("metadata") or {}
        self._model, self._provider = metadata.get("ls_model_name", "unknown"), metadata.get("ls_provider")
        self._is_quiet, self._chunks = TAG_NOSTREAM in (run.get("tags") or ()), []

    def on_llm_new_token(self, token: Any, *, chunk: Any = None, **_: Any) -> None:
        if isinstance(message := getattr(chunk, "message", None), AIMessageChunk):
            self._chunks.append(message)
            self._emit(message)

    def on_llm_end(self, response: LLMResult, **_: Any) -> None:
        reply = response.generations[0][0]
        if not (isinstance(reply, ChatGeneration) and isinstance(message := reply.message, AIMessage)):
            return
        if not self._chunks:
            self._emit(message)
        _set_aside_cut_off_calls(message, self._chunks)
        model = message.response_metadata.get("model_name") or self._model
        charge(self._step, self._options, model, self._provider, _tokens(message))

    def on_llm_error(self, error: BaseException, **_: Any) -> None:
        """Charge for a broken stream, which is billed but has no final count.

        Each chunk counts as at least one token.
        """
        if self._chunks:
            known = Tokens(*map(sum, zip(*map(_tokens, self._chunks), strict=True)))
            tokens = known._replace(output_tokens=max(known.output_tokens, len(self._chunks)))
            charge(self._step, self._options, self._model, self._provider, tokens, incomplete=True)

    def _emit(self, message: AIMessage) -> None:
        if message.text and not self._is_quiet:
            self._step.emit(printable(str(message.text)))


class StreamingMeter(Meter):
    """A `Meter` with the two methods that tell a chat model to stream, even in `invoke`."""

    def tap_output_iter(self, run_id: UUID, output: Output) -> Output:
        return output

    def tap_output_aiter(self, run_id: UUID, output: Output) -> Output:
        return output


def _tokens(message: AIMessage) -> Tokens:
    if (usage := message.usage_metadata) is None:
        return Tokens()
    cache: dict[str, Any] = defaultdict(int, {k: v for k, v in usage.get("input_token_details", {}).items() if v})
    for_an_hour = cache["ephemeral_1h_input_tokens"]
    written = cache["cache_creation"] or cache["ephemeral_5m_input_tokens"] + for_an_hour
    return Tokens(usage["input_tokens"], usage["output_tokens"], cache["cache_read"], written, for_an_hour)


def _set_aside_cut_off_calls(reply: AIMessage, chunks: list[AIMessageChunk]) -> None:
    """Mark tool calls with truncated JSON as invalid, as they would be without streaming.

    LangChain completes streamed JSON, so a call with `{"amount": 12` would otherwise run.
    """
    ids: dict[object, str | None] = {}
    texts: dict[object, str] = defaultdict(str)
    for piece in (piece for chunk in chunks for piece in chunk.tool_call_chunks):
        index = piece["id"] if piece["index"] is None else piece["index"]
        if piece["id"] and ids.get(index) != piece["id"]:
            ids[index] = piece["id"]
        texts[ids.get(index)] += piece["args"] or ""
    for call in list(reply.tool_calls):
        text = texts[call["id"]]
        try:
            json.JSONDecoder(strict=False).raw_decode(text.strip() or "{}")
        except ValueError as error:
            reply.tool_calls.remove(call)
            reply.invalid_tool_calls.append(
                InvalidToolCall(type="invalid_tool_call", id=call["id"], name=call["name"], args=text, error=str(error))
            )
