"""`waystate console`: serve the web console."""

import secrets
import signal
from ipaddress import ip_address
from typing import Annotated

import typer

from waystate.cli.invocation import Invocation
from waystate.cli.options import Human, Roles, person
from waystate.cli.terminal import Misuse
from waystate.engine.host import Host, on_signal
from waystate.serving.addresses import listen, url_of


def console(
    cli: Invocation,
    port: Annotated[int, typer.Option("--port", metavar="PORT", min=0, max=65535, help="0 picks a free port.")] = 8420,
    bind: Annotated[str, typer.Option("--bind", metavar="ADDRESS", help="The address to listen on.")] = "127.0.0.1",
    host: Annotated[
        list[str] | None, typer.Option("--host", metavar="NAME", help="A host name that browsers use. Repeatable.")
    ] = None,
    people: Annotated[
        str | None,
        typer.Option("--people", metavar="FILE", help="A YAML file of the users, with their tokens and roles."),
    ] = None,
    human: Human = None,
    role: Roles = None,
) -> None:
    """Serve the web console, where people inspect runs and approve what waits for them.

    Without --app the console is read-only, except for runs of the shipped demos.

    The command prints a link with a secret token, which signs you in as an operator. For a team, give --people instead.
    Ctrl-C lets running work finish, and a second Ctrl-C stops at once.
    """
    if people is not None and (human is not None or role):
        raise Misuse("With --people, names and roles come from that file. Leave out --human and --role.")
    import uvicorn

    from waystate.cli.demo_console import DemoConsole
    from waystate.console import Console
    from waystate.console.access import OPERATOR_ROLE
    from waystate.console.people import People, read_people

    secret = secrets.token_urlsafe(24)
    if people is None:
        allowed = People({secret: person(human, sorted({OPERATOR_ROLE, *(role or ())}))}, None)
    else:
        allowed = read_people(people)
    runtime = cli.runtime_or_reader()
    exposed = Misuse(f"Other machines can reach {bind}, so each user must sign in by name. Give --people FILE.")
    listener = cli.held.enter_context(listen(bind, port, exposed if people is None else None))
    hosts = [bind, *(host or ())]
    demos = None if cli.app_option else DemoConsole(cli, allowed, hosts)
    app = demos or Console(runtime, tokens=allowed.tokens, identify=allowed.identify, hosts=hosts)
    name = "127.0.0.1" if ip_address(listener.getsockname()[0]).is_unspecified else bind
    url = url_of(name, listener) + (f"?token={secret}" if people is None else "")
    settings = uvicorn.Config(
        app, lifespan="off", ws="none", log_config=None, access_log=False, timeout_graceful_shutdown=2
    )
    server = uvicorn.Server(settings)

    def stop() -> None:
        server.should_exit = True

    # uvicorn raises the signal again once it has stopped, which must not interrupt running work.
    with on_signal(signal.SIGINT, stop), on_signal(signal.SIGTERM, stop):
        reads = "" if demos is None else f" {demos.reach()}"
        cli.note(f"The console for {Host(runtime).store.name} is open until Ctrl-C.{reads}", "dim")
        cli.answer({"url": url}, url, indent=None)
        server.run([listener])
    for each in (runtime, *(demos.runtimes if demos else ())):
        each.close()
