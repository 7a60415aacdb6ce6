"""`waystate console`: serve the web pages for people."""

import secrets
import signal
import socket
from ipaddress import ip_address
from threading import current_thread, main_thread
from typing import Annotated

import typer

from waystate.cli.invocation import Invocation
from waystate.cli.options import Human, Roles, person
from waystate.cli.terminal import Misuse
from waystate.values.errors import WaystateError


def console(
    cli: Invocation,
    port: Annotated[int, typer.Option("--port", metavar="PORT", min=0, max=65535, help="0 takes a free one.")] = 8420,
    bind: Annotated[str, typer.Option("--bind", metavar="ADDRESS", help="Listen here.")] = "127.0.0.1",
    host: Annotated[
        list[str] | None, typer.Option("--host", metavar="NAME", help="A name that browsers reach it by. Repeatable.")
    ] = None,
    people: Annotated[
        str | None, typer.Option("--people", metavar="FILE", help="Who may enter, and their roles.")
    ] = None,
    human: Human = None,
    role: Roles = None,
) -> None:
    """Serve pages that show runs and take decisions. With --app it can act; without, it only reads.

    It prints a link with a secret, by which you enter as an operator. For a team, give --people instead. Ctrl-C lets
    running work finish, and a second one stops at once.
    """
    if people is not None and (human is not None or role):
        raise Misuse("With --people, names and roles come from that file. Leave out --human and --role.")
    import uvicorn

    from waystate.console import Console
    from waystate.console.access import OPERATOR
    from waystate.console.people import People, read_people

    secret = secrets.token_urlsafe(24)
    if people is None:
        allowed = People({secret: person(human, sorted({OPERATOR, *(role or ())}))}, None)
    else:
        allowed = read_people(people)
    runtime = cli.runtime(cli.app) if cli.app_option else cli.reader
    listener = cli.held.enter_context(_listen(bind, port, anywhere=people is not None))
    app = Console(runtime, tokens=allowed.tokens, identify=allowed.identify, hosts=[bind, *(host or ())])
    name = "127.0.0.1" if ip_address(listener.getsockname()[0]).is_unspecified else f"[{bind}]" if ":" in bind else bind
    url = f"http://{name}:{listener.getsockname()[1]}/" + (f"?token={secret}" if people is None else "")
    settings = uvicorn.Config(
        app, lifespan="off", ws="none", log_config=None, access_log=False, timeout_graceful_shutdown=2
    )
    server = uvicorn.Server(settings)

    def stop(number: int, frame: object) -> None:
        server.should_exit = True

    # uvicorn raises the signal again once it has stopped, which must not cut the work short.
    numbers = (signal.SIGINT, signal.SIGTERM) if current_thread() is main_thread() else ()
    before = {number: signal.signal(number, stop) for number in numbers}
    reads = "" if cli.app_option else " It only reads; with --app it can act too."
    cli.note(f"The console for {runtime._engine.store.name} is open until Ctrl-C.{reads}", "dim")
    cli.answer({"url": url}, url, indent=None)
    try:
        server.run([listener])
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
    runtime.close()


def _listen(address: str, port: int, anywhere: bool) -> socket.socket:
    try:
        found = socket.getaddrinfo(address, port, type=socket.SOCK_STREAM)
        family, *_, place = min(found, key=lambda each: each[0] != socket.AF_INET)
        if not anywhere and not ip_address(place[0]).is_loopback:
            raise Misuse(f"Other machines can reach {address}, so people need names. Give --people FILE.")
        listener = socket.create_server(place, family=family)
    except (OSError, UnicodeError) as error:
        reason = str(getattr(error, "strerror", error)).partition(" (")[0]
        message = f"{address!r}, port {port}, cannot be served: {reason}. Give another, or --port 0 for a free one."
        raise WaystateError("ADDRESS_UNAVAILABLE", message) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
