"""`waystate worker`: execute runs as they become due, and shut down without losing work."""

import signal
from contextlib import suppress
from queue import Empty, SimpleQueue
from threading import Thread
from typing import Annotated, Any

import typer

from waystate.cli.invocation import Invocation
from waystate.cli.options import GRACE, Grace
from waystate.engine.host import Host, on_signal
from waystate.views.commits import Commit, on_commit

_MOVES = frozenset({"transition", "completed", "failed", "cancelled", "reported"})


def worker(
    cli: Invocation,
    until_idle: Annotated[bool, typer.Option("--until-idle", help="Stop when no run is due.")] = False,
    dispatch: Annotated[
        str | None, typer.Option("--dispatch", metavar="URL", help="Take runs from temporal://HOST:PORT/QUEUE.")
    ] = None,
    grace: Grace = GRACE,
    concurrency: Annotated[
        int, typer.Option("--concurrency", metavar="N", min=1, max=10**9, help="The most runs to execute at once.")
    ] = 10_000,
) -> None:
    """Execute runs and fire timers as they become due. Prints a line each time that a run waits or ends.

    SIGTERM or Ctrl-C lets running work finish, and leaves the rest to other workers. A second signal stops at once.
    """
    runtime = cli.runtime(cli.app, dispatch)
    host = Host(runtime)
    # A run that now waits or has ended, the worker's error, "stop" or "done". SimpleQueue is safe in a signal handler.
    news: SimpleQueue[dict[str, Any] | BaseException | str] = SimpleQueue()
    stopping = False

    def heard(run: Commit) -> None:
        if run.status != "running" and any(entry.kind in _MOVES for entry in run.entries):
            news.put({name: getattr(run, name) for name in ("id", "workflow", "state", "status", "version")})

    def signalled() -> None:
        nonlocal stopping
        if stopping:
            raise KeyboardInterrupt
        stopping = True
        news.put("stop")

    def work() -> None:
        try:
            host.worker(grace, concurrency).run(until_idle)
            news.put("done")
        except BaseException as error:
            news.put(error)

    def tell(run: dict[str, Any]) -> None:
        cli.answer(run, f"{run['id']}  {run['workflow']}  {run['status']} in {run['state']!r}", indent=None)

    on_commit(host, heard)
    for number in (signal.SIGINT, signal.SIGTERM):
        cli.held.enter_context(on_signal(number, signalled))
    store = host.store
    absent = "" if store.exists() else ", which does not exist yet"
    source = f", from {dispatch}" if dispatch else ""
    cli.note(f"Working on {', '.join(host.workflows)} in {store.name}{absent}{source}.", "dim")
    Thread(target=work, name="waystate worker", daemon=True).start()
    while isinstance(item := _next(news), dict):
        tell(item)
    if isinstance(item, BaseException):
        raise item
    if item == "stop":
        cli.note(f"Stopping. Running work has {grace:g} s to finish.", "dim")
    runtime.close(grace)
    while not news.empty():
        if isinstance(item := news.get(), dict):
            tell(item)


def _next(news: SimpleQueue[Any]) -> Any:
    while True:
        with suppress(Empty):  # On Windows a signal is only handled between waits.
            return news.get(timeout=1)
