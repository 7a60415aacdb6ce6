"""Sending an attempt to where it runs: a `def` to a thread of the pool, and an `async def` to the loop."""

from contextvars import Context
from functools import partial
from typing import TYPE_CHECKING

from waystate.engine.services import Services
from waystate.engine.step.attempt import Attempt
from waystate.engine.step.running import ON_ANOTHER_LOOP, abandon, call, run_async
from waystate.machine.commands import Fail

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop


def launch(services: Services, attempt: Attempt) -> None:
    """Start an attempt in the background."""
    if not attempt.work.is_async:
        services.pool.submit(services.pool.work, partial(_run, services, attempt))
        return
    loop = attempt.loop or services.loop.get()
    _set_timeout(services, attempt)
    variables = _variables(attempt)
    services.loop.watch(attempt, loop, partial(abandon, attempt, variables))
    services.loop.post(loop, partial(_create_task, loop, attempt, variables))


def _create_task(loop: "AbstractEventLoop", attempt: Attempt, variables: Context) -> None:
    loop.create_task(run_async(attempt), context=variables)  # The attempt keeps it.


def _run(services: Services, first: Attempt) -> None:
    attempt: Attempt | None = first
    while attempt is not None:
        _set_timeout(services, attempt)
        attempt = attempt.mailbox.bring_back(attempt, _variables(attempt).run(call, attempt))


def _variables(attempt: Attempt) -> Context:
    return Context() if attempt.variables is None else attempt.variables.copy()


def _set_timeout(services: Services, attempt: Attempt) -> None:
    if attempt.work.timeout is not None and not attempt.cancelled:
        attempt.timeout = services.alarms.after(attempt.work.timeout, partial(_time_out, attempt))


def _time_out(attempt: Attempt) -> None:
    error = TimeoutError(f"it took over {attempt.work.timeout:g} seconds")
    advice = ON_ANOTHER_LOOP if attempt.is_beside_a_loop and attempt.work.is_async else ""
    attempt.mailbox.post(
        attempt, Fail(attempt.place[1], attempt.number, error, timed_out=True, advice=advice, work=attempt.work)
    )
    attempt.cancel()
