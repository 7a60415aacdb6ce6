"""Keeping the runtime and the MCP server up to date as a file is reloaded or its upstreams' tools change."""

import asyncio
from contextlib import suppress

from waystate.config.loader import Config
from waystate.engine.host import Host
from waystate.gateway.audit import Audit
from waystate.gateway.front import Front
from waystate.gateway.imports import Importer, Imports
from waystate.values.errors import WaystateError
from waystate.values.log import log

# How often to poll a server that failed, or one behind a URL, which may be replaced without a notification.
LOOK_AGAIN_SECONDS = 60.0
# A server may announce a change whenever it is asked for its list.
_PAUSE = 0.2


class Supply:
    """Switches the runtime and the server to new workflows and tools. A change applies completely or not at all."""

    def __init__(self, host: Host, front: Front, audit: Audit) -> None:
        self._host, self._front, self._importer = host, front, Importer(audit, self._hear)
        self._imports: Imports | None = None
        self._changed: set[str] = set()
        self._stirred, self._lock = asyncio.Event(), asyncio.Lock()

    async def adopt(self, config: Config) -> None:
        """Import the tools of a config, and serve it from now on."""
        async with self._lock:
            await self._use(await self._importer.read(config, self._imports), asked=True)

    async def follow(self) -> None:
        """Until cancelled, import again from each server whose tools may have changed."""
        while self._imports is not None:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._stirred.wait(), LOOK_AGAIN_SECONDS)
            self._stirred.clear()
            async with self._lock:
                names, self._changed = self._changed or self._imports.unannounced(), set()
                try:
                    if (imports := await self._importer.read_again(self._imports, names)) is not self._imports:
                        await self._use(imports, asked=False)
                except Exception as error:
                    is_fault = not isinstance(error, WaystateError)
                    log().error("Kept the old tools of %s. %s", ", ".join(sorted(names)), error, exc_info=is_fault)
            self._front.settled.set()
            await asyncio.sleep(_PAUSE)

    def _hear(self, connection: str, kind: str) -> None:
        if kind != "tools":
            self._front.changed(kind)
            return
        if not self._lock.locked():
            self._front.settled.clear()
        self._changed.add(connection)
        self._stirred.set()

    async def _use(self, imports: Imports, asked: bool) -> None:
        found = await asyncio.to_thread(Host.compile, imports.config.workflows)
        put_in_force = self._front.prepare({name: each for name, (_, each) in found.items()}, imports, asked)
        self._host.load(found)
        self._imports = imports
        put_in_force()
