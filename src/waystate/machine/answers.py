"""What `explain`, `migrate`, `ask_human` and `permit` return."""

from dataclasses import dataclass
from typing import Any

from waystate.definition.actor import Actor
from waystate.values.generics import Generic, TypeVar

Value = TypeVar("Value", default=Any, covariant=True)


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


@dataclass(frozen=True, slots=True)
class Answer(Generic[Value]):
    """What a person said. `value` comes with an approval, and `reason` may come with a rejection.

    It is true only if it is `approved`.
    """

    approved: bool
    # With `| None`, a checker would object to `answer.value.amount` even after `if answer:`.
    value: Value | Any = None
    reason: str | None = None
    actor: Actor | None = None
    timed_out: bool = False

    def __bool__(self) -> bool:
        return self.approved


@dataclass(frozen=True, slots=True)
class Permit:
    """Whether a tool may be called, and on which `arguments`. It is true only if it is `allowed`.

    Otherwise `code` is `TOOL_REFUSED`, or `APPROVAL_NEEDED` with the id of the question in `pending`.
    """

    allowed: bool
    code: str | None
    message: str
    call_id: str
    arguments: Any
    pending: str | None = None

    def __bool__(self) -> bool:
        return self.allowed
