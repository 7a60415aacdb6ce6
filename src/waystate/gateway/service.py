"""The gateway's lifecycle: it imports tools, serves, runs a worker, reloads on SIGHUP, and drains before it stops."""

import asyncio
import signal
from collections.abc import Callable, Coroutine, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from time import monotonic
from typing import TYPE_CHECKING, Any, NamedTuple, TextIO

from waystate import AsyncRuntime
from waystate.config.connections import Connection
from waystate.config.executors.upstream import Upstream
from waystate.config.loader import Config, load_config
from waystate.definition.builder import Workflow
from waystate.engine.host import Host
from waystate.gateway.agents import Tokens
from waystate.gateway.audit import Audit
from waystate.gateway.front import Front
from waystate.gateway.stdio import Stdio
from waystate.gateway.supply import Supply
from waystate.values.errors import WaystateError
from waystate.values.log import log
from waystate.views.commits import on_commit

if TYPE_CHECKING:
    from waystate.gateway.http import Http

# Long enough for requests that came just before the end of the input to be taken up, and for answers to leave.
MOMENT = 0.05


class Patience(NamedTuple):
    """The seconds that shutdown waits for running work: after a signal, and after the client closes standard input."""

    signalled: float
    deserted: float


class Service:
    """Runs a gateway. `source` is the file that `config` came from, and `say` prints messages for the operator."""

    def __init__(
        self,
        transport: "Stdio | Http",
        front: Callable[[Host], Front],
        source: str,
        config: Config | None,
        stdout: TextIO,
        say: Callable[[str], None],
        grace: Patience,
    ) -> None:
        self._transport, self._make_front, self._source, self._config = transport, front, source, config
        self._audit, self._say = Audit(config.audit if config else {}, stdout), say
        self._opened: set[Connection] = set()
        self._chores: set[asyncio.Task[None]] = set()
        self._stopping, self._stale = asyncio.Event(), asyncio.Event()
        self._grace, self._patience, self._deadline = grace, grace.signalled, float("inf")
        self._is_deserted = False

    async def run(self, store: str, workflows: list[Workflow], deps: Any) -> None:
        """Serve until the client leaves or a signal says to stop."""
        for name, handler in (("SIGINT", self._interrupt), ("SIGTERM", self._terminate), ("SIGHUP", self._stale.set)):
            _on_signal(name, handler)
        try:
            runtime = AsyncRuntime(store, () if self._config else workflows, deps)
            try:
                await self._serve(Host(runtime))
            finally:
                await runtime.close(0)
        finally:
            for chore in self._chores:
                chore.cancel()
            await self._close(self._opened)
            self._audit.close()

    async def _serve(self, host: Host) -> None:
        self._host = host
        await host.in_thread(host.store.exists)  # A store that cannot be used is reported now, not to a client.
        front = self._front = self._make_front(host)
        self._supply = Supply(host, front, self._audit)
        if self._audit.on:
            on_commit(host, self._audit)
        # Clients drop a server that is slow to greet them, so that is done while the upstreams open.
        drained = asyncio.Event()
        serving = asyncio.create_task(self._transport.serve(front, self._client_left, drained))
        serving.add_done_callback(lambda _: self._stop())
        try:
            opening = self._chore(self._open())
            await asyncio.wait([opening, self._chore(self._stopping.wait())], return_when="FIRST_COMPLETED")
            if opening.done():
                if isinstance(error := opening.exception(), WaystateError):
                    await front.fail(error)
                opening.result()
                await self._work(host)
        finally:
            front.drain()
            drained.set()
            await serving

    async def _open(self) -> None:
        if self._config is None:
            self._front.prepare(self._host.workflows, None, asked=True)()
        else:
            self._opened.update(self._config.connections.values())
            await self._supply.adopt(self._config)
        self._warn()
        await self._front.begin(self._say)

    async def _work(self, host: Host) -> None:
        self._audit.note("server.initialized", {"workflows": sorted(host.workflows)})
        worker, front = host.worker(self._grace.signalled), self._front
        working = asyncio.create_task(host.in_thread(lambda: worker.run(until_idle=False)))
        working.add_done_callback(lambda _: self._stop())
        front.open.set()
        upkeep = [self._chore(self._reloads()), self._chore(self._supply.follow())]
        self._say(f"Serving MCP at {getattr(self._transport, 'url', 'standard input and output')}")
        await self._stopping.wait()
        front.drain()
        for chore in upkeep:
            chore.cancel()
        worker.stop()
        if front.calls or host.is_working:
            self._say(f"Letting running work finish, for up to {self._patience:g} seconds. Ctrl-C stops it now.")
        await self._until(lambda: not front.calls and not host.is_working)
        front.cut_off()
        host.stop_starting()
        await host.in_thread(host.hand_back)
        self._deadline = monotonic() + 1  # For the calls whose work was handed back to say how their runs stand.
        await self._until(lambda: not front.calls)
        await asyncio.sleep(MOMENT)
        if not working.cancel():  # It has no work left, but may be waiting for a store that is down.
            working.result()

    def _client_left(self) -> None:
        async def after_its_last_requests() -> None:
            await self._front.open.wait()
            await asyncio.sleep(MOMENT)
            self._patience = self._grace.deserted
            self._stop()

        self._is_deserted = True
        self._chore(after_its_last_requests())

    def _stop(self) -> None:
        self._deadline = min(self._deadline, monotonic() + self._patience)
        self._stopping.set()

    def _terminate(self) -> None:
        if self._is_deserted:  # It is a stdio client's last warning before it kills.
            self._deadline = 0
        self._stop()

    def _interrupt(self) -> None:
        if self._stopping.is_set():
            self._deadline = 0
        self._stop()

    async def _until(self, condition: Callable[[], bool]) -> None:
        while not condition() and monotonic() < self._deadline:
            await asyncio.sleep(MOMENT)

    def _chore(self, work: Coroutine[Any, Any, Any]) -> "asyncio.Task[Any]":
        task = asyncio.create_task(work)
        self._chores.add(task)
        task.add_done_callback(self._chores.discard)
        return task

    async def _reloads(self) -> None:
        """Reload on each SIGHUP.

        Each file is reloaded separately, so an error in the app cannot keep a revoked token.
        """
        while await self._stale.wait():
            self._stale.clear()
            http = self._transport
            if not isinstance(http, Stdio) and http.tokens is not None:
                with self._reloading(http.tokens.path):
                    http.tokens = await asyncio.to_thread(Tokens, http.tokens.path)
            if self._config is None:
                self._say(f"{self._source} was not reloaded: Python workflows need a restart.")
                continue
            with self._reloading(self._source):
                await self._reload(self._config)
            self._chore(self._retire(self._opened - {*self._config.connections.values()}))

    @contextmanager
    def _reloading(self, path: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            log().error("Kept the old %s. %s", path, error, exc_info=not isinstance(error, WaystateError))
        else:
            self._audit.note("config.reloaded", {"path": path})
            self._say(f"Reloaded {path}")

    async def _reload(self, old: Config) -> None:
        """A connection that is declared as before stays open."""
        new = await asyncio.to_thread(load_config, self._source)
        same = {
            name: each
            for name, each in old.connections.items()
            if name in new.connections and new.connections[name].declared == each.declared
        }
        new = replace(new, connections={**new.connections, **same})
        self._opened.update(new.connections.values())
        await self._supply.adopt(new)
        self._config = new
        self._warn()

    def _warn(self) -> None:
        for warning in self._front.warnings(self._config.workflows if self._config else []):
            self._say(f"warning: {warning}")

    async def _retire(self, connections: set[Connection]) -> None:
        """Close connections that a reload dropped, once the running work and their open requests have ended."""
        running = self._host.running_attempts()
        await self._until(lambda: running.isdisjoint(self._host.running_attempts()))
        upstreams = [each.keep(Upstream) for each in connections if each.kind == "mcp"]
        await self._until(lambda: not any(each.open_requests for each in upstreams))
        await self._close(connections)
        self._opened -= connections

    @staticmethod
    async def _close(connections: Iterable[Connection]) -> None:
        await asyncio.gather(*(asyncio.to_thread(each.close) for each in connections))


def _on_signal(name: str, handler: Callable[[], None]) -> None:
    loop = asyncio.get_running_loop()
    if (number := getattr(signal, name, None)) is not None:
        try:
            loop.add_signal_handler(number, handler)
        except NotImplementedError:  # Windows.
            signal.signal(number, lambda *_: loop.call_soon_threadsafe(handler))
