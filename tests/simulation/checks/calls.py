"""The promises about calls, waits and messages."""

import math
from collections import Counter, defaultdict

from tests.simulation.calls.people import receiving
from tests.simulation.definitions import definition_of
from tests.simulation.people import offers
from waystate import Refused
from waystate.machine.snapshot import agree, restore, snapshot
from waystate.machine.tasks import SUSPECT_AFTER
from waystate.machine.timers import due


def _entries(ledger, run, kind):
    return [each for each in ledger.journals[run] if each.entry.kind == kind]


def _origins(ledger, run):
    """The run, and those that it was forked from."""
    return [run, *(each.entry.data["source"] for each in _entries(ledger, run, "forked"))]


def no_finished_call_runs_again(world):
    """A call is known by its place in the script, whichever task the engine takes it for."""
    ledger, finished = world.ledger, {}
    returns = {(each.entry.run_id, each.entry.data["task"]): each for each in ledger.landed[::-1] if _is_result(each)}
    for effect in ledger.effects:
        if not effect.attempt.is_call:
            continue
        (run, task, _), began = effect.place, effect.attempt.began
        if (result := finished.get((run, effect.tag))) is not None and result.index < began.index:
            yield f"{effect} ran after {result}."
        if (run, task) in returns:
            finished[run, effect.tag] = returns[run, task]


def _is_result(landed):
    return landed.entry.kind == "returned" and "resolved" not in landed.entry.data


def each_call_gets_its_own_stored_result(world):
    ledger = world.ledger
    for heard in ledger.heard:
        run = heard.effect.place[0]
        stored = [each.entry.data for each in _entries(ledger, run, "returned") if each.index < heard.landed]
        if heard.verb in ("call", "child") and heard.value is None:
            is_own = any("resolved" in data for data in stored)
        elif heard.verb == "call":
            source = ledger.effects[heard.value]
            is_stored = any((data["task"], data.get("output")) == (source.place[1], heard.value) for data in stored)
            is_own = is_stored and source.tag == heard.tag and source.place[0] in _origins(ledger, run)
        elif heard.verb == "ask":
            asked = (each for each in ledger.runs.values() if each.context.root.get("question") == heard.tag)
            is_own = any([*(each.arguments or {None: None}).values()] == [heard.value] for each in asked)
        else:
            is_own = heard.verb != "child" or heard.value == heard.tag
        if not is_own:
            yield f"{heard}, which is not what was stored for that."


def a_replay_gets_what_the_first_attempt_got(world):
    first = {}
    for heard in world.ledger.heard:
        earlier = first.setdefault((heard.effect.place[0], heard.tag), heard)
        if earlier.value != heard.value:
            yield f"{earlier}, and then {heard}."


def a_key_names_one_call(world):
    keys, calls = defaultdict(set), defaultdict(set)
    for effect in world.ledger.effects:
        if effect.attempt.is_call:
            keys[effect.place[0], effect.tag].add(effect.key)
            calls[effect.key].add(effect.tag)
            if len(keys[effect.place[0], effect.tag]) > 1 or len(calls[effect.key]) > 1:
                yield f"{effect} has another key than its earlier attempts, or that of another call."


def a_deterministic_step_never_strays(world, entries):
    for landed in entries:
        error = landed.entry.data["error"] if landed.entry.kind == "attempt_failed" else {}
        if error.get("code") in ("REPLAY_DIVERGED", "INVALID_CALL"):
            yield f"{landed}: {error['message']}"


def work_fails_only_as_its_script_says(world, entries):
    """An error of the engine's own that reaches a step would pass for that step's failure."""
    for landed in entries:
        error = landed.entry.data["error"] if landed.entry.kind == "attempt_failed" else {}
        is_raised = " failed with " in error.get("message", "")
        if is_raised and not any(each in error["message"] for each in ("ValueError", "ExceptionGroup", "Timeout")):
            yield f"{landed}: {error['message']} {error.get('traceback', '')}"


def a_replay_neither_spends_nor_emits_again(world):
    said = Counter()
    for landed in world.ledger.landed:
        entry, data = landed.entry, landed.entry.data
        if entry.kind == "emitted" or (entry.kind == "spent" and data["attempt"]):
            values = data.get("items") or [data["cost"]]
            said.update((entry.run_id, data["task"], data["attempt"], each) for each in values)
    yield from (f"Run, task, attempt and value {key} are stored again." for key, count in said.items() if count > 1)


def each_message_is_stored_once(world):
    ledger, sends = world.ledger, defaultdict(list)
    for call in ledger.calls:
        if call.verb == "send":
            sends[call.args[2]["ticket"]].append(call)
    for ticket, calls in sends.items():
        sent = _entries(ledger, calls[0].args[0], "sent")
        stored = sum(each.entry.data["arguments"]["ticket"] == ticket for each in sent)
        least, most = sum(each.result is not None for each in calls), sum(each.raised is not Refused for each in calls)
        if "key" in calls[0].options:
            least, most = min(least, 1), min(most, 1)
        if not least <= stored <= most:
            yield f"{calls[0]} was made {len(calls)} times, and stored {stored}."


def each_message_is_taken_once_and_in_order(world):
    ledger = world.ledger
    for run, journal in ledger.journals.items():
        waiting, wanted, received = defaultdict(list), {}, Counter()
        for landed in journal:
            entry, data = landed.entry, landed.entry.data
            if entry.kind == "sent":
                waiting[data["name"]].append(entry)
            elif entry.kind == "called" and data.get("kind") == "receive":
                wanted[data["task"]] = data["args"][0]
            elif "sent" in data and "claim" not in data:
                queue = waiting[wanted[data["task"]] if entry.kind == "returned" else data["name"]]
                if not queue or (message := queue.pop(0)).seq != data["sent"]:
                    yield f"{landed} takes a message that is not the oldest of its name, or was taken before."
                elif entry.kind != "refused" and data.get("output", data.get("arguments")) != message.data["arguments"]:
                    yield f"{landed} has other arguments than its message."
                elif entry.kind == "returned":
                    received[data["output"]["ticket"]] += 1
        left = sorted(each.seq for queue in waiting.values() for each in queue)
        if left != [each["seq"] for each in ledger.runs[run].messages]:
            yield f"Run {run} does not keep exactly the messages that it has not taken, {left}."
        heard = (each for each in ledger.heard if each.verb == "receive" and each.effect.place[0] == run)
        got = Counter({each.tag.replace("'", ""): each.value for each in heard if each.value is not None}.values())
        if got - received:
            yield f"More receives of run {run} got the tickets {[*(got - received)]} than took them."


def no_wait_ends_early(world):
    """Nor does a receive time out past a message that came in time."""
    for journal in world.ledger.journals.values():
        calls, waiting = {}, {}
        for landed in journal:
            entry, data = landed.entry, landed.entry.data
            waiting.pop(data.get("sent"), None)
            if entry.kind == "sent":
                waiting[entry.seq] = entry
            elif entry.kind == "called" and data.get("kind") in ("sleep", "receive"):
                calls[data["task"]] = entry
            elif entry.kind == "returned" and data["task"] in calls and "sent" not in data:
                call = calls[data["task"]]
                (given,) = call.data["args"]
                until = call.time + given if call.data["kind"] == "sleep" else call.data["until"]
                if entry.time < until or any(m.data["name"] == given and m.time <= until for m in waiting.values()):
                    yield f"{landed} ends a wait before its time, or in spite of a message."


def no_message_waits_that_could_be_taken(world):
    for run in world.ledger.runs.values():
        if run.messages and run.status == "waiting" and not run.parked and not run.held:
            deadlines = [(call.args[0], call.until or math.inf) for call in receiving(run)]
            deadlines += [(edge.name, math.inf) for edge in offers(run) if not edge.human and run.move is None]
            sent = [(each["name"], each["time"]) for each in run.messages]
            if names := {
                name for name, time in sent for wanted, until in deadlines if name == wanted and time <= until
            }:
                yield f"Run {run.id} rests, and could take {sorted(names)}."


def a_parked_run_holds_no_lease(world, entries):
    """Unless other work of its family is running, or waits for a permit to."""
    ledger = world.ledger
    root = ledger.runs[entries[0].entry.run_id].root
    if any(each.entry.kind == "parked" for each in entries) and root in ledger.holders and not ledger.running(root):
        tasks = (task for run in ledger.family(root) for task in run.graph.tasks.values())
        if all(task.crashes < SUSPECT_AFTER for task in tasks):
            yield f"{ledger.holders[root]} keeps the lease of {root}, which only waits."


def no_function_is_left_waiting(world):
    """So a parked attempt, or one that was cancelled, keeps no thread and no coroutine."""
    for effect in world.ledger.effects:
        if effect.is_inside and effect.process.is_alive and not effect.process.is_closing:
            yield f"{effect} has not ended, though every run has."


def a_snapshot_of_waiting_work_agrees_with_the_journal(world, entries):
    """By the end of a seed no call is open, so this does not wait until then."""
    kinds = ("parked", "failed", "sent", "retried", "reopened")
    for id in dict.fromkeys(each.entry.run_id for each in entries if each.entry.kind in kinds):
        run = world.ledger.runs[id]
        restored, workflow = restore(id, snapshot(run)), definition_of(run)
        one, other = ((each.status, each.busy, due(workflow, each), _callers(each)) for each in (run, restored))
        if one != other or not agree(run, restored):
            yield f"Run {id} is {one} by its entries, and {other} by a snapshot."


def _callers(run):
    return [(task.id, task.calls, [*task.awaited], task.spends) for task in run.graph.tasks.values() if task.calls]
