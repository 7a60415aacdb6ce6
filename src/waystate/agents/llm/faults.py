"""Translates pydantic-ai's exceptions into `ModelError`s that say what to do and hold no API key."""

import re
from collections.abc import Sequence
from typing import Any

from pydantic_ai import exceptions as raised
from pydantic_ai.models.fallback import ResponseRejected

from waystate.agents.llm.errors import ModelError, ModelUnavailable
from waystate.agents.llm.header_keys import sent_keys
from waystate.agents.llm.secrets import without_secrets

CUT_OFF = "Raise max_tokens in settings, or ask for less."
DECLINED = "Change the prompt."

# The first row that matches is used.
_KINDS: tuple[tuple[Any, type[ModelError], str, str, str], ...] = (
    (raised.ModelRateLimitError, ModelUnavailable, "MODEL_RATE_LIMITED", "is rate limited", "Try again later."),
    (
        (raised.ModelConnectionError, raised.ModelRequestTimeout),
        ModelUnavailable,
        "MODEL_UNAVAILABLE",
        "did not answer",
        "Check its address and that it is running, then try again.",
    ),
    (
        (raised.ModelUnavailableError, raised.ModelServerError),
        ModelUnavailable,
        "MODEL_UNAVAILABLE",
        "is out of service",
        "Try again later.",
    ),
    (raised.ModelAuthenticationError, ModelError, "MODEL_KEY", "refused the key", "Set a valid one, then try again."),
    (raised.ModelNotFoundError, ModelError, "UNKNOWN_MODEL", "was not found", "Check its name and its address."),
    (raised.ModelQuotaExceededError, ModelError, "MODEL_REFUSED", "has no credit left", "Add some, then try again."),
    (
        raised.ModelContextWindowExceededError,
        ModelError,
        "MODEL_REFUSED",
        "was sent more than its context window holds",
        "Shorten the prompt or the history.",
    ),
    (raised.OutputTokenLimitExceeded, ModelError, "REPLY_CUT_OFF", "was cut off", CUT_OFF),
    (raised.ContentFilterError, ModelError, "MODEL_REFUSED", "declined", DECLINED),
    (
        raised.UnexpectedModelBehavior,
        ModelError,
        "INVALID_REPLY",
        "gave no valid reply",
        "Try again, or use a simpler output type or a stronger model.",
    ),
    (raised.ModelAPIError, ModelError, "MODEL_REFUSED", "refused the request", "Check its name and the settings."),
    (
        raised.UsageLimitExceeded,
        ModelError,
        "LIMIT_REACHED",
        "reached the usage_limits of an agent that a tool runs",
        "Raise them where that agent is run.",
    ),
    (ResponseRejected, ModelError, "MODEL_REFUSED", "gave no reply that its fallback_on accepts", DECLINED),
    (raised.UserError, ModelError, "INVALID_ARGUMENT", "cannot be used in this way", ""),
)


def unusable(name: str, error: Exception) -> ModelError:
    """The error for a model name that pydantic-ai could not turn into a model."""
    said = hidden(str(error), None)
    if isinstance(error, ImportError):
        return ModelError("MISSING_EXTRA", f"The model {name!r} needs another package. {said}")
    if said.startswith("Unknown"):
        return ModelError("UNKNOWN_MODEL", f"{said.rstrip('.')}. A model is PROVIDER:NAME, as in openai:gpt-5-mini.")
    code = "MODEL_KEY" if re.search("key|token|credential", said, re.IGNORECASE) else "UNKNOWN_MODEL"
    return ModelError(code, f"The model {name!r} is not set up. {said}")


def translated(error: BaseException, model: Any) -> ModelError | None:
    """Our error for one of pydantic-ai's, or None for any other, such as a tool's own."""
    if isinstance(error, raised.FallbackExceptionGroup):
        found = [each for cause in error.exceptions if (each := translated(cause, model))]
        return max(found, key=lambda each: isinstance(each, ModelUnavailable), default=None)
    if type(error) is raised.ModelAPIError and is_undecoded(error):
        error = raised.UnexpectedModelBehavior(error.message)
    for kinds, ours, code, what, advice in _KINDS:
        if isinstance(error, kinds):
            said = str(getattr(error, "message", error))
            if code == "INVALID_REPLY" and error.__cause__ is not None:
                said += f": {error.__cause__}"
            # Hidden before it is shortened, or the cut could leave part of a key.
            said = hidden(said, model, sent_keys(error))[:1500].rstrip(". ")
            wait = getattr(error, "retry_after", None)
            details = {"retryAfter": wait} if ours is ModelUnavailable and wait and 0 < wait < 1e9 else None
            return ours(code, f"{named(model)} {what}: {said}. {advice}".rstrip(), details)
    return None


def is_undecoded(error: BaseException) -> bool:
    """Whether a reply could not be decoded. An error that was stored has lost its cause, and has a mark instead."""
    return isinstance(error.__cause__, ValueError) or "undecoded" in vars(error)


def named(model: Any) -> str:
    """A model and its address, to begin a sentence."""
    name, url = getattr(model, "model_name", model), getattr(model, "base_url", None)
    return hidden(f"The model{f' {name!r}' if name else ''}{f' at {url}' if url else ''}", model)


def check_keys(model: Any) -> None:
    """Refuse an API key that cannot go in a header. It would otherwise look like an outage."""
    if any(not (key.isascii() and key.isprintable()) or key != key.strip() for key in _keys(model)):
        advice = "Set it again, with no line break, accent or space around it."
        raise ModelError("MODEL_KEY", f"{named(model)} has a key that cannot be sent. {advice}")


def _keys(model: Any) -> list[str]:
    clients = [getattr(each, "client", None) for each in getattr(model, "models", [model])]
    found = [getattr(client, name, None) for client in clients for name in ("api_key", "auth_token")]
    return [key for key in found if isinstance(key, str)]


def hidden(text: str, model: Any, more: Sequence[str] = ()) -> str:
    """The text with secrets hidden, including the model's own API keys."""
    return without_secrets(text, [*_keys(model), *more])


def hide_in(error: BaseException | None, model: Any) -> None:
    """Take keys out of an error and its causes, which spans and tracebacks quote."""
    seen, keys = set(), sent_keys(error) if error else []
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        error.args = tuple(hidden(each, model, keys) if isinstance(each, str) else each for each in error.args)
        if isinstance(message := vars(error).get("message"), str):
            vars(error)["message"] = hidden(message, model, keys)
        error = error.__cause__ or error.__context__
