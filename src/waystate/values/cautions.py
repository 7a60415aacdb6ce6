"""Warnings about values that can be stored, but will not behave the same when they are read back."""

from waystate.values.log import log
from waystate.values.strict import Path, spell

# A dict may have any number of keys, and one warning for each would drown the log.
_MOST_ALIKE = 5


class Cautions:
    """Logs each warning once. The items of a list count as one place."""

    def __init__(self) -> None:
        self._said: dict[tuple[str, Path, str], set[Path]] = {}

    def warn(self, subject: str, path: Path, problem: str) -> None:
        """Log a problem of the value at `path` in `subject`, unless it was logged before."""
        place = tuple(key for key in path if isinstance(key, str))
        said = self._said.setdefault((subject, place[:1], problem), set())
        if place not in said and len(said) < _MOST_ALIKE:
            said.add(place)
            log().warning("In %s, '%s': %s", subject, spell(path) or "the value", problem)


def flattened(value: object) -> str:
    """The warning for a subclass of a JSON type, such as a `Counter`, which is read back as the base type."""
    base = next(kind for kind in (str, int, float, list, dict) if isinstance(value, kind)).__name__
    return f"this {type(value).__name__} will come back as a plain {base}."
