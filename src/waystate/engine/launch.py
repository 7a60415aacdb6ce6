"""Sending an attempt to where it runs: a `def` to a thread of the pool, and an `async def` to the loop."""

from collections.abc import Callable
from contextvars import Context
from functools import partial
from typing import Protocol

from waystate.engine.services import Services
from waystate.engine.step.attempt import Attempt, Message
from waystate.engine.step.running import ON_ANOTHER_LOOP, call, run_async
from waystate.machine.commands import Fail

_TRY_AGAIN = 0.1


class Destination(Protocol):
    """Where results go. See `Runner`."""

    def bring_back(self, attempt: Attempt, result: Message) -> Attempt | None: ...

    def deliver(self, attempt: Attempt, message: Message) -> None: ...


def launch(services: Services, runner: Destination, attempt: Attempt) -> None:
    """Start it soon."""
    if not attempt.work.is_async:
        services.pool.submit(services.pool.work, partial(_run, services, runner, attempt))
        return
    try:
        loop = services.loop.get()
    except RuntimeError:  # No thread can be had for a loop just now.
        services.alarms.after(_TRY_AGAIN, partial(launch, services, runner, attempt))
        return
    variables = _variables(attempt)

    def hand_in(outcome: Callable[[], Message]) -> None:
        # The task may still be in its context, which cannot be entered twice.
        finishing = variables.copy()
        services.pool.submit(services.pool.turns, lambda: runner.deliver(attempt, finishing.run(outcome)))

    _set_timeout(services, attempt)
    # The attempt has `services.loop` keep its task.
    services.loop.post(loop, lambda: loop.create_task(run_async(attempt, hand_in), context=variables))


def _run(services: Services, runner: Destination, first: Attempt) -> None:
    attempt: Attempt | None = first
    while attempt is not None:
        _set_timeout(services, attempt)
        attempt = runner.bring_back(attempt, _variables(attempt).run(call, attempt))


def _variables(attempt: Attempt) -> Context:
    return Context() if attempt.variables is None else attempt.variables.copy()


def _set_timeout(services: Services, attempt: Attempt) -> None:
    if attempt.work.timeout is not None and not attempt.cancelled:
        attempt.timeout = services.alarms.after(attempt.work.timeout, partial(_time_out, attempt))


def _time_out(attempt: Attempt) -> None:
    error = TimeoutError(f"it took over {attempt.work.timeout:g} seconds")
    advice = ON_ANOTHER_LOOP if attempt.is_beside_a_loop and attempt.work.is_async else ""
    attempt.mailbox.post(attempt, Fail(attempt.place[1], attempt.number, error, timed_out=True, advice=advice))
    attempt.cancel()
