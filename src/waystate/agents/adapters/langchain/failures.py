"""Stores a call's exception and rebuilds it with its own class, which LangChain's retries and fallbacks match on."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

from langgraph.errors import GraphBubbleUp

from waystate.agents.adapters.class_names import error_classes
from waystate.agents.adapters.langchain.stored import loaded_class
from waystate.agents.llm.header_keys import sent_keys
from waystate.agents.llm.secrets import without_secrets
from waystate.definition.policy import CallPolicy
from waystate.values.errors import CallFailed, WaystateError, WorkError

_EXCEPTION = "langchain_exception"


class Unsupported(WorkError, GraphBubbleUp):
    """The agent is run in a way that would bypass the journal or the tool rules.

    It is a `GraphBubbleUp`, so that middleware neither retries it nor shows it to the model.
    """

    def __init__(self, message: str, code: str = "INVALID_CALL") -> None:
        super().__init__(code, message)


class _Retryable(CallFailed):
    """Stands for an exception that the call's `Retry(on=...)` names."""


def retrying(policy: CallPolicy) -> CallPolicy:
    """The policy with `_Retryable` added to its `Retry(on=...)`, for a call that uses `storing_errors`."""
    retry = policy.get("retry")
    if retry is None:
        return policy
    return policy | {"retry": replace(retry, on=(*_as_tuple(retry.on), _Retryable))}


def _as_tuple(kinds: Any) -> tuple[Any, ...]:
    return kinds if isinstance(kinds, tuple) else (kinds,)


@contextmanager
def storing_errors(policy: CallPolicy, keys: Collection[str] = ()) -> Iterator[None]:
    """Inside a call, turn an exception into a `CallFailed` that describes it.

    The exception's causes are left out of the traceback, since they may quote an API key.
    """
    try:
        yield
    except WaystateError:
        raise
    except Exception as error:
        keys = [*keys, *sent_keys(error)]
        attributes = {name: _plain(value, keys) for name, value in vars(error).items() if not name.startswith("_")}
        stored = {
            "classes": error_classes(error),
            "args": _plain(error.args, keys),
            "attributes": attributes,
            "text": (text := without_secrets(str(error), keys)),
        }
        retry, name = policy.get("retry"), type(error).__name__
        kind = _Retryable if retry is not None and isinstance(error, retry.on) else CallFailed
        failure = kind(f"{name}: {text}" if text else name, {_EXCEPTION: stored}, type=name)
        raise failure.with_traceback(error.__traceback__) from None


def _plain(value: Any, keys: Collection[str]) -> Any:
    """The JSON parts of a value, without secrets. A response or any other object becomes None."""
    if isinstance(value, str):
        return without_secrets(value, keys)
    if isinstance(value, list | tuple):
        return [_plain(item, keys) for item in value]
    if isinstance(value, dict):
        return {without_secrets(str(key), keys): _plain(item, keys) for key, item in value.items()}
    return value if isinstance(value, int | float) and abs(value) < 2**53 else None


@contextmanager
def rebuilding_errors() -> Iterator[None]:
    """Around a call, raise the stored exception again.

    The `CallFailed` stays its cause, so that a retry of the step runs that call again.
    """
    try:
        yield
    except CallFailed as failure:
        if failure.type == Unsupported.__name__:
            raise Unsupported(failure.message, failure.code) from failure
        if isinstance(failure.data, dict) and _EXCEPTION in failure.data:
            raise _rebuilt(failure.type, **failure.data[_EXCEPTION]) from failure
        raise


def _rebuilt(name: str, classes: list[str], args: list[Any], attributes: dict[str, Any], text: str) -> Exception:
    """Rebuild an exception without its constructor, since those of providers' errors need the HTTP response."""
    for kind in filter(None, (loaded_class(each, Exception) for each in classes)):
        with suppress(Exception):  # A class written in C may allow no bare instance.
            error = _bare(kind, args, attributes)
            if kind.__name__ == name and str(error) == text:
                return error
        with suppress(Exception):
            return _bare(type(name, (kind,), {"__str__": lambda _: text}), args, attributes)
    return Exception(text)


def _bare(kind: Any, args: list[Any], attributes: dict[str, Any]) -> Exception:
    error: Exception = kind.__new__(kind, *args)
    error.args = tuple(args)
    vars(error).update(attributes)
    return error
