"""Printing tool calls, and the permits of a run."""

from waystate.cli.invocation import Invocation
from waystate.cli.terminal import json_line, line
from waystate.values.strict import Json
from waystate.views.detail import Detail
from waystate.views.sentences import fault
from waystate.views.timeline import latest_denied

# How many open permits and how many refusals are shown, and how much of their arguments.
_OPEN = 40
_REFUSED = 5
_ARGUMENTS = 200


def call_text(tool: str, arguments: Json, most: int | None = None) -> str:
    """A call in the form `refund(order="o1", amount=5)`, with at most `most` columns between the brackets."""
    if not isinstance(arguments, dict):
        return f"{tool}({json_line(arguments, most)})"
    named = (
        f"{name if name.isidentifier() else json_line(name)}={json_line(value)}" for name, value in arguments.items()
    )
    return f"{tool}({line(', '.join(named), most)})"


def permits(cli: Invocation, detail: Detail, full: bool) -> None:
    """Print a run's open permits, and the latest that were refused."""
    most, opened = None if full else _ARGUMENTS, detail.permits
    if opened:
        cli.say(f"\nPermits: {len(opened):,} open", "bold")
    for permit in opened[: None if full else _OPEN]:
        cli.wrap(f"{permit.call_id}  {call_text(permit.tool, permit.arguments, most)}", "  ")
        cli.wrap(permit.words, "    ", "dim")
    if not full:
        cli.say_omitted(len(opened) - _OPEN)
    refused, earlier = latest_denied(cli.host.store, detail.run, _REFUSED)
    if refused:
        cli.say("\nRefused permits", "bold")
    for entry in refused:
        data = entry.data
        call = data["tool"] if data.get("arguments") is None else call_text(data["tool"], data["arguments"], most)
        cli.wrap(f"{data['call_id']}  {call}", "  ")
        cli.wrap(line(fault(entry)["message"], None if full else 400), "    ", "yellow")
    if refused and earlier:
        cli.say(f"  These are the latest. For all: {cli.command('history', detail.run.id)}", "dim")
