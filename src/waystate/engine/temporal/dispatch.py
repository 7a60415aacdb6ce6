"""Telling Temporal of the runs that this runtime leaves with work or a timer. No caller ever waits for that."""

import asyncio
import atexit
import os
import re
from collections.abc import Coroutine
from concurrent.futures import Future, wait
from datetime import timedelta
from hashlib import sha256
from typing import Any
from urllib.parse import unquote

from temporalio.api.workflowservice.v1 import DescribeNamespaceRequest
from temporalio.client import Client
from temporalio.envconfig import ClientConfig
from temporalio.service import RPCError, RPCStatusCode

from waystate.engine.engine import Engine
from waystate.engine.loops import Loop
from waystate.engine.services import Committed
from waystate.engine.temporal.workflow import SIGNAL, WORKFLOW
from waystate.values.errors import Refused, WaystateError
from waystate.values.log import log
from waystate.values.strict import printable

PATIENCE = 10.0
"""Seconds to wait for Temporal, on opening and on closing."""

_NAME = r"[\w.%-]{1,100}"
_URL = re.compile(rf"temporal://((?:[\w.-]+|\[[\da-fA-F:]+\]):\d{{1,5}})/({_NAME})(?:\?namespace=({_NAME}))?", re.ASCII)
_LONGEST_ID = 255
_RPC_TIMEOUT = timedelta(seconds=30)
# A busy server that cannot take heartbeats in time would retry every activity, and so grow busier still.
_SHORTEST_TIMEOUT = 5


class Dispatch:
    """A connection to one queue, on a loop of its own so that no step can hold up a heartbeat."""

    def __init__(self, engine: Engine, url: str) -> None:
        found = _URL.fullmatch(url) if isinstance(url, str) else None
        if found is None:  # It is not shown, because it may hold a password.
            raise Refused(
                "INVALID_ARGUMENT",
                "The dispatch URL is not valid. Write temporal://HOST:PORT/QUEUE, with ?namespace=NAME if you need "
                "one. An API key goes in TEMPORAL_API_KEY.",
            )
        self.engine, self.name, self.queue = engine, url, unquote(found[2])
        self._address, self._namespace = found[1], unquote(found[3] or "")
        # The roots whose activities are running here. Those report for themselves.
        self.advancing: set[str] = set()
        self._untold: set[str] = set()
        self._open: set[Future[Any]] = set()
        self._room = asyncio.Semaphore(8)
        self._failing = False
        self._pid = os.getpid()
        self._thread = Loop(engine.scheduler)
        self.loop = self._thread.get()
        try:
            self._client: Client = self.spawn(self.connect()).result()
        except BaseException:
            self._thread.close()
            raise
        engine.listen(self._heard)
        atexit.register(self.close)

    @property
    def usable(self) -> bool:
        """Temporal's client does not survive a fork."""
        return self._pid == os.getpid() and not self.loop.is_closed()

    def spawn(self, coroutine: Coroutine[Any, Any, Any]) -> Future[Any]:
        """Run it on the loop. `close` waits for it."""
        future = asyncio.run_coroutine_threadsafe(coroutine, self.loop)
        self._open.add(future)
        future.add_done_callback(self._open.discard)
        return future

    def tell(self, root: str) -> None:
        """Have Temporal advance that family soon. If this process ends first, a worker's sweep makes up for it."""
        if self.usable and root not in self._untold:
            self._untold.add(root)
            self.spawn(self._tell(root))

    def explain(self, error: BaseException) -> WaystateError:
        """What an error of Temporal means for the user."""
        cause = printable(str(error) or "it did not answer")
        if key := os.environ.get("TEMPORAL_API_KEY"):
            cause = cause.replace(key, "***")
        advice = "Check the URL, the TEMPORAL_ variables, and that the server is up."
        return WaystateError("DISPATCH_UNAVAILABLE", f"{self.name} cannot be used. {advice} (Temporal: {cause:.300})")

    def close(self) -> None:
        """Wait for the signals that are on their way, unless Temporal is known to be down."""
        atexit.unregister(self.close)
        if self.usable:
            wait(self._open.copy(), 1 if self._failing else PATIENCE)
            self._pid = 0
            self._thread.close()

    def _heard(self, committed: Committed) -> None:
        summary, id = committed.summary, committed.run.id
        busy_here = id in self.engine.held or id in self.advancing
        if (summary.ready or summary.due is not None) and not busy_here:
            self.tell(id)

    async def connect(self) -> Client:
        """A new client, for a namespace that exists."""
        try:
            options = ClientConfig.load_client_connect_config(disable_file=True)
            options["target_host"] = self._address
            options["namespace"] = self._namespace or options.get("namespace", "default")
            async with asyncio.timeout(PATIENCE):
                client = await Client.connect(**options)
                await client.workflow_service.describe_namespace(DescribeNamespaceRequest(namespace=client.namespace))
        except (RPCError, RuntimeError, ValueError, OSError) as error:
            problem = self.explain(error)
        else:
            return client
        raise problem

    async def remind(self, roots: list[str]) -> None:
        """Tell Temporal of those that it is not already busy with. Asking first adds no writes to a backlog."""
        for root in roots:
            try:
                found = await self._client.get_workflow_handle(self._id(root)).describe(rpc_timeout=_RPC_TIMEOUT)
            except RPCError as error:
                if error.status != RPCStatusCode.NOT_FOUND:
                    self._report(error)
                    return
            else:
                raw = found.raw_description
                if not found.close_time and (raw.pending_activities or raw.HasField("pending_workflow_task")):
                    continue
            self.tell(root)

    def _id(self, root: str) -> str:
        id = f"{self.queue}/{root}"
        return id if len(id.encode()) <= _LONGEST_ID else sha256(id.encode()).hexdigest()

    def _report(self, error: RPCError) -> None:
        if not self._failing:
            log().error("Runs are stored, and wait for Temporal. %s", self.explain(error))
        self._failing = True

    async def _tell(self, root: str) -> None:
        async with self._room:
            self._untold.discard(root)
            try:
                await self._client.start_workflow(
                    WORKFLOW,
                    args=[root, max(self.engine.lease, _SHORTEST_TIMEOUT)],
                    id=self._id(root),
                    task_queue=self.queue,
                    start_signal=SIGNAL,
                    rpc_timeout=_RPC_TIMEOUT,
                )
                self._failing = False
            except RPCError as error:
                self._report(error)
                await asyncio.sleep(1)
                self.tell(root)
