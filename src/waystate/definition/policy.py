"""`Retry` and `Limits`: how work is retried, and how much of it a run may do."""

import math
from dataclasses import dataclass, fields
from datetime import timedelta
from typing import TypedDict

from waystate.values.errors import DefinitionError


def seconds(span: object) -> float | None:
    """A number or a `timedelta` as a float. None if it is anything else, negative or not finite."""
    value = span.total_seconds() if isinstance(span, timedelta) else span
    if isinstance(value, bool) or not isinstance(value, int | float):
        return None
    return float(value) if 0 <= value < 1e300 and math.isfinite(value) else None


def _is_count(value: object, least: int) -> bool:
    return type(value) is int and value >= least


@dataclass(frozen=True, slots=True)
class Retry:
    """When to run a step, task or call again after it raises. A wait between attempts survives a restart.

    Args:
        attempts: The number of attempts in all, including the first.
        delay: The wait before the second attempt, in seconds or as a `timedelta`.
        backoff: The factor by which the wait grows after each further attempt.
        max_delay: The longest wait, in seconds or as a `timedelta`.
        on: The exception class, or a tuple of classes, to retry. Any other exception is not retried.
    """

    attempts: int = 1
    delay: float | timedelta = 0
    backoff: float = 2
    max_delay: float | timedelta = 60
    on: type[BaseException] | tuple[type[BaseException], ...] = Exception

    def __post_init__(self) -> None:
        problems = [
            f"{name} must be a finite number of at least 0, not {getattr(self, name)!r}."
            for name in ("delay", "backoff", "max_delay")
            if seconds(getattr(self, name)) is None
        ]
        if not _is_count(self.attempts, 1):
            problems.append(f"attempts must be a whole number of at least 1, not {self.attempts!r}.")
        kinds = self.on if isinstance(self.on, tuple) else (self.on,)
        if not all(isinstance(kind, type) and issubclass(kind, BaseException) for kind in kinds):
            problems.append(f"on must be an exception class or a tuple of them, not {self.on!r}.")
        if problems:
            raise DefinitionError(problems, "Retry")


class CallPolicy(TypedDict, total=False):
    """The options of a call: those of a task, except `fallback`."""

    retry: Retry | None
    timeout: float | timedelta | None
    cost: float | None
    repeatable: bool


def pause(retry: Retry, failures: int, asked: float = 0) -> float:
    """The seconds to wait after that many failures: at least what the service `asked` for, at most `max_delay`."""
    delay, longest = seconds(retry.delay) or 0.0, seconds(retry.max_delay) or 0.0
    try:
        return min(max(delay * (seconds(retry.backoff) or 0.0) ** (failures - 1), asked), longest)
    except OverflowError:
        return longest if delay else min(asked, longest)


@dataclass(frozen=True, slots=True)
class Limits:
    """Budgets for a run together with its child runs. A run that would exceed one fails with `LIMIT_REACHED`.

    None lifts any limit but `parallel`.

    Args:
        steps: Steps since the last submit, message taken, retry, or timer with a target and a delay.
        tasks: Tasks and calls over the same span.
        transitions: Transitions over the run's life.
        cost: Cost over the run's life, in your own unit, as `cost=` and `step.spend` report it.
        parallel: Attempts that run at once. Further ones wait, and do not fail.
    """

    steps: int | None = 1_000
    tasks: int | None = 10_000
    transitions: int | None = None
    cost: float | None = None
    parallel: int = 16

    def __post_init__(self) -> None:
        problems = []
        for field in fields(self):
            value, least = getattr(self, field.name), int(field.name == "parallel")
            if value is None and not least:
                continue
            if field.name == "cost":
                if isinstance(value, timedelta) or seconds(value) is None:
                    problems.append(f"cost must be a finite number of at least 0, not {value!r}.")
            elif not _is_count(value, least):
                problems.append(f"{field.name} must be a whole number of at least {least}, not {value!r}.")
        if problems:
            raise DefinitionError(problems, "Limits")
