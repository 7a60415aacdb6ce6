"""The shadows of a draft's containers: shallow copies that show afterwards what a step changed."""

from collections.abc import Mapping
from operator import is_
from typing import Any, TypeAlias

from waystate.definition.codec import Codec
from waystate.engine.draft.unchanged import Watch, boxes_in, plain_boxes_in
from waystate.values.strict import SCALARS, Json

Shadow: TypeAlias = "Branch | Leaf | None"

_WORTH_WATCHING = 12
_WORTH_PUTTING_OFF = 64
_AS_THEY_ARE: Mapping[int, Any] = {}


class Leaf:
    """A value that is valid only as a whole, such as a set, a dataclass or a bounded list."""

    __slots__ = ("boxes", "codec", "stored", "value", "watch")

    def __init__(self, value: Any, codec: Codec, stored: Json) -> None:
        self.codec, self.stored = codec, stored
        self.hold(value)

    def hold(self, value: Any) -> None:
        self.value, self.boxes = value, boxes_in(value)
        self.watch = Watch(self.boxes)

    def flat(self) -> list[Any]:
        return self.boxes


class Branch:
    """A list, a dict or a model whose parts stand alone. `parts` has their shadows: by index, or by key if any.

    The items of a long list of plain JSON are only watched, all together, until `open` gives them shadows too.
    """

    __slots__ = ("_unopened", "boxes", "codec", "inner", "is_list", "parts", "shadow", "texts", "value", "watch")

    def __init__(self, value: Any, codec: Codec, stored: Json, earlier: Mapping[int, Any] = _AS_THEY_ARE) -> None:
        """`earlier` has, by id, what containers held before a step may have changed them."""
        self.value, self.codec = value, codec
        self.is_list = type(value) is list
        self.shadow: Any = earlier.get(id(value), self.box()).copy()
        self.parts: Any
        self.boxes: list[Any] | None = None
        self.watch: Watch | None = None
        # The stored items that have no shadows yet, and all the containers in them.
        self._unopened: tuple[Json, list[Any]] | None = None
        if self.is_list:
            item, items = codec.part(0), self.shadow
            # Where equal items are as good as the same ones, the list can be compared many times faster.
            self.texts = item.exact is not None or all(type(each) is str for each in items)
            is_long = len(items) >= _WORTH_PUTTING_OFF and item.keeps_parts and not earlier
            if is_long and (boxes := plain_boxes_in(items)):
                # Containers of scalars alone have the stored ones for their shallow copies.
                is_flat = len(boxes) == len(items) and all(map(is_, boxes, items))
                self._unopened, self.watch = (stored, boxes), Watch(boxes, stored if is_flat else None)
                self.parts, self.inner = [None] * len(items), len(items)
                return
            self.parts = [shadow_of(each, item, kept, earlier) for each, kept in zip(items, stored, strict=True)]
            self.inner = len(items) - self.parts.count(None)
        else:
            pairs = ((key, each) for key, each in self.shadow.items() if type(each) not in SCALARS and key in stored)
            parts = ((key, shadow_of(each, codec.part(key), stored[key], earlier)) for key, each in pairs)
            self.parts = {key: part for key, part in parts if part is not None}
            self.inner = len(self.parts)
        if not earlier:  # Or it would take what a step has changed for how things were.
            self.rewatch()

    def open(self) -> None:
        """Give every item its shadow. Call this before anything but an append."""
        if self._unopened is None:
            return
        assert self.watch is not None
        stored, self._unopened = self._unopened[0], None
        item, earlier = self.codec.part(0), self.watch.earlier()
        items = zip(self.shadow, stored, strict=False)  # Those that were appended since have theirs.
        self.parts[: len(stored)] = [shadow_of(each, item, kept, earlier) for each, kept in items]
        self.inner = len(self.parts) - self.parts.count(None)

    def box(self) -> Any:
        """The live list or dict. A model's is looked up each time, since validating an assignment replaces it."""
        return self.value if type(self.value) in (list, dict) else vars(self.value)

    def flat(self) -> list[Any]:
        """Its own container and all those below it."""
        if self.boxes is None:
            model = self.codec.model
            self.boxes = [self.box(), *self._below()]
            if model is not None and model.model_config.get("validate_assignment"):
                self.boxes.append(self.value)
        return self.boxes

    def _below(self) -> list[Any]:
        parts = (self.parts if self.is_list else self.parts.values()) if self.inner else ()
        boxes = [box for part in parts if part is not None for box in part.flat()]
        return boxes if self._unopened is None else self._unopened[1] + boxes

    def rewatch(self) -> None:
        if self.watch is None and self.inner >= _WORTH_WATCHING and self.codec.model is None:
            self.watch = Watch(self._below())


def shadow_of(value: Any, codec: Codec, stored: Json, earlier: Mapping[int, Any] = _AS_THEY_ARE) -> Shadow:
    """None for what cannot be changed in place."""
    if type(value) in SCALARS:
        return None
    if codec.opens(value):
        return Branch(value, codec, stored, earlier)
    leaf = Leaf(value, codec, stored)
    return leaf if leaf.boxes or type(stored) not in SCALARS else None
