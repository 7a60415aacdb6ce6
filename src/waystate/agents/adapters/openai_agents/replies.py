"""A model's reply as the journal keeps it, and the SDK's response and stream events for a stored one."""

from collections.abc import Iterator
from itertools import count
from typing import Any

from agents import Model, ModelResponse
from agents.items import TResponseStreamEvent
from agents.usage import Usage, deserialize_usage, serialize_usage
from openai.types import responses

from waystate.values.strict import Json


def stored(reply: ModelResponse, model: str) -> dict[str, Json]:
    """The reply as JSON, without the request's instructions and tools, which the provider echoes."""
    names = ("response_id", "request_id", "raw_usage", "checkpoint_reason", "end_turn")
    output = [each.model_dump(mode="json", exclude_unset=True, by_alias=True, warnings=False) for each in reply.output]
    more = {name: value for name in names if (value := getattr(reply, name)) is not None}
    return {"model": model, "output": output, "usage": serialize_usage(reply.usage), **more}


def of_stream(end: Any, items: list[Any]) -> ModelResponse:
    """The reply, from a stream's last event. Some servers leave out of that event the `items` already sent."""
    response, control = end.response, getattr(end, "_agents_control", None)
    reply = ModelResponse([], usage_of(response), response.id, getattr(response, "_request_id", None))
    reply.output = response.output or items
    reply.raw_usage = getattr(response, "_agents_sdk_raw_usage", None)
    if control is not None:
        reply.checkpoint_reason, reply.end_turn = control.checkpoint_reason, control.end_turn
    return reply


def usage_of(response: responses.Response) -> Usage:
    """The usage of one request."""
    counts = {name: value for name, value in response.usage or () if value and name in Usage.__dataclass_fields__}
    counts["requests"] = 1
    return Usage(**counts)


def response(reply: Json) -> ModelResponse:
    """A stored reply as the result of `get_response`."""
    more = {name: reply.get(name) for name in ("request_id", "raw_usage", "checkpoint_reason", "end_turn")}
    id = reply.get("response_id")
    rebuilt = ModelResponse([], deserialize_usage(reply["usage"]), None if id == "__fake_id__" else id, **more)
    rebuilt.output = _response(reply).output
    return rebuilt


def _response(reply: Json) -> responses.Response:
    usage = deserialize_usage(reply["usage"])
    counts = {name: getattr(usage, name) for name in responses.ResponseUsage.model_fields if hasattr(usage, name)}
    fields: Any = {"id": reply.get("response_id") or "__fake_id__", "model": reply["model"], "output": reply["output"]}
    rebuilt = responses.Response.construct(**fields, object="response", status="completed")
    rebuilt.usage = responses.ResponseUsage.construct(**counts)
    rebuilt._request_id = reply.get("request_id")  # noqa: SLF001
    return rebuilt


def text_event(text: str, item: str = "", place: tuple[int, int] = (0, 0), number: int = 0) -> TResponseStreamEvent:
    """A stream event for a piece of text."""
    where: Any = {"item_id": item, "output_index": place[0], "content_index": place[1], "sequence_number": number}
    return responses.ResponseTextDeltaEvent.construct(
        type="response.output_text.delta", delta=text, logprobs=[], **where
    )


def events(reply: Json, *, only_the_end: bool) -> Iterator[TResponseStreamEvent]:
    """A stored reply as stream events. Each text comes in one piece."""
    whole, numbers = _response(reply), count()

    def event(kind: Any, type: str, **fields: Any) -> Any:
        return kind.construct(type=f"response.{type}", sequence_number=next(numbers), **fields)

    if not only_the_end:
        empty = whole.model_copy(update={"output": [], "usage": None, "status": "in_progress"})
        yield event(responses.ResponseCreatedEvent, "created", response=empty)
        for index, item in enumerate(whole.output):
            yield event(responses.ResponseOutputItemAddedEvent, "output_item.added", item=item, output_index=index)
            for at, part in enumerate(item.content if item.type == "message" else ()):
                if part.type == "output_text":
                    yield text_event(part.text, item.id or "", (index, at), next(numbers))
            yield event(responses.ResponseOutputItemDoneEvent, "output_item.done", item=item, output_index=index)
    end = event(responses.ResponseCompletedEvent, "completed", response=whole)
    yield Model.with_turn_decision(
        end, end_turn=reply.get("end_turn"), checkpoint_reason=reply.get("checkpoint_reason")
    )
