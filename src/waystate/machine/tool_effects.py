"""What entries do to a run's history of tools."""

from collections.abc import Iterable

from waystate.machine import entries
from waystate.machine.entries import Entry
from waystate.machine.node import ENDED, Node
from waystate.machine.state import RunState
from waystate.machine.tool_history import History, Use
from waystate.values.strict import Json


def began(run: RunState, entry: Entry, data: entries.Began, task: Node) -> None:
    """A step's call of a tool is let through, unless this is only its next attempt."""
    history = run.tools = run.tools or History()
    if task.use in history.open:
        use, setback = history.open[task.use], task.error and task.error["message"]
        use.setbacks = [*dict.fromkeys([*use.setbacks, setback])]
    else:
        task.args, repeats, task.use = [data.get("arguments", task.args[0])], task.use, f"#{entry.seq}"
        use = Use(task.use, task.name, task.args[0], entry.seq, entry.time, run.actor, data.get("when", {}), task.id)
        history.begin(use, repeats)
        _void_approvals(map(run.graph.task, task.below))


def ended(run: RunState, entry: Entry, task: Node, ending: Json) -> None:
    """A step's call of a tool has ended. One that was refused before it ever began leaves no trace here."""
    if run.tools is not None and task.use is not None and (task.use in run.tools.open or task.resolved):
        run.tools.end(run.tools.uses[task.use], entry.seq, ending)


def close_abandoned(run: RunState, entry: Entry, history: History) -> None:
    """The outcome of a call is unknown if the run has gone on without it, or has failed while it was open."""
    for use in list(history.in_steps.values()):
        task = run.graph.awake.get(use.task or "")
        if task is None or task.status in ENDED or (run.error is not None and task.id not in run.graph.active):
            history.end(use, entry.seq, {"unknown": True})
            if task is not None and task.status == "waiting":  # It is to be judged again, and not merely woken.
                task.status, task.awaited = "pending", ()


def permitted(run: RunState, entry: Entry, data: entries.Permitted) -> None:
    """A call elsewhere, or in a descendant, is let through."""
    history = run.tools = run.tools or History()
    use = Use(data["use"], data["tool"], data["arguments"], entry.seq, entry.time, entry.actor, data.get("when", {}))
    history.begin(use, data.get("repeats"))
    _drop_permit(run, data.get("call_id", ""), entry.time)


def denied(run: RunState, entry: Entry, data: entries.Denied) -> None:
    """A call elsewhere is refused."""
    if "closes" in data:
        _drop_permit(run, data["call_id"], entry.time)


def _drop_permit(run: RunState, call_id: str, time: float) -> None:
    if call_id in run.permits:
        run.graph.remove(run.graph.task(run.permits[call_id]), time)
        run.permits = {key: id for key, id in run.permits.items() if key != call_id}


def recorded(run: RunState, entry: Entry, data: entries.Recorded) -> None:
    """Such a call has ended."""
    # A parent that was read just before its child may not know the call yet. Its commit then conflicts, and is redone.
    if run.tools is not None and data["use"] in run.tools.uses:
        run.tools.end(run.tools.uses[data["use"]], entry.seq, data)


def drop_permits(run: RunState, time: float) -> None:
    """Approvals do not outlast the visit to the state in which they were asked for."""
    for id in run.permits.values():
        run.graph.remove(run.graph.task(id), time)
    run.permits = {}


def forked(run: RunState, time: float) -> None:
    """An approval serves once, and that is in the source."""
    drop_permits(run, time)
    _void_approvals(run.graph.awake.values())


def _void_approvals(tasks: Iterable[Node]) -> None:
    for task in tasks:
        if task.kind == "approval":
            task.spare = True
