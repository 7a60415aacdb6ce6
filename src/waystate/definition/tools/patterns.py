"""Patterns of tools' names, as `fnmatchcase` reads them."""

import re
from collections.abc import Iterable
from fnmatch import fnmatchcase

from waystate.definition.actor import is_name

_WILDCARD = re.compile(r"[*?\[\]]")


def matches(patterns: Iterable[str], name: str) -> bool:
    """Whether any of the patterns names that tool."""
    return any(fnmatchcase(name, pattern) for pattern in patterns)


def listed(given: object) -> tuple[str, ...] | None:
    """One name, a list of names or None, as a tuple. Returns None for anything else."""
    names = given if isinstance(given, list | tuple) else () if given is None else (given,)
    return tuple(map(str.__str__, names)) if all(map(is_name, names)) else None


def may_overlap(one: str, other: str) -> bool:
    """Whether some tool may match both. If both have wildcards, only their starts and ends are compared."""
    mine, theirs = _WILDCARD.split(one), _WILDCARD.split(other)
    if len(mine) == 1:
        return fnmatchcase(one, other)
    if len(theirs) == 1:
        return fnmatchcase(other, one)
    starts_alike = mine[0].startswith(theirs[0]) or theirs[0].startswith(mine[0])
    return starts_alike and (mine[-1].endswith(theirs[-1]) or theirs[-1].endswith(mine[-1]))


def covers(patterns: Iterable[str], other: str) -> bool:
    """Whether one of the patterns surely names every tool that `other` does."""
    if not _WILDCARD.search(other):
        return matches(patterns, other)
    only_stars = [pattern for pattern in patterns if not re.search(r"[?\[]", pattern)]
    return other in patterns or ("[" not in other and matches(only_stars, other))
