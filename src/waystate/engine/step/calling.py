"""Making a call, from the side of the step: its stored result at once, or a wait for the family's turns.

The logic is one generator. A `def` runs it on its thread, and a coroutine on its loop.
"""

from collections.abc import Callable
from contextvars import copy_context
from functools import partial
from typing import Any, TypeAlias

from waystate.engine.loops import whereabouts
from waystate.engine.step.attempt import Attempt
from waystate.engine.step.call_requests import Request, checked, wrong
from waystate.engine.step.calls import AttemptOver, OpenCall, never_awaited, spelled
from waystate.engine.step.pending import Pending
from waystate.engine.waiting import Bell, Wait, Waiting
from waystate.machine.commands import Ask, Fail, Interrupt
from waystate.machine.node import Node
from waystate.values.errors import Refused, WorkError, failure_of
from waystate.values.strict import clone

# Both are counted in ticks, so that a process or a loop that is held up is not taken for a step that stands still.
# A step whose calls are all waiting may be about to make another, from another task or thread.
_SETTLING_TICKS, _SETTLING_TICK = 5, 0.01
# A replay that gets no further for this long has diverged.
_DIVERGENCE_TICKS, _DIVERGENCE_TICK = 30, 0.1

Then: TypeAlias = Callable[[Any], Waiting[Any]]
"""Goes on from the result of a call, and may make others."""


class CallSite:
    """The place from which an attempt makes one call: on its own thread, or in a coroutine on some loop."""

    def __init__(self, attempt: Attempt, what: str) -> None:
        attempt.working(what)
        self.attempt, self.calls, self._all = attempt, attempt.own_calls(), attempt.top.own_calls()
        here = whereabouts(attempt.services.system)
        # A `def` that a notebook's loop called is where it began. A coroutine is somewhere else, on a loop.
        self.loop = None if here == attempt.home else here.loop
        self.calls.is_plain = self.calls.is_plain and here == attempt.home

    def make(self, request: Request, id: str | None, then: Then | None = None) -> Any:
        """Make the call, and return its result. In a coroutine, return an awaitable for the result."""
        key = self.key(request, id)
        if self.loop is not None and request.work is not None and key not in self.calls.results:
            work = request.work()  # It copies the arguments, which the step may change before it awaits the call.
            request = request._replace(work=lambda: work)
        waiting = self.result(request, key) if then is None else self._and_then(request, key, then)
        if self.loop is None:
            return self.attempt.services.scheduler.block(waiting)
        coroutine = self._awaited(key, waiting)
        self.calls.expect(key, request.call["name"], coroutine)
        return Pending(coroutine, request.call["name"], self.calls)

    def key(self, request: Request, id: str | None) -> str:
        """The call's key in the journal. Equal calls are numbered in the order they are made, not awaited."""
        if request.work is None and self.attempt.unrepeatable is not None:
            what = "call a workflow, which may wait" if "kind" not in request.call else f"use {request.call['name']}"
            advice = (
                "Work that waits is replayed from its start. Put repeatable=False only on the call with the effect."
            )
            raise wrong(f"{self.attempt.unrepeatable!r} is repeatable=False, so it cannot {what}. {advice}")
        return self.calls.key(None if id is None else checked("A call's id", id), request.digest)

    def _and_then(self, request: Request, key: str, then: Then) -> Waiting[Any]:
        return (yield from then((yield from self.result(request, key))))

    def result(self, request: Request, key: str) -> Waiting[Any]:
        """What the call returned, typed, or its failure raised."""
        call = yield from self._ended(request, key)
        tracer = self.attempt.services.tracer
        if self.calls.heard(key) and tracer is not None:
            tracer.ended(self.attempt, call)
        if call.status != "completed":
            error = call.error or {"code": "STEP_FAILED", "message": f"The call {call.name!r} was {call.status}."}
            if "refused" in error.get("details", ()):
                raise Refused(error["code"], error["message"])
            raise failure_of(error, clone(error.get("details", {}).get("data")), (self.attempt.run.id, call.id))
        try:
            return request.read(call.output)
        except WorkError as error:
            if call.resolved:  # The run fails, so that the operator can resolve it again.
                yield from self._open(OpenCall(self._command(request, key, misfit=error.message)))
            message = f"The stored result of the call {call.name!r} does not fit its type: {error.message}"
            raise WorkError(error.code, message) from None

    def _ended(self, request: Request, key: str) -> Waiting[Node]:
        attempt, calls = self.attempt, self.calls
        if attempt.cancelled:
            raise AttemptOver(f"This attempt at {attempt.name!r} is over.")
        if calls.dropped is not None:
            raise wrong(never_awaited(calls.dropped))
        if (rival := calls.rival(key)) is not None:
            self._diverge(request, rival)
        calls.asked(key)
        self._all.moves += 1
        stored = calls.results.get(key)
        if stored is not None and not (calls.unasked and key in calls.unseen):
            return stored
        call = OpenCall(self._command(request, key, runs=stored is None), request.bind)
        if calls.unasked and key not in calls.spare:
            yield from self._wait_for_replay(call)
            if calls.unasked and calls.is_new(key):
                self._diverge(request)
        return stored or (yield from self._open(call))

    def _command(self, request: Request, key: str, *, runs: bool = False, misfit: str | None = None) -> Ask:
        attempt = self.attempt
        return Ask(
            attempt.run.id,
            attempt.definition,
            attempt.place[1],
            attempt.number,
            {"call": key, **request.call},
            attempt.document,
            self.calls.spends,
            attempt.may_wait,
            request.work() if runs and request.work is not None else None,
            request.seconds,
            request.input,
            misfit,
            request.tool if runs else None,
        )

    def _wait_for_replay(self, call: OpenCall) -> Waiting[None]:
        """Nothing goes on until every recorded call has been asked for again, or the attempt gets no further."""
        calls, ticks, moves = self.calls, 0, self._all.moves
        calls.held_back[call] = None
        try:
            while ticks < _DIVERGENCE_TICKS:
                call.bell = Bell()
                self._check_wanted()
                if not calls.unasked:
                    return
                yield Wait(call.bell, _DIVERGENCE_TICK)
                ticks, moves = 0 if calls.waiting or self._all.moves != moves else ticks + 1, self._all.moves
        finally:
            del calls.held_back[call]

    def _diverge(self, request: Request, rival: Node | None = None) -> None:
        attempt = self.attempt
        deed = f"made the call {spelled(request.call['name'], request.call.get('args', ()))}"
        error = self.calls.diverged(attempt.name, deed, rival)
        attempt.mailbox.post(attempt, Fail(attempt.place[1], attempt.number, error))
        attempt.cancel()
        raise AttemptOver(f"This attempt at {attempt.name!r} is over.")

    def _open(self, call: OpenCall) -> Waiting[Node]:
        """Leave the call to the family's turns, until it has ended."""
        attempt, calls, work = self.attempt, self.calls, call.command.work
        if work is not None:
            call.variables, call.loop = copy_context(), self.loop
            call.is_inline = self.loop is None and not work.is_async and work.timeout is None
        calls.waiting[call] = None
        try:
            attempt.hand_in(call, blocks=self.loop is None)
            self._check_store()
            ticks, moves = 0, self._all.moves
            while True:
                call.bell = Bell()
                self._check_wanted()
                if call.ended is not None:
                    return call.ended
                if (handed := call.handed) is not None:
                    call.handed = None
                    self._run(*handed)
                    continue
                ticks, moves = ticks + 1 if call.is_stuck and moves == self._all.moves else 0, self._all.moves
                if ticks > _SETTLING_TICKS:
                    call.is_stuck, self._all.idle_at = False, moves
                    attempt.mailbox.ask_for_turn()
                yield Wait(call.bell, _SETTLING_TICK if call.is_stuck else None)
        finally:
            self._all.moves += 1
            call.is_left = True
            del calls.waiting[call]
            if call.handed is not None:
                attempt.mailbox.post(call.handed[0], Interrupt(call.handed[0].place[1], crash=False))
            elif call.ended is None and not attempt.cancelled:
                attempt.mailbox.ask_for_turn()

    def _run(self, handed: Attempt, run: Callable[[], Any]) -> None:
        try:
            result = copy_context().run(run)
        except BaseException:
            handed.mailbox.post(handed, Interrupt(handed.place[1], crash=False))
            raise
        handed.mailbox.store(handed, result)
        self._check_store()

    def _check_store(self) -> None:
        """If the store is failing, end the attempt, so that the caller whose thread it runs on gets the error."""
        attempt = self.attempt
        if attempt.mailbox.fault is not None and self.calls.is_plain and attempt.may_wait:
            top = attempt.top
            if top.is_lent_a_thread:
                attempt.mailbox.post(top, Interrupt(top.place[1], crash=False))
                for each in attempt.lineage():
                    each.cancel()

    def _check_wanted(self) -> None:
        attempt = self.attempt
        if not attempt.cancelled:
            return
        # Its coroutine is being cancelled or has ended, and a task that it left behind should end as quietly.
        if self.loop is not None and (attempt.has_returned or (attempt.is_awaited and attempt.coroutine is None)):
            from asyncio import CancelledError

            raise CancelledError
        raise AttemptOver(f"This attempt at {attempt.name!r} is over.")

    async def _awaited(self, key: str, waiting: Waiting[Any]) -> Any:
        import asyncio

        self.calls.is_awaited(key)
        loop, post = asyncio.get_running_loop(), self.attempt.services.loop.post
        self.loop = loop
        try:
            while True:
                try:
                    bell, seconds = next(waiting)
                except StopIteration as end:
                    return end.value
                rung = loop.create_future()
                timer = None if seconds is None else loop.call_later(seconds, _settle, rung)
                bell.listen(partial(post, loop, partial(_settle, rung)))
                try:
                    await rung
                finally:
                    if timer is not None:
                        timer.cancel()
        finally:
            waiting.close()


def _settle(future: Any) -> None:
    if not future.done():
        future.set_result(None)
