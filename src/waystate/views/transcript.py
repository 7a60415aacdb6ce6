"""A stretch of a run's journal as a conversation: each message, model call and tool call once, with its outcome."""

from collections import deque
from collections.abc import Callable
from typing import NamedTuple

from waystate.definition.actor import SYSTEM
from waystate.journal.replay import unseal
from waystate.journal.store import Sealed, Store
from waystate.machine.entries import Entry
from waystate.machine.run import facts
from waystate.machine.tool_history import permit_id
from waystate.values.strict import Json, dumps
from waystate.views.conversations import reply_in, said_in
from waystate.views.detail import Detail
from waystate.views.lines import Line, Part, Usage, model_details
from waystate.views.refusals import is_refusal

# The name of a model's call in every adapter.
_MODEL = "model"
# The kinds that mostly add to a line which an earlier entry began.
_FOLLOWING = frozenset({"emitted", "spent", "reported", "parked", "returned", "completed", "recorded"})
_BATCH = 100
_REACH = 3000
_DEEPEST = 12
_SAID = 10


class Transcript(NamedTuple):
    """Lines in order, what they cost, and the seq before which there are more."""

    lines: list[Line]
    usage: Usage
    earlier: int | None


def transcript(store: Store, detail: Detail, most: int, before: int | None = None) -> Transcript:
    """About the last `most` lines before a seq, at a cost that does not grow with the journal."""
    run = detail.run
    writer = _Writer({node.id for node in facts(run).nodes if node.call is None and not node.internal})
    end = min(before or run.seq + 1, run.seq + 1)
    stretch = _stretch(store, run.id, end, most)
    for sealed in stretch:
        writer.take(unseal(run.id, sealed))
    writer.finish(detail, is_latest=end > run.seq)
    return Transcript(writer.lines, writer.usage, stretch[0].seq if stretch and stretch[0].seq > 1 else None)


def _stretch(store: Store, id: str, before: int, most: int) -> list[Sealed]:
    found: list[Sealed] = []
    while most and len(found) < _REACH and (page := store.entries(id, 0, _BATCH, (), before)):
        for sealed in reversed(page):
            found.append(sealed)
            if not (most := most - (sealed.kind not in _FOLLOWING)):
                break
        before = page[0].seq
    return found[::-1]


def _part(entry: Entry, *path: str | int) -> Part | None:
    value = entry.data
    try:
        for key in path:
            value = value[key]
    except LookupError:
        return None
    return Part(value, entry.seq, path)


class _Writer:
    """Builds a transcript's lines from entries, in order. A step has no line, so its calls are at the top level."""

    def __init__(self, shown: set[str]) -> None:
        self._shown = shown
        self.lines: list[Line] = []
        self.usage = Usage()
        # By the id of its task, or of its permit.
        self._work: dict[str, Line] = {}
        self._depths: dict[str, int] = {}
        # The entry that spawned each task, and its place there.
        self._spawns: dict[str, tuple[Entry, int]] = {}
        # What each task is emitting outside any call.
        self._outputs: dict[str, Line] = {}
        self._claims: dict[int, Line] = {}
        # The latest texts, which a step often adds to its conversation too.
        self._heard: deque[Line | str] = deque(maxlen=20)
        self._takers: dict[str, Callable[[Entry], bool]] = {
            "called": self._called,
            "began": self._began,
            "returned": self._ended,
            "completed": self._ended,
            "attempt_failed": self._failed,
            "interrupted": self._failed,
            "parked": self._parked,
            "emitted": self._emitted,
            "spent": self._spent,
            "permitted": self._permitted,
            "denied": self._denied,
            "recorded": self._recorded,
            "reported": lambda entry: True,
            "reopened": lambda entry: "run" not in entry.data,
            "claimed": lambda entry: entry.actor == SYSTEM,
        }

    def take(self, entry: Entry) -> None:
        """Add an entry to the line of its work, or else as an event of its own."""
        taker = self._takers.get(entry.kind)
        if taker is None or not taker(entry):
            self._event(entry)

    def finish(self, detail: Detail, *, is_latest: bool) -> None:
        """Set the status of lines that are still open from the run's state, since cancelled work gets no entry."""
        gone = "cancelled" if is_latest else "ended later"
        permits = {permit_id(each.call_id): each.stage for each in detail.permits}
        for key, line in self._work.items():
            if line.status in ("running", "waiting", "pending"):
                stage = {"allowed": "running", "asked": "waiting", "approved": "approved"}.get(permits.get(key, ""))
                line.status = stage or detail.open_tasks.get(line.task or "", gone)
        for task, line in self._outputs.items():
            line.status = "running" if detail.open_tasks.get(task) == "running" else "completed"

    def _event(self, entry: Entry) -> None:
        data, line = entry.data, Line("event", entry)
        if entry.kind == "started":
            line.arguments = _part(
                entry, "input" if "input" in data and "question" not in data["context"] else "context"
            )
        elif "sent" not in data and entry.kind in ("claimed", "transition", "sent"):
            line.arguments = _part(entry, "arguments")
        if isinstance(data.get("arguments"), dict):
            self._heard += (value for value in data["arguments"].values() if isinstance(value, str))
        self._note_said(line, entry)
        self._close_output(data.get("task"))
        # A transition stands where it was asked for, before the calls of its action.
        if entry.kind == "transition" and (claim := self._claims.pop(data.get("claim", 0), None)) is not None:
            claim.entry, claim.said = entry, line.said
            return
        if entry.kind == "claimed":
            self._claims[entry.seq] = line
        self.lines.append(line)

    def _note_said(self, line: Line, entry: Entry) -> None:
        ops = [*entry.data.get("patch", ()), *entry.data.get("memory", ())]
        added = [item for op in ops if op[0] == "append" for item in op[2][-_SAID:]][-_SAID:]
        if said := [each for item in added for each in said_in(item)]:
            heard = {(each if isinstance(each, str) else each.text).strip() for each in self._heard}
            line.said = [each for each in said if each.text.strip() not in heard]

    def _add(self, line: Line, parent: str | None) -> Line:
        self._close_output(parent)
        above, depth = self._work.get(parent or ""), self._depths.get(parent or "", 0) + 1
        (self.lines if above is None or depth > _DEEPEST else above.lines).append(line)
        if line.task is not None:
            self._work[line.task], self._depths[line.task] = line, depth
        if line.kind in ("model", "output"):
            self._heard.append(line)
        return line

    def _close_output(self, task: str | None) -> None:
        if (line := self._outputs.pop(task or "", None)) is not None:
            line.status = "completed"

    def _line(self, entry: Entry) -> Line | None:
        """The line of the entry's task.

        It is created if this is the first entry of a spawned task or an earlier call.
        """
        task, name = entry.data["task"], entry.data.get("name", "")
        if task in self._work:
            return self._work[task]
        if task in self._spawns:
            spawner, index = self._spawns.pop(task)
            line = Line("task", entry, name, task=task, is_shown=task in self._shown)
            if "refs" not in spawner.data["spawns"][index]:  # Or else the outputs of other tasks are missing there.
                line.arguments = _part(spawner, "spawns", index, "args")
            return self._add(line, spawner.data["task"])
        if task in self._shown:
            return self._add(Line("task", entry, name, task=task, is_shown=True), None)
        if entry.kind == "returned" or "child" in entry.data:
            kind = "child" if "child" in entry.data else "model" if name == _MODEL else "call"
            return self._add(Line(kind, entry, name, task=task, child=entry.data.get("child")), None)
        return None

    def _called(self, entry: Entry) -> bool:
        data = entry.data
        kind = data.get("kind") or ("child" if "workflow" in data else "model" if data["name"] == _MODEL else "call")
        line = Line("tool" if kind == "permit" else kind, entry, data["name"], task=data["task"])
        line.since = entry.time if "began" in data else None
        if kind in ("question", "approval"):
            line.arguments = _part(entry, "args", 0, "shown")
        elif kind != "model":
            line.arguments = _part(entry, "args") if kind == "call" else _part(entry, "args", 0)
        self._add(line, data.get("parent"))
        if kind == "permit":
            self._work[permit_id(data["call"])] = line
        return True

    def _began(self, entry: Entry) -> bool:
        data = entry.data
        if (line := self._line(entry)) is not None:
            line.status, line.since, line.child = "running", entry.time, data.get("child", line.child)
            line.kind = "child" if line.kind == "task" and line.child else line.kind
            if line.kind == "model" and "woken" not in data:
                line.pieces = []
            self._note_edit(line, entry)
        return True

    def _note_edit(self, line: Line, entry: Entry) -> None:
        given = _part(entry, "arguments")
        if given is not None and line.arguments is not None and given.value != line.arguments.value:
            line.edited = given

    def _ended(self, entry: Entry) -> bool:
        data, line = entry.data, self._line(entry)
        self._spawns |= {spawn["id"]: (entry, index) for index, spawn in enumerate(data.get("spawns", ()))}
        if line is None:
            return False
        self._close_output(line.task)
        self._note_said(line, entry)
        line.stop(entry, "resolved" if "resolved" in data else "completed")
        line.ending, line.result = entry, _part(entry, "result") or _part(entry, "output")
        output = data.get("output")
        if line.kind in ("question", "approval") and isinstance(output, dict):
            line.status, line.result = output["outcome"].replace("_", " "), _part(entry, "output", "arguments")
        elif line.kind == "model" and (reply := reply_in(output)) is not None:
            line.pieces, line.requests, line.result = [reply.text], reply.requests, None
        return True

    def _failed(self, entry: Entry) -> bool:
        data = entry.data
        if (line := self._line(entry)) is None:
            return False
        self._close_output(line.task)
        error = data.get("error", {})
        if "final" not in data:
            line.stop(entry, "pending")
        elif is_refusal(error.get("details")):
            line.stop(entry, "refused")
        else:
            line.stop(entry, "unknown" if error.get("code") == "OUTCOME_UNKNOWN" else "failed")
        line.faults.append(entry)
        return True

    def _parked(self, entry: Entry) -> bool:
        if (line := self._work.get(entry.data["task"])) is not None:
            line.stop(entry, "waiting")
        return True

    def _output(self, entry: Entry) -> Line:
        """The line that takes what a task emits or spends: that of a model's call, or else one of its own."""
        task, name = entry.data["task"], entry.data.get("name", "")
        if task not in self._work and name == _MODEL:
            self._add(Line("model", entry, name, task=task), None)
        if task in self._work and self._work[task].kind == "model":
            return self._work[task]
        if task not in self._outputs:
            self._outputs[task] = self._add(Line("output", entry, name), task)
        return self._outputs[task]

    def _emitted(self, entry: Entry) -> bool:
        items: list[Json] = entry.data["items"]
        self._output(entry).pieces += (each if isinstance(each, str) else f"{dumps(each)}\n" for each in items)
        return True

    def _spent(self, entry: Entry) -> bool:
        data = entry.data
        self.usage.add(data)
        if model_details(data) is None:
            (self._work.get(data["task"]) or self._output(entry)).usage.add(data)
            return True
        line = self._output(entry)
        line.usage.add(data)
        if line.kind == "output":  # `ask` makes no call, and its charge ends each reply.
            line.kind = "model"
            self._close_output(data["task"])
        return True

    def _permit(self, entry: Entry, key: str) -> Line:
        if key not in self._work:
            self._work[key] = self._add(
                Line("tool", entry, entry.data["tool"], arguments=_part(entry, "arguments")), None
            )
        return self._work[key]

    def _permitted(self, entry: Entry) -> bool:
        if "run" not in entry.data:  # The run that made it tells of it.
            line = self._permit(entry, entry.data["use"])
            line.status, line.since = "running", entry.time
            self._note_edit(line, entry)
        return True

    def _denied(self, entry: Entry) -> bool:
        line = self._work.get(permit_id(entry.data["call_id"]))
        # A call id that is used twice is refused, and that says nothing of the first call.
        if line is None or line.since is not None or line.ending is not None or line.status == "refused":
            line = self._add(Line("tool", entry, entry.data["tool"], arguments=_part(entry, "arguments")), None)
        line.status = "refused"
        line.faults.append(entry)
        return True

    def _recorded(self, entry: Entry) -> bool:
        data = entry.data
        if data["use"].startswith(permit_id("")):
            line = self._permit(entry, data["use"])
            line.stop(entry, "unknown" if "unknown" in data else "failed" if "error" in data else "completed")
            line.ending, line.result = entry, _part(entry, "error") or _part(entry, "result")
        return True
