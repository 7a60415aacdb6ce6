"""`waystate start`, `submit` and `resume`, and what other commands share with them to execute a run."""

import os
import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from threading import Event, Thread
from typing import Annotated

import typer

from waystate import Run, Runtime
from waystate.cli.invocation import Invocation
from waystate.cli.options import GRACE, Bounds, Human, Labels, Roles, RunId, limits, pairs, person, read_json
from waystate.cli.progress import progress
from waystate.cli.runs import report, report_answer
from waystate.cli.terminal import Misuse, terminate
from waystate.definition.actor import Actor
from waystate.definition.compiled import Definition
from waystate.definition.question import QUESTION
from waystate.engine.host import Host, on_sigterm
from waystate.values.errors import Refused, WaystateError

_JSON = "JSON, @FILE, or - for standard input."
Arguments = Annotated[str | None, typer.Argument(metavar="ARGUMENTS", help=_JSON)]
Agent = Annotated[str | None, typer.Option("--agent", metavar="NAME", help="The agent's name in the journal.")]
Key = Annotated[str | None, typer.Option("--key", metavar="KEY", help="An idempotency key: a repeat does nothing.")]
Wait = Annotated[bool, typer.Option("--wait/--no-wait", help="Execute the run here, or leave that to a worker.")]
Seen = Annotated[
    int | None,
    typer.Option("--expected-version", metavar="N", min=0, help="Refuse unless the run is still at this version."),
]


def start(
    cli: Invocation,
    workflow: Annotated[str, typer.Argument(metavar="WORKFLOW", help="The workflow's name.")],
    input: Annotated[str | None, typer.Argument(metavar="INPUT", help=_JSON)] = None,
    id: Annotated[
        str | None, typer.Option("--id", metavar="ID", help="The run's id. With one, the command is safe to repeat.")
    ] = None,
    label: Labels = None,
    limit: Bounds = None,
    agent: Agent = None,
    human: Human = None,
    role: Roles = None,
    wait: Wait = True,
) -> int:
    """Start a run, and execute it until it waits or ends. The caller is an agent, unless --human is given."""
    given, actor, labels = read_json(input), caller(agent, human, role), pairs("--label", label)
    runtime = cli.runtime(cli.app)
    host = Host(runtime)
    name = host.new_id() if id is None else id
    bounds = limits(limit, definition_of(cli, host, workflow).limits)
    return execute(cli, runtime, name, lambda: runtime.start(workflow, given, name, actor, labels, bounds, wait))


def submit(
    cli: Invocation,
    run: RunId,
    transition: Annotated[str, typer.Argument(metavar="TRANSITION", help="The transition's name.")],
    arguments: Arguments = None,
    agent: Agent = None,
    human: Human = None,
    role: Roles = None,
    seen: Seen = None,
    key: Key = None,
    wait: Wait = True,
) -> int:
    """Take a transition, and continue the run until it waits or ends.

    The caller is an agent, unless --human is given.
    """
    given, actor, id = read_json(arguments, "argument"), caller(agent, human, role), cli.run_id(run)
    runtime = runtime_to_move(cli, id)
    drives = wait and has_code(runtime)
    told = str(given.get("item")) if transition == "tell" and isinstance(given, dict) else None
    return execute(cli, runtime, id, lambda: runtime.submit(id, transition, given, actor, seen, key, drives), told)


def resume(cli: Invocation, run: RunId) -> int:
    """Continue a run until it waits or ends: after a crash or a fork, or to fire its due timers."""
    id = cli.run_id(run)
    runtime = cli.runtime(cli.app_for(id))
    return execute(cli, runtime, id, lambda: runtime.resume(id))


def definition_of(cli: Invocation, host: Host, workflow: str) -> Definition:
    """The app's workflow of that name."""
    if workflow not in host.workflows:
        known = ", ".join(host.workflows)
        raise Refused("UNKNOWN_WORKFLOW", f"{cli.app.source} has no workflow {workflow!r}. It has: {known}.")
    return host.definition(workflow)


def runtime_to_move(cli: Invocation, id: str) -> Runtime:
    """A runtime that can take the run's transitions.

    A question can be answered without the app. With the app, the step that asked also continues.
    """
    row = cli.host.store.row(id)
    return cli.runtime(cli.known_app(id) if row and row.workflow == QUESTION else cli.app_for(id))


def has_code(runtime: Runtime) -> bool:
    """Whether the runtime has any workflows loaded."""
    return bool(Host(runtime).workflows)


def execute(cli: Invocation, runtime: Runtime, id: str, call: Callable[[], Run], told: str | None = None) -> int:
    """Call `call`, which executes a run, while showing progress. Print the result, and return the exit code."""
    cli.reports_failures = True
    host = Host(runtime)
    try:
        with progress(cli, host), _winding_down(cli, host):
            run = call()
        row = host.store.row(id) if run.workflow == QUESTION and run.status == "completed" else None
        asker = runtime.get(row.root) if row else None
        if host.is_closing and (asker or run).status == "running":
            terminate()
    except SystemExit:  # The step's exit code may be 0, which would look like success.
        raise WaystateError(
            "STEP_FAILED", f"A step called exit(). Continue the run with: {cli.command('resume', id)}"
        ) from None
    except KeyboardInterrupt:
        if host.store.row(id) is not None:
            cli.note(f"\nStopped. Continue the run with: {cli.command('resume', id)}")
        raise
    return report(cli, run, told) if asker is None else report_answer(cli, run, asker)


@contextmanager
def _winding_down(cli: Invocation, host: Host) -> Iterator[None]:
    """On SIGTERM, start no new work. A second SIGTERM, or the end of the grace period, interrupts running work."""
    over = Event()

    def wait_out_the_grace() -> None:
        with suppress(BrokenPipeError, WaystateError):  # The grace must end, even if nobody reads this.
            cli.note(f"Stopping. Running work has {GRACE} s to finish.", "dim")
        if not over.wait(GRACE):
            os.kill(os.getpid(), signal.SIGTERM)

    def signalled() -> None:
        if host.is_closing:
            terminate()
        host.stop_starting()
        Thread(target=wait_out_the_grace, name="waystate grace").start()

    with on_sigterm(signalled):
        try:
            yield
        finally:
            over.set()


def caller(agent: str | None, human: str | None, roles: list[str] | None) -> Actor:
    """The actor that --agent, --human and --role describe."""
    if human is not None and agent is not None:
        raise Misuse("Give --agent or --human, not both.")
    return Actor.agent("agent" if agent is None else agent, roles or ()) if human is None else person(human, roles)
