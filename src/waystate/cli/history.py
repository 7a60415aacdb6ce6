"""`waystate history`: a journal as sentences."""

from collections import Counter
from collections.abc import Iterable
from heapq import merge
from typing import Annotated, Any

import typer

from waystate.cli.invocation import Invocation
from waystate.cli.options import RunId
from waystate.cli.runs import count, span
from waystate.cli.terminal import encoded, line
from waystate.engine.acting import descendants
from waystate.journal import replay
from waystate.machine.actor import SYSTEM, actor_json
from waystate.machine.entry import Entry
from waystate.values.strict import Json

_BOOKKEEPING = frozenset({"began", "claimed", "reported", "emitted", "spent"})
_STYLES = {"refused": "yellow", "attempt_failed": "red", "failed": "red", "interrupted": "yellow"}
_MOVERS = {"step": "the step", "timer": "the timer", "chain": "the chain", "deadline": "the deadline"}


def history(
    cli: Invocation,
    run: RunId,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Go on until the run waits or ends.")] = False,
    children: Annotated[bool, typer.Option("--children", help="With the entries of its descendants.")] = False,
    after: Annotated[int, typer.Option("--after", metavar="N", min=0, max=2**31 - 1, help="Skip N entries.")] = 0,
    full: Annotated[bool, typer.Option("--full", help="Whole values, and starts of work, emits and spends.")] = False,
) -> None:
    """Tell who did what to a run, and what was refused.

    --json prints every entry: as a list, or with --follow one on each line.
    """
    id, engine = cli.run_id(run), cli.reader._engine
    entries: Iterable[Entry]
    if follow:
        entries = cli.reader.follow(id, after, children)
    else:
        ids = descendants(engine, id) if children else [id]
        journals = [replay.history(engine.store, each, after if each == id else 0) for each in ids]
        entries = merge(*journals, key=lambda entry: entry.time)
    if cli.json and not follow:
        cli.answer([_entry_json(entry) for entry in entries])
        return
    day = ""
    for entry in entries:
        if cli.json:
            cli.answer(_entry_json(entry), indent=None)
        elif full or entry.kind not in _BOOKKEEPING or _is_news(entry, follow):
            at = entry.at.astimezone()
            if day != (day := f"{at:%Y-%m-%d %Z}"):
                cli.say(day, "dim")
            text = _sentence(entry, None if full else 300)
            lead = f"{entry.seq:>4} {at:%H:%M:%S} v{entry.version:<2} "
            cli.wrap(text if entry.run_id == id else f"[{entry.run_id[:8]}] {text}", lead, _STYLES.get(entry.kind))


def _is_news(entry: Entry, live: bool) -> bool:
    """Bookkeeping that a reader would miss."""
    if entry.kind == "claimed":  # Its action may never end, and this says who set it off.
        return entry.actor != SYSTEM
    return (entry.kind == "began" and "child" in entry.data) or (entry.kind == "emitted" and live)


def _entry_json(entry: Entry) -> dict[str, Any]:
    return {
        "run": entry.run_id,
        "seq": entry.seq,
        "version": entry.version,
        "kind": entry.kind,
        "at": entry.at.isoformat(),
        "actor": actor_json(entry.actor),
        "data": entry.data,
    }


def _sentence(entry: Entry, width: int | None) -> str:
    data, actor = entry.data, entry.actor
    who = "the operator" if actor.kind == "system" and actor != SYSTEM else "the system" if actor == SYSTEM else actor
    who = f"{who} ({', '.join(actor.roles)})" if actor.roles else str(who)
    mover = _MOVERS.get(data.get("via"), who)
    task = f"{data.get('name', 'a task')} (task {data.get('task')})"
    given = f" with {line(encoded(data['arguments'], ascii=False), width)}" if data.get("arguments") else ""

    def fault(error: Json) -> str:
        return line(f"{error['code']}: {error['message']}", width)

    match entry.kind:
        case "started":
            return f"{who} started {data['workflow']} in {data['state']}"
        case "transition":
            move = f"stays in {data['from']}" if data["to"] is None else f"{data['from']} -> {data['to']}"
            if data["via"] == "error":
                return f"{move} on the error {fault(data['error'])}"
            return f"{move}: {mover} took {data['name']!r}{given}{_changes(data)}"
        case "refused":
            return f"{mover} was refused {data['name']!r} in {data['state']}. {fault(data)}"
        case "claimed":
            return f"{mover} asked for {data['name']!r}{given}"
        case "began":
            child = f" as the child run {data['child']}" if "child" in data else ""
            return f"{task} began{child}" + (f", attempt {data['attempt']}" if "attempt" in data else "")
        case "completed" if "resolved" in data:
            return f"{who} resolved {task} as {line(encoded(data.get('output', data.get('held')), ascii=False), width)}"
        case "completed":
            names = Counter(each["name"] for each in data.get("spawns", ()))
            listed = ", ".join(name if number == 1 else f"{name} x{number}" for name, number in names.items())
            text = f"{task} spawned {line(listed, width)}" if names else f"{task} completed"
            cancels = f", cancelled {count(len(data['cancels']), 'task')}" if data.get("cancels") else ""
            return f"{text}{cancels}{_changes(data)}"
        case "attempt_failed":
            wait = f" in {span(data['retry_at'] - entry.time)}" if "retry_at" in data else ""
            then = f"falls back to {data['fallback']}" if "fallback" in data else f"will be tried again{wait}"
            return f"{task} failed{'' if 'final' in data else f', and {then}'}. {fault(data['error'])}"
        case "interrupted":
            text = f"{task} was cut short by a {'crash' if 'crash' in data else 'shutdown'}"
            return f"{text}. {fault(data['error'])}" if "error" in data else text
        case "failed":
            return f"the run failed. {fault(data['error'])}"
        case "cancelled":
            return f"it ran out of time in {data['state']}" if "expired" in data else f"{who} cancelled the run"
        case "retried":
            bounds = ", ".join(f"{name}={value}" for name, value in data.get("limits", {}).items())
            return f"{who} retried the run" + (f" with the limits {bounds}" if bounds else "")
        case "forked":
            return f"{who} forked this run from version {data['version']} of {data['source']}"
        case "resumed":
            return "the fork went on"
        case "redefined":
            return f"its definition changed{_changes(data)}"
        case "migrated":
            return f"it was migrated to version {data['revision']} of its workflow{_changes(data)}"
        case "timed_out":
            return f"its deadline passed in {data['state']}"
        case "spent":
            return f"{task} spent {data['cost']:.10g}"
        case "reported":
            return f"the child run {data['child']} is {data['report']['status']}"
        case "emitted":
            items = data["items"]
            text = "".join(items) if all(type(each) is str for each in items) else encoded(items, ascii=False)[1:-1]
            return f"{task} emitted: {line(text, width)}"
    return f"{entry.kind}: {line(encoded(data, ascii=False), width)}"


def _changes(data: Json) -> str:
    keys = [*dict.fromkeys(str(change[1][0]) if change[1] else "the context" for change in data.get("patch", ()))]
    return f"; changed {line(', '.join(keys), 120)}" if keys else ""
