"""The command that offers workflows and tools to agents over MCP."""

import asyncio
import gc
import sys
from typing import TYPE_CHECKING, Annotated

import typer

from waystate.cli.invocation import Invocation
from waystate.cli.options import Grace
from waystate.cli.terminal import Misuse
from waystate.serving.addresses import host_name

if TYPE_CHECKING:
    from waystate.gateway.http import Http


def serve(
    cli: Invocation,
    http: Annotated[
        str | None, typer.Option("--http", metavar="[HOST:]PORT", help="Serve streamable HTTP, on loopback by default.")
    ] = None,
    tokens: Annotated[
        str | None, typer.Option("--tokens", metavar="FILE", help="The agents that may call over HTTP.")
    ] = None,
    host: Annotated[
        list[str] | None, typer.Option("--host", metavar="NAME", help="A name that clients reach it by. Repeatable.")
    ] = None,
    underscores: Annotated[
        bool, typer.Option("--underscores", help="List workflow_start, not workflow.start. Both are accepted.")
    ] = False,
    all_links: Annotated[
        bool, typer.Option("--all-links", help="Link every proxied tool in each answer, however many there are.")
    ] = False,
    grace: Grace = 30,
) -> None:
    """Offer the app's workflows and tools to agents over MCP, and drive every run that is due.

    Without --http, it speaks on standard input and output. SIGHUP reloads YAML and tokens. Ctrl-C lets running work
    finish, and a second one stops at once.
    """
    if (tokens is not None or host) and http is None:
        raise Misuse("--tokens and --host are for HTTP. Add --http PORT.")
    if host and tokens is None:
        raise Misuse("Other machines may reach it by that name, so callers need tokens. Add --tokens FILE.")
    # The SDK makes a great many objects that live for ever. Looking among them for garbage slows the start and the end.
    gc.disable()
    from waystate.gateway.service import Service
    from waystate.gateway.stdio import Stdio, take_stdin
    from waystate.gateway.tools import Names

    gc.freeze()
    gc.enable()
    if http is None:
        cli.reserve_stdout()  # Before the app is imported, since that may print.
    transport = Stdio(take_stdin(), cli.out) if http is None else _http(http, tokens, host or [])
    app, stdout = cli.app, sys.stderr if http is None else cli.out
    cli.print_logs()
    service = Service(transport, Names(underscores), app.source, app.config, stdout, cli.note, grace, all_links)
    asyncio.run(service.run(cli.store, app.workflows, app.deps))


def _http(address: str, tokens: str | None, hosts: list[str]) -> "Http":
    from waystate.gateway.agents import Tokens
    from waystate.gateway.http import Http, parse_address

    if (parsed := parse_address(address)) is None:
        raise Misuse(f"--http takes a port, or HOST:PORT, not {address!r}.")
    if wrong := [each for each in hosts if host_name(each) is None]:
        raise Misuse(f"--host takes a name, such as tools.example.com, not {wrong[0]!r}.")
    return Http(*parsed, None if tokens is None else Tokens(tokens), filter(None, map(host_name, hosts)))
