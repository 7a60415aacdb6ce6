"""The types of what `@workflow.step(...)` and `@workflow.task(...)` return, for type checkers.

This is the only module that imports from a higher layer (the engine's `Step` and `AsyncStep`), so nothing imports it at
run time. To a checker an `AsyncStep` is a `Step`, so a function may be annotated with either.
"""

from collections.abc import Awaitable, Callable
from typing import Any, Concatenate, ParamSpec, Protocol, TypeAlias, TypeVar

from waystate.definition.work import Work
from waystate.engine.step.async_step import AsyncStep as AsyncStep
from waystate.engine.step.step import Step as Step

Context = TypeVar("Context", covariant=True)
Memory = TypeVar("Memory", covariant=True)
Parameters = ParamSpec("Parameters")
Output = TypeVar("Output")
Choice = TypeVar("Choice", bound=str | Awaitable[str | None] | None)

TaskFunction: TypeAlias = Callable[Concatenate[AsyncStep[Context, Any], Parameters], Output]


class StepDecorator(Protocol[Context, Memory]):
    """Takes a function of a step with that context and memory, which returns the name of a transition or None."""

    def __call__(self, function: Callable[[AsyncStep[Context, Memory]], Choice], /) -> Callable[..., Choice]: ...


class TaskDecorator(Protocol[Context]):
    """Takes a function of a step with that context, and keeps the types of its other parameters and its output."""

    def __call__(self, function: TaskFunction[Context, Parameters, Output], /) -> Work[Parameters, Output]: ...
