"""A run's state as text, so that a reader need not replay all its entries.

The tables here are the stored keys, each with the field that it holds. A field may be renamed, and a key never.
A key is left out where its value is the field's default. The first line is the run; each further one is a dormant task.
"""

from collections.abc import Mapping
from dataclasses import asdict, fields

from waystate.definition.actor import actor_from, actor_json
from waystate.definition.policy import Limits
from waystate.machine.graph import Dormant, Graph
from waystate.machine.node import Node
from waystate.machine.state import RunState
from waystate.machine.tool_history import history_from
from waystate.values.patch import Document, diff, patched
from waystate.values.strict import Json, dumps, loads


def _same(*keys: str) -> dict[str, str]:
    return {key: key for key in keys}


RUN_KEYS = _same(
    *("seq", "version", "workflow", "revision", "shape", "validators", "nonce", "fingerprint", "input", "labels"),
    *("parent", "parent_task", "root", "created", "updated", "deadline", "expires", "evidence", "migrations"),
    *("parked", "held", "cancelled", "error", "fatal", "state", "entered", "entered_by", "arguments", "unset"),
    *("caught", "terminal", "stepped", "chaining", "stalled", "timers", "keys", "numbered", "steps", "tasks"),
    *("transitions", "spent", "spenders", "resets", "since", "chained", "shown_root", "messages", "undated"),
    "called_root",
)
# These are also the keys of the spawns in a `completed` entry.
TASK_KEYS = _same(
    *("id", "name", "status", "description", "work", "workflow", "parent", "moving", "after", "args", "unset", "refs"),
    *("priority", "optional", "internal", "spawned", "returned", "output", "error", "attempts", "failures"),
    *("fallbacks", "crashes", "counted", "not_before", "reserved", "fragile", "repeatable", "shared", "child"),
    *("timeout", "report", "began", "ended", "held", "claim", "call", "kind", "spare", "resolved", "until", "calls"),
    *("awaited", "spends", "use"),
)
# A process of layout 1 replays entries that set these, and leaves them out of its snapshots.
_NEWER_RUN_KEYS, _NEWER_TASK_KEYS = ("validators", "unset"), ("unset", "repeatable", "shared")

_FEWEST_DORMANT = 64
_DEFAULTS = {kind: {each.name: each.default for each in fields(kind)} for kind in (RunState, Node)}


def node_from(stored: Json) -> Node:
    """The task of a snapshot or of a spawn."""
    return Node(**_fields(stored, TASK_KEYS))


def snapshot(run: RunState) -> str:
    """All of it. Many tasks that are out of the way are stored so that they can stay dormant."""
    graph = run.graph
    texts, resting = (dict(graph.dormant.texts), dict(graph.dormant.resting)) if graph.dormant else ({}, {})
    idle = [task for task in graph.awake.values() if _may_be_dormant(task)]
    for task in idle if len(texts) + len(idle) >= _FEWEST_DORMANT else ():
        texts[task.id] = dumps(_stored(task, TASK_KEYS))
        if task.status != "completed":
            resting[task.id] = task.report["due"]
    awake = sorted((task for task in graph.awake.values() if task.id not in texts), key=lambda task: int(task.id))
    stored = _whole(run, awake, graph.dormant.shown if graph.dormant else [*graph.shown])
    if "saw" in stored:
        stored["saw"] = {id: diff(run.context.root, saw) for id, saw in stored["saw"].items()}
    if texts:
        stored["dormant"] = {"ids": list(texts), "resting": resting}
    return "\n".join([dumps(stored), *texts.values()])


def restore(id: str, text: str) -> RunState:
    """The run of a snapshot."""
    first, *lines = text.split("\n")
    stored = loads(first)
    take = stored.pop
    context, memory, limits = take("context"), take("memory"), take("limits")
    actor, caller, work, move = take("actor"), take("caller"), take("work"), take("move")
    tasks, shown, index = [*map(node_from, take("open"))], take("shown"), take("dormant", None)
    called, saw = take("called", ()), take("saw", {})
    permits, tools = take("permits", {}), take("tools", None)
    run = RunState(id, **_fields(stored, RUN_KEYS))
    run.context, run.memory = Document(context), {name: Document(value) for name, value in memory.items()}
    run.actor, run.caller, run.limits = actor_from(actor), actor_from(caller), limits and Limits(**limits)
    shown = [each if type(each) is str else node_from(each) for each in shown]
    texts = dict(zip(index["ids"] if index else (), lines, strict=True))
    run.graph = Graph(tasks, Dormant(texts, index["resting"] if index else {}, _read_task, shown))
    if not texts:
        run.graph.wake()
    run.work, run.move = run.graph.find(work), run.graph.find(move)
    run.permits, run.tools = permits, tools and history_from(tools)
    run.called = [run.graph.task(each) if type(each) is str else node_from(each) for each in called]
    for task, patch in saw.items():
        run.graph.task(task).saw = patched(context, patch)
    run.graph.rebuild(run.updated)
    return run


def agree(replayed: RunState, restored: RunState) -> bool:
    """Whether a snapshot holds what the entries give."""
    truth, told = (loads(dumps(_whole(run, [*run.graph.tasks.values()], [*run.shown]))) for run in (replayed, restored))
    _excuse(truth, told, _NEWER_RUN_KEYS)
    for one, other in zip([*truth["open"], *truth["shown"]], [*told["open"], *told["shown"]], strict=False):
        if type(one) is type(other) is dict:
            _excuse(one, other, _NEWER_TASK_KEYS)
    return bool(truth == told)


def _excuse(truth: Json, told: Json, keys: tuple[str, ...]) -> None:
    for key in keys:
        if key not in told:
            truth.pop(key, None)


def _whole(run: RunState, tasks: list[Node], shown: list[Node | str]) -> Json:
    def listed(task: Node | str) -> Json:
        if isinstance(task, str):
            return task
        return task.id if task.id in run.graph.awake else _stored(task, TASK_KEYS)

    calls = {
        "called": [*map(listed, run.called)],
        "saw": {task.id: task.saw for task in tasks if task.saw is not None},
        "permits": run.permits,
        "tools": run.tools and run.tools.stored(),
    }
    return _stored(run, RUN_KEYS) | {
        **{key: value for key, value in calls.items() if value},
        "context": run.context.root,
        "memory": {name: document.root for name, document in run.memory.items()},
        "actor": actor_json(run.actor),
        "caller": actor_json(run.caller),
        "limits": run.limits and asdict(run.limits),
        "work": run.work and run.work.id,
        "move": run.move and run.move.id,
        "open": [_stored(task, TASK_KEYS) for task in tasks],
        "shown": [*map(listed, shown)],
    }


def _may_be_dormant(task: Node) -> bool:
    if task.parent is None or task.below or task.call is not None:
        return False
    report = task.report
    if task.status == "completed":
        return report is None or report["status"] == "completed"
    if task.status != "waiting" or report is None or report["status"] != "waiting":
        return False
    return not (report["busy"] or report["running"] or report["fragile"])


def _read_task(text: str) -> Node:
    return node_from(loads(text))


def _stored(record: RunState | Node, keys: Mapping[str, str]) -> dict[str, Json]:
    defaults, stored = _DEFAULTS[type(record)], {}
    for key, name in keys.items():
        value, default = getattr(record, name), defaults[name]
        # JSON makes a tuple a list.
        if value != default and not (type(default) is tuple and tuple(value) == default):
            stored[key] = value
    return stored


def _fields(stored: Json, keys: Mapping[str, str]) -> dict[str, Json]:
    try:
        return {keys[key]: value for key, value in stored.items()}
    except KeyError as error:
        # In the words that `Limits` has for one, since a reader tells a newer release's key by them.
        raise TypeError(f"unexpected keyword argument {error.args[0]!r}") from None
