"""The words by which a run that waits for a person is found."""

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
    """As a card has them: each once, in no case, and with nothing that a store would not keep."""
    if not text.isprintable():
        text = "".join(each if each.isprintable() else " " for each in text)
    return list(dict.fromkeys(text.casefold().split()))


def _texts(values: Iterable[Json]) -> Iterator[str]:
    """The outer values first. Of a long list it takes both ends, since a conversation's newest message is its last."""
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
