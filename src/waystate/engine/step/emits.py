"""Progress and tokens on their way from an attempt to the journal."""

from typing import Any

from waystate.definition.codec import jsonable
from waystate.values.errors import WorkError
from waystate.values.strict import MAX_BYTES, Json, dumps

BATCH_BYTES = 2**19
_SHORT_TEXT = 2**12


class Emits:
    """What an attempt has emitted. It is posted once, and goes on filling until a turn takes what it holds."""

    __slots__ = ("is_posted", "items", "size")

    def __init__(self) -> None:
        self.items: list[Json] = []
        self.size, self.is_posted = 0, False

    def take(self) -> list[Json]:
        """Empty it. The attempt may be adding to it meanwhile."""
        self.is_posted, self.size = False, 0
        taken = self.items[:]
        del self.items[: len(taken)]
        return taken


def emitted(data: Any) -> tuple[Json, int]:
    """Its JSON, and at least the bytes of that."""
    if type(data) is str and len(data) < _SHORT_TEXT and data.isascii():  # A token, whose size needs only a bound.
        stored, size = data, 6 * len(data) + 3
    else:
        stored = jsonable(data, ("emitted",))
        size = len(dumps(stored).encode())
    if size > MAX_BYTES - 2**20:
        raise WorkError("TOO_LARGE", f"One emit holds at most {MAX_BYTES // 2**20 - 1} MB. Emit it in parts.")
    return stored, size
