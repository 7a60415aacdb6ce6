"""`waystate replay`: test tool rules on recorded conversations."""

import time
from typing import Annotated, Any

import typer

from waystate.cli.define import chosen_workflow
from waystate.cli.invocation import Invocation
from waystate.cli.terminal import Misuse, encoded, line
from waystate.definition.compiled import Definition
from waystate.definition.tools.rule import Clause
from waystate.recordings.conversations import Conversation, read_conversations
from waystate.recordings.stream import Broken
from waystate.recordings.trial import Asked, Refused, Trial
from waystate.values.errors import WaystateError
from waystate.values.text import named
from waystate.views.sentences import count


def replay(
    cli: Invocation,
    file: Annotated[str, typer.Argument(metavar="FILE", help="OpenAI or Anthropic messages, as JSON or JSON Lines.")],
    workflow: Annotated[
        str | None,
        typer.Option("--workflow", metavar="NAME", help="The workflow whose rules to test, if the app has several."),
    ] = None,
) -> int:
    """Show which calls in recorded conversations the tool rules would refuse. No store, model or tool is used.

    Exits 1 if a call is refused, or if a line cannot be read. Calls that would need a person's approval do not count.
    """
    cli.reserve_stdout()
    definition = chosen_workflow(cli, workflow)
    if not (definition.tool_rules or definition.listed_tools):
        raise Misuse(f"The workflow {definition.name!r} has no tool rules and lists no tools, so it refuses nothing.")
    trial = Trial(definition, cli.app.deps, time.time())
    found: dict[str, list[dict[str, Any]]] = {"refusals": [], "approvals": [], "broken": []}
    for each in read_conversations(file):
        if isinstance(each, Broken):
            found["broken"].append(each._asdict())
            cli.note(line(f"{file}:{each.line}: {each.problem}"), "red")
            continue
        for finding in trial.hold(each.transcript):
            found["approvals" if isinstance(finding, Asked) else "refusals"].append(_as_json(finding, each))
            _say_finding(cli, finding, each)
    if not (trial.conversations or found["broken"]):
        raise WaystateError("INVALID_VALUE", f"{named(file)} holds no conversation.")
    summary = _summary(definition, trial)
    refused, asked, broken = (len(each) for each in found.values())
    ok = not (refused or broken)
    cli.answer({"ok": ok, **summary, **found})
    if refused or asked:
        cli.say()
    _say_counts(cli, summary)
    tally = f"{refused:,} of {count(trial.calls, 'call')} refused" + f", {asked:,} put to a person" * bool(asked)
    verdict = f"{'OK' if ok else 'Failed'}: {tally}, in {count(trial.conversations, 'conversation')}."
    unread = f" {count(broken, 'part')} of the file could not be read." * bool(broken)
    cli.say(verdict + unread, "green" if ok else "red")
    return int(not ok)


def _as_json(finding: Refused | Asked, conversation: Conversation) -> dict[str, Any]:
    call = finding.call
    about = {"conversation": conversation.id, "line": conversation.line, "item": conversation.item}
    made = {"call": call.number, "call_id": call.id, "tool": call.tool[:255], "arguments": finding.arguments}
    if isinstance(finding, Asked):
        return {**about, **made, "rules": [rule.label for rule in finding.rules]}
    return {**about, **made, "rule": _label(finding.rule), "message": finding.message}


def _label(rule: Clause | str) -> str:
    return rule if isinstance(rule, str) else rule.label


def _summary(definition: Definition, trial: Trial) -> dict[str, Any]:
    rules: list[Clause | str] = [*definition.tool_rules, *(rule for rule in trial.refused if isinstance(rule, str))]
    counts = {"applied": trial.applied, "refused": trial.refused, "asked": trial.asked}
    return {
        "workflow": definition.name,
        "conversations": trial.conversations,
        "calls": trial.calls,
        "unanswered": trial.unanswered,
        "stray_answers": trial.strays,
        "rules": [{"rule": _label(rule)} | {name: each[rule] for name, each in counts.items()} for rule in rules],
        "never_applied": [_label(rule) for rule in rules if not trial.applied[rule]],
    }


def _say_finding(cli: Invocation, finding: Refused | Asked, conversation: Conversation) -> None:
    name = "" if conversation.id is None else f" {conversation.id[:60]!r}"
    item = "" if conversation.item is None else f", item {conversation.item}"
    arguments = "" if finding.arguments is None else line(encoded(finding.arguments, ascii=False)[:200], 100)
    call = f"call {finding.call.number}: {finding.call.tool[:255]} {arguments}"
    heading = f"conversation{name} at line {conversation.line}{item}, {call}"
    if isinstance(finding, Asked):
        cli.wrap(heading, "asked    ", "yellow")
        for rule in finding.rules:
            cli.wrap(rule.label, "  rule:  ")
    else:
        cli.wrap(heading, "refused  ", "red")
        cli.wrap(_label(finding.rule), "  rule:  ")
        cli.wrap(finding.message.replace(f" (Rule: {_label(finding.rule)}.)", ""), "  why:   ")


def _say_counts(cli: Invocation, summary: dict[str, Any]) -> None:
    columns = ("applied", "refused", "asked", "rule")
    if rows := [[rule[name] for name in columns] for rule in summary["rules"] if rule["applied"]]:
        cli.table([name.upper() for name in columns], rows)
    for rule in summary["never_applied"]:
        cli.wrap(rule, "never applied: ", "yellow")
    if summary["unanswered"]:
        unanswered = count(summary["unanswered"], "call")
        cli.wrap(f"{unanswered} had no answer that a run could store, and stayed open.", "warning: ", "yellow")
    if summary["stray_answers"]:
        cli.wrap(f"{count(summary['stray_answers'], 'answer')} belonged to no call.", "warning: ", "yellow")
    if summary["conversations"] and not summary["calls"]:
        cli.wrap("No message has a call in OpenAI's or Anthropic's format.", "warning: ", "yellow")
