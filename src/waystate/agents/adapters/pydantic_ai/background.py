"""Records when the results of background tools reach the agent, so that a replay delivers them at the same point."""

import asyncio
from collections.abc import Awaitable, Iterator
from contextlib import contextmanager
from typing import Any

from pydantic_ai import DeferredToolRequests, RunContext
from pydantic_ai.in_flight import InFlightRegistry, InFlightWork
from pydantic_ai.output import PendingModelResponse
from pydantic_graph import End

from waystate.agents.adapters.pydantic_ai.operations import running_step
from waystate.values.strict import Json

# As `BackgroundTools` registers a call. Its id is the call's, with `#1` and so on for one that is in use.
_KIND = "background_tool"


class Background:
    """Holds each result until the agent's current node ends. A recorded call then lists the results to deliver."""

    def __init__(self, registry: InFlightRegistry) -> None:
        self._registry = registry
        self._claimed: set[InFlightWork[Any]] = set()
        self._origins: dict[InFlightWork[Any], str] = {}
        # The results that are not delivered yet, in the order of their arrival.
        self._arrived: dict[str, InFlightWork[Any]] = {}
        self._passing: set[str] = set()
        self._foreground = 0
        self._news = asyncio.Event()

    def claim(self, name: str, call_id: str | None) -> InFlightWork[Any] | None:
        """The background work that belongs to this tool call, or None for a foreground call."""
        for work in self._live():
            if work not in self._claimed and work.name == name and call_id in (work.id, work.id.rpartition("#")[0]):
                self._claimed.add(work)
                return work
        return None

    def began_after(self, work: InFlightWork[Any], latest: str) -> str:
        """The digest of the request that led to the work. The agent may have made later requests by now."""
        return self._origins.setdefault(work, latest)

    async def held(self, work: InFlightWork[Any], call: Awaitable[Json]) -> Json:
        """Await the call, and hold its result or failure until the agent may have it."""
        try:
            result = await call
        except Exception:
            await self._hold(work)
            raise
        await self._hold(work)
        return result

    async def _hold(self, work: InFlightWork[Any]) -> None:
        self._arrived[work.id] = work
        self._announce()
        while work.id not in self._passing and not self._foreground:
            await self._news.wait()

    @contextmanager
    def foreground(self) -> Iterator[None]:
        """Deliver results at once while a foreground tool runs, since that tool may be waiting for one of them."""
        self._foreground += 1
        self._announce()
        try:
            yield
        finally:
            self._foreground -= 1

    async def after_node(self, ctx: RunContext[Any], result: object, digest: str) -> None:
        """Deliver the results that have arrived, and those that the agent is about to wait for."""
        if not (self._arrived or self._live()):
            return
        for work in self._live():
            self.began_after(work, digest)
        output = result.data.output if isinstance(result, End) else None
        is_over = isinstance(result, End) and not ctx.pending_messages and not isinstance(output, PendingModelResponse)
        # The agent holds its next request when the model keeps giving a final answer too early.
        needs_all = isinstance(output, DeferredToolRequests) or self._registry._hold_next_request  # noqa: SLF001
        await self._let_through(digest, waits=is_over or needs_all)
        while needs_all and self._live():
            await self._let_through(digest, waits=True)

    async def _let_through(self, digest: str, waits: bool) -> None:
        async def background_results(digest: str) -> list[str]:
            return list(self._arrived)

        # Wait outside the call, so that the step can be suspended. A tool call that a hook rejects never arrives.
        works = self._live()
        while waits and not self._arrived and all(each.state == "running" for each in works):
            await _first_of(self._news.wait(), *(each.wait() for each in works))
        for id in await running_step().call(background_results, digest):
            while id not in self._arrived:
                await self._news.wait()
            self._passing.add(id)
            self._announce()
            await self._arrived[id].wait()
            del self._arrived[id]
            self._passing.remove(id)

    def _live(self) -> tuple[InFlightWork[Any], ...]:
        return self._registry.live(kind=_KIND)

    def _announce(self) -> None:
        self._news.set()
        self._news = asyncio.Event()


async def _first_of(*waits: Awaitable[object]) -> None:
    tasks = [asyncio.ensure_future(each) for each in waits]
    try:
        await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for each in tasks:
            each.cancel()
