"""The audit log: this process's journal entries as events in JSON Lines. The journal remains the record."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from queue import SimpleQueue
from threading import Lock, Thread
from time import time
from typing import TextIO

from waystate import Entry
from waystate.values.errors import WaystateError
from waystate.values.log import log
from waystate.values.strict import Json, dumps
from waystate.views.commits import Commit
from waystate.views.timeline import BOOKKEEPING

# A run that another process finishes is never seen to end here, so beyond this many the least recent is forgotten.
_MOST_CALLS = 100_000
# Users' data stays in the journal, and so do tracebacks.
_COPIED = (
    "workflow",
    "state",
    "from",
    "to",
    "via",
    "task",
    "tool",
    "call_id",
    "attempt",
    "child",
    "branch",
    "code",
    "message",
    "evidence",
)


@dataclass(slots=True)
class _Call:
    """A run's progress until it next waits or ends: the id that its events share, and its automatic moves so far."""

    id: str | None = None
    chained: int = 0


class Audit:
    """Writes audit events to stdout or a file, on its own thread, so that a slow reader delays no run."""

    def __init__(self, settings: Mapping[str, str], stdout: TextIO) -> None:
        self.on = settings.get("sink") in ("stdout", "file")
        self._path, self._stdout = settings["path"] if settings.get("sink") == "file" else None, stdout
        self._events: SimpleQueue[Json] = SimpleQueue()
        self._calls: dict[str, _Call] = {}
        self._lock = Lock()
        self._writer = Thread(target=self._serve, name="waystate-audit", daemon=True)
        if self.on:
            try:
                self._write("")
            except (OSError, ValueError) as error:
                reason = getattr(error, "strerror", error)
                message = f"The audit file {self._path!r} cannot be written: {reason}. Check its path."
                raise WaystateError("UNWRITABLE_FILE", message) from None
            self._writer.start()

    def note(self, event_type: str, payload: Json) -> None:
        """Record an event that belongs to no run."""
        if self.on:
            self._events.put(_event(time(), {"correlation_id": _new_id("cor")}, event_type, payload))

    def __call__(self, commit: Commit) -> None:
        """Record the events of a commit."""
        with self._lock:
            call = self._calls.pop(commit.id, None) or _Call()
            self._record(commit, call)
            if commit.status == "running":
                self._calls[commit.id] = call
                if len(self._calls) > _MOST_CALLS:
                    del self._calls[next(iter(self._calls))]

    def _record(self, commit: Commit, call: _Call) -> None:
        for at, entry in enumerate(commit.entries):
            correlation = call.id
            if correlation is None or entry.kind == "started" or _is_request(entry):
                correlation = _new_id("cor")
                if entry.kind != "refused":  # The call that it lost to may still be going on.
                    call.id = correlation
            about = {"workflow_id": entry.run_id, "correlation_id": correlation, "actor": entry.actor.name}
            payload = _payload(entry)
            events = [(event_type, payload) for event_type in _types(entry)]
            if (passed := _verdict(commit, at)) is not None:
                events.insert(1 if _is_request(entry) else 0, ("guard.evaluated", payload | {"passed": passed}))
            if "began" in entry.data and entry.kind != "called":  # A step's first attempt has no entry of its own.
                events.append(
                    ("executor.started", {"seq": entry.seq, "version": entry.version, "name": entry.data["to"]})
                )
            events += _endings(commit, call, entry)
            for event_type, said in events:
                self._events.put(_event(entry.time, about, event_type, said))

    def _serve(self) -> None:
        failing = False
        while (event := self._events.get()) is not None:
            try:
                self._write(f"{dumps(event)}\n")
                failing = False
            except (OSError, ValueError) as error:
                if not failing:
                    log().error("The audit sink cannot be written, so it will lack events: %s", error)
                failing = True

    def _write(self, line: str) -> None:
        if self._path is None:
            self._stdout.write(line)
            self._stdout.flush()
            return
        # Opened for each line, so that the file can be rotated. One write, so that processes can share it.
        with open(self._path, "ab", buffering=0) as file:
            file.write(line.encode())

    def close(self) -> None:
        """Write the events that are still queued."""
        if self._writer.is_alive():
            self._events.put(None)
            self._writer.join(5)


def _new_id(prefix: str) -> str:
    return f"{prefix}_{os.urandom(16).hex()}"


def _event(at: float, about: Json, event_type: str, payload: Json) -> Json:
    timestamp = datetime.fromtimestamp(at, UTC).isoformat()
    return {"id": _new_id("evt"), "timestamp": timestamp, **about, "event_type": event_type, "payload": payload}


def _is_request(entry: Entry) -> bool:
    return entry.data.get("via") == "caller" and "claim" not in entry.data


def _endings(commit: Commit, call: _Call, entry: Entry) -> Iterator[tuple[str, Json]]:
    """The events for the end of a chain and of the run. They follow a commit's last entry, when the status is known."""
    if entry.data.get("via") == "chain" and entry.kind == "transition":
        call.chained += 1
    elif (entry.data.get("via"), entry.kind) == ("chain", "refused") or entry.kind in ("failed", "cancelled"):
        call.chained = 0
    if entry is commit.entries[-1] and commit.status in ("waiting", "completed"):
        place = {"seq": entry.seq, "version": entry.version, "state": commit.state}
        if call.chained:
            yield "chain.completed", place | {"steps": call.chained}
        if commit.status == "completed" and entry.kind not in ("refused", "emitted", "spent", "recorded"):
            yield "workflow.completed", place


def _verdict(commit: Commit, at: int) -> bool | None:
    """Whether the guards of that entry's transition passed, if they were asked."""
    entries = commit.entries
    entry, data = entries[at], entries[at].data
    if "claim" in data or entry.kind not in ("claimed", "transition", "refused"):
        return None
    if entry.kind == "refused":
        return False if data["code"] == "GUARD_REJECTED" else None
    left = (entries[n].data["from"] for n in range(at, len(entries)) if entries[n].kind == "transition")
    state = commit.definition.states.get(next(left, commit.state))
    edge = state.edges.get(data["name"]) if state else None
    return True if edge is not None and edge.guard else None


def _payload(entry: Entry) -> Json:
    data = {**entry.data, **entry.data.get("error", {})}
    payload = {"seq": entry.seq, "version": entry.version} | {key: data[key] for key in _COPIED if key in data}
    if "name" in data:
        payload["transition" if "via" in data else "name"] = data["name"]
    if data.get("via") == "chain":
        payload["deterministic"] = True
    return payload | data.get("notes", {}).get("executor", {})


def _types(entry: Entry) -> Iterator[str]:
    data, via = entry.data, entry.data.get("via")
    if _is_request(entry):
        yield "transition.requested"
    if data.get("notes", {}).get("executor", {}).get("kind") == "human":
        yield "human.approval.requested"
    match entry.kind:
        case "transition":
            happened = {
                "executor.succeeded": "task" in data,
                "human.approval.resolved": entry.actor.kind == "human",
                "transition.branched": "branch" in data,
                "workflow.timed_out" if via == "deadline" else "workflow.transitioned": True,
                "chain.step": via == "chain",
            }
            yield from (name for name, holds in happened.items() if holds)
        case "refused":
            yield "chain.failed" if via == "chain" else "transition.rejected"
        case "began" if "woken" not in data:
            yield "sub_workflow.started" if "child" in data else "executor.started"
        case "returned" if "child" in data:
            yield "sub_workflow.completed"
        case "completed":
            yield "sub_workflow.completed" if "child" in data else "executor.succeeded"
        case "attempt_failed" | "interrupted" if "child" in data:
            late = data["error"].get("details", {}).get("errorClass") == "timeout"
            yield "sub_workflow.timed_out" if late else "sub_workflow.failed"
        case "attempt_failed" | "interrupted":
            yield "executor.failed" if data.keys() & {"final", "fallback"} else "executor.retrying"
            if "fallback" in data:
                yield "fallback.selected"
        case kind if kind not in BOOKKEEPING:
            yield f"workflow.{kind}"
