"""A session's reads and writes are calls, so a replay sees the history as it first was, and adds nothing twice."""

from functools import partial
from inspect import signature
from typing import Any

from agents import OpenAIConversationsSession, Session, TResponseInputItem

from waystate.agents.adapters.openai_agents.errors import call, unsupported
from waystate.agents.adapters.openai_agents.values import as_json, content, digest
from waystate.engine.step.step import current_step


class RecordedSession:
    """Wraps a user's `Session`, and records each read and write as a call."""

    def __init__(self, inner: Session) -> None:
        if isinstance(inner, OpenAIConversationsSession):
            raise unsupported("An OpenAIConversationsSession", "Pass conversation_id= to the runner in its place.")
        if hasattr(inner, "run_compaction"):
            raise unsupported(
                "A session that compacts itself", "Pass the session that it wraps, and compact in a call."
            )
        self._inner, self.session_id = inner, inner.session_id
        self.session_settings = getattr(inner, "session_settings", None)

    async def get_items(self, limit: int | None = None, *, wrapper: Any = None) -> list[TResponseInputItem]:
        async def read() -> Any:
            return as_json(await self._method("get_items", wrapper)(limit))

        return await call("session.get_items", digest(self.session_id, limit), read)  # type: ignore[no-any-return]

    async def add_items(self, items: list[TResponseInputItem], *, wrapper: Any = None) -> None:
        async def write() -> None:
            step = current_step()
            # A crash may have come between the session's write and the journal's.
            if step and step.attempt > 1 and await self._method("get_items", wrapper)(len(items)) == items:
                return
            await self._method("add_items", wrapper)(items)

        await call("session.add_items", digest(self.session_id, content(items)), write)

    async def pop_item(self, *, wrapper: Any = None) -> Any:
        return await call("session.pop_item", digest(self.session_id), self._method("pop_item", wrapper))

    async def clear_session(self, *, wrapper: Any = None) -> None:
        await call("session.clear_session", digest(self.session_id), self._method("clear_session", wrapper))

    def _method(self, name: str, wrapper: Any) -> Any:
        method = getattr(self._inner, name)
        return partial(method, wrapper=wrapper) if "wrapper" in signature(method).parameters else method
