"""Ranking failures, for when a run has two: an ordinary one < a limit < a fault < an unknown outcome.

An unknown outcome ranks above a limit, because whoever raises the limit and retries would repeat the work unawares.
"""

from collections.abc import Iterable
from enum import IntEnum

from waystate.values.strict import Json


class Rank(IntEnum):
    """How much a failure weighs."""

    ORDINARY = 0
    LIMIT = 1
    # Any other that nothing catches, such as a replay that has diverged.
    FAULT = 2
    UNKNOWN = 3


_RANKS = {"LIMIT_REACHED": Rank.LIMIT, "OUTCOME_UNKNOWN": Rank.UNKNOWN}


def rank(error: Json) -> Rank:
    """The rank of a stored error. No error counts as an ordinary one."""
    return _RANKS.get(error["code"], Rank.FAULT if "fatal" in error else Rank.ORDINARY) if error else Rank.ORDINARY


def is_fatal(error: Json) -> bool:
    """Whether it fails the run, whatever would catch other errors."""
    return error is not None and "fatal" in error


def without_fatal(error: Json) -> Json:
    """The same error, as one that can be caught."""
    return {key: value for key, value in error.items() if key != "fatal"}


def worst(errors: Iterable[Json]) -> Json:
    """The first of the highest rank, or None."""
    return max(errors, key=rank, default=None)


def replaces_coming(later: Json, coming: Json) -> bool:
    """Whether a run that is about to fail with `coming`, if with anything, is to fail with `later` instead."""
    return is_fatal(later) and rank(coming) < Rank.UNKNOWN


def replaces_shared(later: Json, shared: Json) -> bool:
    """Whether a spawner that shares the error of one of its spawns, if of any, is to share `later` instead."""
    return shared is None or (is_fatal(later) and not is_fatal(shared))


def supersedes(later: Json, told: Json) -> bool:
    """Whether a run that has failed with `told` must fail again. One that failed in an ordinary way need not."""
    return rank(later) > rank(told) > Rank.ORDINARY
