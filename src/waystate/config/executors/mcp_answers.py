"""Turning an MCP response that is not valid JSON-RPC into an error. The SDK would leave its request waiting."""

import json
from contextlib import suppress
from typing import Any

from anyio.abc import ObjectReceiveStream
from mcp.shared.message import SessionMessage
from mcp.types import PARSE_ERROR, ErrorData, JSONRPCError
from pydantic import ValidationError

from waystate.values.strict import Json


class Answers(ObjectReceiveStream[SessionMessage | Exception]):
    """A transport's incoming messages, with an error in place of each malformed response that has a readable id."""

    def __init__(self, stream: Any) -> None:
        self._stream = stream

    async def receive(self) -> SessionMessage | Exception:
        heard: SessionMessage | Exception = await self._stream.receive()
        sent = _sent(heard) if isinstance(heard, ValidationError) else None
        if not isinstance(sent, dict) or "method" in sent or type(sent.get("id")) not in (int, str):
            return heard
        error = ErrorData(code=PARSE_ERROR, message="The answer is not valid JSON-RPC.")
        return SessionMessage(JSONRPCError(jsonrpc="2.0", id=sent["id"], error=error))

    async def aclose(self) -> None:
        await self._stream.aclose()


def _sent(error: ValidationError) -> Json:
    """The raw message, recovered from its validation error, or None.

    The error holds the parsed message if `method` is missing, and the line of text if it nests too deeply.
    """
    for each in error.errors():
        if each["type"] == "missing" and each["loc"][1:] == ("method",):
            return each["input"]
        if each["type"] == "json_invalid":
            with suppress(ValueError, RecursionError):
                return json.loads(each["input"])
    return None
