"""Stores and rebuilds exceptions, so that the SDK and the step see the same exception on replay."""

from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from traceback import format_exception
from typing import Any

import httpx2
from agents import UserError

from waystate.agents.adapters.class_names import class_named, error_classes
from waystate.agents.adapters.openai_agents.values import is_json
from waystate.agents.llm.header_keys import sent_keys
from waystate.agents.llm.secrets import without_secrets
from waystate.engine.step.step import current_step
from waystate.values.errors import CallFailed, WorkError
from waystate.values.strict import Json

_NOT_FOR_THE_MODEL = ("INVALID_CALL", "INVALID_DEFINITION", "OUTCOME_UNKNOWN", "LIMIT_REACHED", "REPLAY_DIVERGED")
# The response headers that the SDK's retries read.
_HEADERS = ("retry-after", "retry-after-ms", "x-should-retry", "x-request-id")


class Fatal(WorkError, UserError):
    """Ends the agent's run with its code. The SDK lets its own exceptions through, and wraps any other."""


def unsupported(what: str, advice: str) -> Fatal:
    """The error for a feature of the SDK that would bypass the journal or the tool rules."""
    return Fatal("INVALID_CALL", f"{what} cannot be recorded in a step. {advice}")


def is_fatal(error: Exception) -> bool:
    """Whether the error must end the agent's run, and not be shown to the model to work around."""
    return isinstance(error, Fatal) or (isinstance(error, WorkError) and error.code in _NOT_FOR_THE_MODEL)


def failure(error: Exception, keys: Iterable[str] = (), kind: type[CallFailed] = CallFailed, **more: Json) -> Exception:
    """What a call raises in place of `error`. Raise it `from None`, since the original may quote an API key."""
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
        "classes": error_classes(error),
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
    """The stored exception, with its original class or else the nearest base class that can be rebuilt."""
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
    """Run `function()` as a call of the running step. A failure is raised as the function's own exception."""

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
