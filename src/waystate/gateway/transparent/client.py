"""One request of a client, and what the gateway can send to the client while it is open."""

import asyncio
from typing import Any

from mcp.types.version import MODERN_PROTOCOL_VERSIONS

from waystate.gateway.front import HUNG_UP_KEY
from waystate.gateway.transparent.conversations import Conversation
from waystate.values.strict import Json


class Request:
    """A client's request. `context` is the SDK's request context, and `params` are as the client sent them."""

    def __init__(self, context: Any, conversation: Conversation) -> None:
        self.context, self.conversation = context, conversation
        self.run, self.actor = conversation.run, conversation.agent.actor
        self.params: Json = context.params or {}
        self.is_modern = context.protocol_version in MODERN_PROTOCOL_VERSIONS
        self.wants_progress = "progressToken" in (self.params.get("_meta") or ())
        self._waited = 0

    async def hung_up(self) -> None:
        """Wait until the client's connection closes, which in the 2025 protocol does not cancel the request."""
        http = self.context.request
        await (asyncio.Event() if http is None else http.scope[HUNG_UP_KEY]).wait()

    async def report_waiting(self, message: str) -> None:
        """Tell the client that the call has yet to start."""
        await self.context.session.report_progress(self._waited, None, message)
        self._waited += 1

    async def report(self, progress: float, total: float | None, message: str | None) -> None:
        """Forward a tool's progress. Progress must only rise, so it is offset by the reports sent while waiting."""
        await self.context.session.report_progress(progress + self._waited, total and total + self._waited, message)
