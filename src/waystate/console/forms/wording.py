"""A schema's bounds, and a validator's reasons, in plain words."""

import re
from collections.abc import Iterator, Sized
from operator import ge, gt, le, lt

from waystate.console.forms.schemas import bound
from waystate.values.strict import Json

REQUIRED = "This is required."

_NUMBERS = {
    "minimum": ("at least", ge),
    "exclusiveMinimum": ("more than", gt),
    "maximum": ("at most", le),
    "exclusiveMaximum": ("less than", lt),
}
_REWORDED = {
    r"Field required|Input should be a valid (dictionary|object).*": REQUIRED,
    r"String should match pattern '(.*)'|the value does not match \"(.*)\"": "This is not in the right form.",
    r"Input should have timezone info": "Choose a time zone.",
    r"Input should not have timezone info": "Choose no time zone.",
    r"(?:Input|String|List|Value|Date|the value) (should|is|has) (.*)": "This {} {}.",
}


def bounds_hint(schema: dict[str, Json]) -> str:
    """A sentence that states a number's bounds or a text's pattern, or ""."""
    if schema.get("type") == "string" and isinstance(pattern := schema.get("pattern"), str):
        return f"It must match {pattern}"
    said = ", ".join(
        f"{words} {limit:,}" for word, (words, _) in _NUMBERS.items() if (limit := bound(schema, word)) is not None
    )
    return f"{said.capitalize()}." if said else ""


def out_of_bounds(value: Json, schema: dict[str, Json]) -> Iterator[str]:
    """A message for each bound of the schema that a number, a text or a list breaks."""
    if isinstance(value, str | list):
        yield from _wrong_size(
            value, schema, *(("Length", "character") if isinstance(value, str) else ("Items", "item"))
        )
    elif type(value) in (int, float):
        for word, (words, holds) in _NUMBERS.items():
            if (limit := bound(schema, word)) is not None and not holds(value, limit):
                yield f"Enter {words} {limit:,}."


def _wrong_size(value: Sized, schema: dict[str, Json], word: str, noun: str) -> Iterator[str]:
    for side, words, holds in (("min", "at least", ge), ("max", "at most", le)):
        if (limit := bound(schema, side + word)) is not None and not holds(len(value), limit):
            yield f"This takes {words} {limit:,} {noun}{'s' * (limit != 1)}, and has {len(value):,}."


def reworded(reason: str) -> str:
    """An error from pydantic or JSON Schema as a plain sentence. A user's own validator keeps its words."""
    for pattern, words in _REWORDED.items():
        if found := re.fullmatch(pattern, reason.removesuffix("."), re.DOTALL):
            return words.format(*filter(None, found.groups()))
    said = re.sub(r"^(Value error|Assertion failed), ", "", reason)
    return said[:1].upper() + said[1:] + "." * (said[-1:] not in ".?!")
