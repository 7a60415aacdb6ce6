"""Printing a question for a person: its text, its details, the fields of its answer and the commands that answer it."""

import time
from typing import Any

from waystate import Offer, Run
from waystate.cli.invocation import Invocation
from waystate.cli.terminal import encoded, line
from waystate.cli.tools import call_text
from waystate.views.facts import facts
from waystate.views.questions import Approval, Question, approval_of, starting_values
from waystate.views.sentences import span

# How much of each text is shown. It is generous, since the person decides on what they read.
_LONGEST = 2000
_DETAILS = 40


def put(cli: Invocation, run: Run, question: Question, full: bool = False) -> None:
    """Print all that a person needs to answer a question. If anything is shortened, say how to read the rest."""
    approval = approval_of(run)
    details = approval.arguments if approval else question.details
    named = details.items() if isinstance(details, dict) else [] if details is None else [("details", details)]
    rows = [("Question: ", question.text)]
    rows += [(f"  {line(name, 80)}: ", encoded(value, ascii=False)) for name, value in named]
    why = grounds(approval) if approval else []
    shown, rows = rows[: None if full else _DETAILS + 1] + why, rows + why
    for number, (lead, text) in enumerate(shown):
        cli.wrap(text if full else line(text, _LONGEST), lead, None if number else "bold")
    if not full and (len(shown) < len(rows) or any(line(text, _LONGEST) != line(text) for _, text in shown)):
        cli.say(f"This is shortened. Read all of it: {cli.command('show', run.id, '--full')}", "yellow")
    if question.problem:
        cli.wrap(line(question.problem, None if full else _LONGEST), "The last answer did not fit: ", "red")
    if offer := run.transitions.get("approve"):
        if fields_of(offer):
            cli.say("You may edit:" if approval else "The answer has:")
        _fields(cli, offer, starting_values(run, "approve"), "now" if approval else "prefilled with", full)
        if (due := facts(run).timers.get("time_out")) is not None:
            left = due - time.time()
            cli.say(f"It times out in {span(left)}." if left > 0 else "It has timed out, and takes no answer.")


def grounds(approval: Approval) -> list[tuple[str, str]]:
    """Why a tool call needs approval, as (label, text) rows: the rule, and the earlier call with its result."""
    rows = [("Rule: ", approval.rule)]
    if earlier := approval.earlier:
        call = call_text(earlier["tool"], earlier["arguments"])
        rows.append(("Earlier: ", f"{call} -> {encoded(earlier['result'], ascii=False)}"))
    return rows


def fields_of(offer: Offer) -> dict[str, Any]:
    """The schema of each field of a transition's arguments."""
    return dict((offer.schema or {}).get("properties", {}))


def kinds_of(field: Any, offer: Offer) -> list[str]:
    """The JSON types that a field takes, or its values in JSON if it lists them."""
    if "$ref" in field:
        field = (offer.schema or {}).get("$defs", {}).get(field["$ref"].rpartition("/")[2], {})
    elif "anyOf" in field:
        return [kind for each in field["anyOf"] for kind in kinds_of(each, offer)]
    if "enum" in field:
        return [encoded(each, ascii=False) for each in field["enum"]]
    return [str(field.get("type", "any JSON"))]


def _fields(cli: Invocation, offer: Offer, starting: dict[str, Any], lead: str, full: bool) -> None:
    for name, field in fields_of(offer).items():
        notes = [" or ".join(kinds_of(field, offer))]
        if name in starting:
            notes.append(f"{lead} {encoded(starting[name], ascii=False)}")
        else:
            notes.append("required" if name in (offer.schema or {}).get("required", ()) else "optional")
        text = f"{', '.join(notes)}. {field.get('description', '')}"
        cli.wrap(text if full else line(text, _LONGEST), f"  {name}: ")


def gist(run: Run) -> str:
    """A question in one line."""
    approval = approval_of(run)
    return f"Allow {call_text(approval.tool, approval.arguments, 200)}?" if approval else str(run.goal)


def answering(cli: Invocation, run: Run, *words: str) -> str:
    """The command for an open question, with the role that it needs."""
    role = run.transitions["approve"].role
    return cli.command("approve", run.id, *words, *(["--role", role] if role else []))


def how_to_answer(cli: Invocation, run: Run) -> list[str]:
    """The commands that approve, edit and reject a question, one on each line."""
    required = (run.transitions["approve"].schema or {}).get("required", ())
    missing = set(required) - starting_values(run, "approve").keys()
    editable = list(fields_of(run.transitions["approve"])) if approval_of(run) else []
    edit = [f"To edit:    {answering(cli, run, 'approve', f'{{{encoded(name)}: VALUE}}')}" for name in editable[:1]]
    return [
        f"To approve: {answering(cli, run, 'approve', *['ARGUMENTS'] * bool(missing))}",
        *edit,
        f"To reject:  {answering(cli, run, 'reject', encoded({'reason': 'WHY'}))}",
    ]
