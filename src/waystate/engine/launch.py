"""Sending an attempt to where it runs."""

from collections.abc import Callable
from contextvars import Context
from typing import TYPE_CHECKING, Any

from waystate.engine.step.attempt import Attempt

if TYPE_CHECKING:
    from waystate.engine.family import Family


def launch(family: "Family", attempt: Attempt) -> None:
    """A lone `def` step goes to the caller's own thread, an `async def` to the loop, and the rest to the pool."""
    work, engine = attempt.work, family.engine
    lone = len(family.attempts) == 1 and attempt.task is not None and attempt.task.parent is None
    if lone and family.host_free and work.timeout is None and not work.is_async:
        family.handed, family.host_free = attempt, False
        return
    variables = Context() if family.variables is None else family.variables.copy()

    def post(outcome: Callable[[], Any]) -> None:
        family.inbox.append((attempt, outcome()))
        family.pump()

    if not work.is_async:
        engine.pool.submit(lambda: post(lambda: variables.run(attempt.call)))
        return
    loop = engine.loop.get()

    def begin() -> None:
        running = attempt.run_async(lambda outcome: engine.pool.submit(lambda: post(outcome)))
        loop.create_task(running, context=variables)  # The attempt has `engine.loop` keep it.

    loop.call_soon_threadsafe(begin)
