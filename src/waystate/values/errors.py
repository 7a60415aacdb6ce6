"""The exceptions that waystate raises, and those that a user's functions raise to it."""

from collections.abc import Iterable, Mapping
from typing import Any


class WaystateError(Exception):
    """The base class of waystate's errors. `code` is stable, for programs. `message` says what to do, for people."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.code = code
        self.message = message

    def __reduce__(self) -> tuple[Any, ...]:
        # Subclasses take other arguments than `args` holds, which would break process pools.
        return Exception.__new__, (type(self), *self.args), vars(self)


def install_advice(extra: str) -> str:
    """The sentence that ends a `MISSING_EXTRA` message. waystate is installed from a clone or a git URL."""
    return f'Install waystate with its extra {extra!r}: pip install "PATH[{extra}]", where PATH is your clone.'


class DefinitionError(WaystateError):
    """A workflow's definition is not valid. `problems` lists every mistake that was found."""

    def __init__(self, problems: Iterable[str], subject: str = "The definition") -> None:
        self.problems = list(problems)
        lines = "".join(f"\n  - {problem}" for problem in self.problems)
        super().__init__("INVALID_DEFINITION", f"{subject} is not valid:{lines}")


class StoreError(WaystateError):
    """The store cannot be opened, read or written."""


class Refused(WaystateError):
    """The runtime refused a request, and the run is unchanged.

    `code` says why. `transitions` names the transitions that can be submitted now, if the refusal is about a run.
    """

    _recorded: Mapping[str, Any] = {}

    def __init__(self, code: str, message: str, transitions: Iterable[str] = ()) -> None:
        super().__init__(code, message)
        self.transitions = list(transitions)


def refusal_of(recorded: Mapping[str, Any], transitions: Iterable[str]) -> Refused:
    """Build the exception from the data of a `refused` entry."""
    error = Refused(recorded["code"], recorded["message"], transitions)
    error._recorded = recorded  # noqa: SLF001
    return error


def recorded(error: Refused) -> Mapping[str, Any]:
    """The data of the `refused` entry behind this error. It is empty unless the error came from a submit."""
    return error._recorded  # noqa: SLF001


class WorkError(WaystateError):
    """Fails a step, task or action with its own code in place of `STEP_FAILED`."""

    def __init__(self, code: str, message: str, details: Mapping[str, Any] | None = None) -> None:
        super().__init__(code, message)
        self.details = details


class Deny(WorkError):
    """Raise this in a guard or in a tool rule's condition to refuse. The caller is told the `reason`."""

    def __init__(self, reason: str = "") -> None:
        super().__init__("GUARD_REJECTED", str(reason))


class Objection(WorkError):
    """Raised by the guard of a caller's transition, to refuse with its own code in place of `GUARD_REJECTED`."""


class CallFailed(WorkError):
    """Raised in a step when a call has failed on its last attempt.

    `type` is the name of the exception that the called function raised. The function may also raise `CallFailed`
    itself, to have JSON `data` recorded and passed on to the step.
    """

    # The run and the task of the failed call. None if a user's code raised this.
    _origin: tuple[str, str] | None = None

    def __init__(self, message: str, data: Any = None, *, code: str = "STEP_FAILED", type: str = "CallFailed") -> None:
        super().__init__(code, str(message), {"type": type} | ({} if data is None else {"data": data}))
        self.type, self.data = type, data


def failure_of(recorded: Mapping[str, Any], data: Any, origin: tuple[str, str]) -> CallFailed:
    """Build the exception from the stored error of a call."""
    kind = recorded.get("details", {}).get("type", "CallFailed")
    error = CallFailed(recorded["message"], data, code=recorded["code"], type=kind)
    error._origin = origin  # noqa: SLF001
    return error


def origins(error: BaseException) -> list[tuple[str, str]]:
    """The (run, task) of each failed call behind an exception: itself, its causes, or the members of its group.

    The search stops at a `CallFailed`, so a call that fails while another's failure is being handled is blamed alone.
    """
    found = [error]
    for each in found:
        if isinstance(each, CallFailed) and each._origin:  # noqa: SLF001
            continue
        linked = (each.__cause__, each.__context__, *(each.exceptions if isinstance(each, BaseExceptionGroup) else ()))
        found += [other for other in linked if other is not None and all(other is not seen for seen in found)]
    return [each._origin for each in found if isinstance(each, CallFailed) and each._origin]  # noqa: SLF001
