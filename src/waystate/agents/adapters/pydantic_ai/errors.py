"""Stores pydantic-ai's errors and rebuilds them with their types, which its retries and fallbacks match on."""

from collections.abc import Iterable
from typing import Any, NoReturn

from pydantic_ai import ModelHTTPError, exceptions
from pydantic_ai.models.fallback import ResponseRejected
from pydantic_core import to_jsonable_python

from waystate.agents.llm.faults import hidden, hide_in, is_undecoded
from waystate.agents.llm.header_keys import keys_in, sent_keys
from waystate.agents.llm.secrets import without_secrets
from waystate.values.errors import CallFailed
from waystate.values.strict import Json

KEY = "pydantic_ai"
"""Marks the JSON that the adapter has wrapped around a result or a failure."""

_CLASSES: dict[str, Any] = {name: getattr(exceptions, name) for name in exceptions.__all__}
_CLASSES["ResponseRejected"] = ResponseRejected


def failure(error: Exception, model: Any, **more: Json) -> CallFailed:
    """What a call raises in place of that error, with API keys hidden."""
    message, stored = without_keys([str(error), _stored(error)], model, sent_keys(error))
    return CallFailed(message, {KEY: {"error": stored, **more}}, type=type(error).__name__)


def raise_stored(error: Exception) -> NoReturn:
    """Inside a call, raise pydantic-ai's errors in stored form. Others keep their class, for `Retry(on=...)`."""
    if _stored(error) is not None:
        raise failure(error, None) from None
    hide_in(error, None)
    raise error


def raise_again(failed: CallFailed) -> NoReturn:
    """Outside the call, raise the stored error again.

    The `CallFailed` is its cause, so that a retry of the step runs that call again.
    """
    if (stored := wrapped_in(failed.data).get("error")) is None:
        raise failed
    raise _rebuilt(stored) from failed


def wrapped_in(stored: Json) -> dict[str, Json]:
    """The adapter's data under `KEY` in a stored result or failure, or an empty dict."""
    return stored[KEY] if isinstance(stored, dict) and isinstance(stored.get(KEY), dict) else {}


def without_keys(value: Json, model: Any, sent: Iterable[str] = ()) -> Json:
    """The same JSON, with keys hidden in each text: the model's, those in its headers, and those that were `sent`."""
    keys = [*sent, *_header_keys(model)]

    def clean(each: Json) -> Json:
        if isinstance(each, dict):
            return {clean(name): clean(item) for name, item in each.items()}
        if isinstance(each, list):
            return list(map(clean, each))
        return hidden(without_secrets(each, keys), model) if isinstance(each, str) else each

    return clean(value)


def _header_keys(model: Any) -> list[str]:
    """The keys in a model's headers.

    They are read from the model, since a `FallbackModel` that succeeds keeps only the text of earlier errors.
    """
    client, settings = getattr(model, "client", None), getattr(model, "settings", None) or {}
    own = [*keys_in(getattr(client, "_custom_headers", None)), *keys_in(settings.get("extra_headers"))]
    return own + [key for each in getattr(model, "models", ()) for key in _header_keys(each)]


def _stored(error: BaseException) -> Json:
    kinds = type(error).__mro__
    name = next((each.__name__ for each in kinds if each in _CLASSES.values()), None)
    if name is None or isinstance(error, exceptions.RunCancelled):
        return None
    if isinstance(error, ExceptionGroup):
        members = [_stored(each) or {"class": None, "args": [str(each)]} for each in error.exceptions]
        return {"class": name, "args": [error.message], "members": members}
    fields = {key: value for key, value in vars(error).items() if not key.startswith("_")}
    if fields.get("headers"):  # The others may hold cookies and accounts.
        fields["headers"] = {key: value for key, value in fields["headers"].items() if "retry" in key}
    if type(error) is exceptions.ModelAPIError and is_undecoded(error):
        fields["undecoded"] = True
    stored = {"class": name, "args": error.args, "fields": fields}
    return to_jsonable_python(stored, serialize_unknown=True, bytes_mode="base64", inf_nan_mode="null")


def _rebuilt(stored: Json) -> Any:
    kind, fields = _CLASSES.get(stored["class"], Exception), stored.get("fields", {})
    if "members" in stored:
        return kind(*stored["args"], [_rebuilt(each) for each in stored["members"]])
    if "status_code" in fields and not issubclass(kind, ModelHTTPError):  # It is of both classes.
        kind = type(ModelHTTPError.for_category(kind, status_code=fields["status_code"], model_name=""))
    error = kind.__new__(kind, *stored["args"])
    vars(error).update(fields)
    return error
