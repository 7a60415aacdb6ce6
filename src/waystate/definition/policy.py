"""How work is retried and bounded."""

import math
from dataclasses import dataclass, fields
from datetime import timedelta
from typing import TypedDict

from waystate.values.errors import DefinitionError


def seconds(span: object) -> float | None:
    """A span of time or an amount as a number, or None if it is not a finite one of at least 0."""
    value = span.total_seconds() if isinstance(span, timedelta) else span
    if isinstance(value, bool) or not isinstance(value, int | float):
        return None
    return float(value) if 0 <= value < 1e300 and math.isfinite(value) else None


def _is_count(value: object, least: int) -> bool:
    return type(value) is int and value >= least


@dataclass(frozen=True, slots=True)
class Retry:
    """Try `attempts` times in all on the errors in `on`, waiting `delay` seconds, times `backoff` each time."""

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
    """The options of a call: a task's, less `fallback`."""

    retry: Retry | None
    timeout: float | timedelta | None
    cost: float | None
    repeatable: bool


def pause(retry: Retry, failures: int, asked: float = 0) -> float:
    """The seconds to wait after that many failures, or as long as the failed service `asked`, up to `max_delay`."""
    delay, longest = seconds(retry.delay) or 0.0, seconds(retry.max_delay) or 0.0
    try:
        return min(max(delay * float(retry.backoff) ** (failures - 1), asked), longest)
    except OverflowError:
        return longest if delay else min(asked, longest)


@dataclass(frozen=True, slots=True)
class Limits:
    """Bounds on a run together with its children. None lifts one.

    `steps` and `tasks` count since the last submit, retry or timed move; `transitions` and `cost` over its life.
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
