"""The commands that callers use: start, submit, approve and resume."""

import os
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from threading import Event, Thread
from typing import Annotated

import typer

from waystate import Run, Runtime
from waystate.cli.invocation import Invocation
from waystate.cli.options import Bounds, Human, Labels, Roles, RunId, limits, pairs, person, read_json
from waystate.cli.progress import progress
from waystate.cli.runs import report
from waystate.cli.terminal import Misuse, terminate
from waystate.definition.actor import Actor
from waystate.engine.host import Host, on_sigterm
from waystate.values.errors import Refused, WaystateError
from waystate.views.offers import for_people

# How many seconds running work has to finish after SIGTERM.
_GRACE = 30
_JSON = "JSON, @FILE, or - for standard input."
Arguments = Annotated[str | None, typer.Argument(metavar="ARGUMENTS", help=_JSON)]
Agent = Annotated[str | None, typer.Option("--agent", metavar="NAME", help="The agent's name in the journal.")]
Wait = Annotated[bool, typer.Option("--wait/--no-wait", help="Drive the run, or only record this for a worker.")]
Seen = Annotated[
    int | None,
    typer.Option("--expected-version", metavar="N", min=0, help="Refuse unless the run is still at this version."),
]


def start(
    cli: Invocation,
    workflow: Annotated[str, typer.Argument(metavar="WORKFLOW", help="The workflow's name.")],
    input: Annotated[str | None, typer.Argument(metavar="INPUT", help=_JSON)] = None,
    id: Annotated[str | None, typer.Option("--id", metavar="ID", help="The run's id. Makes it safe to repeat.")] = None,
    label: Labels = None,
    limit: Bounds = None,
    agent: Agent = None,
    human: Human = None,
    role: Roles = None,
    wait: Wait = True,
) -> int:
    """Start a run, and drive it until it waits or ends. The caller is an agent, unless --human is given."""
    given, actor, labels = read_json(input), _caller(agent, human, role), pairs("--label", label)
    runtime = cli.runtime(cli.app)
    host = Host(runtime)
    name = host.new_id() if id is None else id
    if workflow not in host.workflows:
        known = ", ".join(host.workflows)
        raise Refused("UNKNOWN_WORKFLOW", f"{cli.app.source} has no workflow {workflow!r}. It has: {known}.")
    bounds = limits(limit, host.definition(workflow).limits)
    return driven(cli, runtime, name, lambda: runtime.start(workflow, given, name, actor, labels, bounds, wait))


def submit(
    cli: Invocation,
    run: RunId,
    transition: Annotated[str, typer.Argument(metavar="TRANSITION", help="The transition's name.")],
    arguments: Arguments = None,
    agent: Agent = None,
    human: Human = None,
    role: Roles = None,
    seen: Seen = None,
    key: Annotated[str | None, typer.Option("--key", metavar="KEY", help="Makes it safe to repeat.")] = None,
    wait: Wait = True,
) -> int:
    """Take a transition, and drive the run on. The caller is an agent, unless --human is given."""
    given, actor, id = read_json(arguments, "argument"), _caller(agent, human, role), cli.run_id(run)
    runtime = cli.runtime(cli.app_for(id))
    told = str(given.get("item")) if transition == "tell" and isinstance(given, dict) else None
    return driven(cli, runtime, id, lambda: runtime.submit(id, transition, given, actor, seen, key, wait), told)


def approve(
    cli: Invocation,
    run: RunId,
    transition: Annotated[
        str | None, typer.Argument(metavar="TRANSITION", help="Needed only if there are several for a person.")
    ] = None,
    arguments: Arguments = None,
    human: Human = None,
    role: Roles = None,
    seen: Seen = None,
    wait: Wait = True,
) -> int:
    """Take a transition as a person: the one who is logged in, unless --human names another."""
    if transition is not None and arguments is None and (transition == "-" or transition.startswith(("{", "@"))):
        transition, arguments = None, transition
    given, actor, id = read_json(arguments, "argument"), person(human, role), cli.run_id(run)
    runtime = cli.runtime(cli.app_for(id))
    if transition is None:
        standing = runtime.get(id)
        names = _for_people(cli, standing)
        if len(names) > 1:
            # The run may move while the person thinks, and the answer is about where it stood.
            names, seen = [_ask(cli, standing, names)], standing.version if seen is None else seen
        transition = names[0]
        cli.say(f"Taking {transition!r} as {actor}.")
    return driven(cli, runtime, id, lambda: runtime.submit(id, transition, given, actor, seen, wait=wait))


def resume(cli: Invocation, run: RunId) -> int:
    """Drive a run on from where it is, after a crash or a fork, or to fire its due timers."""
    id = cli.run_id(run)
    runtime = cli.runtime(cli.app_for(id))
    return driven(cli, runtime, id, lambda: runtime.resume(id))


def driven(cli: Invocation, runtime: Runtime, id: str, call: Callable[[], Run], told: str | None = None) -> int:
    """Make a call that drives a run, with progress, and report how the run then stands."""
    cli.reports_failures = True
    host = Host(runtime)
    try:
        with progress(cli, host), _winding_down(cli, host):
            run = call()
        if host.is_closing and run.status == "running":
            terminate()
    except SystemExit:  # Its own exit code may be 0, which would pass for a run that came to rest.
        raise WaystateError(
            "STEP_FAILED", f"A step called exit(). Carry on with: {cli.command('resume', id)}"
        ) from None
    except KeyboardInterrupt:
        if host.store.row(id) is not None:
            cli.note(f"\nStopped. Carry on with: {cli.command('resume', id)}")
        raise
    return report(cli, run, told)


@contextmanager
def _winding_down(cli: Invocation, host: Host) -> Iterator[None]:
    """On SIGTERM, start nothing new. A second one, or the end of the grace, cuts running work short."""
    over = Event()

    def wait_out_the_grace() -> None:
        with suppress(BrokenPipeError, WaystateError):  # The grace must end, even if nobody reads this.
            cli.note(f"Stopping. Running work has {_GRACE} s to finish.", "dim")
        if not over.wait(_GRACE):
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


def _caller(agent: str | None, human: str | None, roles: list[str] | None) -> Actor:
    if human is not None and agent is not None:
        raise Misuse("Give --agent or --human, not both.")
    return Actor.agent("agent" if agent is None else agent, roles or ()) if human is None else person(human, roles)


def _for_people(cli: Invocation, run: Run) -> list[str]:
    if names := [*for_people(run)]:
        return names
    if run.error is not None and run.error.code == "DEFINITION_CHANGED":
        raise Refused(run.error.code, run.error.message)
    message = f"Run {run.id} is {run.status} in {run.state!r}, with nothing for a person to approve."
    if run.pending:
        message += f" Its children wait, each under its own id: {cli.command('inbox', '--parent', run.id)}"
    elif run.transitions:
        message += f" Name one of: {', '.join(run.transitions)}."
    raise Refused("INVALID_TRANSITION", message, run.transitions)


def _ask(cli: Invocation, run: Run, names: list[str]) -> str:
    choices = ", ".join(names)
    while sys.stdin.isatty() and not cli.json:
        cli.note(f"Run {run.id} is in {run.state!r}. Which transition? ({choices})")
        answer = sys.stdin.readline()
        if answer.strip() in names:
            return answer.strip()
        if not answer:
            break
    raise Misuse(f"Name the transition, one of: {choices}.\n{cli.command('approve', run.id, 'TRANSITION')}")
