"""Reads from the journal what became of a submitted transition, and who else has moved the run."""

from itertools import islice
from typing import Literal, NamedTuple

from waystate.definition.question import UNCHECKED
from waystate.journal.replay import history, unseal
from waystate.journal.store import Store
from waystate.machine.entries import Entry
from waystate.views.answers import Check, check_of
from waystate.views.detail import Detail
from waystate.views.timeline import latest

_ASKING = ("claimed", "transition")


class Outcome(NamedTuple):
    """What became of a submit. `entry` is its transition if that was taken, or else its claim.

    `reason` says why it failed. An answer to a question counts as taken only once it passes validation. If it does not,
    `again` is the id of the repeated question.
    """

    entry: Entry
    stage: Literal["taken", "working", "failed"]
    reason: str = ""
    again: str | None = None


def decision_with(store: Store, id: str, after: int, key: str) -> Entry | None:
    """The first entry of the submit that had this idempotency key."""
    return next((entry for entry in history(store, id, after, _ASKING) if entry.data.get("key") == key), None)


def outcome_of(store: Store, detail: Detail, seq: int) -> Outcome | None:
    """The outcome of the submit at entry `seq`, or None if that entry is not a submit."""
    run = detail.run
    found = store.entries(run.id, seq - 1, 1) if 0 < seq <= run.seq else []
    entry = unseal(run.id, found[0]) if found else None
    if entry is None or entry.kind not in _ASKING or entry.data["via"] != "caller":
        return None
    if entry.kind == "transition" and entry.data.get("unset") == UNCHECKED and run.parent is not None:
        return _unchecked(store, run.parent, entry)
    if entry.kind == "transition":
        return Outcome(entry, "taken")
    if detail.claim == seq:
        return Outcome(entry, "failed", run.error.message) if run.error else Outcome(entry, "working")
    for later in history(store, run.id, seq, ("transition", "refused", "failed")):
        if later.data.get("claim") == seq and later.kind == "transition":
            return Outcome(later, "taken")
        if later.data.get("claim") == seq:
            return Outcome(entry, "failed", later.data.get("error", later.data)["message"])
    return Outcome(entry, "failed", "The run was cancelled or interrupted before its action had finished.")


def _unchecked(store: Store, asker: str, answer: Entry) -> Outcome:
    row = store.row(asker)  # First, so that a run that is seen to have ended has all its entries.
    goes_on = row is not None and row.summary.status in ("running", "waiting")
    match check_of(store, asker, answer.run_id):
        case Check(problem=None):
            return Outcome(answer, "taken")
        case Check(again=str(again)):
            return Outcome(answer, "failed", "The answer did not fit, so the question is asked again.", again)
        case Check(problem) if not goes_on:
            return Outcome(answer, "failed", f"The answer did not fit: {problem}")
        case None if not goes_on:
            return Outcome(answer, "failed", "The run that asked stopped before it had checked the answer.")
    return Outcome(answer, "working")


def last_setback(store: Store, detail: Detail) -> Outcome | None:
    """The latest submit at the run's current version, if its action failed."""
    run = detail.run
    claims, _ = latest(store, run.id, run.seq + 1, 1, ("claimed",))
    outcome = outcome_of(store, detail, claims[0].seq) if claims and claims[0].version == run.version else None
    return outcome if outcome is not None and outcome.stage == "failed" else None


def moves_since(store: Store, detail: Detail, version: int, seq: int, most: int = 3) -> list[Entry]:
    """The first entries that moved or ended the run after somebody saw it at that version and seq."""

    def counts(entry: Entry) -> bool:
        if entry.kind == "claimed":
            return entry.seq == detail.claim and entry.data["via"] == "caller"
        return entry.version > version if entry.kind == "transition" else detail.run.status == entry.kind

    later = history(store, detail.run.id, seq, (*_ASKING, "cancelled", "failed"))
    return list(islice(filter(counts, later), most))


def last_by_a_person(store: Store, detail: Detail, state: str | None = None) -> Entry | None:
    """The latest transition that a person took (from `state`, if given), among the last 30 transitions."""
    entries, _ = latest(store, detail.run.id, detail.run.seq + 1, 30, ("transition",))
    theirs = (entry for entry in reversed(entries) if entry.actor.kind == "human")
    return next((entry for entry in theirs if state in (None, entry.data["from"])), None)
