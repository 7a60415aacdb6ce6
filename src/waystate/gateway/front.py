"""The base class of the gateway's two MCP servers: the seven tools, and the transparent proxy for one workflow."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from importlib.metadata import version
from typing import Any, TypeVar

from mcp.server import Server

from waystate.config.executors.mcp import RELAY, Relay
from waystate.config.executors.mcp_requests import Progress
from waystate.definition.builder import Workflow
from waystate.definition.compiled import Definition
from waystate.engine.host import Host
from waystate.gateway.agents import Agent
from waystate.gateway.imports import Imports
from waystate.values.errors import Refused, StoreError, WaystateError
from waystate.values.log import log

Result = TypeVar("Result")

# Where the HTTP transport leaves, in a request's scope, the caller, the run of its address, and an event that is set
# once no answer can reach that caller.
AGENT_KEY, RUN_KEY, HUNG_UP_KEY = "waystate.agent", "waystate.run", "waystate.hung_up"

_LONGEST_SETTLING = 5


class Front(ABC):
    """An MCP server, as a transport and the `Service` use it.

    Calls wait until `open` is set. After an upstream announces new tools, they also wait briefly for `settled`.
    """

    def __init__(self, host: Host, **handlers: Any) -> None:
        self._host, self.draining, self.calls = host, False, 0
        self.open, self.settled = asyncio.Event(), asyncio.Event()
        self.settled.set()
        self.server: Server[Any] = Server("waystate", version=version("waystate"), **handlers)
        if host.tracer is None:  # The SDK's middleware only traces, which takes time even with no tracer.
            self.server.middleware.clear()

    @abstractmethod
    def prepare(self, workflows: Mapping[str, Definition], imports: Imports | None, asked: bool) -> Callable[[], None]:
        """Check that these can be served, and return a function that switches to them.

        `asked` is true at the start and on a reload, and false when an upstream's tools have changed.
        """

    @abstractmethod
    def warnings(self, declared: list[Workflow]) -> Iterator[str]:
        """Warnings for the operator about what is served. `declared` are the workflows without the imported tools."""

    @abstractmethod
    async def admit(self, path: str, agent: Agent) -> str:
        """The id of the run that this URL path names, or "". Raises `Refused` if the agent may not use the path."""

    async def begin(self, say: Callable[[str], None]) -> None:  # noqa: B027
        """Called last, before the server opens."""

    async def fail(self, error: WaystateError) -> None:  # noqa: B027
        """Called if the server cannot open, so that it can tell a client why."""

    def changed(self, kind: str) -> None:  # noqa: B027
        """Called when an upstream's `prompts` or `resources` have changed."""

    def drain(self) -> None:
        """Take no more work."""
        self.draining = True

    def cut_off(self) -> None:  # noqa: B027
        """Stop waiting for the calls that are running."""

    async def ready(self) -> None:
        """Wait until calls can be handled."""
        await self.open.wait()
        if not self.settled.is_set():
            with suppress(TimeoutError):
                await asyncio.wait_for(self.settled.wait(), _LONGEST_SETTLING)

    async def relayed(self, report: Progress, function: Callable[[], Result]) -> Result:
        """Run a blocking function in a thread.

        The `mcp` executors that it starts get cancellation and `report` progress.
        """
        token = RELAY.set(relay := Relay(report))
        try:
            return await self._host.in_thread(function)
        except asyncio.CancelledError:
            if not self.draining:
                relay.cancel()
            raise
        finally:
            RELAY.reset(token)


def stopping() -> Refused:
    """The answer to new work while the gateway drains."""
    return Refused("SHUTTING_DOWN", "The gateway is stopping. Nothing was done; try again when it is back.")


def explained(error: Exception, what: str, store_advice: str) -> WaystateError:
    """The error to show an agent for a failure in `what`. Details that it must not see are logged instead."""
    if isinstance(error, StoreError):  # Its message says where the store is, which is no agent's business.
        log().error("%s: %s", error.code, error.message)
        return WaystateError(error.code, f"The gateway cannot use its store. {store_advice}")
    if isinstance(error, WaystateError):
        return error
    log().error("%s failed.", what, exc_info=error)
    return WaystateError("INTERNAL_ERROR", "The gateway failed. Its log has the cause.")
