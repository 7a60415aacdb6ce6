"""Describes each journal entry as a sentence. The command line and the console each format its parts."""

from collections import Counter
from collections.abc import Iterable
from string import Formatter

from waystate.definition.actor import SYSTEM, Actor, actor_from
from waystate.definition.question import QUESTION
from waystate.machine.entries import Entry
from waystate.machine.tool_history import permit_id
from waystate.values.strict import Json
from waystate.views.refusals import is_refusal, refusing_rule, with_rule
from waystate.views.results import result_in

Part = tuple[str, Json]
"""A part of a sentence, as a role and a value.

The role "person" has an `Actor` and "value" any JSON. The others have text: "words" is the sentence's own wording,
"name" a state or a workflow, and "transition", "task", "run" and "text" are what they say.
"""

_MOVERS = ("step", "timer", "chain", "deadline")


def sentence(entry: Entry) -> list[Part]:
    """Who did what. It leaves out a transition's states, and the arguments, changes and `fault` of any entry."""
    wording, more = _wording(entry)
    values = {"name": "a task", **entry.data, **more}
    parts: list[Part] = []
    for words, key, role, _ in Formatter().parse(wording):
        parts += [("words", words)] if words else []
        if key is not None:
            parts.append(_who(entry) if key == "who" else (role or "words", values[key]))
    return parts


def fault(entry: Entry) -> Json:
    """The error in an entry, if any."""
    data = entry.data
    match entry.kind:
        case "refused":
            return data
        case "denied":
            return {"code": "TOOL_REFUSED", "message": with_rule(data["message"], data.get("rule"))}
        case "recorded":  # Its error is a tool's own text, which the sentence has.
            return None
    error = data.get("error")
    return error and error | {"message": with_rule(error["message"], refusing_rule(error.get("details")))}


def _who(entry: Entry) -> tuple[str, str | Actor]:
    if entry.data.get("via") in _MOVERS:
        return "words", f"the {entry.data['via']}"
    if entry.actor.kind == "system":
        return "words", "the system" if entry.actor == SYSTEM else "the operator"
    return "person", entry.actor


def _wording(entry: Entry) -> tuple[str, Json]:
    """A template of `{key:role}` slots, and the values for those that the entry's data lacks."""
    data = entry.data
    match entry.kind:
        case "started" if data["workflow"] == QUESTION:
            return "a person was asked: {question:text}", {"question": data["context"]["question"]}
        case "started":
            return "{who} started {workflow:name} in {state:name}", {}
        case "transition" if "sent" in data:
            return "{who} took {name:transition} (sent as entry {sent})", {"sent": str(data["sent"])}
        case "refused" if "sent" in data:
            return "the message {name:transition} from {who} was refused in {state:name}, and dropped", {}
        case "transition":
            return "an error led there" if data["via"] == "error" else "{who} took {name:transition}", {}
        case "refused":
            return "{who} was refused {name:transition} in {state:name}", {}
        case "claimed":
            return "{who} asked for {name:transition}", {}
        case "began" if "woken" in data:
            return "{name:task} went on", {}
        case "began" if "arguments" in data:
            return "{name:task} began as approved", {}
        case "permitted":
            return _permitted(data)
        case "recorded":
            return _recorded(data)
        case "denied":
            return "{who} was refused the call {call_id:transition} of {tool:name}", {}
        case "called":
            return _called(entry)
        case "returned":
            return _returned(data)
        case "parked":
            tasks = f"task{'s' * (len(data['calls']) != 1)} {', '.join(data['calls'])}"
            return "{name:task} stopped to wait for {tasks:text}", {"tasks": tasks}
        case "sent":
            return "{who} sent the message {name:transition}", {}
        case "scheduled":
            return _scheduled(entry)
        case "began":
            child = " as the child run {child:run}" * ("child" in data)
            return "{name:task} began" + child + ", attempt {attempt}" * ("attempt" in data), {}
        case "completed" if "resolved" in data:
            return "{who} resolved {name:task} as {output:value}", {"output": data.get("output", data.get("held"))}
        case "completed":
            names, cancels = Counter(each["name"] for each in data.get("spawns", ())), len(data.get("cancels", ()))
            listed = ", ".join(name if number == 1 else f"{name} x{number}" for name, number in names.items())
            done = "{name:task} spawned {listed:text}" if names else "{name:task} completed"
            return done + (f", cancelled {count(cancels, 'task')}" if cancels else ""), {"listed": listed}
        case "attempt_failed" if is_refusal(data.get("error", {}).get("details")):
            return "{name:task} was refused", {}
        case "attempt_failed" if "final" in data:
            return "{name:task} failed", {}
        case "attempt_failed" if "fallback" in data:
            return "{name:task} failed, and falls back to {fallback:name}", {}
        case "attempt_failed":
            wait = f" in {span(data['retry_at'] - entry.time)}" if "retry_at" in data else ""
            return "{name:task} failed, and will be tried again" + wait, {}
        case "interrupted" if "forked" in data:
            return "{name:task} was left behind by the fork", {}
        case "interrupted":
            return "{name:task} was interrupted by a " + ("crash" if "crash" in data else "shutdown"), {}
        case "failed":
            return "the run failed", {}
        case "cancelled" if "unknown" in data:
            return "{who} cancelled the run, with the outcome of {names:text} unknown", _names(data["unknown"])
        case "cancelled":
            return "it ran out of time in {state:name}" if "expired" in data else "{who} cancelled the run", {}
        case "retried":
            bounds = ", ".join(f"{name}={value}" for name, value in data.get("limits", {}).items())
            return "{who} retried the run" + " with the limits {bounds}" * bool(bounds), {"bounds": bounds}
        case "reopened":
            return "{who} reopened the run, to resolve a task" + " of the child run {run:run}" * ("run" in data), {}
        case "forked":
            repeats = ", which went on to begin {names:text} (not repeatable)" * ("repeats" in data)
            wording = "{who} forked this run from version {version} of {source:run}" + repeats
            return wording, _names(data.get("repeats", ()))
        case "resumed":
            return "the fork went on", {}
        case "held":
            return "it is paused, because the run {by:run} above it has failed", {}
        case "released":
            return "it continues, since no failed run above it pauses it any longer", {}
        case "redefined":
            return "its definition changed", {}
        case "migrated":
            return "it was migrated to version {revision} of its workflow", {}
        case "timed_out":
            return "its deadline passed in {state:name}", {}
        case "spent":
            return "{name:task} spent {cost}", {"cost": f"{data['cost']:.10g}"}
        case "reported":
            return "the child run {child:run} is {status}", {"status": data["report"]["status"]}
        case "emitted" if all(type(each) is str for each in data["items"]):
            return "{name:task} emitted: {items:text}", {"items": "".join(data["items"])}
        case "emitted":
            return "{name:task} emitted: {items:value}", {}
    return "{kind}: {data:value}", {"kind": entry.kind, "data": data}


def _called(entry: Entry) -> tuple[str, Json]:
    data = entry.data
    length = {"length": span(data["until"] - entry.time)} if "until" in data else {}
    match data.get("kind"):
        case "question":
            return "{name:task} asked a person: {question:text}", {"question": data["args"][0]["shown"]["question"]}
        case "tool":
            return "task {parent} asked to call the tool {name:task} with {given:value}", {"given": data["args"][0]}
        case "permit":
            return "{who} asked for the call {call:transition} of {name:task} with {given:value}", {
                "given": data["args"][0]
            }
        case "approval":
            wording = "a person must approve {tool:name} (task {parent}), by the rule: {rule:text}"
            return wording, data["args"][0]["shown"]["details"]
        case "sleep":
            return "{name:task} began, to last {length}", length
        case "receive":
            wording = "{name:task} began to wait for the message {message:transition}"
            return wording + ", for at most {length}" * bool(length), {"message": data["args"][0], **length}
    return "task {parent} called {name:task}" + " with {args:value}" * ("args" in data), {}


def _permitted(data: Json) -> tuple[str, Json]:
    call = "the call {call_id:transition}" if "call_id" in data else "a call"
    if "run" in data:
        return "the rules count " + call + " of {tool:name} in the run {run:run}", {}
    return "{who} was allowed " + call + " of {tool:name}", {}


def _recorded(data: Json) -> tuple[str, Json]:
    prefix = permit_id("")
    is_own = data["use"].startswith(prefix)
    call = "the call {call_id:transition} of {tool:name}" if is_own else "a call of {tool:name} in another run"
    if "unknown" in data:
        ending = " has an unknown outcome"
    else:
        ending = " failed: {error:text}" if "error" in data else " returned" + " {result:value}" * ("result" in data)
    return call + ending, {"call_id": data["use"].removeprefix(prefix)}


def _returned(data: Json) -> tuple[str, Json]:
    """The entry does not name its kind of call, so these words must also fit a user's function named `sleep`."""
    output = result_in(data)
    if "resolved" in data:
        return "{who} resolved {name:task} as {output:value}", {"output": output}
    if "sent" in data:
        return "{name:task} took the message of entry {sent}: {output:value}", {"sent": str(data["sent"])}
    asks = "child" in data and data["name"] in ("ask_human", "approval")
    if asks and isinstance(output, dict) and "outcome" in output:
        return _answered(data["name"], output)
    if output is None:
        return "{name:task} " + {"sleep": "ended", "receive": "ended with nothing"}.get(data["name"], "returned"), {}
    return "{name:task} returned {output:value}", {"output": output}


def _answered(name: str, answer: Json) -> tuple[str, Json]:
    if answer["outcome"] == "timed_out":
        return "nobody answered {name:task} in time", {}
    what = "the call (asked in task {task})" if name == "approval" else "{name:task}"
    wording = "{actor:person} {outcome} " + what + " with {arguments:value}" * bool(answer["arguments"])
    return wording, answer | {"actor": actor_from(answer["actor"])}


def _scheduled(entry: Entry) -> tuple[str, Json]:
    times = (
        f"{name} was not set" if due is None else f"{name} was set to fire in {span(due - entry.time)}"
        for name, due in entry.data["timers"].items()
    )
    return "the timer {times:text}", {"times": ", and ".join(times)}


def _names(names: Iterable[str]) -> Json:
    return {"names": ", ".join(dict.fromkeys(names))}


def count(number: int, noun: str) -> str:
    """A number of things: "1 run", "2 runs"."""
    return f"{number:,} {noun}{'s' * (number != 1)}"


def span(seconds: float) -> str:
    """A length of time, roughly."""
    for unit, size in (("d", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:.0f} {unit}"
    return f"{max(seconds, 0) * 1000:.0f} ms" if seconds < 1 else f"{seconds:.{int(seconds < 10)}f} s"
