"""What a transport and the service need of an MCP server, be it the seven tools or the one in front of a workflow."""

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
    """Calls wait until it is `open`, and for a moment until the tools of an upstream that changed have `settled`."""

    def __init__(self, host: Host, **handlers: Any) -> None:
        self._host, self.draining, self.calls = host, False, 0
        self.open, self.settled = asyncio.Event(), asyncio.Event()
        self.settled.set()
        self.server: Server[Any] = Server("waystate", version=version("waystate"), **handlers)
        if host.tracer is None:  # All that it has is for tracing, which costs even with nobody listening.
            self.server.middleware.clear()

    @abstractmethod
    def prepare(self, workflows: Mapping[str, Definition], imports: Imports | None, asked: bool) -> Callable[[], None]:
        """Raise if these cannot be served, or give what puts them in force. Unless `asked`, an upstream has changed."""

    @abstractmethod
    def warnings(self, declared: list[Workflow]) -> Iterator[str]:
        """What the operator should know about what is in force. `declared` is that without the imported tools."""

    @abstractmethod
    async def admit(self, path: str, agent: Agent) -> str:
        """The run that this address stands for, if any. It raises `Refused` for one that the agent cannot use."""

    async def begin(self, say: Callable[[str], None]) -> None:  # noqa: B027
        """The last step before it is opened."""

    async def fail(self, error: WaystateError) -> None:  # noqa: B027
        """It will never be opened, and may tell a client why."""

    def changed(self, kind: str) -> None:  # noqa: B027
        """An upstream's `prompts` or `resources` have changed."""

    def drain(self) -> None:
        """Take no more work."""
        self.draining = True

    def cut_off(self) -> None:  # noqa: B027
        """Wait no longer for the calls that are running."""

    async def ready(self) -> None:
        """Wait until a call may be looked at."""
        await self.open.wait()
        if not self.settled.is_set():
            with suppress(TimeoutError):
                await asyncio.wait_for(self.settled.wait(), _LONGEST_SETTLING)

    async def relayed(self, report: Progress, function: Callable[[], Result]) -> Result:
        """Call a function that blocks. The `mcp` executors that it sets off hear of a cancellation, and `report`."""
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
    """What an agent is told of an error in `what`. The rest is logged."""
    if isinstance(error, StoreError):  # Its message says where the store is, which is no agent's business.
        log().error("%s: %s", error.code, error.message)
        return WaystateError(error.code, f"The gateway cannot use its store. {store_advice}")
    if isinstance(error, WaystateError):
        return error
    log().error("%s failed.", what, exc_info=error)
    return WaystateError("INTERNAL_ERROR", "The gateway failed. Its log has the cause.")
