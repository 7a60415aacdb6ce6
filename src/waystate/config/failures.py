"""How executors fail. Each class of error is a class of exception, so that a `Retry` can select it."""

from waystate.values.errors import WorkError
from waystate.values.strict import printable


class ExecutorError(WorkError):
    """An executor failed, and it is known that it did."""

    error_class = "permanent_error"

    def __init__(self, message: str) -> None:
        super().__init__("EXECUTOR_FAILED", printable(message), {"errorClass": self.error_class})


class Lost(Exception):
    """A request was sent and no answer came, so its effect may have happened."""

    def __init__(self, message: str, error_class: str = "connection_error") -> None:
        super().__init__(message)
        self.error_class = error_class


CLASSES: dict[str, type[ExecutorError]] = {
    name: type(name.title().replace("_", ""), (ExecutorError,), {"error_class": name, "__module__": __name__})
    for name in ("timeout", "rate_limited", "connection_error", "transient_error", "permanent_error")
}


def failure(error_class: str, message: str) -> ExecutorError:
    """The exception for an error of that class."""
    return CLASSES[error_class](message)
