"""A diff algorithm: finds the items that two sequences share, in close to linear time."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import pairwise

Pair = tuple[int, int]
"""The place of an item in the old sequence, and that of its equal in the new."""

# The search for the fewest edits gives up after this many in one stretch, and after so many steps in all.
_EDITS = 200
_STEPS = 500_000
_DEEPEST = 4


class Matcher:
    """Matches sequences within one budget of steps for all its calls. After that it matches only unique items."""

    def __init__(self) -> None:
        self._steps = _STEPS

    def pairs(self, old: Sequence[str], new: Sequence[str], depth: int = 0) -> list[Pair]:
        """The items that stayed, in order."""
        head = _common(old, new, 0, 0)
        tail = _common(old[head:][::-1], new[head:][::-1], 0, 0)
        was, now = old[head : len(old) - tail], new[head : len(new) - tail]
        between = [] if set(was).isdisjoint(now) else self._by_fewest_edits(was, now)
        if between is None:
            between = list(self._by_anchors(was, now, depth))
        return [
            *((at, at) for at in range(head)),
            *((head + one, head + other) for one, other in between),
            *((len(old) - back, len(new) - back) for back in range(tail, 0, -1)),
        ]

    def _by_anchors(self, old: Sequence[str], new: Sequence[str], depth: int) -> Iterator[Pair]:
        """Split both sequences at the items that occur once in each, and match the stretches in between."""
        if depth == _DEEPEST or not (anchors := _anchors(old, new)):
            return
        for (one, other), (end, other_end) in pairwise([(-1, -1), *anchors, (len(old), len(new))]):
            if one >= 0:
                yield one, other
            for at, other_at in self.pairs(old[one + 1 : end], new[other + 1 : other_end], depth + 1):
                yield one + 1 + at, other + 1 + other_at

    def _by_fewest_edits(self, old: Sequence[str], new: Sequence[str]) -> list[Pair] | None:
        """Myers' diff, or None if it gives up. A diagonal is an index in `old` minus an index in `new`."""
        rounds: list[dict[int, int]] = [{1: 0}]
        for edits in range(_EDITS + 1):
            reached = {}
            for diagonal in range(-edits, edits + 1, 2):
                if self._steps <= 0:
                    return None
                _, start = _way_onto(diagonal, rounds[-1])
                end = reached[diagonal] = start + _common(old, new, start, start - diagonal)
                self._steps -= 1 + end - start
                if end >= len(old) and end - diagonal >= len(new):
                    return _traced(rounds, diagonal, end)
            rounds.append(reached)
        return None


def _way_onto(diagonal: int, reached: dict[int, int]) -> tuple[int, int]:
    """The neighbour from which one edit leads furthest, and the place in the old sequence that it leads to."""
    by_adding, by_removing = reached.get(diagonal + 1, -1), reached.get(diagonal - 1, -2) + 1
    return (diagonal + 1, by_adding) if by_adding >= by_removing else (diagonal - 1, by_removing)


def _traced(rounds: list[dict[int, int]], diagonal: int, end: int) -> list[Pair]:
    pairs: list[Pair] = []
    for reached in reversed(rounds):
        neighbour, start = _way_onto(diagonal, reached)
        pairs += ((at, at - diagonal) for at in reversed(range(start, end)))
        diagonal, end = neighbour, reached[neighbour]
    return pairs[::-1]


def _anchors(old: Sequence[str], new: Sequence[str]) -> list[Pair]:
    """The longest series of unique items that both have in the same order."""
    old_counts, new_counts = Counter(old), Counter(new)
    places = {item: at for at, item in enumerate(new) if old_counts[item] == new_counts[item] == 1}
    # The last pair of the best series of each length, and the pair that comes before each.
    ends: list[Pair] = []
    before: dict[Pair, Pair | None] = {}
    for pair in ((at, places[item]) for at, item in enumerate(old) if item in places):
        length = bisect_left(ends, pair[1], key=lambda end: end[1])
        before[pair] = ends[length - 1] if length else None
        ends[length : length + 1] = [pair]
    series = ends[-1:]
    while series and (earlier := before[series[-1]]):
        series.append(earlier)
    return series[::-1]


def _common(old: Sequence[str], new: Sequence[str], start: int, other_start: int) -> int:
    """How many items are the same from these places on."""
    length, most = 0, min(len(old) - start, len(new) - other_start)
    while length < most and old[start + length] == new[other_start + length]:
        length += 1
    return length
