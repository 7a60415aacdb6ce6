"""A governed, journalled tool call against the same call through a plain FastMCP proxy, and against no proxy.

A governed call is one through `serve --workflow`. The seven tools' `workflow.submit` is measured beside it.
Every hop is stdio, with the SDK's client in front and the same upstream behind. The calls take turns, so that noise
falls on all alike. FastMCP goes into an environment of its own, `.venv-fastmcp`, on the first run.
"""

import asyncio
import json
import os
import random
import statistics
import subprocess
import sys
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import AsyncExitStack
from pathlib import Path

from mcp import Client, StdioServerParameters, stdio_client

from benchmarks.figures import Figure
from benchmarks.floor import scratch

FASTMCP = "fastmcp==4.2.10"
CALLS, WARM_UP = 400, 30
ARGUMENTS = {"text": "otters"}
# Each call must be offered in its state, and pass a condition and a count.
WORKFLOW = {
    "rules": [{"tool": "echo0", "require": "size(arguments.text) < 100"}, {"tool": "echo0", "at_most": 10_000}],
    "initialState": "open",
    "states": {"open": {"tools": ["echo*"], "transitions": {"close": {"target": "done"}}}, "done": {"terminal": True}},
}

UPSTREAM = """
import sys
from mcp.server import MCPServer

def echo(text: str) -> dict[str, str]:
    return {"text": text}

server = MCPServer("upstream", log_level="ERROR")
for number in range(int(sys.argv[1])):
    server.add_tool(echo, f"echo{number}", description="Says it back.")
server.run()
"""

# With FastMCP's defaults, or `tuned` to keep one session with the upstream for all calls and make no spans.
PROXY = """
import asyncio, os, sys
if sys.argv[1] == "tuned":
    os.environ["FASTMCP_TELEMETRY_MODE"] = "off"
from fastmcp import Client
from fastmcp.client.transports import StdioTransport
from fastmcp.server import create_proxy

async def main(kind, command, *args):
    upstream = StdioTransport(command, list(args))
    if kind == "plain":
        return await create_proxy(upstream).run_async(show_banner=False)
    async with Client(upstream) as client:
        await create_proxy(client).run_async(show_banner=False)

asyncio.run(main(*sys.argv[1:]))
"""
QUIET = {"FASTMCP_CHECK_FOR_UPDATES": "off", "FASTMCP_LOG_LEVEL": "ERROR"}

Call = Callable[[], Awaitable[object]]


def fastmcp_python() -> str:
    home = Path(__file__).resolve().parent.parent / ".venv-fastmcp"
    python, uv = str(home / ("Scripts/python.exe" if os.name == "nt" else "bin/python")), [sys.executable, "-m", "uv"]
    if not os.path.exists(python):
        subprocess.run([*uv, "venv", "--quiet", "--python", sys.executable, str(home)], check=True)
    subprocess.run([*uv, "pip", "install", "--quiet", "--python", python, FASTMCP], check=True)
    return python


def upstream(tools: int) -> list[str]:
    return [sys.executable, "-c", UPSTREAM, str(tools)]


def gateway(store: str, tools: int, *options: str) -> list[str]:
    command, *args = upstream(tools)
    config = Path(store).with_name("gateway.yaml")
    connections = {"up": {"kind": "mcp", "command": command, "args": args}}
    proxy = {"import": [{"connection": "up"}]}
    config.write_text(json.dumps({"connections": connections, "proxy": proxy, "workflows": {"work": WORKFLOW}}))
    return [sys.executable, "-m", "waystate", "serve", "--app", str(config), "--store", store, *options]


async def connect(stack: AsyncExitStack, command: list[str], mode: str = "auto") -> Client:
    program = StdioServerParameters(command=command[0], args=command[1:], env=QUIET)
    errors = stack.enter_context(open(os.devnull, "w"))  # noqa: SIM115
    return await stack.enter_async_context(Client(stdio_client(program, errors), mode=mode))


def plainly(client: Client) -> Call:
    async def call() -> object:
        return (await client.call_tool("echo0", ARGUMENTS)).structured_content

    return call


async def submitting(client: Client) -> Call:
    run = (await client.call_tool("workflow.start", {})).structured_content

    async def call() -> object:
        nonlocal run
        answer = await client.call_tool("workflow.submit", run["links"][0]["args"] | {"arguments": ARGUMENTS})
        run = answer.structured_content
        assert run["result"]["status"] == "executed", run
        return run["context"]["lastResult"]

    return call


async def medians(python: str, mode: str) -> dict[str, float]:
    """Microseconds for a call by each way."""
    async with AsyncExitStack() as stack:
        store, other = stack.enter_context(scratch()), stack.enter_context(scratch())
        ways = {
            "direct": plainly(await connect(stack, upstream(1), mode)),
            "gateway": plainly(await connect(stack, gateway(store, 1, "--workflow", "work"), mode)),
            "seven": await submitting(await connect(stack, gateway(other, 1), mode)),
        }
        for kind in ("plain", "tuned"):
            ways[kind] = plainly(await connect(stack, [python, "-c", PROXY, kind, *upstream(1)], mode))
        times: dict[str, list[float]] = {name: [] for name in ways}
        turns, chance = list(ways.items()), random.Random(0)
        for _ in range(WARM_UP + CALLS):
            chance.shuffle(turns)  # What a process does after its answer slows whichever call comes next.
            for name, call in turns:
                began = time.perf_counter()
                result = await call()
                times[name].append(time.perf_counter() - began)
                assert result == ARGUMENTS, (name, result)
    return {name: statistics.median(each[WARM_UP:]) * 1e6 for name, each in times.items()}


async def sizes(tools: int) -> tuple[int, int]:
    """The bytes of the tool list, and of the answer to a call."""
    async with AsyncExitStack() as stack:
        client = await connect(stack, gateway(stack.enter_context(scratch()), tools))
        found = await client.call_tool("gateway.search", {"kind": "capability", "limit": 2 * tools})
        assert len(found.structured_content["items"]) == tools
        run = (await client.call_tool("workflow.start", {})).structured_content["workflow"]
        move = {"workflowId": run["id"], "expectedVersion": 0, "transition": "echo0", "arguments": ARGUMENTS}
        answer = await client.call_tool("workflow.submit", move)
        assert answer.structured_content["context"]["lastResult"] == ARGUMENTS
        listing = (await client.list_tools()).model_dump_json(by_alias=True, exclude_none=True)
        return len(listing), len(answer.content[0].text)


def measure() -> Iterator[Figure]:
    python = fastmcp_python()
    for mode, protocol in (("auto", "2026 protocol"), ("legacy", "2025 protocol")):
        took = asyncio.run(medians(python, mode))
        for way, name, bound in (
            ("plain", "a plain FastMCP proxy", 1),
            ("tuned", "a tuned FastMCP proxy", None),
            ("direct", "a direct call", None),
        ):
            detail = f"{took['gateway']:,.0f} µs against {took[way]:,.0f} µs"
            yield Figure(f"governed call / {name}, {protocol}", took["gateway"] / took[way], "x", bound, detail=detail)
        ratio, detail = took["seven"] / took["plain"], f"{took['seven']:,.0f} µs against {took['plain']:,.0f} µs"
        yield Figure(f"workflow.submit / a plain FastMCP proxy, {protocol}", ratio, "x", detail=detail)
    measured = zip(asyncio.run(sizes(1)), asyncio.run(sizes(1000)), strict=True)
    for (what, most), (one, many) in zip((("tool list", 1), ("a call's answer", 2)), measured, strict=True):
        detail = f"{many:,} and {one:,} bytes"
        yield Figure(f"{what} with 1,000 imported tools / with one", many / one, "x", most, 1, detail)
