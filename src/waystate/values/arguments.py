"""The `INVALID_ARGUMENT` error that a public function raises for a bad argument."""

from waystate.values.errors import Refused
from waystate.values.strict import printable


def wrong(name: str, expected: str, value: object) -> Refused:
    """Return the error that says "`name` must be `expected`, not `value`"."""
    return Refused("INVALID_ARGUMENT", printable(f"{name} must be {expected}, not {value!r:.200}."))
