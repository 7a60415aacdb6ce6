"""Seeing, at the speed of C and whatever the length of their texts, that many containers are unchanged."""

from collections import deque
from dataclasses import fields, is_dataclass
from gc import get_referents
from itertools import compress, repeat
from operator import is_
from typing import Any

from waystate.definition.codec import is_model
from waystate.values.strict import SCALARS

_COPIED = (dict, list, set, deque)
# Values that are as good as the same when they are equal, which is many times quicker to check.
_TEXT = frozenset({str, type(None)})
_PLAIN = frozenset({list, dict})
_UNSEEABLE: list[Any] = []


class Watch:
    """Some containers, and what they held when it was given them."""

    __slots__ = ("_blind", "_boxes", "_copies", "_held", "_texts")

    def __init__(self, boxes: list[Any], copies: list[Any] | None = None) -> None:
        """`copies` spares making a shallow copy of each. They must never change."""
        self._boxes: list[Any] = []
        self._copies: list[Any] = []
        self._held: list[Any] = []
        self._blind, self._texts = False, True
        self.extend(boxes, copies)

    def extend(self, boxes: list[Any], copies: list[Any] | None = None) -> None:
        """Watch these too."""
        self._boxes += boxes
        self._copies += copies or [box.copy() if isinstance(box, _COPIED) else box for box in boxes]
        held = get_referents(*boxes)
        self._held += held
        self._texts = self._texts and _TEXT.issuperset(map(type, held))
        self._blind = self._blind or any(map(is_, boxes, repeat(_UNSEEABLE)))

    def earlier(self) -> dict[int, Any]:
        """What each container held, by its id."""
        return dict(zip(map(id, self._boxes), self._copies, strict=True))

    def clean(self) -> bool:
        """Whether nothing changed. Identity tells 1 from True and sees order; equality sees keys and lengths.

        Keys that only change places are not seen, if they all have the same value.
        """
        held = get_referents(*self._boxes)
        if self._blind or len(held) != len(self._held):
            return False
        try:
            same = held == self._held if self._texts else all(map(is_, held, self._held))
        except Exception:  # An array, say, whose comparison has no truth value.
            return False
        return same and self._boxes == self._copies


def plain_boxes_in(items: list[Any]) -> list[Any]:
    """The lists and dicts in items that are plain JSON, found a level at a time."""
    boxes: list[Any] = []
    while level := list(compress(items, map(_PLAIN.__contains__, map(type, items)))):
        boxes += level
        items = get_referents(*level)
    return boxes


def boxes_in(value: Any) -> list[Any]:
    """Everything in a freshly decoded value that could be changed in place."""
    boxes, queue = [], [value]
    for part in queue:
        kind = type(part)
        if kind in SCALARS:
            continue
        if isinstance(part, tuple | frozenset):
            queue += part
        elif isinstance(part, _COPIED):
            boxes.append(part)
            queue += part.values() if isinstance(part, dict) else part
        elif is_model(kind):
            queue += (vars(part), part.__pydantic_extra__, part.__pydantic_private__)
            boxes.append(part)
        elif is_dataclass(kind):
            queue += [vars(part)] if hasattr(part, "__dict__") else [getattr(part, each.name) for each in fields(kind)]
            boxes.append(part)
        elif getattr(kind, "__hash__", None) in (None, object.__hash__):  # What hashes by value does not change.
            boxes.append(_UNSEEABLE)
    return boxes
