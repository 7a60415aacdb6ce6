"""Everything that waystate raises."""

from collections.abc import Iterable, Mapping
from typing import Any


class WaystateError(Exception):
    """The root of all errors: a stable `code`, and a `message` that says what to do."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.code = code
        self.message = message

    def __reduce__(self) -> tuple[Any, ...]:
        # Subclasses take other arguments than `args` holds, which would break process pools.
        return Exception.__new__, (type(self), *self.args), vars(self)


class DefinitionError(WaystateError):
    """A workflow is wrong. `problems` has everything that was found."""

    def __init__(self, problems: Iterable[str], subject: str = "The definition") -> None:
        self.problems = list(problems)
        lines = "".join(f"\n  - {problem}" for problem in self.problems)
        super().__init__("INVALID_DEFINITION", f"{subject} is not valid:{lines}")


class StoreError(WaystateError):
    """The store cannot be opened, read or written."""


class Refused(WaystateError):
    """A call changed nothing. `transitions` names what can be submitted now."""

    _recorded: Mapping[str, Any] = {}

    def __init__(self, code: str, message: str, transitions: Iterable[str] = ()) -> None:
        super().__init__(code, message)
        self.transitions = list(transitions)


def refusal_of(recorded: Mapping[str, Any], transitions: Iterable[str]) -> Refused:
    """The error for the data of a `refused` entry."""
    error = Refused(recorded["code"], recorded["message"], transitions)
    error._recorded = recorded  # noqa: SLF001
    return error


def recorded(error: Refused) -> Mapping[str, Any]:
    """What the journal recorded, if the refusal came from a submit."""
    return error._recorded  # noqa: SLF001


class WorkError(WaystateError):
    """Fails a step, task or action with its own code in place of `STEP_FAILED`."""

    def __init__(self, code: str, message: str, details: Mapping[str, Any] | None = None) -> None:
        super().__init__(code, message)
        self.details = details


class Deny(WorkError):
    """Raised by a guard, to refuse in its own words."""

    def __init__(self, reason: str = "") -> None:
        super().__init__("GUARD_REJECTED", str(reason))


class Objection(WorkError):
    """Raised by the guard of a caller's transition, to refuse with its own code in place of `GUARD_REJECTED`."""
