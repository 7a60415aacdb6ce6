"""What is stored, and what readers are told, is what happened."""

from collections import Counter, defaultdict
from functools import cache
from typing import get_type_hints, is_typeddict

from pydantic import TypeAdapter, ValidationError

from tests.simulation.definitions import definition_of
from waystate import Refused, StoreError
from waystate.journal.replay import Journal, history, verify
from waystate.journal.summary import summary_of
from waystate.machine.entries import KINDS
from waystate.machine.snapshot import agree


def nothing_raises_but_what_the_faults_explain(world):
    yield from world.ledger.exceptions
    for call in world.ledger.calls:
        if call.raised is StoreError:
            is_troubled = call.error.code == "STORE_UNAVAILABLE" and world.ledger.disturbances
            is_explained = is_troubled or (call.error.code == "STORE_CLOSED" and call.process.is_closing)
        else:
            is_explained = call.raised in (None, Refused)
        if not is_explained:
            yield f"{call} raised {call.raised.__name__}: {call.error.message}"


def the_index_agrees_with_the_journal(world, entries):
    for id in dict.fromkeys(each.entry.run_id for each in entries):
        run, row = world.ledger.runs[id], world.server.store.row(id)
        summary = summary_of(definition_of(run), run, row.summary)
        if (summary, run.parent, run.root) != (row.summary, row.parent, row.root):
            yield f"The index has {row}, and the journal gives {summary}."


@cache
def _keys(kind):
    """The type of each key of a TypedDict, as a TypedDict again or as a validator."""
    hints = get_type_hints(kind)
    return {key: hint if is_typeddict(hint) else TypeAdapter(hint) for key, hint in hints.items()}


def _misfits(kind, data):
    keys = _keys(kind)
    yield from (f"lacks {key!r}" for key in sorted(kind.__required_keys__ - data.keys()))
    for key, value in data.items():
        if key not in keys:
            yield f"has the unknown key {key!r}"
        elif not isinstance(keys[key], TypeAdapter):
            yield from _misfits(keys[key], value)
        else:
            try:
                keys[key].validate_python(value, strict=True)
            except ValidationError:
                yield f"has {value!r} as {key!r}"


def entries_have_the_type_of_their_kind(world, entries):
    for landed in entries:
        yield from (f"{landed} {misfit}." for misfit in _misfits(KINDS[landed.entry.kind].data, landed.entry.data))


def _was_heard(effect):
    """Whether its own process stored how it ended, having had all that it said before that."""
    ending = effect.attempt.ending
    return ending is not None and effect.has_returned and ending.entry.kind in ("completed", "transition")


def spends_are_recorded_once(world):
    """A spend may be lost only with its process or its lease. A family's total has all spends and reservations."""
    ledger, recorded, totals = world.ledger, Counter(), Counter()
    reserved = {place: each.began.entry.data.get("cost", 0) for place, each in ledger.attempts.items()}
    for landed in ledger.landed:
        data, run = landed.entry.data, landed.entry.run_id
        if landed.entry.kind == "spent" and data["attempt"]:
            place = (run, data["task"], data["attempt"])
            recorded[place, data["cost"]] += 1
            totals[ledger.runs[run].root] += data["cost"]
    losers = [each.loser for each in ledger.takeovers]
    for effect in ledger.effects:
        process = effect.process
        is_safe = _was_heard(effect) or (process.is_alive and not process.is_closing and process not in losers)
        if effect.spend is not None and recorded[effect.place, effect.spend] not in ((1,) if is_safe else (0, 1)):
            yield f"The spend of {effect} is recorded {recorded[effect.place, effect.spend]} times."
    for root in (run for run in ledger.runs.values() if run.parent is None and run.fingerprint):
        most = totals[root.id] + sum(cost for (run, *_), cost in reserved.items() if ledger.runs[run].root == root.id)
        if not totals[root.id] - 1e-6 <= root.spent <= most + 1e-6:
            yield f"Run {root.id} has spent {root.spent}, and its family between {totals[root.id]} and {most}."


def emits_are_recorded_in_order(world):
    stored = defaultdict(list)
    for landed in world.ledger.landed:
        if landed.entry.kind == "emitted":
            data = landed.entry.data
            stored[landed.entry.run_id, data["task"], data["attempt"]] += data["items"]
    for effect in world.ledger.effects:
        items = stored[effect.place]
        if items != (effect.emits if _was_heard(effect) else effect.emits[: len(items)]):
            yield f"{effect} emitted {effect.emits}, and {items} is stored."


def followers_see_exactly_the_history(world):
    ledger = world.ledger
    for call in ledger.calls:
        if call.verb != "follow":
            continue
        (id,), after, seen = call.args, call.options["after"], defaultdict(list)
        for entry in call.entries:
            seen[entry.run_id].append(entry)
        for run, entries in seen.items():
            first = after if run == id else entries[0].seq - 1 if after else 0
            if entries != list(history(world.server.store, run, first))[: len(entries)]:
                yield f"{call} saw the entries {[each.seq for each in entries]} of run {run}."
        if call.is_done and call.error is None and not call.process.is_closing:
            journal = ledger.journals[id]
            last = journal[after + len(seen[id]) - 1]
            if last.status == "running" and not (last.is_copy or _is_parked(journal[: last.entry.seq])):
                yield f"{call} ended at {last}, while the run was running."


def _is_parked(journal):
    kinds = [each.entry.kind for each in journal if each.entry.kind in ("forked", "resumed")]
    return kinds[-1:] == ["forked"]


def every_journal_verifies(world):
    """And a reader who starts from its snapshot finds the same run."""
    store = world.server.store
    for id, run in world.ledger.runs.items():
        try:
            verify(store, id)
        except StoreError as error:
            yield error.message
        if store.snapshot(id) is not None and not agree(run, Journal(store, id).load().run):
            yield f"Run {id} is another when it is read from its snapshot."
