"""Suggesting the right name for a misspelt one."""

from bisect import bisect
from collections.abc import Iterable


def suggest(name: object, known: Iterable[str]) -> str:
    """' Did you mean …?' if a known name is close, or nothing."""
    from difflib import get_close_matches

    word, names = str(name), list(map(str, known))
    if len(names) > 64:  # Comparing is slow, and a slip leaves the start of a name or its end as it was.
        alike_at_end = _neighbours(word[::-1], [each[::-1] for each in names])
        names = _neighbours(word, names) + [each[::-1] for each in alike_at_end]
    close = get_close_matches(word, names, n=1)
    return f" Did you mean {close[0]!r}?" if close else ""


def _neighbours(word: str, names: list[str]) -> list[str]:
    ordered = sorted(names)
    at = bisect(ordered, word)
    return ordered[max(at - 4, 0) : at + 4]
