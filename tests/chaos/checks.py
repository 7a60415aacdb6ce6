"""Holds the store and the files against the ledger. Each breach is a line that begins with the promise it breaks."""

from collections import defaultdict

from tests.chaos import flows
from waystate import WaystateError
from waystate.definition.question import QUESTION
from waystate.journal.store import Query

_EXPECTED_REFUSALS = {
    *("STORE_FULL", "STORE_LOCKED", "STORE_TIMEOUT", "STORE_UNAVAILABLE"),
    *("BUSY", "INVALID_TRANSITION", "STALE_WORKFLOW_VERSION", "NOT_FAILED"),
    "CRASH_LOOP",  # Of an action, which refuses its submit.
    "RUN_ENDED",  # Another operator revived the child first, and its parent has since gone on.
}


def breaches(rt, root, ledger):
    told = defaultdict(list)
    for line in ledger:
        told[line.get("run")].append(line)
        match line:
            case {"event": "surprise", "error": error}:
                yield f"unexpected error: {error}"
            case {"event": "refused", "code": code, "message": message} if code not in _EXPECTED_REFUSALS:
                yield f"unexpected error: {code}: {message}"
            case {"event": "unfenced", "run": id}:
                yield f"not fenced: a holder that had been replaced committed to {id}."
    stored = [row.id for row in rt._engine.store.rows(Query())]
    for id in told.keys() - {None, *stored}:
        yield f"lost: run {id} is not in the store."
    for id in stored:
        try:
            rt.verify(id)
            run, entries = rt.get(id), rt.history(id)
        except WaystateError as error:
            yield f"damaged journal: {error}"
            continue
        yield from _acknowledged(rt, run, entries, told[id])
        if run.workflow != QUESTION:
            yield from _effects(run, entries, [line for line in told[id] if line["event"] == "effect"])
        if run.workflow == "talk":
            yield from _calls(run, told[id])
            yield from _messages(run, entries, told[id])
        if run.status != "completed":
            yield f"not ended: {id} is {run.status} in {run.state!r}. {run.error or ''}"
        elif run.workflow == "site":
            yield from _files(run, root)
        elif run.workflow == "timers":
            yield from _timers(run, entries)


def _acknowledged(rt, run, entries, lines):
    hashes = {entry.seq: entry.hash.hex() for entry in rt._engine.store.entries(run.id, limit=len(entries))}
    for line in lines:
        if line["event"] == "committed" and hashes.get(line["seq"]) != line["hash"]:
            yield f"lost: entry {line['seq']} of {run.id} is not the one that was committed."
        if line["event"] == "returned":
            then = entries[: line["seq"]]
            state = [entry.data.get("to") or entry.data["state"] for entry in then if _enters(entry)][-1]
            if (len(then), then[-1].version, state) != (line["seq"], line["version"], line["state"]):
                yield f"lost: {run.id} was returned at version {line['version']} in {line['state']!r}, and never was."


def _enters(entry):
    return entry.kind == "started" or (entry.kind == "transition" and entry.data["to"])


def _effects(run, entries, effects):
    records = [item.memory for item in run.context.items.values()] if run.workflow == "site" else [run.context]
    done = [pair for record in records for pair in record.done]
    resolved = any("resolved" in entry.data for entry in entries)
    expected = [label for label in flows.EXPECTED[run.workflow] if not (label == "pay" and resolved)]
    if run.status == "completed" and sorted(label for label, _ in done) != sorted(expected):
        yield f"wrong result: {run.id} has done {[label for label, _ in done]}."
    for label in {effect["label"] for effect in effects} | dict(done).keys():
        # A key ends in its task's number, so this is the order in which they were begun, wherever one was paused.
        tries = sorted((each["key"], each["attempt"], each["token"]) for each in effects if each["label"] == label)
        if label == "pay" and len(tries) > 1:
            yield f"unrepeatable effect repeated: {run.id} paid {len(tries)} times."
        if label in dict(done) and (not tries or dict(done)[label] != tries[-1][2]):
            yield f"computed again: {label!r} of {run.id} ran after the attempt that was committed."
        if len({each[:2] for each in tries}) < len(tries):
            yield f"computed again: one attempt at {label!r} of {run.id} ran twice."
        if len({each[0] for each in tries}) > 1 and run.workflow != "site":  # A stale owner's next turn is new work.
            yield f"key changed: {label!r} of {run.id} had more than one."


def _calls(run, lines):
    """What a step has once heard of a call is its own result, and that of its last attempt."""
    effects = {line["token"]: line for line in lines if line["event"] == "effect"}
    heard = {(line["label"], line["token"]) for line in lines if line["event"] == "heard" and line["token"]}
    for label, token in heard | {*run.context.done}:
        own = effects.get(token)
        if own is None or own["label"] != label:
            yield f"another's result: {label!r} of {run.id} got that of {own and own['label']!r}."
        elif any(
            each["label"] == label and (each["key"] != own["key"] or each["attempt"] > own["attempt"])
            for each in effects.values()
        ):
            yield f"computed again: the call {label!r} of {run.id} ran after its step had heard its result."


def _messages(run, entries, lines):
    sent = [entry.data["arguments"]["number"] for entry in entries if entry.kind == "sent"]
    taken = [entry.data["output"]["number"] for entry in entries if "sent" in entry.data]
    if run.status == "completed" and (run.messages or not sent == taken == [*range(flows.NOTES)]):
        yield f"wrong message: {run.id} stored the notes {sent}, took {taken}, and has {len(run.messages)} left."
    for line in lines:
        if line["event"] == "received" and line["number"] != line["place"]:
            yield f"wrong message: receive {line['place']} of {run.id} got note {line['number']}."


def _files(run, root):
    for name, text in flows.files(run.id, flows.COLOURS[-1]).items():
        found = (root / name).read_text() if (root / name).exists() else None
        if not text == found == run.context.items[name].content:
            yield f"wrong file: {name} holds {found!r}, and its item {run.context.items[name].content!r}."


def _timers(run, entries):
    fired = {entry.data["name"]: entry.time for entry in entries if entry.kind == "transition"}
    fired |= {f"claim {entry.data['name']}": entry.time for entry in entries if entry.kind == "claimed"}
    if fired["claim wake"] < entries[0].time + flows.NAP or fired["rise"] < fired["wake"] + flows.NAP:
        yield f"early timer: {run.id} fired at {fired}."
