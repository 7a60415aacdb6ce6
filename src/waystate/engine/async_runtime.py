"""`Runtime`, awaited. Each call runs on a thread, and `async def` steps run on the caller's loop."""

import asyncio
import os
from collections.abc import AsyncIterator, Callable, Coroutine, Iterable
from contextlib import suppress
from contextvars import copy_context
from functools import wraps
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

from waystate.engine import reading
from waystate.engine.arguments import counted
from waystate.engine.engine import Clock
from waystate.engine.runtime import Runtime
from waystate.engine.worker import worker_for
from waystate.machine.entry import Entry
from waystate.machine.workflow import Workflow

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def _awaited(
    method: Callable[Concatenate[Runtime, Arguments], Result],
) -> Callable[Concatenate["AsyncRuntime", Arguments], Coroutine[Any, Any, Result]]:
    @wraps(method)
    async def call(self: "AsyncRuntime", /, *args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        return await self._call(lambda: method(self._runtime, *args, **kwargs))

    return call


class AsyncRuntime:
    """The methods of `Runtime`, awaited. It never blocks its loop. A call that is cancelled goes on unwatched."""

    def __init__(
        self,
        store: str | os.PathLike[str],
        workflows: Iterable[Workflow] = (),
        deps: Any = None,
        clock: Clock | None = None,
        lease: float = 15,
        dispatch: str | None = None,
    ) -> None:
        self._runtime = Runtime(store, workflows, deps, clock, lease, dispatch)
        self._engine = self._runtime._engine
        self._engine.interruptible = False

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    start = _awaited(Runtime.start)
    submit = _awaited(Runtime.submit)
    explain = _awaited(Runtime.explain)
    resume = _awaited(Runtime.resume)
    get = _awaited(Runtime.get)
    list = _awaited(Runtime.list)
    history = _awaited(Runtime.history)
    diff = _awaited(Runtime.diff)
    verify = _awaited(Runtime.verify)
    fork = _awaited(Runtime.fork)
    cancel = _awaited(Runtime.cancel)
    delete = _awaited(Runtime.delete)
    retry = _awaited(Runtime.retry)
    resolve = _awaited(Runtime.resolve)
    migrate = _awaited(Runtime.migrate)
    close = _awaited(Runtime.close)

    async def work(self, until_idle: bool = False) -> None:
        """Drive every run that is due, until cancelled or closed; with `until_idle`, until none is due now."""
        worker = worker_for(self._engine)
        try:
            await self._call(lambda: worker.run(until_idle))
        finally:
            worker.stop()

    async def follow(self, id: str, after: int | None = None, children: bool = False) -> AsyncIterator[Entry]:
        """A run's entries as they land, until it waits or ends. With `children`, those of descendants too."""
        entries = reading.follow(self._engine, id, counted("after", after) or 0, children)
        while (entry := await self._call(lambda: next(entries, False))) is not False:
            if isinstance(entry, Entry):
                yield entry

    async def _call(self, function: Callable[[], Result]) -> Result:
        loop = self._engine.loop.borrowed = asyncio.get_running_loop()
        future: asyncio.Future[Result] = loop.create_future()
        variables = copy_context()

        def settle(setter: Callable[[Any], None], value: object) -> None:
            if not future.done():
                setter(value)

        def run() -> None:
            outcome: tuple[Callable[[Any], None], object]
            try:
                outcome = (future.set_result, variables.run(function))
            except BaseException as error:
                outcome = (future.set_exception, error)
            with suppress(RuntimeError):  # The loop has closed, so nobody waits.
                loop.call_soon_threadsafe(settle, *outcome)

        self._engine.pool.submit(run)
        return await future
