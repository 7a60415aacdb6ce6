"""How a bad argument of a public function is refused."""

from waystate.values.errors import Refused
from waystate.values.strict import printable


def wrong(name: str, expected: str, value: object) -> Refused:
    """The error for a bad argument."""
    return Refused("INVALID_ARGUMENT", printable(f"{name} must be {expected}, not {value!r:.200}."))
