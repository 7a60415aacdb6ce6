"""The words that differ between two texts."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from itertools import groupby
from typing import Literal, NamedTuple

# A number is one word, and so is each character of Chinese or Japanese. A word keeps the space after it, or every
# space would match every other.
_WORD = re.compile(r"\s+|(?:\d+(?:[.,]\d+)+|[^\W\u3040-\u9fff]+|.) ?", re.DOTALL)
# Matching takes time with the number of equal pairs. Past this many, a stretch is shown as replaced whole.
_EFFORT = 300_000
_AROUND = 80


class Piece(NamedTuple):
    """A stretch of text. One that is `skipped` is the same on both sides, and far from any change."""

    kind: Literal["same", "skipped", "removed", "added"]
    text: str


def text_changes(old: str, new: str) -> list[Piece]:
    """All but the added pieces make `old`, and all but the removed ones `new`."""
    found = _Matcher().pieces(old.splitlines(keepends=True), new.splitlines(keepends=True), by_words=False)
    groups = groupby((piece for piece in found if piece.text), key=lambda piece: piece.kind)
    pieces = [Piece(kind, "".join(piece.text for piece in group)) for kind, group in groups]
    return [
        part
        for index, piece in enumerate(pieces)
        for part in _shortened(piece, is_first=index == 0, is_last=index == len(pieces) - 1)
        if part.text
    ]


class _Matcher:
    """Matches lines, and then the words of those that differ."""

    def __init__(self) -> None:
        self._left = _EFFORT

    def pieces(self, old: Sequence[str], new: Sequence[str], *, by_words: bool) -> Iterator[Piece]:
        head = _common(old, new)
        tail = _common(old[head:][::-1], new[head:][::-1])
        was, now = old[head : len(old) - tail], new[head : len(new) - tail]
        yield Piece("same", "".join(old[:head]))
        for tag, start, end, other_start, other_end in self._edits(was, now):
            removed, added = "".join(was[start:end]), "".join(now[other_start:other_end])
            if tag == "equal":
                yield Piece("same", removed)
            elif by_words:
                yield from (Piece("removed", removed), Piece("added", added))
            else:
                yield from self.pieces(_words(removed), _words(added), by_words=True)
        yield Piece("same", "".join(old[len(old) - tail :]))

    def _edits(self, old: Sequence[str], new: Sequence[str]) -> Sequence[tuple[str, int, int, int, int]]:
        counts = Counter(new)
        effort = sum(counts[each] for each in old)
        if effort > self._left:
            return [("replace", 0, len(old), 0, len(new))]
        self._left -= effort
        return SequenceMatcher(None, old, new, autojunk=False).get_opcodes()


def _words(text: str) -> list[str]:
    return _WORD.findall(text)


def _common(old: Sequence[str], new: Sequence[str]) -> int:
    pairs = enumerate(zip(old, new, strict=False))
    return next((index for index, (one, other) in pairs if one != other), min(len(old), len(new)))


def _shortened(piece: Piece, *, is_first: bool, is_last: bool) -> list[Piece]:
    text = piece.text
    if piece.kind != "same" or len(text) < 4 * _AROUND:
        return [piece]
    # It is cut at a space, where there is one near.
    start = 0 if is_first else max(text.rfind(" ", _AROUND // 2, _AROUND), _AROUND // 2)
    end = len(text) if is_last else max(text.rfind(" ", -2 * _AROUND, -_AROUND), len(text) - 2 * _AROUND)
    return [Piece("same", text[:start]), Piece("skipped", text[start:end]), Piece("same", text[end:])]
