"""`waystate history`: print a run's journal as sentences."""

from collections.abc import Iterable
from heapq import merge
from typing import Annotated

import typer

from waystate import Entry
from waystate.cli.invocation import Invocation
from waystate.cli.options import RunId
from waystate.cli.terminal import json_line, line
from waystate.journal import replay
from waystate.values.strict import Json
from waystate.views.sentences import fault, sentence
from waystate.views.timeline import is_told

_STYLES = {"refused": "yellow", "denied": "yellow", "attempt_failed": "red", "failed": "red", "interrupted": "yellow"}


def history(
    cli: Invocation,
    run: RunId,
    follow: Annotated[
        bool, typer.Option("--follow", "-f", help="Print new entries until the run waits or ends.")
    ] = False,
    children: Annotated[bool, typer.Option("--children", help="Include the entries of child runs.")] = False,
    after: Annotated[int, typer.Option("--after", metavar="N", min=0, max=2**31 - 1, help="Skip N entries.")] = 0,
    full: Annotated[
        bool, typer.Option("--full", help="Do not shorten values, and include task starts, emitted events and costs.")
    ] = False,
) -> None:
    """Show who did what to a run, and what was refused.

    --json prints every entry: as a list, or with --follow one on each line.
    """
    id, host = cli.run_id(run), cli.host
    entries: Iterable[Entry]
    if follow:
        entries = cli.reader.follow(id, after, children)
    else:
        ids = host.descendants(id) if children else [id]
        journals = [replay.history(host.store, each, after if each == id else 0) for each in ids]
        entries = merge(*journals, key=lambda entry: entry.time)
    if cli.json and not follow:
        cli.answer([entry.to_json() for entry in entries])
        return
    day = ""
    for entry in entries:
        if cli.json:
            cli.answer(entry.to_json(), indent=None)
        elif full or is_told(entry) or (follow and entry.kind == "emitted"):
            at = entry.at.astimezone()
            if (date := f"{at:%Y-%m-%d %Z}") != day:
                day = date
                cli.say(day, "dim")
            text = _sentence(entry, None if full else 300)
            lead = f"{entry.seq:>4} {at:%H:%M:%S} v{entry.version:<2} "
            cli.wrap(text if entry.run_id == id else f"[{entry.run_id[:8]}] {text}", lead, _STYLES.get(entry.kind))


def _sentence(entry: Entry, width: int | None) -> str:
    data = entry.data
    text = "".join(_part(role, value, data, width) for role, value in sentence(entry))
    if entry.kind == "transition":
        text = (f"stays in {data['from']}" if data["to"] is None else f"{data['from']} -> {data['to']}") + f": {text}"
    if entry.kind != "refused" and data.get("arguments"):
        text += f" with {_part('value', data['arguments'], data, width)}"
    error = fault(entry)
    return text + _changes(data) + (". " + line(f"{error['code']}: {error['message']}", width) if error else "")


def _part(role: str, value: Json, data: Json, width: int | None) -> str:
    match role:
        case "person" if value.roles:
            return f"{value} ({', '.join(value.roles)})"
        case "transition":
            return repr(value)
        case "task":
            return f"{value} (task {data.get('task')})"
        case "value":
            return json_line(value, width)
        case "text":
            return line(value, width)
    return str(value)


def _changes(data: Json) -> str:
    keys = [*dict.fromkeys(str(change[1][0]) if change[1] else "the context" for change in data.get("patch", ()))]
    return f"; changed {line(', '.join(keys), 120)}" if keys else ""
