"""YAML values that remember their file and line, and the errors and warnings that point there."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple, TypeAlias

from waystate.values.errors import DefinitionError
from waystate.values.strict import Json

Place: TypeAlias = tuple[str, int]


class Map(dict[str, Any]):
    """A YAML map, with its own place and that of each key."""

    __slots__ = ("place", "places")

    def __init__(self, place: Place) -> None:
        self.place = place
        self.places: dict[str, Place] = {}

    def put(self, key: str, value: Json, place: Place) -> None:
        """Set a key that was written at `place`."""
        self[key] = value
        self.places[key] = place


class Items(list[Any]):
    """A YAML list, with its own place and that of each item."""

    __slots__ = ("place", "places")

    def __init__(self, place: Place, placed: Iterable[tuple[Json, Place]] = ()) -> None:
        self.place = place
        self.places: dict[int, Place] = {}
        for value, at in placed:
            self.add(value, at)

    def add(self, value: Json, place: Place) -> None:
        """Append an item that was written at `place`."""
        self.places[len(self)] = place
        self.append(value)


def where(node: Json, key: str | int | None = None) -> Place:
    """The place of `node[key]`, or else of `node`. Only tools imported from an upstream have none."""
    if not isinstance(node, Map | Items):
        return "an imported tool", 0
    places: dict[Any, Place] = node.places
    return places.get(key, node.place)


def leaves(value: Json, place: Place) -> Iterator[tuple[Json, Place]]:
    """Each scalar in `value`, which was written at `place`, with its own place."""
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from leaves(item, where(value, key))
    else:
        yield value, place


def joined(*lists: list[Json]) -> Items:
    """The lists end to end, each item keeping its place."""
    return Items(where(lists[-1]), ((item, where(each, at)) for each in lists for at, item in enumerate(each)))


class Finding(NamedTuple):
    """An error or a warning. `line` counts from 1, and is 0 for the file as a whole."""

    file: str
    line: int
    message: str

    def __str__(self) -> str:
        return f"{self.file}:{self.line}: {self.message}" if self.line else f"{self.file}: {self.message}"


class Findings:
    """Collects everything that is wrong with a file, so that it is all reported at once."""

    def __init__(self, file: str) -> None:
        self.file = file
        self.errors: list[Finding] = []
        self.warnings: list[Finding] = []
        # Numbers that JSON spells otherwise, such as 3.10: what was written, by its place and JSON's spelling.
        self.respelled: dict[tuple[Place, str], str] = {}

    def error(self, place: Place, message: str) -> None:
        """Note something that stops the file from loading."""
        self.errors.append(Finding(*place, message))

    def warn(self, place: Place, message: str) -> None:
        """Note something that is valid, but almost certainly a mistake."""
        self.warnings.append(Finding(*place, message))

    def shown(self, text: str) -> str:
        """Text from the file, to quote in a message. A subclass may hide it."""
        return text

    def named(self, key: str, value: Json) -> str:
        """A key from the file, in quotes, for a message. A subclass may hide it, depending on its `value`."""
        return repr(key)

    def refusal(self, code: str | None = None) -> DefinitionError:
        """The error that reports all that was found."""
        error = DefinitionError(map(str, sorted(set(self.errors))), self.file)
        error.code = code or error.code
        return error
