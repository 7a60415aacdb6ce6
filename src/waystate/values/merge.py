"""Merging the patches of work that ran in parallel."""

import re
from collections.abc import Mapping
from typing import TypeAlias

from waystate.values.errors import WorkError
from waystate.values.patch import Op, Patch
from waystate.values.strict import Json, plain, spell

Place: TypeAlias = tuple[str | int, ...]

_DECIMAL = r"-?[0-9]+(\.[0-9]+)?(E[-+][0-9]{1,5})?"


class Adds:
    """Marks a number in a context's model as a counter: `total: Annotated[int, Adds]`.

    If parallel tasks change it, their changes are added up. Without the mark that is a `WRITE_CONFLICT`.
    """


class Writes:
    """The last writer of each path in a context. With it, the cost of a merge depends only on the patch's size."""

    def __init__(self) -> None:
        self._replaced: dict[Place, tuple[int, str]] = {}
        self._touched: dict[Place, tuple[int, str]] = {}

    def record(self, patch: Patch, seq: int, writer: str) -> None:
        """Note that `writer` committed `patch` in entry `seq`."""
        mark = (seq, writer)
        for op in patch:
            place = tuple(op[1])
            if op[0] != "append":
                self._replaced[place] = mark
            for depth in range(len(place) + 1):
                self._touched[place[:depth]] = mark

    def since(self, base: int) -> bool:
        """Whether anything was written after entry `base`."""
        return self._touched.get((), (0, ""))[0] > base

    def merge(self, patch: Patch, base: int, writer: str, sums: Mapping[Place, Json], current: Json) -> Patch:
        """Rebase a patch that was made at entry `base` onto the `current` value, or raise `WRITE_CONFLICT`.

        `sums` has the value at `base` of each `Adds` number that the patch sets.
        """
        merged = []
        for op in patch:
            place = tuple(op[1])
            adds = place in sums and op[0] == "set"
            marks = [self._replaced.get(place[:depth]) for depth in range(len(place) + (not adds))]
            if adds and not any(mark and mark[0] > base for mark in marks):
                now = current
                for key in place:
                    now = now[key]
                merged.append(["set", op[1], plain(_total(now, sums[place], op[2]), place)])
                continue
            if op[0] != "append":
                marks.append(self._touched.get(place))
            for mark in marks:
                if mark and mark[0] > base:
                    message = f"{writer} and {mark[1]} both changed '{spell(place)}' in parallel. {_advice(op)}"
                    raise WorkError("WRITE_CONFLICT", message)
            merged.append(op)
        return merged


def is_number(stored: Json) -> bool:
    """Whether a stored value is an int, a float, or the text that a `Decimal` is stored as."""
    return type(stored) in (int, float) or (type(stored) is str and bool(re.fullmatch(_DECIMAL, stored)))


def _total(now: Json, before: Json, after: Json) -> Json:
    if now == before:
        return after
    if str not in map(type, (now, before, after)):
        return now + (after - before)
    from decimal import Decimal

    return str(Decimal(now) + (Decimal(after) - Decimal(before)))


def _advice(op: Op) -> str:
    kind = type(op[2]) if op[0] == "set" else None
    if kind is list or kind is dict:
        return f"If the tasks should all add to this {kind.__name__}, create it before you spawn them."
    if kind in (int, float):
        return "If their changes should add up, declare it as Annotated[int, Adds] in the context's model."
    return "Have each task return its value, append to a list, or write a key of its own."
