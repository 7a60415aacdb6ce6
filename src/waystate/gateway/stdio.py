"""Serving one client over standard input and output."""

import asyncio
import json
import os
from codecs import BOM_UTF8
from collections.abc import Callable
from contextlib import suppress
from threading import Thread
from typing import Any, BinaryIO, Self, TextIO

from anyio import EndOfStream
from mcp.server import Server
from mcp.shared.message import SessionMessage
from mcp.types import INVALID_REQUEST, ErrorData, JSONRPCError, jsonrpc_message_adapter


def take_stdin() -> BinaryIO:
    """Standard input, for the protocol alone. Steps and their programs then read nothing there."""
    private = os.fdopen(os.dup(0), "rb")
    with open(os.devnull, "rb") as nothing:
        os.dup2(nothing.fileno(), 0)
    return private


class Stdio:
    """Both streams of the SDK's server. Its own transport would keep the process alive until the client sent a line."""

    def __init__(self, stdin: BinaryIO, stdout: TextIO) -> None:
        self._stdin, self._stdout = stdin, stdout
        self._lines: asyncio.Queue[bytes | None] = asyncio.Queue()

    async def serve(self, server: Server[Any], stop: Callable[[], None], drained: asyncio.Event) -> None:
        """Call `stop` when the client leaves, and go on answering until `drained`."""
        self._stop = stop
        for stream in (self._stdin, self._stdout):
            # A launcher that shares its own pipes, as Node's do, may have left them non-blocking.
            with suppress(AttributeError, OSError):  # Windows.
                os.set_blocking(stream.fileno(), True)
        Thread(target=self._read, args=(asyncio.get_running_loop(),), name="waystate-stdin", daemon=True).start()
        ending = asyncio.create_task(drained.wait())
        ending.add_done_callback(lambda _: self._lines.put_nowait(None))
        await server.run(self, self, server.create_initialization_options())

    def _read(self, loop: asyncio.AbstractEventLoop) -> None:
        with suppress(RuntimeError):  # The loop has closed.
            with suppress(OSError):
                for line in self._stdin:
                    loop.call_soon_threadsafe(self._lines.put_nowait, line.removeprefix(BOM_UTF8))
            loop.call_soon_threadsafe(self._stop)

    async def receive(self) -> SessionMessage:
        """The next message. A line that is none gets an error."""
        while (line := await self._lines.get()) is not None:
            try:
                return SessionMessage(jsonrpc_message_adapter.validate_json(line, by_name=False))
            except ValueError:
                if line.strip():
                    await self.send(_complaint(line))
        self._lines.put_nowait(None)
        raise EndOfStream

    async def send(self, item: SessionMessage) -> None:
        """Input is still read meanwhile, so a client that is busy writing cannot deadlock it."""
        unsent = memoryview(f"{item.message.model_dump_json(by_alias=True, exclude_unset=True)}\n".encode())
        try:
            while unsent:
                unsent = unsent[os.write(self._stdout.fileno(), unsent) :]
        except OSError:
            self._stop()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> SessionMessage:
        try:
            return await self.receive()
        except EndOfStream:
            raise StopAsyncIteration from None

    async def aclose(self) -> None:
        """The files stay open until the process ends."""

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        pass


def _complaint(line: bytes) -> SessionMessage:
    """It has the request's id if that can be made out, so that the client does not wait for ever."""
    id = None
    with suppress(ValueError, RecursionError, LookupError, TypeError):
        found = json.loads(line.decode(errors="replace"))["id"]
        id = found if type(found) is int or (type(found) is str and found.isprintable()) else None
    message = "INVALID_REQUEST: Send one JSON-RPC message a line, in valid UTF-8, nested at most 100 levels."
    return SessionMessage(JSONRPCError(jsonrpc="2.0", id=id, error=ErrorData(code=INVALID_REQUEST, message=message)))
