"""The words that differ between two texts."""

import re
from collections.abc import Iterator, Sequence
from itertools import groupby, pairwise
from typing import Literal, NamedTuple

from waystate.views.matching import Matcher

# A number is one word, and so is each character of Chinese or Japanese. A word keeps the space after it, or every
# space would match every other.
_WORD = re.compile(r"\s+|(?:\d+(?:[.,]\d+)+|[^\W\u3040-\u9fff]+|.) ?", re.DOTALL)
_AROUND = 80


class Piece(NamedTuple):
    """A stretch of text. One that is `skipped` is the same on both sides, and far from any change."""

    kind: Literal["same", "skipped", "removed", "added"]
    text: str


def text_changes(old: str, new: str) -> list[Piece]:
    """A diff by words. The pieces that are not "added" make up `old`, and those not "removed" make up `new`."""
    found = _pieces(Matcher(), old.splitlines(keepends=True), new.splitlines(keepends=True), by_words=False)
    groups = groupby((piece for piece in found if piece.text), key=lambda piece: piece.kind)
    pieces = [Piece(kind, "".join(piece.text for piece in group)) for kind, group in groups]
    return [
        part
        for index, piece in enumerate(pieces)
        for part in _shortened(piece, is_first=index == 0, is_last=index == len(pieces) - 1)
        if part.text
    ]


def _pieces(matcher: Matcher, old: Sequence[str], new: Sequence[str], *, by_words: bool) -> Iterator[Piece]:
    """It matches lines, and then the words of those that differ."""
    for (one, other), (end, other_end) in pairwise([(-1, -1), *matcher.pairs(old, new), (len(old), len(new))]):
        if one >= 0:
            yield Piece("same", old[one])
        removed, added = "".join(old[one + 1 : end]), "".join(new[other + 1 : other_end])
        if removed and added and not by_words:
            yield from _pieces(matcher, _WORD.findall(removed), _WORD.findall(added), by_words=True)
        elif removed or added:
            yield from (Piece("removed", removed), Piece("added", added))


def _shortened(piece: Piece, *, is_first: bool, is_last: bool) -> list[Piece]:
    text = piece.text
    if piece.kind != "same" or len(text) < 4 * _AROUND:
        return [piece]
    # It is cut at a space, where there is one near.
    start = 0 if is_first else max(text.rfind(" ", _AROUND // 2, _AROUND), _AROUND // 2)
    end = len(text) if is_last else max(text.rfind(" ", -2 * _AROUND, -_AROUND), len(text) - 2 * _AROUND)
    return [Piece("same", text[:start]), Piece("skipped", text[start:end]), Piece("same", text[end:])]
