"""A step's question to a person, which is a run of its own."""

from collections.abc import Iterator
from typing import NamedTuple

from waystate.definition.question import QUESTION
from waystate.journal.store import Query, Row, Store
from waystate.machine.run import Run, stored_context
from waystate.values.strict import Json
from waystate.views.detail import Detail, Reader


class Question(NamedTuple):
    """What is asked. `prefill` has starting values for the answer, and `problem` says why the last did not fit."""

    text: str
    details: Json
    prefill: dict[str, Json]
    problem: str | None


def question_of(run: Run) -> Question | None:
    """What it asks, if it is a question."""
    if run.workflow != QUESTION:
        return None
    shown = stored_context(run)
    return Question(shown["question"], shown.get("details"), shown.get("prefill", {}), shown.get("problem"))


def starting_values(run: Run, transition: str) -> dict[str, Json]:
    """What the fields of a transition hold before the person changes any."""
    question, offer = question_of(run), run.transitions.get(transition)
    if question is None or offer is None or transition != "approve":
        return {}
    fields = (offer.schema or {}).get("properties")
    return {name: value for name, value in question.prefill.items() if fields is None or name in fields}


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
