"""The command that offers workflows and tools to agents over MCP."""

import asyncio
import sys
from typing import TYPE_CHECKING, Annotated

import typer

from waystate.cli.invocation import Invocation
from waystate.cli.terminal import Misuse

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
    underscores: Annotated[
        bool, typer.Option("--underscores", help="List workflow_start, not workflow.start. Both are accepted.")
    ] = False,
    grace: Annotated[
        float, typer.Option("--grace", metavar="SECONDS", min=0, max=86400, help="How long a stop waits for work.")
    ] = 30,
) -> None:
    """Offer the app's workflows and tools to agents over MCP, and drive every run that is due.

    Without --http, it speaks on standard input and output. SIGHUP reloads YAML and tokens. Ctrl-C lets running work
    finish, and a second one stops at once.
    """
    if tokens is not None and http is None:
        raise Misuse("Tokens are for HTTP. Add --http PORT.")
    from waystate.gateway.service import Service
    from waystate.gateway.stdio import Stdio, take_stdin
    from waystate.gateway.tools import Names

    if http is None:
        cli.reserve_stdout()  # Before the app is imported, since that may print.
    transport = Stdio(take_stdin(), cli.out) if http is None else _http(http, tokens)
    app, stdout = cli.app, sys.stderr if http is None else cli.out
    cli.print_logs()
    service = Service(transport, Names(underscores), app.source, app.config, stdout, cli.note, grace)
    asyncio.run(service.run(cli.store, app.workflows, app.deps))


def _http(address: str, tokens: str | None) -> "Http":
    from waystate.gateway.agents import Tokens
    from waystate.gateway.http import Http, parse_address

    if (parsed := parse_address(address)) is None:
        raise Misuse(f"--http takes a port, or HOST:PORT, not {address!r}.")
    return Http(*parsed, None if tokens is None else Tokens(tokens))
