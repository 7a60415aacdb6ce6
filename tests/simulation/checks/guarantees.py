"""The table of docs/guarantees.md, line by line."""

from collections import Counter, defaultdict
from itertools import pairwise
from math import inf

from tests.simulation.definitions import definition_of
from waystate import Refused, Retry, Run

# How long after a pause or a partition a process may still be taken for gone.
_RECOVERY = 1.0
# What the manual's "about" allows a takeover from another machine.
_ABOUT = 1.0


def _own(ledger, *kinds):
    """The entries of these kinds, but for those that forks copied."""
    return [each for each in ledger.landed if each.entry.kind in kinds and not each.is_copy]


def _is_result(landed):
    return landed is not None and landed.entry.kind in ("completed", "transition")


def _ticket(arguments):
    """What tells one submit from another. To reject a question, one can only give a reason."""
    return arguments.get("ticket", arguments.get("reason"))


def _ticket_in(entry):
    return _ticket(entry.data.get("arguments", {}))


def what_a_call_returned_is_stored(world):
    ledger = world.ledger
    for call in ledger.calls:
        if not isinstance(run := call.result, Run):
            continue
        stored = [each for each in ledger.journals.get(run.id, ()) if each.index < call.landed]
        last = stored[run.seq - 1] if len(stored) >= run.seq else None
        if last is None or (last.entry.version, last.state, last.status) != (run.version, run.state, run.status):
            yield f"{call} returned {run}, which was not stored."
        if call.verb == "submit" and not any(_ticket_in(each.entry) == _ticket(call.args[2]) for each in stored):
            yield f"{call} returned, but neither its transition nor its claim was stored."


def a_committed_result_is_never_computed_again(world):
    attempts = world.ledger.attempts
    for (run, task, number), attempt in attempts.items():
        if len(attempt.effects) > 1 + attempt.wakes:
            yield f"{attempt.effects[-1]} had run already."
        if _is_result(attempt.ending) and (run, task, number + 1) in attempts:
            yield f"Task {task} began again after {attempt.ending}."


def changes_spawns_and_transition_land_together(world):
    ledger, marks = world.ledger, defaultdict(list)
    results = [each for each in ledger.attempts.values() if _is_result(each.ending)]
    for attempt in sorted(results, key=lambda each: each.ending.index):
        run, data = attempt.place[0], attempt.ending.entry.data
        source = _original(ledger, attempt)
        if not source.effects or not (effect := source.effects[-1]).has_returned:
            yield f"{attempt.ending} is the result of an attempt that did not return."
            continue
        marks[run].append(effect.mark)
        choice = data.get("held", data["name"]) if effect.choice else None
        if (len(data.get("spawns", ())), choice) != (effect.spawns, effect.choice):
            yield f"{attempt.ending} does not have the spawns and the choice of {effect}."
    for run in ledger.runs.values():
        if run.context.root.get("marks", []) != marks[run.id]:
            yield f"Run {run.id} has the changes {run.context.root['marks']}, and the results {marks[run.id]}."


def _original(ledger, attempt):
    """Itself, or the attempt whose entries a fork has copied."""
    if not attempt.ending.is_copy:
        return attempt
    run, task, number = attempt.place
    after = ledger.journals[run][attempt.ending.entry.seq :]
    source = next(each.entry.data["source"] for each in after if each.entry.kind == "forked")
    return _original(ledger, ledger.attempts[source, task, number])


def of_racing_submits_only_one_has_an_effect(world):
    ledger = world.ledger
    for effect in ledger.effects:
        if effect.attempt is None:
            yield f"{effect} ran before its start was stored."
    landings = Counter((each.entry.run_id, _ticket_in(each.entry)) for each in _own(ledger, "transition"))
    submits, winners = defaultdict(list), defaultdict(set)
    for call in ledger.calls:
        if call.verb == "submit" and _ticket(call.args[2]) is not None:  # The approval of a tool has none.
            submits[_ticket(call.args[2])].append(call)
    for ticket, calls in submits.items():
        first, unrefused = calls[0], sum(call.raised is not Refused for call in calls)
        is_guarded = "key" in first.options or "expected_version" in first.options
        taken = landings[first.args[0], ticket]
        if taken > min(unrefused, 1 if is_guarded else inf):
            yield f"{first} was made {len(calls)} times, refused {len(calls) - unrefused} and taken {taken}."
        if taken and "expected_version" in first.options:
            rivals = winners[first.args[0], first.options["expected_version"]]
            rivals.add(ticket)
            if len(rivals) > 1:
                yield f"{first} was taken, and so was another that expected that version."
    for journal in ledger.journals.values():
        for before, landed in pairwise(journal):
            if landed.entry.kind == "transition" and landed.entry.data["from"] != before.state:
                yield f"{landed} leaves a state that the run was not in."


def a_process_that_lost_a_run_commits_nothing_more(world):
    for attempt in world.ledger.attempts.values():
        ending = attempt.ending
        if ending is None or ending.is_copy or ending.entry.kind == "interrupted":
            continue
        if ending.process is not attempt.began.process or ending.holder != ending.process.name:
            yield f"{ending.process} committed {ending} while {ending.holder} had the lease."


def a_healthy_process_keeps_its_runs(world):
    """Neither a slow step, an outage, a lost answer nor a jump of the store's clock costs it one."""
    for each in world.ledger.takeovers:
        is_healthy = each.loser.died > each.time and not each.was_closing
        was_absent = each.absent_until + _RECOVERY > each.time or any(
            start <= each.absent_until + _RECOVERY and each.time < end + _RECOVERY
            for start, end in world.ledger.disturbances
        )
        if each.is_working and is_healthy and not was_absent:
            yield f"{each.winner} took {each.root} from {each.loser} at {each.time:.3f}."


def a_dead_process_s_runs_go_on(world):
    """That they go on at all is for `every_run_comes_to_rest`. This is about how soon."""
    for each in world.ledger.takeovers:
        dead = each.loser
        for worker in world.processes.values() if dead.died <= each.time else ():
            has_room = (worker.post.concurrency or 0) > 1
            if not has_room or worker.is_closing or worker.is_stopping or worker.died < each.time:
                continue
            is_near = world.server.is_local and worker.post.machine == dead.post.machine
            since, allowed = max(dead.died, worker.born), 2 if is_near else world.lease + 2 + _ABOUT + world.setback
            for start, end in world.ledger.disturbances:
                if start < each.time:
                    since = max(since, end if is_near else end + max(world.lease, 5))
            if each.time > since + allowed:
                yield f"{dead} died at {dead.died:.3f}, and {worker} left {each.root} alone until {each.time:.3f}."


def unrepeatable_work_starts_again_only_if_an_operator_says_so(world):
    """That takes a retry of its run or of one above it, after the first attempt's fate was stored."""
    ledger, payments = world.ledger, defaultdict(list)
    retries = [each for each in _own(ledger, "retried") if each.entry.actor.name == "operator"]
    for effect in ledger.effects:
        if effect.has_paid:
            payments[ledger.runs[effect.place[0]].root, effect.tag].append(effect)
    for effects in payments.values():
        for first, second in pairwise(sorted(effects, key=lambda each: each.attempt.began.index)):
            above = [run.id for run in ledger.lineage(ledger.runs[first.place[0]])]
            since, until = (first.attempt.ending or first.attempt.began).index, second.attempt.began
            if not any(
                each.entry.run_id in above and "task" not in each.entry.data and since < each.index < until.index
                for each in retries
            ):
                yield f"{second} repeated {first}."


def timers_and_back_off_survive_restarts(world):
    ledger = world.ledger
    for run, journal in ledger.journals.items():
        entered, fired = 0.0, set()
        # A question's time goes through a datetime, which has only microseconds.
        timers = world.scenario.timers | {"time_out": ((ledger.runs[run].input or {}).get("timeout") or 0) - 1e-5}
        for landed in journal:
            entry, data = landed.entry, landed.entry.data
            if entry.kind in ("claimed", "transition") and data["via"] == "timer" and "claim" not in data:
                if entry.time < entered + timers[data["name"]] or data["name"] in fired:
                    yield f"{landed} fired a timer early, or twice in a visit."
                fired.add(data["name"])
            if "again" in data:
                fired.discard(data["name"])
            if entry.kind == "started" or (entry.kind == "transition" and data["to"] is not None):
                entered, fired = entry.time, set()
    for (run, task, number), attempt in ledger.attempts.items():
        following = ledger.attempts.get((run, task, number + 1))
        if following is None or not attempt.effects or attempt.ending.entry.kind != "attempt_failed":
            continue
        ending, delay = attempt.ending.entry, _retry(attempt).delay
        is_retry = delay and "final" not in ending.data and "fallback" not in ending.data
        # A call may fail for good at a limit when its back-off is over, and an operator's retry then starts it at once.
        between = [
            each.entry for each in ledger.journals[run] if ending.seq < each.entry.seq < following.began.entry.seq
        ]
        is_retry = is_retry and not any("final" in each.data and each.data["task"] == task for each in between)
        if is_retry and following.began.entry.time < max(ending.time + delay, ending.data.get("retry_at", 0)):
            yield f"{following.began} did not wait for its back-off."


def _retry(attempt):
    return attempt.effects[0].policy.get("retry", Retry())


def limits_survive_restarts(world, entries):
    ledger = world.ledger
    for landed in entries:
        if landed.entry.kind != "began" or landed.is_copy:
            continue
        root = ledger.runs[ledger.runs[landed.entry.run_id].root]
        limits = root.limits or definition_of(root).limits
        if "cost" in landed.entry.data and limits.cost is not None and root.spent > limits.cost:
            yield f"{landed} brought the cost to {root.spent}, over {limits.cost}."
        if root.tasks - root.since[1] > limits.tasks or root.steps - root.since[0] > limits.steps:
            yield f"{landed} went over {limits}."
        if sum(each.claim is None and not each.is_call for each in ledger.running(root.id)) > limits.parallel:
            yield f"{landed} made more than {limits.parallel} attempts run at once."


def no_run_breaks_a_proved_rule(world):
    for journal in world.ledger.journals.values():
        is_approved = False
        for landed in journal:
            entry = landed.entry
            is_approved |= (entry.kind, entry.data.get("name"), entry.actor.kind) == ("transition", "approve", "human")
            if landed.state == "ship" and not is_approved:
                yield f"{landed} reached 'ship' with no human's approval."


def work_does_not_kill_its_process_for_ever(world, entries):
    """From its third crash on, a task that was the only suspect is blamed. A process that closes has not crashed."""
    ledger, crashes = world.ledger, Counter()
    if not any("crash" in each.entry.data for each in entries):
        return
    for (run, task, _), attempt in ledger.attempts.items():
        data, process = attempt.ending.entry.data if attempt.ending else {}, attempt.began.process
        if "crash" in data:
            crashes[run, task] += 1
            is_due = crashes[run, task] >= 3 and "shared" not in attempt.began.entry.data
            code = data.get("error", {}).get("code")
            if code != "OUTCOME_UNKNOWN" and (code == "CRASH_LOOP") != is_due:
                yield f"{attempt.ending} is crash {crashes[run, task]} of its task, and has the error {code}."
            was_troubled = any(end > process.born and start < process.died for start, end in ledger.disturbances)
            if not (process.has_crashed or was_troubled or attempt.ending.is_copy):
                yield f"{attempt.ending} counts a crash, though {process} had none."
        if "final" in data or "fallback" in data:
            crashes[run, task] = 0


def a_suspect_that_may_be_blamed_runs_alone(world, entries):
    ledger, process = world.ledger, entries[0].process
    roots = [root for root, holder in ledger.holders.items() if holder == process.name]
    if any(each.entry.kind == "began" and "attempt" in each.entry.data for each in entries):
        running = (each.place for root in roots for each in ledger.running(root) if each.began.process is process)
        tasks = (ledger.runs[run].graph.task(task) for run, task, _ in running)
        suspects = [task for task in tasks if task.crashes >= 2]
        if len(suspects) > 1 and not all(task.shared for task in suspects):
            yield f"{process} runs {len(suspects)} suspects, and would blame one of them for a crash."
