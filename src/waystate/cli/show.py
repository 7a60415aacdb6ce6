"""`waystate show`: one run in full."""

import time
from collections import Counter, defaultdict
from typing import Annotated

import typer

from waystate import Run, Task
from waystate.cli.invocation import Invocation
from waystate.cli.options import At, RunId
from waystate.cli.questions import put
from waystate.cli.runs import ago, fields, headline, next_steps, until
from waystate.cli.terminal import STATUS_STYLES, columns, encoded, json_line, line
from waystate.cli.tools import call_text, permits
from waystate.definition.actor import actor_from
from waystate.engine.host import Host
from waystate.machine.state import ENDED_STATUSES
from waystate.values.strict import Json
from waystate.views.as_json import detail_json
from waystate.views.detail import Reader
from waystate.views.facts import stored_context, stored_memory, stored_values
from waystate.views.questions import question_of
from waystate.views.refusals import reason_of, status_of
from waystate.views.results import results_of
from waystate.views.sentences import span
from waystate.views.waits import message_name, prospect

# The most tasks that are shown without --full. Those that need attention are chosen first.
_TASKS = 40
_ATTENTION = ("failed", "waiting", "running")
# How much is shown of a call's arguments, of its result, and of a message.
_VALUE = 100


def show(
    cli: Invocation,
    run: RunId,
    at: At = None,
    full: Annotated[
        bool, typer.Option("--full", help="Do not shorten values, and show every task and traceback.")
    ] = False,
) -> None:
    """Show a run: its state, context, tasks, calls, permits, messages, timers, cost, error and transitions.

    With --app, it also warns if that code could not continue the run.
    """
    id = cli.run_id(run)
    detail = (Reader(Host(cli.runtime(cli.app))) if cli.app_option else cli.details).get(id, at)
    view, timers = detail.run, detail.timers
    if cli.json:
        cli.answer(detail_json(detail))
        return
    headline(cli, view)
    cli.say(f"Started {view.created.astimezone():%Y-%m-%d %H:%M:%S}; last changed {ago(view.updated.timestamp())}.")
    if view.parent:
        cli.say(f"Parent: {view.parent}")
    if view.labels:
        cli.wrap(", ".join(f"{name}={value}" for name, value in view.labels.items()), "Labels: ")
    if view.spent or view.limits.cost is not None:
        cli.say(f"Spent: {view.spent:.10g}" + ("" if view.limits.cost is None else f" of {view.limits.cost:.10g}"))
    if question := question_of(view):
        cli.say()
        put(cli, view, question, full)
    for heading, values in (("Context", {} if question else stored_context(view)), ("Memory", {**stored_memory(view)})):
        if values:
            cli.say(f"\n{heading}", "bold")
            fields(cli, values, full)
    _tasks(cli, view, full)
    permits(cli, detail, full)
    _messages(cli, view, full)
    if timers:
        cli.say("\nTimers", "bold")
    for timer in timers[: None if full else _TASKS]:
        cli.wrap(f"{timer.name}: due {ago(timer.due)}", "  ")
    if not full:
        cli.say_omitted(len(timers) - _TASKS)
    _error(cli, view)
    if view.status not in ENDED_STATUSES:
        cli.say()
        next_steps(cli, view)


def _tasks(cli: Invocation, run: Run, full: bool) -> None:
    if not (tasks := run.tasks):
        return
    tally = ", ".join(f"{number:,} {status}" for status, number in Counter(map(status_of, tasks)).items())
    cli.say(f"\nTasks: {tally}", "bold")
    by_id = {task.id: task for task in tasks}
    below: dict[str | None, list[Task]] = defaultdict(list)
    kept: set[str | None] = {None}
    for task in sorted(tasks, key=lambda task: task.status not in _ATTENTION)[: None if full else _TASKS]:
        up: str | None = task.id
        while up is not None and up not in kept:
            kept.add(up)
            up = by_id[up].parent
    for task in tasks:
        if task.id in kept:
            below[task.parent].append(task)
    results = results_of(cli.host.store, run, (task for task in tasks if task.id in kept))
    stack, digits = [(task, 0) for task in reversed(below[None])], len(tasks[-1].id)
    while stack:
        task, depth = stack.pop()
        stack += [(each, depth + 1) for each in reversed(below[task.id])]
        status = status_of(task)
        lead = f"  {task.id:>{digits}}  {status:<9} {_took(task):>7}  {'  ' * min(depth, 8)}"
        room = None if full else cli.width - columns(lead)
        about = _about(task, results[task.id], None if room is None else min(max(room // 2 - 8, 16), _VALUE))
        cli.say(lead + line(about, room), "yellow" if status == "refused" else STATUS_STYLES.get(status))
        if task.error and task.status != "completed" and not any(_same(task, each) for each in below[task.id]):
            most, style = (400, "yellow") if status == "refused" else (200, "red")
            message = line(f"{task.error.code}: {reason_of(task.error)}", None if full else most)
            cli.wrap(message, " " * (digits + 6), style)
            for text in (task.error.traceback or "").splitlines() if full else ():
                cli.say(f"{' ' * (digits + 6)}{text}", "dim")
    cli.say_omitted(len(tasks) - len(kept - {None}))


def _same(task: Task, spawned: Task) -> bool:
    """Whether a task only failed because one that it spawned did."""
    return bool(task.error and spawned.error and task.error.message == spawned.error.message)


def _took(task: Task) -> str:
    if task.began is None:
        return ""
    return span((task.ended.timestamp() if task.ended else time.time()) - task.began.timestamp())


def _about(task: Task, output: Json, most: int | None) -> str:
    """A task's description for its line, with each value cut to `most` columns."""
    notes = [f"run {task.child}"] * bool(task.child) + [f"{task.attempts} attempts"] * (task.attempts > 1)
    notes += ["optional"] * task.optional
    if task.after:
        notes.append(f"after {', '.join(task.after)}" if len(task.after) <= 4 else f"after {len(task.after):,} tasks")
    what = task.name if task.kind in ("task", "child") else _call(task, output, most)
    return what + (f" ({'; '.join(notes)})" if notes else "") + (f": {task.description}" * bool(task.description))


def _call(task: Task, output: Json, most: int | None) -> str:
    inputs = stored_values(task)[0]
    ending = until(task) if task.status == "waiting" else ""
    match task.kind:
        case "sleep":
            return f"sleep{ending}"
        case "receive":
            what = f"receive {message_name(task)!r}{ending}"
            result = "timed out" if output is None else json_line(output, most)
        case "question":
            what, result = f"ask {json_line(inputs[0]['shown']['question'], most)}", output and _answer(output, most)
        case "tool":
            what, result = call_text(task.name, inputs[0], most), json_line(output, most)
        case _:
            what, result = f"{task.name}({line(encoded(inputs, ascii=False)[1:-1], most)})", json_line(output, most)
    return f"{what} -> {result}" if task.status == "completed" else what


def _answer(output: Json, most: int | None) -> str:
    if output["outcome"] == "timed_out":
        return "timed out"
    given = f" with {json_line(output['arguments'], most)}" if output["arguments"] else ""
    return f"{output['outcome']} by {actor_from(output['actor']).name}{given}"


def _messages(cli: Invocation, run: Run, full: bool) -> None:
    if not run.messages:
        return
    cli.say(f"\nMessages: {len(run.messages):,} not taken", "bold")
    explained = set[str]()
    for message in run.messages[: None if full else _TASKS]:
        given = f", with {json_line(message.arguments, None if full else _VALUE)}" if message.arguments else ""
        cli.wrap(f"{message.name!r} from {message.actor}, {ago(message.at.timestamp())}{given}", "  ")
        if message.name not in explained:
            explained.add(message.name)
            cli.wrap(prospect(run, message.name).words, "    ", "dim")
    if not full:
        cli.say_omitted(len(run.messages) - _TASKS)


def _error(cli: Invocation, run: Run) -> None:
    if run.error is None:
        return
    cli.say("\nError" + (f" in task {run.error.task_id}" if run.error.task_id else ""), "bold")
    cli.wrap(f"{run.error.code}: {run.error.message}", "  ", "red")
    for text in (run.error.traceback or "").splitlines():
        cli.say(f"  {text}", "dim")
