"""Calling a user's function, and turning what it does into a result."""

from collections.abc import Awaitable, Callable, Coroutine
from contextlib import AbstractContextManager, nullcontext, suppress
from contextvars import Context, copy_context
from datetime import datetime
from functools import partial
from inspect import getfile, isawaitable
from itertools import takewhile
from typing import Any, TypeVar

from waystate.definition.actor import Actor
from waystate.definition.codec.writer import WRITER, writing
from waystate.definition.compiled import Edge, Guard
from waystate.engine.loops import whereabouts
from waystate.engine.services import Services
from waystate.engine.step.attempt import INSIDE, Attempt, Message
from waystate.engine.step.calls import unwinds
from waystate.engine.step.given import DraftsOf
from waystate.engine.step.step import Step
from waystate.engine.waiting import Bell, Wait
from waystate.machine.commands import Fail, Finish, Interrupt
from waystate.machine.members import Member
from waystate.values.errors import CallFailed, Objection, WorkError, origins
from waystate.values.strict import SCALARS, Json, printable

Result = TypeVar("Result")

ON_ANOTHER_LOOP = (
    "\nA Runtime runs async work on a loop of its own. If this uses what was opened on the caller's loop, "
    "await an AsyncRuntime instead."
)
_UNTRACED = nullcontext()


def judge(
    services: Services,
    member: Member,
    drafts: DraftsOf,
    guard: Guard,
    edge: Edge,
    facts: Json,
    actor: Actor,
    result: Finish | None,
) -> str | None:
    """Why the guard refuses, or None. Whatever it changes is thrown away."""
    attempt = Attempt.of_guard(services, member, drafts, edge, facts, actor, result)
    outer = INSIDE.set(attempt)
    try:
        reason = _objection(guard(Step(attempt)))
    except Exception as error:
        if isinstance(error, Objection) and edge.by == "caller" and guard is edge.guard:
            raise
        return printable(error.message if isinstance(error, WorkError) else f"It raised {error!r}.")[:2000]
    finally:
        INSIDE.reset(outer)
    with suppress(WorkError):
        attempt.changes()
    return reason and printable(reason)[:2000]


def time_of(services: Services, member: Member, drafts: DraftsOf, edge: Edge) -> float | None:
    """When a timer's `at` function says that it is due. It sees the run as a guard does."""
    attempt = Attempt(services, member, drafts, edge.name)
    subject, outer = f"The at function of {edge.name!r} in {member.run.state!r}", INSIDE.set(attempt)
    try:
        assert edge.at is not None
        due = edge.at(Step(attempt))
        if due is None or (isinstance(due, datetime) and due.utcoffset() is not None):
            return None if due is None else due.timestamp()
    except Exception as error:
        raise WorkError("STEP_FAILED", printable(f"{subject} raised {error!r:.2000}.")) from None
    finally:
        INSIDE.reset(outer)
        with suppress(WorkError):
            attempt.changes()
    what = f"{due}, which has no time zone" if isinstance(due, datetime) else f"{due!r:.200}"
    raise WorkError("INVALID_VALUE", printable(f"{subject} gave {what}. It must give an aware datetime or None."))


def consult(services: Services, member: Member, drafts: DraftsOf, function: Callable[[], Result]) -> Result:
    """Call it as a guard is called, so that it can neither make a call nor act on a run."""
    outer = INSIDE.set(Attempt(services, member, drafts, "a condition"))
    try:
        return function()
    finally:
        INSIDE.reset(outer)


def _objection(verdict: object) -> str | None:
    """As `verdicts.objection`, whose import a guard that returns True can do without."""
    if verdict is True:
        return None
    from waystate.machine.verdicts import objection

    return objection(verdict)


def call(attempt: Attempt, interruptible: bool = False) -> Finish | Fail:
    """Run a `def` on this thread. If `interruptible`, Ctrl-C and the like reach the caller."""
    if attempt.cancelled:
        return _failure(attempt, InterruptedError("it was cancelled before it could start"))
    attempt.home, attempt.is_interruptible = whereabouts(attempt.services.system), interruptible
    outer, writer = INSIDE.set(attempt), WRITER.set(attempt)
    try:
        if attempt.services.tracer is None:
            return _call(attempt)
        with _traced(attempt):
            return _call(attempt)
    except BaseException as error:
        if interruptible and not (isinstance(error, Exception) or unwinds(error)):
            raise
        return _failure(attempt, error)
    finally:
        WRITER.reset(writer)
        INSIDE.reset(outer)


def _call(attempt: Attempt) -> Finish:
    function = attempt.work.function
    output = function(Step(attempt), *attempt.typed_inputs()) if attempt.inputs else function(Step(attempt))
    if type(output) not in SCALARS and isawaitable(output):  # A lambda or a wrapper around an async function.
        output = _wait_for(attempt, output)
    return attempt.finish(output)


def _wait_for(attempt: Attempt, pending: Awaitable[Any]) -> Any:
    """Have a loop await what a `def` returned, while this thread waits."""
    from asyncio import CancelledError
    from concurrent import futures

    loops, bell, variables = attempt.services.loop, Bell(), copy_context()
    loop = attempt.loop or loops.get()
    result: futures.Future[Any] = futures.Future()

    async def awaited() -> None:
        try:
            result.set_result(await _begun(attempt, pending))
        except BaseException as error:
            if not _is_shut_down(attempt, error):  # On a caller's thread, asyncio's error would pass for a Ctrl-C.
                result.set_exception(futures.CancelledError() if isinstance(error, CancelledError) else error)
        loops.unwatch(attempt)
        bell.ring()

    loops.watch(attempt, loop, bell.ring)
    loops.post(loop, lambda: loop.create_task(awaited(), context=variables))
    attempt.services.scheduler.wait(Wait(bell))
    if result.done():
        return result.result()
    if isinstance(pending, Coroutine) and not attempt.is_awaited:
        pending.close()
    abandon(attempt, variables)
    raise InterruptedError("its event loop has shut down")


def abandon(attempt: Attempt, variables: Context) -> None:
    """Its loop will never finish it. Let its coroutine's `finally` blocks run, and then hand the attempt back."""
    was_wanted, task = not attempt.cancelled, attempt.coroutine
    attempt.cancel()
    if task is not None and task.get_loop().is_closed() and (coroutine := task.get_coro()) is not None:
        variables.run(coroutine.close)
    if was_wanted:
        attempt.mailbox.post(attempt, Interrupt(attempt.place[1], crash=False))


async def run_async(attempt: Attempt) -> None:
    """Run an `async def`. Its result is encoded and committed afterwards on the pool, so as not to block the loop."""
    outer, writer = INSIDE.set(attempt), WRITER.set(attempt)
    outcome: Callable[[], Message]
    try:
        with _traced(attempt):
            output = await _begun(attempt, attempt.work.function(Step(attempt), *attempt.typed_inputs()))
        outcome = partial(copy_context().run, _finish_or_fail, attempt, output)
    except BaseException as error:
        is_shut_down = _is_shut_down(attempt, error)
        outcome = partial(
            _as_is, Interrupt(attempt.place[1], crash=False) if is_shut_down else _failure(attempt, error)
        )
    WRITER.reset(writer)
    INSIDE.reset(outer)
    attempt.coroutine = None
    attempt.services.loop.unwatch(attempt)
    attempt.stop_timeout()
    pool = attempt.services.pool
    pool.submit(pool.turns, partial(_deliver, attempt, outcome))


def _is_shut_down(attempt: Attempt, error: BaseException) -> bool:
    """Whether its loop has closed, or somebody else has cancelled it, as a program does to shut its loop down."""
    if (task := attempt.coroutine) is None:
        return False
    if task.get_loop().is_closed():
        return True
    is_cancelled = bool(task.cancelling()) and not attempt.cancelled and _comes_of_cancelling(error)
    return is_cancelled and attempt.services.loop.may_be_shutting_down(task.get_loop(), attempt.key)


def _comes_of_cancelling(error: BaseException | None) -> bool:
    """Before Python 3.13, a `TaskGroup` whose task has failed leaves its own looking cancelled."""
    from asyncio import CancelledError

    while error is not None and not isinstance(error, CancelledError | ExceptionGroup):
        error = error.__context__
    return isinstance(error, CancelledError)


def _as_is(message: Message) -> Message:
    return message


def _deliver(attempt: Attempt, outcome: Callable[[], Message]) -> None:
    attempt.mailbox.deliver(attempt, outcome())


def _begun(attempt: Attempt, pending: Awaitable[Any]) -> Awaitable[Any]:
    """From now on, cancelling the attempt cancels the current task."""
    import asyncio

    current = attempt.coroutine = asyncio.current_task()
    assert current is not None
    attempt.is_awaited = True
    attempt.services.loop.keep(current)
    if attempt.cancelled and isinstance(pending, Coroutine):
        pending.close()
        raise asyncio.CancelledError
    return pending


def _traced(attempt: Attempt) -> AbstractContextManager[object]:
    tracer = attempt.services.tracer
    return _UNTRACED if tracer is None else tracer.attempt(attempt)


def _finish_or_fail(attempt: Attempt, output: Any) -> Finish | Fail:
    try:
        with writing(attempt):
            return attempt.finish(output)
    except Exception as error:
        return _failure(attempt, error)


def _failure(attempt: Attempt, error: BaseException) -> Fail:
    from traceback import TracebackException

    task, forgotten = attempt.place[1], "" if attempt.calls is None else attempt.calls.forgotten()
    if attempt.cancelled:  # Nobody will read it.
        return Fail(task, attempt.number, error, work=attempt.work)
    if isinstance(error, WorkError) and "errorClass" in (error.details or ()):  # An executor has no user's code.
        return Fail(task, attempt.number, error, work=attempt.work)
    frames = error.__traceback__
    while frames is not None and frames.tb_frame.f_globals.get("__name__") in (__name__, Attempt.__module__):
        frames = frames.tb_next
    report = TracebackException(type(error), error, frames, compact=True)
    if isinstance(error, CallFailed):  # It ends at the line that made the call.
        report.stack[:] = takewhile(lambda frame: frame.filename != getfile(Step), report.stack)
    traceback = "".join(report.format())
    is_on_wrong_loop = type(error) is RuntimeError and any(
        words in str(error) for words in ("a different loop", "a different event loop")
    )
    advice = ON_ANOTHER_LOOP if is_on_wrong_loop and attempt.services.loop.borrowed is None else ""
    advice += f"\n{forgotten}" if forgotten and not origins(error) and error.args != (forgotten,) else ""
    return Fail(task, attempt.number, error, traceback, returned=attempt.has_returned, advice=advice, work=attempt.work)
