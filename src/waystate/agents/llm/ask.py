"""`ask`: a model call inside a step, which emits the reply's text and charges its cost to the run."""

import asyncio
from collections.abc import Callable, Coroutine, Mapping
from concurrent.futures import wait
from importlib import import_module
from typing import TYPE_CHECKING, Any, TypedDict, TypeVar, Unpack, overload

from waystate.agents.llm.charges import Prices, check_prices, owed, paid
from waystate.agents.llm.errors import ModelError
from waystate.engine.extension import Extension
from waystate.engine.step.async_step import AsyncStep
from waystate.engine.step.step import Step
from waystate.values.errors import WorkError, install_advice
from waystate.values.strict import Json

if TYPE_CHECKING:
    from pydantic_ai.agent import AbstractAgent
    from pydantic_ai.models import Model

    from waystate.agents.llm.call import Call

Output = TypeVar("Output")

_POLL = 0.05
_KINDS: tuple[tuple[str, type, str], ...] = (
    ("instructions", str, "text"),
    ("history", list, "a list, kept in the context or a memory"),
    ("settings", Mapping, "a dict"),
)


class Options(TypedDict, total=False):
    """The keyword arguments of `ask`."""

    instructions: str | None
    history: list[Any] | None
    settings: Mapping[str, Any] | None
    prices: Prices | None
    max_requests: int | None
    allow_cut_off: bool
    stream: bool


@overload
def ask(
    step: AsyncStep, model_or_agent: Any, prompt: Any, output_type: Any = None, **options: Unpack[Options]
) -> Coroutine[Any, Any, Any]: ...
@overload
def ask(step: Step, model_or_agent: "str | Model", prompt: Any, **options: Unpack[Options]) -> str: ...
@overload
def ask(
    step: Step, model_or_agent: "AbstractAgent[Any, Output]", prompt: Any, **options: Unpack[Options]
) -> Output: ...
@overload
def ask(
    step: Step, model_or_agent: Any, prompt: Any, output_type: type[Output], **options: Unpack[Options]
) -> Output: ...
@overload
def ask(step: Step, model_or_agent: Any, prompt: Any, output_type: Any, **options: Unpack[Options]) -> Any: ...
def ask(step: Step, model_or_agent: Any, prompt: Any, output_type: Any = None, **options: Unpack[Options]) -> Any:
    """Ask a model or a pydantic-ai agent, and return its reply. In an `async def` step, await the result.

    The reply is an `output_type`. By default it is text, or the agent's own output type. It streams through
    `step.emit`.

    Each request is charged through `step.spend`, at the listed prices or at `prices`: per million input and output
    tokens, optionally followed by cache reads and cache writes. An agent makes at most `max_requests` (default 50).
    `history` is a list kept in the context or a memory: the model reads it, and the new messages are appended to it.
    """
    attempt = _checked(step, options)
    pending = ask_async(step, model_or_agent, prompt, output_type, **options)
    if attempt.is_awaited:
        return pending
    return blocking(pending, attempt.loop, lambda: step.cancelled)


@overload
async def ask_async(step: Step, model_or_agent: "str | Model", prompt: Any, **options: Unpack[Options]) -> str: ...
@overload
async def ask_async(
    step: Step, model_or_agent: "AbstractAgent[Any, Output]", prompt: Any, **options: Unpack[Options]
) -> Output: ...
@overload
async def ask_async(
    step: Step, model_or_agent: Any, prompt: Any, output_type: type[Output], **options: Unpack[Options]
) -> Output: ...
@overload
async def ask_async(
    step: Step, model_or_agent: Any, prompt: Any, output_type: Any, **options: Unpack[Options]
) -> Any: ...
async def ask_async(
    step: Step, model_or_agent: Any, prompt: Any, output_type: Any = None, **options: Unpack[Options]
) -> Any:
    """The same as `ask`, but typed as a coroutine, so that a type checker knows the type of the awaited reply."""
    attempt = _checked(step, options)

    async def spend(cost: float | None, details: dict[str, Json]) -> None:
        cost = owed(attempt, cost, details)
        if attempt.is_awaited:
            attempt.spend(cost, details)
        else:  # For a `def` step, spending waits for the commit, which the loop must not.
            await asyncio.to_thread(attempt.spend, cost, details)

    async def permit() -> None:
        # The engine checks limits before an attempt starts, but an agent with tools makes many requests in one.
        if paid(attempt) and paid(attempt) >= attempt.work.cost:
            await asyncio.to_thread(attempt.check_budget)

    given: dict[str, Any] = dict(options)
    emit = step.emit if given.pop("stream", True) else None
    given |= {"emit": emit, "permit": permit, "deps": step.deps, "tracer": attempt.tracer}
    call = await call_type()
    return await call(model_or_agent, prompt, spend, output_type, **given).run()


def _checked(step: Step, options: Options) -> Extension:
    if not isinstance(step, Step):
        raise ModelError("INVALID_ARGUMENT", f"ask takes the step first, not {type(step)}.")
    check_options("ask", options, Options)
    attempt = Extension(step)
    attempt.task("model")
    return attempt


def check_options(function: str, options: Mapping[str, Any], known: type) -> None:
    """Refuse unknown or invalid options, before anything is spent."""
    if unknown := options.keys() - known.__annotations__.keys():
        names = ", ".join(known.__annotations__)
        raise ModelError("INVALID_ARGUMENT", f"{function} has no argument {min(unknown)!r}. It has: {names}.")
    for name, kind, words in _KINDS:
        if not isinstance(options.get(name), kind | None):
            raise ModelError("INVALID_ARGUMENT", f"{name} must be {words}, not {type(options[name])}.")
    check_prices(options.get("prices"))
    most = options.get("max_requests")
    if most is not None and (type(most) is not int or most < 1):
        message = f"max_requests must be a whole number of at least 1, or None for no limit, not {most!r}."
        raise ModelError("INVALID_ARGUMENT", message)


async def call_type() -> "type[Call]":
    """Import `Call` in a thread, since loading pydantic-ai takes seconds and would block the event loop."""
    try:
        module = await asyncio.to_thread(import_module, "waystate.agents.llm.call")
    except ImportError as error:
        raise ModelError(
            "MISSING_EXTRA", f"Calling a model needs pydantic-ai ({error}). {install_advice('llm')}"
        ) from None
    found: type[Call] = module.Call
    return found


def blocking(
    pending: Coroutine[Any, Any, Output], loop: asyncio.AbstractEventLoop, unwanted: Callable[[], bool]
) -> Output:
    """Run a coroutine on `loop`, where the client's connections live, and wait. Cancel it once `unwanted()` is true."""
    future = asyncio.run_coroutine_threadsafe(pending, loop)
    try:
        while not wait([future], _POLL).done:
            if future.cancelled() or loop.is_closed() or unwanted():
                # Not a `CancelledError`: from a step on the caller's thread, that would propagate to the caller.
                raise WorkError("CANCELLED", "The model's reply is no longer wanted.")
        return future.result()
    finally:
        if not loop.is_closed():
            future.cancel()
