"""`waystate approve`: show what a run asks of a person, and take the transition that they choose."""

import sys
from itertools import islice
from typing import Annotated, Any

import typer

from waystate import Offer, Run
from waystate.cli.act import Arguments, Seen, Wait, execute, has_code, runtime_to_move
from waystate.cli.invocation import Invocation
from waystate.cli.options import Human, Roles, RunId, json_or_text, person, read_json
from waystate.cli.questions import answering, fields_of, gist, how_to_answer, kinds_of, put
from waystate.cli.runs import fields, headline
from waystate.cli.terminal import Misuse, json_line, line
from waystate.values.errors import Refused
from waystate.views.facts import stored_context
from waystate.views.offers import for_people
from waystate.views.questions import only_edits, question_of, questions_below, starting_values

# How many of a run's questions are named.
_QUESTIONS = 10


def approve(
    cli: Invocation,
    run: RunId,
    transition: Annotated[
        str | None, typer.Argument(metavar="TRANSITION", help="Needed only if a person can take more than one.")
    ] = None,
    arguments: Arguments = None,
    human: Human = None,
    role: Roles = None,
    seen: Seen = None,
    wait: Wait = True,
) -> int:
    """Show what a run asks, and take a transition as a person: the logged-in user, or the one that --human names.

    A question from a step has the transitions approve and reject, and needs no --app. ARGUMENTS override the question's
    prefilled values. When you approve a tool call, ARGUMENTS are your edits to the call's arguments.
    """
    if transition is not None and arguments is None and (transition == "-" or transition.startswith(("{", "@"))):
        transition, arguments = None, transition
    given, actor, id = read_json(arguments, "argument"), person(human, role), cli.run_id(run)
    if question := _question_meant(cli, cli.reader.get(id), transition, may_ask=seen is None):
        id = question.id
    runtime = runtime_to_move(cli, id)
    standing = runtime.get(id)
    names = _for_people(cli, standing) if transition is None else [transition]
    if names[0] in standing.transitions:
        _show(cli, standing)
    name = names[0]
    if len(names) > 1:
        # The run may move while the person thinks, so the answer is tied to the version that they saw.
        name, seen = _choose(cli, standing, names), standing.version if seen is None else seen
        if given is None and question_of(standing):
            given = _fill_in(cli, standing.transitions[name], starting_values(standing, name))
    starting = starting_values(standing, name)
    if starting and isinstance(given, dict | None):
        given = only_edits(standing, name, starting | (given or {}))
    if transition is None or starting:
        told = f" with {json_line(given, 300)}" if starting and given else ""
        cli.say(f"Taking {name!r} as {actor}{told}.")
    drives = wait and has_code(runtime)
    return execute(cli, runtime, id, lambda: runtime.submit(id, name, given, actor, seen, wait=drives))


def _can_ask(cli: Invocation) -> bool:
    return sys.stdin.isatty() and not cli.json


def _question_meant(cli: Invocation, run: Run, transition: str | None, may_ask: bool) -> Run | None:
    """The open question that the user means by naming the run that asks it, or None if they mean the run itself.

    The run may have gone on to another question since they looked. So the question is only returned if it can be shown
    on a terminal before it is answered. Otherwise this raises, and lists the questions' own ids.
    """
    if transition in run.transitions:
        return None
    questions = [each.run for each in islice(questions_below(cli.details, run), _QUESTIONS + 1)]
    if not questions:
        return None
    if len(questions) == 1 and transition is None and may_ask and _can_ask(cli) and not for_people(run):
        return questions[0]
    lines = [f"Run {run.id} waits for an answer. Give the id of the question, not of the run:"]
    for each in questions[:_QUESTIONS]:
        lines += [f"  {line(gist(each), 300)}", f"    {answering(cli, each)}"]
    if len(questions) > _QUESTIONS:
        lines.append(f"  and more: {cli.command('inbox')}")
    if own := for_people(run):
        lines.append(f"For a transition of the run itself, name one of: {', '.join(own)}.")
    raise Refused("INVALID_TRANSITION", "\n".join(lines), run.transitions)


def _show(cli: Invocation, run: Run) -> None:
    if question := question_of(run):
        cli.say(f"Run {run.parent} asks, as {run.id}:")
        put(cli, run, question)
    else:
        headline(cli, run)
        fields(cli, stored_context(run))


def _for_people(cli: Invocation, run: Run) -> list[str]:
    if names := [*for_people(run)]:
        return names
    if run.error is not None and run.error.code == "DEFINITION_CHANGED":
        raise Refused(run.error.code, run.error.message)
    message = f"Run {run.id} is {run.status} in {run.state!r}, with nothing for a person to approve."
    if run.pending:
        message += (
            f" It waits for child runs. List those that need a person: {cli.command('inbox', '--parent', run.id)}"
        )
    elif run.transitions:
        message += f" Name one of: {', '.join(run.transitions)}."
    raise Refused("INVALID_TRANSITION", message, run.transitions)


def _choose(cli: Invocation, run: Run, names: list[str]) -> str:
    choices = ", ".join(names)
    while _can_ask(cli):
        cli.note(f"Which transition? ({choices})")
        answer = sys.stdin.readline()
        if answer.strip() in names:
            return answer.strip()
        if not answer:
            break
    commands = how_to_answer(cli, run) if question_of(run) else [cli.command("approve", run.id, "TRANSITION")]
    raise Misuse("\n".join([f"Name the transition, one of: {choices}.", *commands]))


def _fill_in(cli: Invocation, offer: Offer, starting: dict[str, Any]) -> dict[str, Any]:
    """Prompt for each field. Input that is not JSON is passed on as text, and validated with the answer."""
    given: dict[str, Any] = {}
    for name, field in fields_of(offer).items():
        cli.note(f"{line(name)}? (Enter leaves it {'as it is' if name in starting else 'out'})")
        typed = sys.stdin.readline()
        if not typed:
            raise Misuse("The input ended, so nothing was answered.")
        if text := typed.strip():
            given[name] = text if "string" in kinds_of(field, offer) else json_or_text(text)
    return given
