"""The values that an expression is given: only the parts that it mentions, and only what the evaluator can take."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

from waystate.values.strict import MAX_DEPTH

MAX_VALUES = 100_000
# From here on, not every whole number is a float.
EXACT_BELOW = 2**53

# Of a map, the keys that are read and what is read of each. None is the whole value.
Wanted: TypeAlias = "dict[str, Wanted] | None"


class Undecided(Exception):
    """Why an expression gives neither true nor false. It is `missing` if it read a key that is not there."""

    def __init__(self, why: str, missing: bool = False) -> None:
        super().__init__(why)
        self.missing = missing


class Deferred(NamedTuple):
    """A value that is worked out only if it is mentioned."""

    compute: Callable[[], Any]


class Intake:
    """Copies the values of one evaluation, and counts their size against the limits.

    `wide` has the types (int, float) of the expression's literals that are too large to compare with the other type.
    """

    def __init__(self, wide: frozenset[type]) -> None:
        self._wide = set(wide)
        self._values = 0
        self._characters = 0

    @property
    def weight(self) -> int:
        """About what it costs to go through all that was taken in. A hundred characters count as one value."""
        return self._values + self._characters // 100

    def take(self, value: Any, wanted: Wanted, depth: int = 0) -> Any:
        """A copy of the `wanted` part of `value`, or `Undecided` if the evaluator would crash on it or round it."""
        if type(value) is Deferred:
            try:
                value = value.compute()
            except (RecursionError, ValueError):
                raise Undecided("a result nests too deeply, or holds too long a number") from None
        if isinstance(value, str):
            self._characters += len(value)
            return value
        if isinstance(value, dict):
            if wanted is not None:
                return {key: self.take(value[key], part, depth + 1) for key, part in wanted.items() if key in value}
            self._enter(len(value), depth)
            self._characters += sum(map(len, value))
            return {key: self.take(item, None, depth + 1) for key, item in value.items()}
        if isinstance(value, list):
            if wanted is not None:  # It is only compared with null, or asked for a key, which no list has.
                return []
            self._enter(len(value), depth)
            return [self.take(item, None, depth + 1) for item in value]
        if isinstance(value, int | float) and not -EXACT_BELOW < value < EXACT_BELOW:
            self._admit(value)
        return value

    def _enter(self, parts: int, depth: int) -> None:
        self._values += parts
        if self._values > MAX_VALUES:
            raise Undecided(f"it reads more than {MAX_VALUES:,} values")
        if depth > MAX_DEPTH:
            raise Undecided(f"a value nests more than {MAX_DEPTH} levels deep")

    def _admit(self, number: float) -> None:
        if isinstance(number, int) and not -(2**63) <= number < 2**63:
            raise Undecided("a whole number does not fit in 64 bits")
        if not math.isfinite(number):
            raise Undecided("a number is not finite")
        self._wide.add(type(number))
        if len(self._wide) > 1:
            raise Undecided("a whole number and a decimal one are both too large to be compared exactly")
