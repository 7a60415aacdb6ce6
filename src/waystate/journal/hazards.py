"""Warnings for an operator: the effects that a fork or a retry would repeat, or a cancel would leave unknown."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from waystate.definition.actor import SYSTEM, Actor
from waystate.journal.replay import Journal, history
from waystate.journal.store import Store
from waystate.machine.apply import apply
from waystate.machine.entries import KINDS, VERSIONED, Entry, Kind
from waystate.machine.state import RunState
from waystate.machine.tool_history import permit_id
from waystate.machine.unknown import begins_unrepeatable, unknown_outcomes
from waystate.values.strict import Json

_NAMED = 5


class ForkPlan(NamedTuple):
    """What a fork would do. It copies the entries up to `seq`.

    `carries` names the work in those entries whose outcome is unknown. `repeats` names the work with `repeatable=False`
    that the source began after them.
    """

    seq: int
    carries: list[str]
    repeats: list[str]

    @property
    def warning(self) -> str | None:
        """The warning for the operator, if there is one."""
        if self.carries:
            advice = "The fork fails with OUTCOME_UNKNOWN too, until it is resolved or retried."
            return f"Nobody knows whether {_listed(self.carries)} had its effect. {advice}"
        if self.repeats:
            advice = "If the fork reaches that work, it runs it again with a new idempotency key."
            return f"After this version the run began work that is not repeatable: {_listed(self.repeats)}. {advice}"
        return None


def plan_fork(store: Store, id: str, version: int) -> ForkPlan:
    """Plan a fork at the entry that reached `version`, or at the last entry if an outcome is still unknown there."""
    run = Journal(store, id).load()
    if run.run.version == version:
        last = _before_cancel(store, id) if run.run.cancelled else run.run
        if unknown := unknown_outcomes(last):
            return ForkPlan(last.seq, [task.name for task in unknown], [])
    seq = next(entry.seq for entry in history(store, id, 0, ("started", *VERSIONED)) if entry.version == version)
    return ForkPlan(seq, [], list(dict.fromkeys(_unrepeatable(store, id, seq))))


def fork_past(plan: ForkPlan, entries: Iterable[Entry]) -> Iterator[Entry]:
    """Yield the source's entries that a fork starts with. The last loses its `began`, so that step starts afresh."""
    for entry in entries:
        if entry.seq == plan.seq:
            entry.data.pop("began", None)
            yield entry
            return
        yield entry


def uses_to_carry(store: Store, id: str, version: int, plan: ForkPlan) -> list[tuple[Kind[Json], Json, Actor]]:
    """The entries that make a fork's tool rules count the tool calls that its source made at that version.

    A step's tool calls are carried only into a fork of the latest version, where the copied entries lack them. The
    fork makes those calls again and has none of their results, so it treats their outcomes as unknown.
    """
    source = Journal(store, id).load(version).run
    if source.tools is None:
        return []
    is_last, carried = Journal(store, id).load().run.version == version, []
    for use, is_end in source.tools.events:
        is_permit = use.id.startswith(permit_id(""))
        if not is_end and use.began > plan.seq and (is_permit or is_last):
            data = {"use": use.id if is_permit else f">{id}{use.id}", "tool": use.tool, "arguments": use.arguments}
            carried.append((KINDS["permitted"], data | {"when": use.when, "run": id}, use.actor))
        elif is_end and is_permit and use.ended is not None and use.ended > plan.seq:
            carried.append((KINDS["recorded"], next(history(store, id, use.ended - 1)).data, SYSTEM))
    return carried


def _before_cancel(store: Store, id: str) -> RunState:
    run = RunState(id)
    for entry in history(store, id):
        if entry.kind == "cancelled":
            break
        apply(run, entry)
    return run


def _unrepeatable(store: Store, id: str, after: int) -> Iterator[str]:
    for entry in history(store, id, after, ("began", "forked")):
        if begins_unrepeatable(entry):
            yield entry.data["name"]
        elif "child" in entry.data:
            child = entry.data["child"]  # Nothing is known any more of one that was deleted.
            yield from _unrepeatable(store, child, 0) if store.row(child) else [entry.data["name"]]
        yield from entry.data.get("repeats", ())


def retry_warning(store: Store, id: str) -> str | None:
    """A warning, if a retry would restart a cancelled child run that had begun work with `repeatable=False`."""
    if not (names := list(_in_cancelled_children(store, id))):
        return None
    return f"A retry restarts a cancelled child run, which reruns work that is not repeatable: {_listed(names)}."


def _in_cancelled_children(store: Store, id: str) -> Iterator[str]:
    for task in Journal(store, id).load().run.graph.tasks.values():
        if task.child is not None and task.report is not None and task.fails:
            is_cancelled = task.report["status"] == "cancelled"
            yield from (
                _unrepeatable(store, task.child, 0) if is_cancelled else _in_cancelled_children(store, task.child)
            )


def cancel_warning(store: Store, id: str) -> str | None:
    """A warning, if the run or a descendant may have had an effect that it has not recorded."""
    if not (names := list(dict.fromkeys(_unknown_below(store, id)))):
        return None
    advice = "Cancelling does not undo the effect or find out. Check before another run repeats the work."
    return f"Nobody knows whether {_listed(names)} had its effect. {advice}"


def _unknown_below(store: Store, id: str) -> Iterator[str]:
    run = Journal(store, id).load().run
    yield from (task.name for task in unknown_outcomes(run))
    for task in run.graph.children.values():
        if task.child is not None and (task.report["fragile"] or task.report["status"] == "failed"):
            yield from _unknown_below(store, task.child)


def _listed(names: Iterable[str]) -> str:
    distinct = list(dict.fromkeys(names))
    more = f" and {len(distinct) - _NAMED} more" if distinct[_NAMED:] else ""
    return ", ".join(map(repr, distinct[:_NAMED])) + more
