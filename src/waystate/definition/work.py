"""`Work`: a user's function with its retry, timeout and other options. Steps, tasks and actions are all `Work`."""

import inspect
import sys
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from functools import cached_property, partial
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, get_type_hints

from waystate.definition.codec import ANY, Codec
from waystate.definition.policy import Retry, seconds
from waystate.values.generics import Generic, ParamSpec, TypeVar

ONCE = Retry()

Parameters = ParamSpec("Parameters", default=...)
Output = TypeVar("Output", default=Any, covariant=True)


@dataclass(frozen=True, eq=False)
class Work(Generic[Parameters, Output]):
    """What `@wf.task` returns. Spawn it, or call it like the function that it wraps."""

    name: str
    function: Callable[..., Any]
    retry: Retry = ONCE
    timeout: float | None = None
    fallback: "Work | None" = None
    cost: float = 0.0
    repeatable: bool = True
    # The local names where it was declared, which its annotations may use.
    names: Mapping[str, Any] = field(default_factory=dict, repr=False)

    if TYPE_CHECKING:

        def __call__(self, step: Any, *args: Parameters.args, **kwargs: Parameters.kwargs) -> Output: ...

    else:  # The function's first parameter may have any name.

        def __call__(self, *args, **kwargs):
            return self.function(*args, **kwargs)

    def stand_in(self, fallbacks: int) -> "Work":
        """The work to run once `fallbacks` functions have failed: itself for 0, its fallback for 1, and so on."""
        work: Work = self
        for _ in range(fallbacks):
            work = work.fallback or work
        return work

    @cached_property
    def is_async(self) -> bool:
        """Whether it runs on the event loop."""
        return is_async(self.function)

    @cached_property
    def signature(self) -> inspect.Signature:
        """Its signature, the step included."""
        if sys.version_info >= (3, 14):  # There, an annotation may name what is not defined yet, without quotes.
            from annotationlib import Format

            return inspect.signature(self.function, annotation_format=Format.FORWARDREF)
        return inspect.signature(self.function)

    @cached_property
    def parameters(self) -> tuple[tuple[str, Codec], ...]:
        """The name and codec of each parameter after the step. A last `*args` stands for all the rest."""
        found = list(self.signature.parameters.values())
        found = found if found[0].kind is found[0].VAR_POSITIONAL else found[1:]
        named = (inspect.Parameter.KEYWORD_ONLY, inspect.Parameter.VAR_KEYWORD)
        return tuple((each.name, self.codec(each.annotation)) for each in found if each.kind not in named)

    @cached_property
    def arity(self) -> tuple[int, float]:
        """The fewest and the most arguments that it takes after the step."""
        found = list(self.signature.parameters.values())
        plain = [each for each in found if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD)][1:]
        unbounded = any(each.kind is each.VAR_POSITIONAL for each in found)
        return sum(each.default is each.empty for each in plain), float("inf") if unbounded else len(plain)

    def parameter(self, index: int) -> tuple[str, Codec]:
        """The name and codec for the argument at `index`."""
        return self.parameters[min(index, len(self.parameters) - 1)]

    @cached_property
    def output(self) -> Codec:
        """The codec of what it returns."""
        return self.codec(self.signature.return_annotation)

    def resolve(self, annotation: Any) -> Any:
        """One of its annotations as a type, also when it was written as text."""
        function = self.function.func if isinstance(self.function, partial) else self.function
        scope = getattr(inspect.unwrap(function), "__globals__", {})
        holder = SimpleNamespace(__annotations__={"it": annotation})
        return get_type_hints(holder, scope, dict(self.names), include_extras=True)["it"]

    def codec(self, annotation: Any) -> Codec:
        """The codec for one of its annotations."""
        return ANY if annotation is inspect.Signature.empty else Codec(self.resolve(annotation))


@dataclass(frozen=True, eq=False)
class CallWork(Work):
    """The work of a `step.call` or `step.tool`. Its function has the arguments bound, and ignores the step.

    `returns` is the result's codec, `awaits` says whether the function is async, and `view` is a tool's `view=`.
    """

    returns: Codec = ANY
    awaits: bool = False
    view: Callable[[Any], Any] | None = None

    @cached_property
    def output(self) -> Codec:
        return self.returns

    @cached_property
    def is_async(self) -> bool:
        return self.awaits


def is_async(function: object) -> bool:
    """Whether calling `function` returns a coroutine."""
    return inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(type(function).__call__)


def policy_problems(function: object, policy: Mapping[str, Any], options: Collection[str]) -> list[str]:
    """A message for each mistake in a function's options. `options` names those that are allowed."""
    wrong = [f"{key!r} is not one of {', '.join(options)}" for key in policy if key not in options]
    retry, timeout, cost = policy.get("retry") or ONCE, policy.get("timeout"), policy.get("cost") or 0
    if not isinstance(retry, Retry):
        wrong.append(f"retry must be a Retry, not {retry!r}")
    if timeout is not None and not seconds(timeout):
        wrong.append(f"timeout must be a finite number of seconds above 0, not {timeout!r}")
    if seconds(cost) is None:
        wrong.append(f"cost must be a finite number of at least 0, not {cost!r}")
    if not callable(function):
        wrong.append(f"{function!r} is not a function")
    return wrong
