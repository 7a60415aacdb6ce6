"""Exceptions as the journal keeps them, so that the SDK and the step meet the same one on replay."""

from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from traceback import format_exception
from typing import Any

import httpx2
from agents import UserError

from waystate.agents.adapters.openai_agents.values import class_named, is_json, name_of
from waystate.agents.llm.header_keys import sent_keys
from waystate.agents.llm.secrets import without_secrets
from waystate.engine.step.step import current_step
from waystate.values.errors import CallFailed, WorkError
from waystate.values.strict import Json

_NOT_FOR_THE_MODEL = ("INVALID_CALL", "INVALID_DEFINITION", "OUTCOME_UNKNOWN", "LIMIT_REACHED", "REPLAY_DIVERGED")
# Those that the SDK's retries read.
_HEADERS = ("retry-after", "retry-after-ms", "x-should-retry", "x-request-id")


class Fatal(WorkError, UserError):
    """Ends the agent's run with its code. The SDK lets its own exceptions through, and wraps any other."""


def unsupported(what: str, advice: str) -> Fatal:
    """The refusal of what would slip past the journal or the rules."""
    return Fatal("INVALID_CALL", f"{what} cannot be recorded in a step. {advice}")


def is_fatal(error: Exception) -> bool:
    """Whether it is a fault of the program, which no model is to read and work around."""
    return isinstance(error, Fatal) or (isinstance(error, WorkError) and error.code in _NOT_FOR_THE_MODEL)


def failure(error: Exception, keys: Iterable[str] = (), kind: type[CallFailed] = CallFailed, **more: Json) -> Exception:
    """What a call raises in place of `error`. Raise it `from None`, since the original may quote a key."""
    if is_fatal(error):
        return error
    keys = [*keys, *sent_keys(error)]

    def clean(value: Json) -> Json:
        if isinstance(value, dict):
            return {name: clean(each) for name, each in value.items()}
        if isinstance(value, list):
            return [clean(each) for each in value]
        return without_secrets(value, keys) if isinstance(value, str) else value

    described: Json = {
        "classes": [name_of(each) for each in type(error).__mro__ if issubclass(each, Exception)],
        "args": list(error.args) if is_json(list(error.args)) else [str(error)],
        "attributes": {name: each for name, each in vars(error).items() if name[:1] != "_" and is_json(each)},
    }
    if isinstance(response := getattr(error, "response", None), httpx2.Response):
        headers = {name: response.headers[name] for name in _HEADERS if name in response.headers}
        described["response"] = {"status_code": response.status_code, "headers": headers}
    failed = kind(clean(str(error) or repr(error)), clean({"error": described, **more}), type=type(error).__name__)
    failed.add_note(clean("".join(format_exception(error))))
    return failed


def rebuilt(failed: CallFailed) -> Exception:
    """Of the original's class, or else of its nearest base class that can be found and made."""
    described = details(failed).get("error")
    if described is not None:
        for kind in filter(None, map(class_named, described["classes"])):
            with suppress(Exception):  # Its `__new__` takes other arguments, or its `__str__` what was not stored.
                error: Exception = kind.__new__(kind, *described["args"])
                error.args = tuple(described["args"])
                vars(error).update(described["attributes"])
                if "response" in described:
                    request = httpx2.Request("POST", "/")
                    vars(error).update(
                        request=request, response=httpx2.Response(**described["response"], request=request)
                    )
                if isinstance(error, Exception) and isinstance(str(error), str):
                    return error
    return Fatal(failed.code, failed.message)


def details(failed: CallFailed) -> dict[str, Json]:
    """What `failure` stored. A call that timed out or was misused has none."""
    return failed.data if isinstance(failed.data, dict) else {}


async def call(name: str, digest: str, function: Callable[[], Awaitable[Json]]) -> Any:
    """`function()` as a call of the running step, which raises what the function raised."""

    async def work(_: str) -> Any:
        try:
            return await function()
        except Exception as error:
            raise failure(error) from None

    step = current_step()
    assert step is not None
    try:
        return await step.call(work, digest, name=name)
    except CallFailed as failed:
        raise rebuilt(failed) from failed
