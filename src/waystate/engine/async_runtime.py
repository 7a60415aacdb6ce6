"""`Runtime`, awaited. Each call runs on a thread, and `async def` steps run on the caller's loop."""

import asyncio
import os
from collections.abc import AsyncIterator, Callable, Coroutine, Iterable
from contextlib import suppress
from contextvars import copy_context
from functools import partial, wraps
from threading import Lock
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

from waystate.definition.builder import Workflow
from waystate.engine import reading
from waystate.engine.arguments import counted
from waystate.engine.engine import Clock, Engine, definitions
from waystate.engine.runtime import Runtime
from waystate.engine.threads import on_a_loop
from waystate.engine.worker import worker_for
from waystate.machine.entry import Entry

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
        self._opened: Runtime | None = None
        self._lock = Lock()
        # Connecting to a server takes time, so on a loop it is left to the first call, on a thread.
        later = "://" in str(store) and on_a_loop()
        if later:
            workflows = [workflow for workflow, _ in definitions(workflows).values()]
        self._make = partial(Runtime, store, workflows, deps, clock, lease, dispatch)
        if not later:
            self._open()

    def _open(self) -> Runtime:
        with self._lock:
            if self._opened is None:
                runtime = self._make()
                runtime._engine.interruptible = False
                self._opened = runtime
            return self._opened

    @property
    def _runtime(self) -> Runtime:
        return self._opened or self._open()

    @property
    def _engine(self) -> Engine:
        return self._runtime._engine

    async def _connected(self) -> Engine:
        return (self._opened or await asyncio.to_thread(self._open))._engine

    async def __aenter__(self) -> Self:
        await self._connected()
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
        await self._connected()
        worker = worker_for(self._engine)
        try:
            await self._call(lambda: worker.run(until_idle))
        finally:
            worker.stop()

    async def follow(self, id: str, after: int | None = None, children: bool = False) -> AsyncIterator[Entry]:
        """A run's entries as they land, until it waits or ends. With `children`, those of descendants too."""
        entries = reading.follow(await self._connected(), id, counted("after", after) or 0, children)
        while (entry := await self._call(lambda: next(entries, False))) is not False:
            if isinstance(entry, Entry):
                yield entry

    async def _call(self, function: Callable[[], Result]) -> Result:
        engine = await self._connected()
        loop = engine.loop.borrowed = asyncio.get_running_loop()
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

        engine.pool.submit(run)
        return await future
