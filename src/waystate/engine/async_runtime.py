"""`Runtime`, awaited. A call holds a thread only while it reads or writes, and `async def` steps run on its loop."""

import asyncio
import os
from collections.abc import AsyncIterator, Callable, Coroutine, Iterable
from contextvars import copy_context
from functools import partial, wraps
from threading import Lock
from types import GeneratorType
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

from waystate.definition.builder import Workflow
from waystate.engine.arguments import counted, positive
from waystate.engine.catalog import definitions
from waystate.engine.engine import Engine
from waystate.engine.following import Follower
from waystate.engine.loops import on_a_loop
from waystate.engine.runtime import Runtime, engine_of, with_shell, worker_for
from waystate.engine.services import Clock
from waystate.engine.waiting import Done, Waiting
from waystate.engine.worker import CONCURRENCY
from waystate.machine.entries import Entry

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def _awaited(
    method: Callable[Concatenate[Runtime, Arguments], Result],
) -> Callable[Concatenate["AsyncRuntime", Arguments], Coroutine[Any, Any, Result]]:
    @wraps(method)
    async def call(self: "AsyncRuntime", /, *args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        return await self._call(lambda runtime: method(runtime, *args, **kwargs))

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
                self._opened = with_shell(self._make(), blocks=False)
            return self._opened

    @property
    def _engine(self) -> Engine:
        return engine_of(self._opened or self._open())

    async def _connected(self) -> Engine:
        engine = engine_of(self._opened or await asyncio.to_thread(self._open))
        engine.loop.borrowed = asyncio.get_running_loop()
        return engine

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

    async def work(self, until_idle: bool = False, concurrency: int = CONCURRENCY) -> None:
        """Drive every run that is due, until cancelled or closed; with `until_idle`, until none is due now."""
        worker = worker_for(await self._connected(), positive("concurrency", concurrency))
        try:
            await self._call(lambda _: worker.working(until_idle))
        finally:
            worker.stop()

    async def follow(self, id: str, after: int | None = None, children: bool = False) -> AsyncIterator[Entry]:
        """A run's entries as they land, until it waits or ends. With `children`, those of descendants too."""
        engine = await self._connected()
        follower = Follower(engine, id, counted("after", after) or 0, children)
        try:
            while not follower.is_over:
                entries = follower.take()
                if entries is None:
                    entries = await self._call(lambda _: follower.read())
                elif not entries and not follower.is_over:
                    await _future(engine, lambda done: follower.bell.listen(partial(done, None, None)))
                for entry in entries:
                    yield entry
        finally:
            follower.close()

    async def close(self, grace: float = 30) -> None:
        """Let running work finish for up to `grace` seconds, and hand the rest back."""
        await in_thread(await self._connected(), lambda: self._open().close(grace))

    async def _call(self, method: Callable[[Runtime], Result]) -> Result:
        engine = await self._connected()

        def waiting() -> Waiting[Any]:
            result = method(self._opened or self._open())
            return (yield from result) if isinstance(result, GeneratorType) else result

        result: Result = await _future(engine, partial(engine.scheduler.start, waiting(), copy_context()))
        return result


def blocking(runtime: AsyncRuntime) -> Runtime:
    """A `Runtime` on the same engine, for other threads than the loop's."""
    return with_shell(runtime._open(), blocks=True)  # noqa: SLF001


async def in_thread(engine: Engine, function: Callable[[], Result]) -> Result:
    """Call a function that may block for long, on a thread of its own."""
    engine.loop.borrowed, variables = asyncio.get_running_loop(), copy_context()

    def run(done: Done[Result]) -> None:
        try:
            result = variables.run(function)
        except BaseException as error:
            done(None, error)
        else:
            done(result, None)

    result: Result = await _future(engine, lambda done: engine.pool.submit(engine.pool.apart, partial(run, done)))
    return result


def _future(engine: Engine, begin: Callable[[Done[Any]], object]) -> asyncio.Future[Any]:
    """A future of this loop, that any thread can settle with the function that `begin` is given."""
    loop = asyncio.get_running_loop()
    future = loop.create_future()

    def settle(result: object, error: BaseException | None) -> None:
        if future.done():
            return
        if error is None:
            future.set_result(result)
        else:
            future.set_exception(error)

    begin(lambda result, error: engine.loop.post(loop, partial(settle, result, error)))
    return future
