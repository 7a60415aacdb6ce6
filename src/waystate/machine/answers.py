"""What `explain` and `migrate` return."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Explanation:
    """Whether a submit would be taken, and if not the code and message that would refuse it."""

    allowed: bool
    code: str | None
    message: str


@dataclass(frozen=True, slots=True)
class Migrated:
    """The ids of the runs that were carried over, and the reason for each that could not be."""

    migrated: list[str]
    refused: dict[str, str]
