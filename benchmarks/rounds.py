"""Measuring several things in turns, so that a machine whose speed drifts treats them alike."""

from collections.abc import Callable, Iterator
from typing import TypeVar

from benchmarks.figures import Figure
from benchmarks.process import Unfinished

Result = TypeVar("Result")


def in_turns(rounds: int, *measurements: Callable[[], Result]) -> list[list[Result]]:
    """For each measurement, its result from every round. Every other round goes backwards."""
    results: list[list[Result]] = [[] for _ in measurements]
    order = list(zip(measurements, results, strict=True))
    for _ in range(rounds):
        for measurement, found in order:
            found.append(measurement())
        order.reverse()
    return results


def if_finished(name: str, figures: Iterator[Figure]) -> Iterator[Figure]:
    """The figures, or one missed goal that says what was left at the deadline."""
    try:
        yield from figures
    except Unfinished as error:
        yield Figure(name, 0, "finished", at_least=1, detail=str(error))
