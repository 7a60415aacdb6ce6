"""Reads the questions that steps ask people. Each question is a child run."""

from collections.abc import Iterator
from typing import NamedTuple

from waystate.definition.question import ALLOW_TOOL, QUESTION
from waystate.journal.store import Query, Row, Store
from waystate.machine.run import Run, facts, stored_context
from waystate.values.strict import Json, dumps
from waystate.views.detail import Detail, Reader


class Question(NamedTuple):
    """What is asked. `prefill` has starting values for the answer, and `problem` says why the last did not fit."""

    text: str
    details: Json
    prefill: dict[str, Json]
    problem: str | None


class Approval(NamedTuple):
    """The call of a tool that a question is about, and the rule that asks.

    `earlier` has the `tool`, `arguments` and `result` of the call that the rule's `after` names, if it names one.
    """

    tool: str
    arguments: dict[str, Json]
    rule: str
    earlier: Json = None


def question_of(run: Run) -> Question | None:
    """What the run asks, or None if it is not a question."""
    if run.workflow != QUESTION:
        return None
    shown = stored_context(run)
    return Question(shown["question"], shown.get("details"), shown.get("prefill", {}), shown.get("problem"))


def approval_of(run: Run) -> Approval | None:
    """The tool call that the run asks about, or None if it is not a tool rule's question."""
    question = question_of(run)
    if question is None or facts(run).input["model"] is not None:
        return None
    match question.details:
        case {"tool": str(tool), "arguments": dict(arguments), "rule": str(rule), **rest}:
            # A step's own question may look alike, and none of its details may be left out.
            if question.text == ALLOW_TOOL.format(tool) and all(map(_is_earlier, rest.items())):
                return Approval(tool, arguments, rule, rest.get("earlier"))
    return None


def _is_earlier(detail: tuple[object, Json]) -> bool:
    name, value = detail
    return name == "earlier" and isinstance(value, dict) and value.keys() == {"tool", "arguments", "result"}


def starting_values(run: Run, transition: str) -> dict[str, Json]:
    """What the fields of a transition hold before the person changes any."""
    question, offer = question_of(run), run.transitions.get(transition)
    if question is None or offer is None or transition != "approve":
        return {}
    fields = (offer.schema or {}).get("properties")
    return {name: value for name, value in question.prefill.items() if fields is None or name in fields}


def only_edits(run: Run, transition: str, given: Json) -> Json:
    """An approval's answer without the arguments that stay as they are, so that the journal shows what was edited."""
    if approval_of(run) is None or not isinstance(given, dict):
        return given
    asked = starting_values(run, transition)
    return {name: value for name, value in given.items() if name not in asked or dumps(value) != dumps(asked[name])}


def questions_below(reader: Reader, run: Run) -> Iterator[Detail]:
    """The open questions that a run waits for, its own and its descendants', the oldest first."""
    store, pending = reader.host.store, set(run.pending)
    own = store.row(run.id) if pending else None
    for row in store.rows(Query(QUESTION, root=own.root, awaiting=True)) if own else ():
        if not pending.isdisjoint(_lineage(store, row)) and (found := reader.find(row.id)) and found.run.transitions:
            yield found


def _lineage(store: Store, row: Row | None) -> Iterator[str]:
    while row is not None:
        yield row.id
        row = None if row.parent is None else store.row(row.parent)


def owning_workflow(store: Store, run: Run) -> str:
    """The workflow that a run belongs to. For a question, that is the one that asks it."""
    asker = store.row(run.parent) if run.workflow == QUESTION and run.parent is not None else None
    return run.workflow if asker is None else asker.workflow
