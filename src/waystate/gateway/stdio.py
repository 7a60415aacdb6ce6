"""Serving one client over standard input and output."""

import asyncio
import os
from collections.abc import Callable
from contextlib import suppress
from threading import Thread
from typing import Any, BinaryIO, Self, TextIO

from mcp.server import Server
from mcp.server.stdio import stdio_server

# Long enough for requests that came just before the end of the input to be taken up, and for answers to leave.
MOMENT = 0.05


def take_stdin() -> BinaryIO:
    """Standard input, for the protocol alone. Steps and their programs then read nothing there."""
    private = os.fdopen(os.dup(0), "rb")
    with open(os.devnull, "rb") as nothing:
        os.dup2(nothing.fileno(), 0)
    return private


class Stdio:
    """Both files of the SDK's transport. Its own would keep the process alive until the client sent a line."""

    def __init__(self, stdin: BinaryIO, stdout: TextIO) -> None:
        self._stdin, self._stdout = stdin, stdout
        self._lines: asyncio.Queue[str | None] = asyncio.Queue()

    async def serve(self, server: Server[Any], stop: Callable[[], None], drained: asyncio.Event) -> None:
        """Call `stop` when the client leaves, and go on answering until `drained`."""
        self._stop = stop
        Thread(target=self._read, args=(asyncio.get_running_loop(),), name="waystate-stdin", daemon=True).start()
        ending = asyncio.create_task(drained.wait())
        ending.add_done_callback(lambda _: self._lines.put_nowait(None))
        files: Any = self
        async with stdio_server(files, files) as (read, write):
            await server.run(read, write, server.create_initialization_options())

    def _read(self, loop: asyncio.AbstractEventLoop) -> None:
        with suppress(RuntimeError):  # The loop has closed.
            with suppress(OSError):
                for line in self._stdin:
                    loop.call_soon_threadsafe(self._lines.put_nowait, line.decode("utf-8-sig", "replace"))
            loop.call_soon_threadsafe(loop.call_later, MOMENT, self._stop)

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> str:
        if (line := await self._lines.get()) is None:
            raise StopAsyncIteration
        return line

    async def write(self, text: str) -> None:
        """Send a message. Input is still read meanwhile, so a client that is busy writing cannot deadlock it."""
        unsent = memoryview(text.encode())
        try:
            while unsent:
                unsent = unsent[os.write(self._stdout.fileno(), unsent) :]
        except OSError:
            self._stop()

    async def flush(self) -> None:
        """Nothing is held back."""
