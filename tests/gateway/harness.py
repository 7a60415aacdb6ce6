"""A gateway in a process of its own, and the SDK's client with blocking calls."""

import json
import os
import re
import subprocess
import sys
from contextlib import ExitStack, asynccontextmanager
from functools import partial
from pathlib import Path
from typing import Any

import httpx2
from anyio.from_thread import start_blocking_portal
from mcp import Client, StdioServerParameters, stdio_client
from mcp.client.streamable_http import streamable_http_client
from mcp.types import Request
from pydantic import TypeAdapter

from tests.services import wait_until

HERE = Path(__file__).parent
WAYSTATE = [sys.executable, "-m", "waystate"]


def upstream(folder, name, *count):
    """A connection to upstream.py."""
    arguments = ["-S", str(HERE / "upstream.py"), name, str(folder / f"{name}.log"), *map(str, count)]
    return {"kind": "mcp", "command": sys.executable, "args": arguments}


def shelf(folder, name="shelf", *paging):
    """A connection to shelf.py."""
    arguments = ["-S", str(HERE / "shelf.py"), name, str(folder / f"{name}.log"), *paging]
    return {"kind": "mcp", "command": sys.executable, "args": arguments}


def lines(path):
    """The JSON lines that are whole so far."""
    return [json.loads(line) for line in path.read_text().split("\n")[:-1]] if path.exists() else []


def heard(folder, name, method="tools/call", tool=None):
    """What an upstream was sent."""
    found = [each for each in lines(folder / f"{name}.log") if each["method"] == method]
    return [each for each in found if tool is None or each["params"]["name"] == tool]


def is_alive(pid):
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return False
    return True


class Answer(dict):
    """A tool's structured content, with the whole result in `raw`."""

    def __init__(self, raw):
        super().__init__(raw.structured_content)
        assert json.loads(raw.content[0].text) == self
        self.raw, self.is_error = raw, raw.is_error

    id = property(lambda self: self["workflow"]["id"])
    code = property(lambda self: self.get("error", {}).get("code"))
    status = property(lambda self: self["result"]["status"])
    place = property(lambda self: (self["workflow"]["state"], self["workflow"]["version"]))
    rels = property(lambda self: [link["rel"] for link in self["links"]])
    last = property(lambda self: self["context"]["lastResult"])


class Caller:
    def __init__(self, portal, client):
        self.portal, self.client = portal, client

    def begin(self, tool, arguments, **options):
        """A future of the raw result. Cancelling it cancels the request."""
        return self.portal.start_task_soon(partial(self.client.call_tool, tool, arguments, **options))

    def __call__(self, tool, **arguments):
        return Answer(self.begin(tool, arguments).result(60))

    def start(self, workflow="proxy_default", **input):
        return self("workflow.start", definitionId=workflow, input=input)

    def get(self, run):
        return self("workflow.get", workflowId=run.id)

    def submit(self, run, transition, **arguments):
        return self("workflow.submit", **move(run, transition, **arguments))

    def until(self, run, condition):
        wait_until(lambda: condition(self.get(run)))
        return self.get(run)

    def use(self, tool, **arguments):
        """A tool's result, as the SDK reads it."""
        return self.begin(tool, arguments).result(60)

    def ask(self, method, **params):
        """The result of any request, as it came."""
        request = Request[dict, str](method=method, params=params)
        return self.portal.call(self.client.session.send_request, request, TypeAdapter(Any))

    def tools(self):
        return self.portal.call(self.client.list_tools).tools


def move(run, transition, **arguments):
    """The arguments of `workflow.submit`."""
    return {"workflowId": run.id, "expectedVersion": run.place[1], "transition": transition, "arguments": arguments}


@asynccontextmanager
async def _over_http(url, token):
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    async with (
        httpx2.AsyncClient(headers=headers, timeout=60, trust_env=False, verify=False) as http,
        streamable_http_client(url, http_client=http) as streams,
    ):
        yield streams


class Site(ExitStack):
    """A folder with an app, and the gateways and clients that were opened on it."""

    def __init__(self, folder, app=None, store="runs.db"):
        super().__init__()
        self.folder, self.store = folder, store if "://" in store else str(folder / store)
        self.app = app if isinstance(app, Path) else self.write("app.yaml", app)
        self.options = ["--app", str(self.app), "--store", self.store]
        self._errors = self.enter_context(open(folder / "stderr", "a"))  # noqa: SIM115
        self.portal = self.enter_context(start_blocking_portal())

    def write(self, name, content):
        (self.folder / name).write_text(content if isinstance(content, str) else json.dumps(content))
        return self.folder / name

    @property
    def said(self):
        """What its gateways wrote to standard error."""
        return (self.folder / "stderr").read_text()

    def command(self, *words):
        command = [*WAYSTATE, *self.options, *words]
        return subprocess.run(command, cwd=self.folder, input="", capture_output=True, text=True, timeout=120)

    def serve(self, *options):
        """Starts a gateway, as `process`, and waits until it serves."""
        before, pipe = len(self.said), subprocess.PIPE
        command = [*WAYSTATE, "serve", *self.options, *options]
        process = subprocess.Popen(command, cwd=self.folder, stdin=pipe, stdout=pipe, stderr=self._errors)
        self.process = self.enter_context(process)
        self.callback(self._stop, process)
        wait_until(lambda: "Serving MCP" in self.said[before:] or process.poll() is not None)
        assert process.poll() is None, self.said
        self.url = re.search(r"Serving MCP at (\S+)", self.said[before:])[1].replace("0.0.0.0", "127.0.0.1")

    @staticmethod
    def _stop(process):
        process.terminate()
        try:
            process.wait(60)
        finally:
            process.kill()

    def connect(self, token=None, mode="auto", run=None, **client):
        """A client of the gateway that `serve` started."""
        return self._caller(_over_http(self.url if run is None else f"{self.url}/{run}", token), mode, **client)

    def open(self, transport, *options, mode="auto", **client):
        """A gateway and its client."""
        if transport == "http":
            self.serve("--http", "0", *options)
            return self.connect(mode=mode)
        arguments = [*WAYSTATE[1:], "serve", *self.options, *options]
        program = StdioServerParameters(command=sys.executable, args=arguments, cwd=self.folder, env=dict(os.environ))
        return self._caller(stdio_client(program, self._errors), mode, **client)

    def _caller(self, transport, mode, **options):
        client = self.enter_context(self.portal.wrap_async_context_manager(Client(transport, mode=mode, **options)))
        return Caller(self.portal, client)
