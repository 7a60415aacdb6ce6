"""Keeping text exact through a form: browsers change line ends, and invisible characters are shown escaped."""

import re
from collections import Counter, defaultdict

from waystate.console.display import UNSAFE, legible
from waystate.views.text_changes import text_changes

# A line end, a character that is spelled out, or text that looks like such a spelling.
_ALTERED = re.compile(rf"\r\n?|\n|{UNSAFE.pattern}|\\x[0-9a-f]{{2}}|\\u[0-9a-f]{{4}}")


def as_posted(text: str) -> str:
    """A text as a page shows it and a browser sends it back."""
    return re.sub(r"\r\n?", "\n", str(legible(text)))


def restored(posted: str, original: str) -> str:
    """An edited `as_posted(original)`, with the original's line ends and invisible characters put back.

    If two different things in the original look alike in the form, a newly typed one is taken as the more common.
    """
    shown = as_posted(original)
    if posted == shown:
        return original
    meanings: defaultdict[str, Counter[str]] = defaultdict(Counter)
    by_place, shift = {}, 0
    for found in _ALTERED.finditer(original):
        look = as_posted(found[0])
        meanings[look][found[0]] += 1
        by_place[found.start() + shift] = (look, found[0])
        shift += len(look) - len(found[0])
    is_ambiguous = any(len(each) > 1 for each in meanings.values())
    sources = _sources(shown, posted) if is_ambiguous else {}

    def meant(found: re.Match[str]) -> str:
        look, exact = by_place.get(sources.get(found.start(), -1), ("", ""))
        if look == found[0]:
            return exact
        return meanings[found[0]].most_common(1)[0][0] if found[0] in meanings else found[0]

    return _ALTERED.sub(meant, posted)


def _sources(old: str, new: str) -> dict[int, int]:
    """For each unchanged line end or backslash, map its index in the new text to its index in the old."""
    sources: dict[int, int] = {}
    old_at = new_at = 0
    for kind, text in text_changes(old, new):
        if kind in ("same", "skipped"):
            sources |= {new_at + found.start(): old_at + found.start() for found in re.finditer(r"[\n\\]", text)}
        old_at += len(text) * (kind != "added")
        new_at += len(text) * (kind != "removed")
    return sources
