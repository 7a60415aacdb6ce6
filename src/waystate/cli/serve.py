"""`waystate serve`: offer workflows and tools to agents over MCP."""

import asyncio
import gc
import sys
from functools import partial
from typing import TYPE_CHECKING, Annotated

import typer

from waystate.cli.invocation import Invocation
from waystate.cli.options import GRACE, Grace, person, read_json
from waystate.cli.terminal import Misuse
from waystate.serving.addresses import host_name

if TYPE_CHECKING:
    from collections.abc import Callable

    from waystate.engine.host import Host
    from waystate.gateway.front import Front
    from waystate.gateway.http import Http

# A client that has closed standard input sends SIGTERM after two seconds, and kills after four.
_DESERTED_GRACE = 1.5


def serve(
    cli: Invocation,
    workflow: Annotated[
        str | None,
        typer.Option("--workflow", metavar="NAME", help="Proxy the tools, and enforce this workflow's rules."),
    ] = None,
    run: Annotated[
        str | None, typer.Option("--run", metavar="ID", help="Continue the run with this id, or start it.")
    ] = None,
    input: Annotated[
        str | None, typer.Option("--input", metavar="JSON", help="The input for new runs. Also @FILE.")
    ] = None,
    only_legal: Annotated[
        bool, typer.Option("--only-legal", help="List only the tools of the current state, and notify of changes.")
    ] = False,
    speaks_for: Annotated[
        str | None,
        typer.Option("--speaks-for", metavar="NAME", help="The client's user, who is asked for approvals there."),
    ] = None,
    role: Annotated[
        list[str] | None, typer.Option("--role", metavar="ROLE", help="A role of the --speaks-for user. Repeatable.")
    ] = None,
    http: Annotated[
        str | None, typer.Option("--http", metavar="[HOST:]PORT", help="Serve streamable HTTP, on loopback by default.")
    ] = None,
    tokens: Annotated[
        str | None, typer.Option("--tokens", metavar="FILE", help="A YAML file of the agents that may call over HTTP.")
    ] = None,
    host: Annotated[
        list[str] | None, typer.Option("--host", metavar="NAME", help="A host name that clients use. Repeatable.")
    ] = None,
    underscores: Annotated[
        bool, typer.Option("--underscores", help="List workflow_start, not workflow.start. Both are accepted.")
    ] = False,
    all_links: Annotated[
        bool, typer.Option("--all-links", help="Link every proxied tool in each response, however many there are.")
    ] = False,
    grace: Grace = GRACE,
) -> None:
    """Offer the app's workflows and tools to agents over MCP. The server is also a worker for runs that are due.

    With --workflow, a client sees the tools under their own names, and each conversation is one run. Without it, a
    client sees seven tools that find, start and move any run.

    Without --http, the server uses standard input and output. SIGHUP reloads the YAML and the tokens. Ctrl-C lets
    running work finish, and a second Ctrl-C stops at once.
    """
    if workflow is None and (only_legal or {run, input, speaks_for} != {None}):
        raise Misuse("--run, --input, --only-legal and --speaks-for are for one workflow. Add --workflow NAME.")
    if workflow is not None and all_links:
        raise Misuse("--all-links cannot be used with --workflow, whose responses have no links.")
    if http is not None and run is not None:
        raise Misuse("Over HTTP a client's address names its run, as /mcp/RUN. Leave out --run.")
    if http is not None and speaks_for is not None:
        raise Misuse("Over HTTP a token says whom a client speaks for. Write speaks_for in the --tokens file.")
    if role and speaks_for is None:
        raise Misuse("--role gives roles to the person that --speaks-for names. Add --speaks-for NAME.")
    if (tokens is not None or host) and http is None:
        raise Misuse("--tokens and --host are for HTTP. Add --http PORT.")
    if host and tokens is None:
        raise Misuse("With --host other machines may connect, so callers need tokens. Add --tokens FILE.")
    # Importing the MCP SDK creates many long-lived objects. Collecting garbage among them slows startup and exit.
    gc.disable()
    from waystate.gateway.server import Gateway
    from waystate.gateway.service import Patience, Service
    from waystate.gateway.stdio import Stdio, take_stdin
    from waystate.gateway.tools import Names
    from waystate.gateway.transparent.server import Settings, Transparent

    gc.freeze()
    gc.enable()
    if http is None:
        cli.reserve_stdout()  # Before the app is imported, since that may print.
    transport = Stdio(take_stdin(), cli.out) if http is None else _http(http, tokens, host or [])
    app, stdout = cli.app, sys.stderr if http is None else cli.out
    cli.print_logs()
    front: Callable[[Host], Front] = partial(Gateway, names=Names(underscores), all_links=all_links)
    if workflow is not None:
        asked = None if speaks_for is None else person(speaks_for, role)
        given, names = read_json(input), Names(underscores)
        settings = Settings(app.workflows, workflow, http is None, run, given, asked, only_legal, names)
        front = partial(Transparent, settings=settings)
    patience = Patience(grace, _DESERTED_GRACE if grace == GRACE else grace)
    service = Service(transport, front, app.source, app.config, stdout, cli.note, patience)
    asyncio.run(service.run(cli.store, app.workflows, app.deps))


def _http(address: str, tokens: str | None, hosts: list[str]) -> "Http":
    from waystate.gateway.agents import Tokens
    from waystate.gateway.http import Http, parse_address

    if (parsed := parse_address(address)) is None:
        raise Misuse(f"--http takes a port, or HOST:PORT, not {address!r}.")
    if wrong := [each for each in hosts if host_name(each) is None]:
        raise Misuse(f"--host takes a name, such as tools.example.com, not {wrong[0]!r}.")
    return Http(*parsed, None if tokens is None else Tokens(tokens), filter(None, map(host_name, hosts)))
