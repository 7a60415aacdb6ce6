"""Tells whether a model finished its reply. pydantic-ai accepts any reply that parses, even an unfinished one."""

from typing import Any, Literal

from pydantic_ai.messages import ModelResponse

from waystate.agents.llm.errors import ModelError, ModelUnavailable
from waystate.agents.llm.faults import CUT_OFF, DECLINED, hidden, named

Ending = Literal["whole", "refused", "cut off", "failed", "broke off"]

# pydantic-ai's own reasons, and those of the Responses API and of OpenAI-like servers that it leaves unmapped.
# Servers also have many words for a proper end, so one that is not here counts as that.
_ENDINGS: dict[str, Ending] = {
    "blocklist": "refused",
    "content_filter": "refused",
    "content_filtered": "refused",
    "guardrail_intervened": "refused",
    "prohibited_content": "refused",
    "recitation": "refused",
    "refusal": "refused",
    "safety": "refused",
    "sensitive": "refused",
    "spii": "refused",
    "length": "cut off",
    "max_messages": "cut off",
    "max_tokens": "cut off",
    "model_length": "cut off",
    "abort": "failed",
    "error": "failed",
    "incomplete": "failed",
    "insufficient_system_resource": "failed",
    "network_error": "failed",
    "repetition": "failed",
    "steered": "failed",
}


def ending_of(response: ModelResponse, *, streamed: bool) -> Ending:
    """Whether the model finished this reply, and if not, what stopped it."""
    said = _providers_reason(response)
    # Some servers write capitals, or add a detail, as in "content_filter: RECITATION".
    if found := _ENDINGS.get(response.finish_reason or said.partition(":")[0].lower()):
        return found
    if response.state == "incomplete":
        return "broke off"
    if streamed and response.provider_url and not said:
        # A whole stream has a reason or a count at its end, and one of the Responses API always has a reason.
        if not response.usage.output_tokens:
            return "broke off"
        if (response.provider_response_id or "").startswith("resp_"):
            return "failed"
    return "whole"


def unfinished(ending: Ending, response: ModelResponse, model: Any) -> ModelError:
    """The error for a reply that is not whole, with the provider's own words."""
    words = [_providers_reason(response), (response.provider_details or {}).get("refusal")]
    said = hidden(": ".join(str(each) for each in words if each), model)[:1500].rstrip(". ")
    why = f" ({said})" if said else ""
    match ending:
        case "refused":
            return ModelError("MODEL_REFUSED", f"{named(model)} declined, or a filter stopped it{why}. {DECLINED}")
        case "cut off":
            return ModelError("REPLY_CUT_OFF", f"{named(model)} was cut off{why}. {CUT_OFF}")
        case _:
            return ModelUnavailable("MODEL_UNAVAILABLE", f"{named(model)} broke off its reply{why}. Try again.")


def _providers_reason(response: ModelResponse) -> str:
    return str((response.provider_details or {}).get("finish_reason") or "")
