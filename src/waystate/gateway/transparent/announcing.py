"""Sending `list_changed` notifications to clients when their tools, prompts or resources change."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import anyio
from anyio.abc import TaskStatus
from mcp.server.subscriptions import InMemorySubscriptionBus, ListenHandler
from mcp.shared.subscriptions import (
    PromptsListChanged,
    ResourcesListChanged,
    ServerEvent,
    ToolsListChanged,
)
from mcp.types import SubscriptionsListenRequestParams

from waystate import Run
from waystate.engine.host import Host
from waystate.gateway.transparent.conversations import Conversation
from waystate.values.errors import WaystateError
from waystate.values.strict import Json

_EVENTS: dict[str, ServerEvent] = {
    "tools": ToolsListChanged(),
    "prompts": PromptsListChanged(),
    "resources": ResourcesListChanged(),
}
# Each call of a tool is a commit to its run, and few of those change a list.
_PAUSE = 0.05
_AFTER_AN_ERROR = 1


class Lists(NamedTuple):
    """The contents of a conversation's lists, by kind. `run` is set if they depend on the run's state."""

    contents: dict[str, Json]
    run: Run | None


@dataclass(eq=False)
class _Listener:
    conversation: Conversation
    announce: Callable[[str], Awaitable[None]]
    seen: Lists | None = None
    stale: set[str] = field(default_factory=set)
    stirred: asyncio.Event = field(default_factory=asyncio.Event)
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)


class Announcer:
    """Notifies clients of changes to their lists. `lists` returns the current lists of a conversation."""

    def __init__(self, host: Host, lists: Callable[[Conversation], Awaitable[Lists]]) -> None:
        self._host, self._lists = host, lists
        self._listeners: set[_Listener] = set()

    def stir(self, *stale: str) -> None:
        """Check every listener's lists for changes. The `stale` kinds are announced even if they look the same."""
        for listener in self._listeners:
            listener.stale.update(stale)
            listener.stirred.set()

    async def catch_up(self, run: str) -> None:
        """Notify that run's listeners now, so that they hear of a change before the response that caused it."""
        for listener in list(self._listeners):
            if listener.conversation.run == run and listener.seen is not None and listener.seen.run is not None:
                await self._compare(listener)

    async def serve_session(self, conversation: Conversation, session: Any) -> None:
        """Notify a client of the 2025 protocol, until the SDK cancels this at the end of the session."""
        send = {
            "tools": session.send_tool_list_changed,
            "prompts": session.send_prompt_list_changed,
            "resources": session.send_resource_list_changed,
        }
        await self._serve(_Listener(conversation, lambda kind: send[kind]()))

    async def serve_subscription(
        self, conversation: Conversation, context: Any, params: SubscriptionsListenRequestParams
    ) -> Any:
        """Notify a client of the 2026 protocol. Subscriptions to single resources are declined."""
        bus, params.notifications.resource_subscriptions = InMemorySubscriptionBus(), None
        async with anyio.create_task_group() as tasks:
            await tasks.start(self._serve, _Listener(conversation, lambda kind: bus.publish(_EVENTS[kind])))
            result = await ListenHandler(bus)(context, params)
            tasks.cancel_scope.cancel()
        return result

    async def _serve(self, listener: _Listener, task_status: TaskStatus[None] = anyio.TASK_STATUS_IGNORED) -> None:
        self._listeners.add(listener)
        try:
            succeeded = await self._compare(listener)
            task_status.started()
            while True:
                await (self._until_stirred(listener) if succeeded else anyio.sleep(_AFTER_AN_ERROR))
                succeeded = await self._compare(listener)
                await anyio.sleep(_PAUSE)
        finally:
            self._listeners.discard(listener)

    async def _until_stirred(self, listener: _Listener) -> None:
        async def follow(run: Run) -> None:
            await self._host.moved_on(run.id, run.seq)
            listener.stirred.set()

        async with anyio.create_task_group() as tasks:
            if listener.seen is not None and listener.seen.run is not None:
                tasks.start_soon(follow, listener.seen.run)
            await listener.stirred.wait()
            tasks.cancel_scope.cancel()

    async def _compare(self, listener: _Listener) -> bool:
        """Announce what has changed. Returns False if the store failed, which the client's next request will report."""
        async with listener.lock:
            listener.stirred.clear()
            try:
                now = await self._lists(listener.conversation)
            except WaystateError:
                return False
            before, listener.seen = listener.seen or now, now
            stale, listener.stale = listener.stale, set()
            for kind, content in now.contents.items():
                if kind in stale or content != before.contents.get(kind):
                    await listener.announce(kind)
            return True
