"""A run's card: the words that the inbox's search matches while the run waits for a person."""

from collections import deque
from collections.abc import Iterable, Iterator
from itertools import islice

from waystate.values.strict import Json

# A card is made at each commit of a waiting run, so its cost must not grow with the context.
_VALUES = 100
_ENDS = 5
_MOST = 2000
_SHORT = 120


def card_of(names: Iterable[str | None], *values: Json) -> str:
    """The distinct words of some names and of the keys and values in some JSON, up to about 2,000 characters.

    Short values come first, since they tell one run from another. Long texts share the room that is left.
    """
    texts = [*filter(None, names), *islice(_texts(values), 2 * _VALUES)]
    short = " ".join(text for text in texts if len(text) <= _SHORT)
    long = [text for text in texts if len(text) > _SHORT]
    share = max(2 * (_MOST - len(short)) // (len(long) or 1), _SHORT)
    return " ".join(words_of(" ".join([short, *(text[:share] for text in long)])))[:_MOST]


def words_of(text: str) -> list[str]:
    """The distinct words of `text` as a card stores them: case-folded, with no unprintable characters."""
    if not text.isprintable():
        text = "".join(each if each.isprintable() else " " for each in text)
    return list(dict.fromkeys(text.casefold().split()))


def _texts(values: Iterable[Json]) -> Iterator[str]:
    """Yield keys and scalars, breadth first. A long list gives both its ends, since a chat's newest message is last."""
    waiting, left = deque(values), _VALUES
    while waiting and left:
        value, left = waiting.popleft(), left - 1
        if isinstance(value, dict):
            yield from islice(value, left)
            waiting += islice(value.values(), left)
        elif isinstance(value, list):
            waiting += value if len(value) <= 2 * _ENDS else [*reversed(value[-_ENDS:]), *value[:_ENDS]]
        elif isinstance(value, str):
            yield value
        elif isinstance(value, float) or (isinstance(value, int) and abs(value) < 10**30):
            yield str(value)
