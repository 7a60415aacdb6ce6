"""Runs and entries as JSON for scripts. These keys are released, so none may be renamed or dropped."""

from collections.abc import Mapping
from dataclasses import asdict
from datetime import UTC, datetime

from waystate.definition.actor import actor_json
from waystate.journal.store import Row, Store
from waystate.machine.entries import Entry
from waystate.machine.run import Failure, Offer, Run, Task, facts, stored_context, stored_memory, stored_values
from waystate.values.strict import Json
from waystate.views.detail import Detail
from waystate.views.offers import for_people

# About the year 2900, which every platform can still print.
_FAR = 3e10


def run_json(run: Run) -> dict[str, Json]:
    """A run."""
    plain = ("id", "workflow", "state", "status", "version", "seq", "goal", "spent", "labels", "parent", "pending")
    return {name: getattr(run, name) for name in plain} | {
        "created": run.created.isoformat(),
        "updated": run.updated.isoformat(),
        "limits": asdict(run.limits),
        "error": _failure_json(run.error),
        "transitions": _offers_json(run.transitions),
        "tasks": [_task_json(task) for task in run.tasks],
        "context": stored_context(run),
        "memory": stored_memory(run),
    }


def detail_json(detail: Detail) -> dict[str, Json]:
    """A run with its timers."""
    return run_json(detail.run) | {"timers": [{"name": each.name, "due": _moment(each.due)} for each in detail.timers]}


def ask_json(run: Run) -> dict[str, Json]:
    """A run in the inbox."""
    plain = ("id", "workflow", "state", "version", "goal", "parent", "labels")
    return {name: getattr(run, name) for name in plain} | {
        "since": _moment(facts(run).entered),
        "transitions": _offers_json(for_people(run)),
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


def entry_json(entry: Entry) -> dict[str, Json]:
    """An entry."""
    return {
        "run": entry.run_id,
        "seq": entry.seq,
        "version": entry.version,
        "kind": entry.kind,
        "at": entry.at.isoformat(),
        "actor": actor_json(entry.actor),
        "data": entry.data,
    }


def values_json(task: Task) -> dict[str, Json]:
    """What a task was given, and what it returned."""
    inputs, output = stored_values(task)
    return {"inputs": inputs, "output": output}


def _task_json(task: Task) -> dict[str, Json]:
    plain = ("id", "name", "description", "status", "after", "attempts", "child", "parent", "optional")
    return {name: getattr(task, name) for name in plain} | {
        "began": task.began and task.began.isoformat(),
        "ended": task.ended and task.ended.isoformat(),
        **values_json(task),
        "error": _failure_json(task.error),
    }


def _offers_json(offers: Mapping[str, Offer]) -> dict[str, Json]:
    return {name: asdict(offer) for name, offer in offers.items()}


def _failure_json(failure: Failure | None) -> dict[str, Json] | None:
    return None if failure is None else asdict(failure)


def _moment(time: float) -> str:
    return datetime.fromtimestamp(min(time, _FAR), UTC).isoformat()
