"""What a benchmark reports."""

from collections.abc import Iterable
from typing import NamedTuple


class Figure(NamedTuple):
    """One measured number, with the bound that it should keep, if any. `detail` has the raw times behind a ratio."""

    name: str
    value: float
    unit: str
    at_most: float | None = None
    at_least: float | None = None
    detail: str = ""

    @property
    def met(self) -> bool:
        """Whether it keeps its bounds."""
        return (self.at_most is None or self.value <= self.at_most) and (
            self.at_least is None or self.value >= self.at_least
        )


def row(figure: Figure) -> str:
    bounds = [("at least", figure.at_least), ("at most", figure.at_most)]
    bound = ", ".join(f"{words} {limit:,g}" for words, limit in bounds if limit is not None)
    verdict = "" if not bound else "met" if figure.met else "MISSED"
    value = f"{figure.value:,.0f}" if abs(figure.value) >= 100 else f"{figure.value:.3g}"
    return f"  {figure.name:<62} {value:>9} {figure.unit:<14} {bound:<16} {verdict:<6}  {figure.detail}".rstrip()


def show(figures: Iterable[Figure]) -> int:
    """Print figures as they come, and return how many miss their bounds."""
    missed = 0
    for figure in figures:
        print(row(figure), flush=True)
        missed += not figure.met
    return missed


def conclude(missed: int, failed: list[str]) -> int:
    """Print how many bounds were missed and which groups failed, and return the exit status."""
    print(f"\nBounds missed: {missed}." + (f" Could not run: {', '.join(failed)}." if failed else ""))
    return 1 if missed or failed else 0
