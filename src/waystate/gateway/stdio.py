"""Serving one client over standard input and output."""

import asyncio
import json
import os
import re
from codecs import BOM_UTF8
from collections.abc import Callable
from contextlib import suppress
from threading import Thread
from typing import Any, BinaryIO, NamedTuple, Self, TextIO

from anyio import EndOfStream
from mcp.shared.message import SessionMessage
from mcp.types import INVALID_REQUEST, ErrorData, JSONRPCError, jsonrpc_message_adapter

from waystate.gateway.front import Front
from waystate.gateway.intake import TOO_LARGE, Intake
from waystate.values.strict import MAX_BYTES

# An escape takes six bytes for one, so a line this long holds more than an entry however it is spelled.
_LONGEST_LINE = 8 * MAX_BYTES
_CHUNK = 2**16
# A request's id, among the scalars that come before its params or after them.
_ID = rb'"id"\s*:\s*(-?\d+|"(?:[^"\\]|\\.)*")'
_MEMBER = rb'"\w+"\s*:\s*"[^"\\]*"'
_FIRST_ID = re.compile(rb"\s*\{\s*(?:%s\s*,\s*)*%s" % (_MEMBER, _ID))
_LAST_ID = re.compile(rb",\s*%s\s*(?:,\s*%s\s*)*\}\s*\Z" % (_ID, _MEMBER))
_END = 1024


class _Oversized(NamedTuple):
    """The start and the end of a line that was too large to keep."""

    head: bytes
    tail: bytes


def take_stdin() -> BinaryIO:
    """Take standard input for the protocol alone. Steps and their subprocesses then read an empty stream."""
    private = os.fdopen(os.dup(0), "rb")
    with open(os.devnull, "rb") as nothing:
        os.dup2(nothing.fileno(), 0)
    return private


class Stdio:
    """The stdio transport, as both streams of the SDK's server.

    The SDK's own transport would keep the process alive until the client sent a line.
    """

    def __init__(self, stdin: BinaryIO, stdout: TextIO) -> None:
        self._stdin, self._stdout = stdin, stdout
        self._lines: asyncio.Queue[bytes | _Oversized | None] = asyncio.Queue()

    async def serve(self, front: Front, stop: Callable[[], None], drained: asyncio.Event) -> None:
        """Call `stop` when the client leaves, and go on answering until `drained`."""
        self._stop = stop
        for stream in (self._stdin, self._stdout):
            # A launcher that shares its own pipes, as Node's do, may have left them non-blocking.
            with suppress(AttributeError, OSError):  # Windows.
                os.set_blocking(stream.fileno(), True)
        Thread(target=self._read, args=(asyncio.get_running_loop(),), name="waystate-stdin", daemon=True).start()
        ending = asyncio.create_task(drained.wait())
        ending.add_done_callback(lambda _: self._lines.put_nowait(None))
        await front.server.run(self, self, front.server.create_initialization_options())

    def _read(self, loop: asyncio.AbstractEventLoop) -> None:
        with suppress(RuntimeError):  # The loop has closed.
            with suppress(OSError):
                while (line := _next_line(self._stdin)) is not None:
                    loop.call_soon_threadsafe(self._lines.put_nowait, line)
            loop.call_soon_threadsafe(self._stop)

    async def receive(self) -> SessionMessage:
        """The next message. A line that is not a valid message is answered with an error."""
        while (line := await self._lines.get()) is not None:
            if isinstance(line, _Oversized):
                await self.send(_refusal(line))
                continue
            try:
                return SessionMessage(jsonrpc_message_adapter.validate_json(line, by_name=False))
            except ValueError:
                if line.strip():
                    await self.send(_complaint(line))
        self._lines.put_nowait(None)
        raise EndOfStream

    async def send(self, item: SessionMessage) -> None:
        """Write a message.

        Another thread keeps reading meanwhile, so a client that is busy writing cannot cause a deadlock.
        """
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


def _next_line(stream: BinaryIO) -> bytes | _Oversized | None:
    """The next line, or None at the end of the input."""
    chunk = tail = stream.readline(_CHUNK)
    if not chunk:
        return None
    line = Intake(_LONGEST_LINE)
    line.add(chunk.removeprefix(BOM_UTF8))
    while not chunk.endswith(b"\n") and (chunk := stream.readline(_CHUNK)):
        line.add(chunk)
        tail = tail[-_END:] + chunk
    return _Oversized(bytes(line.received[:_END]), tail[-_END:]) if line.is_too_large else bytes(line.received)


def _refusal(line: _Oversized) -> SessionMessage:
    id = None
    if found := _FIRST_ID.match(line.head) or _LAST_ID.search(line.tail):
        with suppress(ValueError):
            id = json.loads(found[1])
    return _error(id, f"TOO_LARGE: {TOO_LARGE}")


def _complaint(line: bytes) -> SessionMessage:
    id = None
    with suppress(ValueError, RecursionError, LookupError, TypeError):
        id = json.loads(line.decode(errors="replace"))["id"]
    return _error(id, "INVALID_REQUEST: Send one JSON-RPC message a line, in valid UTF-8, nested at most 100 levels.")


def _error(found: Any, message: str) -> SessionMessage:
    """An error response, with the request's id if that could be read, so that the client does not wait for ever."""
    id = found if type(found) is int or (type(found) is str and found.isprintable()) else None
    return SessionMessage(JSONRPCError(jsonrpc="2.0", id=id, error=ErrorData(code=INVALID_REQUEST, message=message)))
