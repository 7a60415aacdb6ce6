"""When an executor may run again, and the `OUTCOME_UNKNOWN` that stops it when it may not."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from waystate.config.connections import Connection
from waystate.config.failures import ExecutorError, failure
from waystate.config.outcomes import Outcome
from waystate.values.errors import WorkError


class Repeats(NamedTuple):
    """When an executor may run again. Each field implies those before it."""

    # When nobody knows whether it took effect. A `retry` or `fallback` block asks for that much.
    in_doubt: bool
    # When it is known to have taken effect. An idempotency key makes that safe, if there is no fallback.
    after_success: bool
    # In another run, where it would have another key.
    in_another_run: bool


@contextmanager
def calling(connection: Connection, repeats: Repeats) -> Iterator[None]:
    """Wrap a call: classify its errors, and keep the values of variables out of the stored message and traceback."""
    try:
        yield
    except ExecutorError as error:
        raise _reported(error.outcome, connection.scrub(error.message), error.retry_after, repeats) from None
    except Exception as error:
        message = connection.scrub(f"{type(error).__name__}: {error}")
        raise _reported(Outcome.UNREADABLE, message, None, repeats) from None


@contextmanager
def storing(summary: str, repeats: Repeats) -> Iterator[None]:
    """Wrap the handling of a successful call's result, so that an error there does not repeat the call.

    `summary` describes the call.
    """
    try:
        yield
    except Exception as error:
        if repeats.after_success:
            raise
        why = error.message if isinstance(error, WorkError) else f"It raised {type(error).__name__}."
        raise _reported(Outcome.UNUSABLE, f"{summary}, but its result cannot be used. {why}", None, repeats) from None


def _reported(outcome: Outcome, message: str, retry_after: float | None, repeats: Repeats) -> WorkError:
    if outcome.effect == "did not happen":
        return failure(outcome, message, retry_after)
    happened, sentence = outcome.effect == "happened", f"{message.rstrip('.')}."
    if repeats.after_success if happened else repeats.in_doubt:
        return failure(outcome, f"{sentence} It {'has' if happened else 'may have'} run.", retry_after)
    stopped = failure(outcome, f"{sentence} It {'has run, so it ' * happened}was not repeated.", retry_after)
    return WorkError("OUTCOME_UNKNOWN", stopped.message, stopped.details)
