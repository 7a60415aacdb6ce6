"""How a run is told: as a few lines that end with what can be done next."""

import posixpath
import time
from itertools import takewhile
from typing import Any

from waystate import Failure, Offer, Run
from waystate.cli.invocation import Invocation
from waystate.cli.terminal import STATUS_STYLES, encoded, line
from waystate.views.facts import facts, had_its_effect, met_its_limits, stored_context
from waystate.views.offers import for_people
from waystate.views.remedies import Remedies, remedies
from waystate.views.sentences import span

# How many of a run's waiting children, or of its stale owners, are named.
_PENDING = 10
# How much of a value is shown where there is no screen to fit it to.
_LINE = 300
_WITH_CONTEXT = "with --context JSON for what it would have changed, or it may be done again"


def report(cli: Invocation, run: Run, told: str | None = None) -> int:
    """Print where a run came to rest. Returns the exit code: 1 if it failed or was cancelled.

    `told` is the item of a workspace that was spoken to, whose owner's replies are printed too.
    """
    if cli.json:
        cli.answer(run.to_json())
    else:
        headline(cli, run)
        if told and facts(run).definition.about.get("kind") == "workspace":
            _replies(cli, run, told)
        if run.status == "completed":
            fields(cli, stored_context(run))
        if run.error:
            cli.wrap(f"{run.error.code}: {run.error.message}", "  ", "red")
        next_steps(cli, run)
        if run.error:
            cli.say(f"Look closer: {cli.command('show', run.id)}")
    return int(run.error is not None or run.status == "cancelled")


def headline(cli: Invocation, run: Run) -> None:
    """Which run it is, and where it stands."""
    verb = {"waiting": "is waiting", "running": "is running", "cancelled": "was cancelled"}.get(run.status, run.status)
    text = f"Run {run.id} ({run.workflow}) {verb} in {run.state!r}, at version {run.version}."
    cli.wrap(text, style=STATUS_STYLES.get(run.status))
    if run.goal and run.status == "waiting":
        cli.wrap(run.goal, "Goal: ")
    if facts(run).definition.about.get("kind") in ("team", "workspace"):
        stale = stored_context(run)["stale"]
        for name, reason in list(stale.items())[:_PENDING]:
            cli.wrap(f"{name} is stale. {reason}", "  ", "yellow")
        if len(stale) > _PENDING:
            cli.say(f"  and {len(stale) - _PENDING:,} more", "yellow")


def _replies(cli: Invocation, run: Run, item: str) -> None:
    items = stored_context(run)["items"]
    said = (items.get(item) or items.get(posixpath.normpath(item), {})).get("conversation", [])
    for message in reversed(list(takewhile(lambda each: each["kind"] == "owner", reversed(said)))):
        cli.say(f"{message['sender']}: {message['text']}", "cyan")


def fields(cli: Invocation, values: Any, full: bool = False) -> None:
    """A line for each key, cut to fit unless `full`."""
    for name, value in values.items() if isinstance(values, dict) else [("value", values)]:
        if full:
            cli.wrap(encoded(value, ascii=False), f"  {name}: ")
        else:
            cli.say(line(f"  {name}: {encoded(value, ascii=False)[:_LINE]}", min(cli.width, _LINE)))


def next_steps(cli: Invocation, run: Run) -> None:
    """What can be submitted, which children wait, and the command that moves the run on."""
    if run.transitions:
        cli.say("It can take:")
    for name, offer in run.transitions.items():
        cli.wrap(_offer(offer), f"  {name} ")
    if run.pending:
        cli.say("It waits for these child runs:")
    names = {task.child: task.description or task.name for task in run.tasks} if run.pending else {}
    for child in run.pending[:_PENDING]:
        cli.say(line(f"  {child}  {names.get(child, '')}".rstrip(), cli.width))
    if len(run.pending) > _PENDING:
        cli.say(f"  and {len(run.pending) - _PENDING} more")
    if run.error and run.status == "failed":
        _mending(cli, run, run.error, remedies(cli.details, run))
    elif run.transitions:
        cli.say(f"Next: {cli.command(*_likeliest(run))}")
    elif run.pending:
        cli.say(f"Next: {cli.command('list', '--parent', run.id)}")
    elif run.status == "waiting" and not run.error:
        cli.say(f"It waits for a timer, which a worker fires: {cli.command('worker')}")
    if run.status == "running":
        cli.say(f"If no worker drives it: {cli.command('resume', run.id)}")


def _mending(cli: Invocation, run: Run, error: Failure, taken: Remedies) -> None:
    """The commands that get a failed run past its error, of those that would be taken."""
    retry = cli.command("retry", run.id, *(["--limit", "NAME=N"] if met_its_limits(run) else []))
    if not taken.retry:
        if taken.obstacle:
            cli.say(taken.obstacle)
    elif had_its_effect(error):
        _resolving(cli, run, error, taken, "Next: ")
    elif error.code == "OUTCOME_UNKNOWN":
        cli.say("Next: find out whether its effect happened.")
        _resolving(cli, run, error, taken, "  If it did: ")
        cli.say(f"  If not:    {retry}")
    else:
        cli.say(f"Next: {retry}")
        if taken.resolve:
            cli.say(f"Or give its result yourself: {_resolve(cli, run, error, taken)}")


def _resolving(cli: Invocation, run: Run, error: Failure, taken: Remedies, lead: str) -> None:
    """How to record an effect. The work that had it may be a child's, and is then resolved there."""
    if error.task_id not in taken.resolve and any(task.child and task.status == "failed" for task in run.tasks):
        cli.say(lead + cli.command("list", "--parent", run.id, "--status", "failed"))
        cli.say(" " * len(lead) + "and resolve the task in the child run that has it")
    elif taken.resolve:
        cli.say(lead + _resolve(cli, run, error, taken))
        cli.say(" " * len(lead) + _WITH_CONTEXT)


def _resolve(cli: Invocation, run: Run, error: Failure, taken: Remedies) -> str:
    task = error.task_id if error.task_id and error.task_id in taken.resolve else next(iter(taken.resolve))
    return cli.command("resolve", run.id, task, "OUTPUT")


def _likeliest(run: Run) -> list[str]:
    """The words of the command that moves a run on. What is for a person comes first."""
    human = for_people(run)
    verb = "approve" if human else "submit"
    (name, offer), *others = (human or run.transitions).items()
    if others:
        return [verb, run.id, "TRANSITION"]
    words = [verb, run.id, name] + ["ARGUMENTS"] * bool((offer.schema or {}).get("required"))
    return words + (["--role", offer.role] if offer.role else [])


def _offer(offer: Offer) -> str:
    schema = offer.schema or {}
    required = schema.get("required", ())
    names = [name if name in required else f"[{name}]" for name in schema.get("properties", ())]
    notes = ["for a person"] * (offer.actor == "human") + [f"role {offer.role}"] * (offer.role is not None)
    notes += [f"arguments: {', '.join(names)}"] * bool(names)
    return ("stays put" if offer.target is None else f"-> {offer.target}") + (f" ({'; '.join(notes)})" if notes else "")


def ago(moment: float) -> str:
    """How long ago, or how long from now."""
    gone = time.time() - moment
    return "just now" if 0 <= gone < 1 else f"{span(gone)} ago" if gone > 0 else f"in {span(-gone)}"
