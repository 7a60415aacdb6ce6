"""Printing a run's status in a few lines, followed by the commands that can come next."""

import posixpath
import time
from itertools import islice, takewhile
from typing import Any

from waystate import Offer, Run, Task
from waystate.cli.invocation import Invocation
from waystate.cli.questions import answering, gist, how_to_answer
from waystate.cli.recovery import suggest_recovery
from waystate.cli.terminal import STATUS_STYLES, encoded, line
from waystate.views.facts import facts, stored_context
from waystate.views.offers import for_people
from waystate.views.questions import question_of, questions_below
from waystate.views.remedies import remedies
from waystate.views.sentences import count, span
from waystate.views.waits import message_name, prospect, waits

# How many of a run's waiting children, or of its stale owners, are named.
_PENDING = 10
# How much of a value is shown where there is no screen to fit it to.
_LINE = 300


def report(cli: Invocation, run: Run, told: str | None = None) -> int:
    """Print a run that is now waiting or finished. Returns the exit code: 1 if it failed or was cancelled.

    `told` is the workspace item that a `tell` addressed. The replies of its owner are printed too.
    """
    cli.answer(run.to_json())
    return _standing(cli, run, told)


def report_answer(cli: Invocation, question: Run, root: Run) -> int:
    """Print how a question ended, and the status of the root run that asked. Returns the root run's exit code."""
    cli.answer(question.to_json())
    ending = "timed out" if question.state == "timed_out" else f"was {question.state}"
    cli.say(f"The question {question.id} {ending}.")
    for permit in cli.details.get(question.parent).permits if question.parent else ():
        if permit.question == question.id:
            cli.wrap(f"The caller gets this answer when it asks again for the call {permit.call_id!r}.")
    if root.status == "running" and root.error is None:
        cli.say(f"The answer is stored, and run {root.id} has not continued yet.")
        how_to_go_on(cli, root)
        return 0
    return _standing(cli, root)


def how_to_go_on(cli: Invocation, run: Run) -> None:
    """Print how to continue a run that has work to do."""
    resume = cli.command(*([] if cli.app_option else ["--app", "APP"]), "resume", run.id)
    is_fork = (detail := cli.details.find(run.id)) is not None and detail.parked
    cli.say(f"Workers skip a fork until you run: {resume}" if is_fork else f"A worker will continue it, or: {resume}")


def _standing(cli: Invocation, run: Run, told: str | None = None) -> int:
    if not cli.json:
        headline(cli, run)
        if told and _kind(run) == "workspace":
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
    """Print a run's id, status and state, with its goal and any stale owners."""
    verb = {"waiting": "is waiting", "running": "is running", "cancelled": "was cancelled"}.get(run.status, run.status)
    text = f"Run {run.id} ({run.workflow}) {verb} in {run.state!r}, at version {run.version}."
    cli.wrap(text, style=STATUS_STYLES.get(run.status))
    if run.goal and run.status == "waiting" and not question_of(run):
        cli.wrap(run.goal, "Goal: ")
    if _kind(run) in ("team", "workspace"):
        stale = stored_context(run)["stale"]
        for name, reason in list(stale.items())[:_PENDING]:
            cli.wrap(f"{name} is stale. {reason}", "  ", "yellow")
        if len(stale) > _PENDING:
            cli.say(f"  and {len(stale) - _PENDING:,} more", "yellow")


def _kind(run: Run) -> str | None:
    """The builder that made the run's workflow, if it is "team" or "workspace"."""
    return facts(run).definition.about.get("kind")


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
    """What can be submitted, what the run waits for, and the command that moves it on."""
    if question_of(run) and run.transitions:
        cli.say("\n".join(how_to_answer(cli, run)))
        return
    if run.transitions:
        cli.say("It can take:")
    for name, offer in run.transitions.items():
        cli.wrap(_offer(offer), f"  {name} ")
    questions = [each.run for each in islice(questions_below(cli.details, run), _PENDING + 1)]
    _awaited(cli, run, questions)
    receives = [task for task in waits(run) if task.kind == "receive"]
    if run.error and run.status == "failed":
        suggest_recovery(cli, run, run.error, remedies(cli.details, run))
    elif run.status == "waiting" and any(prospect(run, name).is_ready for name in {m.name for m in run.messages}):
        cli.say(f"It has {count(len(run.messages), 'message')} waiting, and can take one now.")
        how_to_go_on(cli, run)
    elif questions:
        cli.say(f"Next: {answering(cli, questions[0])}")
    elif receives and run.status == "waiting":
        cli.say(f"Next: {cli.command('send', run.id, message_name(receives[0]), 'ARGUMENTS')}")
    elif run.transitions:
        cli.say(f"Next: {cli.command(*_likeliest(run))}")
    elif run.pending:
        cli.say(f"Next: {cli.command('list', '--parent', run.id)}")
    elif run.status == "waiting" and not run.error:
        waking = "A worker wakes it" if waits(run) else "It waits for a timer, which a worker fires"
        cli.say(f"{waking}: {cli.command('worker')}")
    if run.status == "running":
        cli.say(f"If no worker is running: {cli.command('resume', run.id)}")


def _awaited(cli: Invocation, run: Run, questions: list[Run]) -> None:
    """Print the questions, other child runs, messages and sleeps that a run waits for."""
    if questions:
        cli.say("It waits for a person to answer:")
    for question in questions[:_PENDING]:
        cli.say(line(f"  {question.id}  {gist(question)}", min(cli.width, _LINE)))
    if len(questions) > _PENDING:
        cli.say(f"  and more: {cli.command('inbox')}")
    tasks = {task.child: task for task in run.tasks} if run.pending else {}
    asked = {id for id, task in tasks.items() if task.kind == "question"}
    asked |= {permit.question for permit in cli.details.get(run.id).permits} if questions else set()
    children = [id for id in run.pending if not (questions and id in asked)]
    if children:
        cli.say("It waits for these child runs:")
    for child in children[:_PENDING]:
        name = tasks[child].description or tasks[child].name if child in tasks else ""
        cli.say(line(f"  {child}  {name}".rstrip(), cli.width))
    if len(children) > _PENDING:
        cli.say(f"  and {len(children) - _PENDING} more")
    others = [task for task in waits(run) if task.kind != "question"]
    for task in others[:_PENDING]:
        what = "It sleeps" if task.kind == "sleep" else f"It waits for the message {message_name(task)!r}"
        cli.wrap(f"{what}{until(task)}.")
    if len(others) > _PENDING:
        cli.say(f"It has {count(len(others) - _PENDING, 'more wait')}.")


def until(task: Task) -> str:
    """When a sleep or a receive ends, as the end of a sentence."""
    if task.until is None:
        return ""
    return f" until {task.until.astimezone():%Y-%m-%d %H:%M:%S} ({ago(task.until.timestamp())})"


def _likeliest(run: Run) -> list[str]:
    """The arguments of the command that most likely comes next.

    Transitions for a person are preferred, except in a workspace.
    """
    human = {} if _kind(run) == "workspace" else for_people(run)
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
    """A time relative to now, such as "5 s ago" or "in 2 h"."""
    gone = time.time() - moment
    return "just now" if 0 <= gone < 1 else f"{span(gone)} ago" if gone > 0 else f"in {span(-gone)}"
