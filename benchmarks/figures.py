"""What a benchmark reports."""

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
