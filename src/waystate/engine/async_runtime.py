"""`Runtime` for asyncio. Methods use a thread only to read or write, and `async def` steps run on the caller's loop."""

import asyncio
import os
from collections.abc import AsyncIterator, Callable, Coroutine, Iterable, Sequence
from contextlib import suppress
from contextvars import copy_context
from functools import partial, wraps
from threading import Lock
from types import GeneratorType
from typing import Any, Concatenate, ParamSpec, Self, TypeVar, cast

from waystate.definition.builder import Workflow
from waystate.engine.arguments import counted, positive
from waystate.engine.catalog import definitions
from waystate.engine.engine import Engine
from waystate.engine.following import Follower
from waystate.engine.loops import on_a_loop
from waystate.engine.poller import Watch
from waystate.engine.runtime import CONCURRENCY, Runtime, engine_of, with_shell, worker_for
from waystate.engine.services import Clock
from waystate.engine.waiting import Waiting
from waystate.machine.entries import Entry
from waystate.values.errors import StoreError

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def _awaited(
    method: Callable[Concatenate[Runtime, Arguments], Result], takes_turns: bool = False
) -> Callable[Concatenate["AsyncRuntime", Arguments], Coroutine[Any, Any, Result]]:
    @wraps(method)
    async def call(self: "AsyncRuntime", /, *args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        return cast(Result, await self._call(method, args, kwargs, takes_turns))

    return call


class AsyncRuntime:
    """Has the arguments and methods of `Runtime`, to be awaited. It never blocks the event loop.

    Cancelling an awaited method only stops the waiting: the run itself continues.
    """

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

    start = _awaited(Runtime.start, takes_turns=True)
    submit = _awaited(Runtime.submit, takes_turns=True)
    send = _awaited(Runtime.send, takes_turns=True)
    permit = _awaited(Runtime.permit, takes_turns=True)
    record = _awaited(Runtime.record, takes_turns=True)
    explain = _awaited(Runtime.explain)
    resume = _awaited(Runtime.resume, takes_turns=True)
    get = _awaited(Runtime.get)
    list = _awaited(Runtime.list)
    history = _awaited(Runtime.history)
    diff = _awaited(Runtime.diff)
    verify = _awaited(Runtime.verify)
    fork = _awaited(Runtime.fork)
    cancel = _awaited(Runtime.cancel, takes_turns=True)
    delete = _awaited(Runtime.delete)
    retry = _awaited(Runtime.retry, takes_turns=True)
    resolve = _awaited(Runtime.resolve, takes_turns=True)
    migrate = _awaited(Runtime.migrate)

    async def work(self, until_idle: bool = False, concurrency: int = CONCURRENCY) -> None:
        """Be a worker, until cancelled or closed. With `until_idle`, return as soon as no run has work to do now."""
        worker = worker_for(await self._connected(), positive("concurrency", concurrency))
        try:
            await self._call(lambda _: worker.working(until_idle))
        finally:
            worker.stop()

    async def follow(self, id: str, after: int | None = None, children: bool = False) -> AsyncIterator[Entry]:
        """Yield a run's entries as they are committed, until it waits or ends. `children` adds its descendants'."""
        engine = await self._connected()
        follower = Follower(engine, id, counted("after", after) or 0, children)
        try:
            while not follower.is_over:
                entries = follower.take()
                if entries is None:
                    entries = await self._call(lambda _: follower.read())
                elif not entries and not follower.is_over:
                    rung = _Result(engine)
                    follower.bell.listen(rung)
                    await rung.future
                for entry in entries:
                    yield entry
        finally:
            follower.close()

    async def close(self, grace: float = 30) -> None:
        """Let running work finish for up to `grace` seconds, then release the remaining runs to other processes."""
        await in_thread(await self._connected(), lambda: self._open().close(grace))

    async def _call(
        self, method: Callable[..., Any], args: Sequence[Any] = (), kwargs: Any = None, takes_turns: bool = False
    ) -> Any:
        engine = await self._connected()
        result, lane = _Result(engine), engine.pool.turns if takes_turns else engine.pool.calls
        engine.scheduler.start(_waiting(method, self._opened, args, kwargs or {}), copy_context(), result, lane)
        return await result.future


def _waiting(method: Callable[..., Any], runtime: Runtime | None, args: Sequence[Any], kwargs: Any) -> Waiting[Any]:
    """Call a method of `Runtime`, which returns either its result or a generator that waits for the result."""
    result = method(runtime, *args, **kwargs)
    return (yield from result) if isinstance(result, GeneratorType) else result


class _Result:
    """A future of the running loop, that any thread can settle by calling this."""

    __slots__ = ("_engine", "future")

    def __init__(self, engine: Engine) -> None:
        self._engine, self.future = engine, asyncio.get_running_loop().create_future()

    def __call__(self, result: object = None, error: BaseException | None = None) -> None:
        self._engine.loop.post(self.future.get_loop(), partial(self._settle, result, error))

    def _settle(self, result: object, error: BaseException | None) -> None:
        if self.future.done():
            return
        if error is None:
            self.future.set_result(result)
        else:
            self.future.set_exception(error)


def blocking(runtime: AsyncRuntime) -> Runtime:
    """A `Runtime` on the same engine, for other threads than the loop's."""
    return with_shell(runtime._open(), blocks=True)  # noqa: SLF001


async def in_thread(engine: Engine, function: Callable[[], Result]) -> Result:
    """Call a function that may block for long, on a thread of its own."""
    engine.loop.borrowed, variables = asyncio.get_running_loop(), copy_context()
    done = _Result(engine)

    def run() -> None:
        try:
            result = variables.run(function)
        except BaseException as error:
            done(None, error)
        else:
            done(result)

    engine.pool.submit(engine.pool.apart, run)
    return cast(Result, await done.future)


async def moved_on(engine: Engine, id: str, seq: int) -> None:
    """Wait for a commit to that run, by this runtime or another."""
    done = _Result(engine)
    watch = Watch(id, {id: seq}, done)
    engine.listen(done, id)
    try:
        with suppress(StoreError):  # The poller calls back for as long as that lasts.
            row = await in_thread(engine, partial(engine.store.row, id))
            if row is None or row.seq != seq:
                return
            watch.root = row.root
        engine.poller.add(watch)
        await done.future
    finally:
        engine.poller.remove(watch)
        engine.stop_listening(done, id)
