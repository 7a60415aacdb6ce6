"""`waystate send`: queue a message for a run."""

from typing import Annotated

import typer

from waystate.cli.act import Agent, Arguments, Key, caller, definition_of
from waystate.cli.invocation import Invocation
from waystate.cli.options import Human, Roles, RunId, read_json
from waystate.cli.runs import how_to_go_on
from waystate.cli.terminal import Misuse
from waystate.engine.host import Host
from waystate.views.waits import prospect


def send(
    cli: Invocation,
    run: RunId,
    name: Annotated[str, typer.Argument(metavar="NAME", help="A transition's name, or one that a step receives.")],
    arguments: Arguments = None,
    agent: Agent = None,
    human: Human = None,
    role: Roles = None,
    key: Key = None,
    workflow: Annotated[
        str | None,
        typer.Option("--workflow", metavar="NAME", help="Start the run if there is none. RUN is then its whole id."),
    ] = None,
    input: Annotated[
        str | None,
        typer.Option("--input", metavar="JSON", help="The input of the run that --workflow starts. Also @FILE or -."),
    ] = None,
) -> None:
    """Queue a message for a run, which takes it when it can. The sender is an agent, unless --human is given.

    This only stores the message. A worker, or `waystate resume`, then continues the run. --app is needed only with
    --workflow.
    """
    if input is not None and workflow is None:
        raise Misuse("--input is for the run that --workflow starts. Give the message's data as ARGUMENTS.")
    given, opening, actor = read_json(arguments, "argument"), read_json(input), caller(agent, human, role)
    id = cli.run_id(run) if workflow is None else run
    host = Host(cli.runtime(cli.app)) if cli.app_option or workflow is not None else cli.host
    if workflow is not None:
        definition_of(cli, host, workflow)
    is_new = host.store.row(id) is None
    is_repeat = key is not None and not is_new and host.store.has_key(id, key)
    after = host.runtime.send(id, name, given, actor, key, workflow, opening)
    cli.answer(after.to_json())
    if is_repeat:
        cli.wrap(f"Run {id} has already had the key {key!r}, so nothing was stored.")
        return
    if is_new:
        cli.wrap(f"Started run {id} ({after.workflow}).")
    others = f", which has {len(after.messages):,} waiting" if len(after.messages) > 1 else ""
    cli.wrap(f"Stored the message {name!r} for run {id}{others}.", style="green")
    words, is_ready = prospect(after, name)
    cli.wrap(words)
    if is_ready or after.status == "running":
        how_to_go_on(cli, after)
