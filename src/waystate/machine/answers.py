"""What `explain`, `migrate`, `ask_human` and `permit` return."""

from dataclasses import dataclass
from typing import Any

from waystate.definition.actor import Actor
from waystate.values.generics import Generic, TypeVar

Value = TypeVar("Value", default=Any, covariant=True)


@dataclass(frozen=True, slots=True)
class Explanation:
    """Whether a submit would be accepted, and if not, the code and the message of the refusal."""

    allowed: bool
    code: str | None
    message: str


@dataclass(frozen=True, slots=True)
class Migrated:
    """The ids of the runs that were migrated, and the reason for each that could not be."""

    migrated: list[str]
    refused: dict[str, str]


@dataclass(frozen=True, slots=True)
class Answer(Generic[Value]):
    """A person's answer to `ask_human`. It is truthy only if `approved`.

    An approval has the `value` that the person filled in, if the question had an `answer` model. A rejection may have a
    `reason`. If nobody answered in time, `timed_out` is true and `actor` is None.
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
    """Whether a tool may be called. It is truthy only if `allowed`. Use its `arguments`, which a person may have
    edited.

    If it is not allowed, `code` is `TOOL_REFUSED`, or `APPROVAL_NEEDED` with the id of the question in `pending`.
    """

    allowed: bool
    code: str | None
    message: str
    call_id: str
    arguments: Any
    pending: str | None = None

    def __bool__(self) -> bool:
        return self.allowed
