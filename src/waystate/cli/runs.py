"""How a run is told: as JSON, and as a few lines that end with what can be done next."""

import posixpath
import time
from dataclasses import asdict
from itertools import takewhile
from typing import Any

from waystate.cli.invocation import Invocation
from waystate.cli.terminal import STATUS_STYLES, encoded, line
from waystate.machine.run import Failure, Offer, Run, Task, had_its_effect, met_its_limits
from waystate.views.sentences import span

# How many of a run's waiting children, or of its stale owners, are named.
_PENDING = 10
# How much of a value is shown where there is no screen to fit it to.
_LINE = 300
_WITH_CONTEXT = "with --context JSON for what it would have changed, or it may be done again"


def run_json(run: Run) -> dict[str, Any]:
    """What `--json` prints for a run."""
    plain = ("id", "workflow", "state", "status", "version", "seq", "goal", "spent", "labels", "parent", "pending")
    return {name: getattr(run, name) for name in plain} | {
        "created": run.created.isoformat(),
        "updated": run.updated.isoformat(),
        "limits": asdict(run.limits),
        "error": _failure_json(run.error),
        "transitions": {name: asdict(offer) for name, offer in run.transitions.items()},
        "tasks": [_task_json(task) for task in run.tasks],
        "context": run._context,
        "memory": run._memory,
    }


def _task_json(task: Task) -> dict[str, Any]:
    plain = ("id", "name", "description", "status", "after", "attempts", "child", "parent", "optional")
    return {name: getattr(task, name) for name in plain} | {
        "began": task.began and task.began.isoformat(),
        "ended": task.ended and task.ended.isoformat(),
        "inputs": task._stored[0],
        "output": task._stored[1],
        "error": _failure_json(task.error),
    }


def _failure_json(failure: Failure | None) -> dict[str, Any] | None:
    return None if failure is None else asdict(failure)


def report(cli: Invocation, run: Run, told: str | None = None) -> int:
    """Print where a run came to rest. Returns the exit code: 1 if it failed or was cancelled.

    `told` is the item of a workspace that was spoken to, whose owner's replies are printed too.
    """
    if cli.json:
        cli.answer(run_json(run))
    else:
        headline(cli, run)
        if told and run._facts.definition.about.get("kind") == "workspace":
            _replies(cli, run, told)
        if run.status == "completed":
            fields(cli, run._context)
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
    if run._facts.definition.about.get("kind") in ("team", "workspace"):
        stale = run._context["stale"]
        for name, reason in list(stale.items())[:_PENDING]:
            cli.wrap(f"{name} is stale. {reason}", "  ", "yellow")
        if len(stale) > _PENDING:
            cli.say(f"  and {len(stale) - _PENDING:,} more", "yellow")


def _replies(cli: Invocation, run: Run, item: str) -> None:
    items = run._context["items"]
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
    if run.status == "failed" and run.error and run.error.task_id and had_its_effect(run.error):
        cli.say(f"Next: {cli.command('resolve', run.id, run.error.task_id, 'OUTPUT')}")
        cli.say(f"      {_WITH_CONTEXT}")
    elif run.error and run.error.code == "OUTCOME_UNKNOWN" and run.error.task_id:
        cli.say("Next: find out whether its effect happened.")
        cli.say(f"  If it did: {cli.command('resolve', run.id, run.error.task_id, 'OUTPUT')}")
        cli.say(f"             {_WITH_CONTEXT}")
        cli.say(f"  If not:    {cli.command('retry', run.id)}")
    elif run.status == "failed":
        limit = ["--limit", "NAME=N"] if met_its_limits(run) else []
        cli.say(f"Next: {cli.command('retry', run.id, *limit)}")
    elif run.transitions:
        cli.say(f"Next: {cli.command(*_likeliest(run))}")
    elif run.pending:
        cli.say(f"Next: {cli.command('list', '--parent', run.id)}")
    elif run.status == "waiting" and not run.error:
        cli.say(f"It waits for a timer, which a worker fires: {cli.command('worker')}")
    if run.status == "running":
        cli.say(f"If no worker drives it: {cli.command('resume', run.id)}")


def _likeliest(run: Run) -> list[str]:
    """The words of the command that moves a run on. What is for a person comes first."""
    for_people = {name: offer for name, offer in run.transitions.items() if offer.actor == "human"}
    verb = "approve" if for_people else "submit"
    (name, offer), *others = (for_people or run.transitions).items()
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
