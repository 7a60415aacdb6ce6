"""The JSON output for scripts, beyond `Run.to_json`. These keys are released, so none may be renamed or dropped."""

from collections.abc import Mapping
from dataclasses import asdict

from waystate.journal.store import Row, Store
from waystate.machine.run import Offer, Run, facts
from waystate.machine.task_view import moment
from waystate.values.strict import Json
from waystate.views.detail import Detail
from waystate.views.offers import for_people
from waystate.views.questions import question_of


def detail_json(detail: Detail) -> dict[str, Json]:
    """A run with its timers and its open permits."""
    return detail.run.to_json() | {
        "timers": [{"name": each.name, "due": _moment(each.due)} for each in detail.timers],
        "permits": [each._asdict() for each in detail.permits],
    }


def ask_json(run: Run) -> dict[str, Json]:
    """A run in the inbox."""
    plain = ("id", "workflow", "state", "version", "goal", "parent", "labels")
    return {name: getattr(run, name) for name in plain} | {
        "since": _moment(facts(run).entered),
        "transitions": _offers_json(for_people(run)),
        "question": question._asdict() if (question := question_of(run)) else None,
    }


def row_json(store: Store, row: Row) -> dict[str, Json]:
    """A run in a list."""
    return {
        "id": row.id,
        "workflow": row.workflow,
        "state": row.summary.state,
        "status": row.summary.status,
        "parent": row.parent,
        "labels": store.labels(row.id),
        "created": _moment(row.created),
        "moved": _moment(row.updated),
    }


def _offers_json(offers: Mapping[str, Offer]) -> dict[str, Json]:
    return {name: asdict(offer) for name, offer in offers.items()}


def _moment(time: float) -> str:
    return moment(time).isoformat()
