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


def install_advice(extra: str) -> str:
    """The sentence that ends a `MISSING_EXTRA` message. waystate is installed from a clone or a git URL."""
    return f'Install waystate with its extra {extra!r}: pip install "PATH[{extra}]", where PATH is your clone.'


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


class CallFailed(WorkError):
    """A call has used up its attempts. `type` names the exception that it raised, and `data` is JSON that it chose.

    The function of a call may raise one itself, to have `data` recorded.
    """

    # The run and the task of the call, if that is where it comes from.
    _origin: tuple[str, str] | None = None

    def __init__(self, message: str, data: Any = None, *, code: str = "STEP_FAILED", type: str = "CallFailed") -> None:
        super().__init__(code, str(message), {"type": type} | ({} if data is None else {"data": data}))
        self.type, self.data = type, data


def failure_of(recorded: Mapping[str, Any], data: Any, origin: tuple[str, str]) -> CallFailed:
    """The exception for the stored error of a call."""
    kind = recorded.get("details", {}).get("type", "CallFailed")
    error = CallFailed(recorded["message"], data, code=recorded["code"], type=kind)
    error._origin = origin  # noqa: SLF001
    return error


def origins(error: BaseException) -> list[tuple[str, str]]:
    """The calls whose failures an exception is, was caused by, or holds in a group.

    A call that fails while another's failure is being handled is the only one to blame.
    """
    found = [error]
    for each in found:
        if isinstance(each, CallFailed) and each._origin:  # noqa: SLF001
            continue
        linked = (each.__cause__, each.__context__, *(each.exceptions if isinstance(each, BaseExceptionGroup) else ()))
        found += [other for other in linked if other is not None and all(other is not seen for seen in found)]
    return [each._origin for each in found if isinstance(each, CallFailed) and each._origin]  # noqa: SLF001
