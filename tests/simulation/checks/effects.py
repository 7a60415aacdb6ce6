"""The rules under "Effects" in docs/guarantees.md."""

from collections import defaultdict


def _code(error):
    return error and error["code"]


def _unrepeatable(ledger):
    """The effects of unrepeatable work, each with the entry that ended its attempt."""
    effects = (each for each in ledger.effects if not each.policy.get("repeatable", True))
    return [(each, each.attempt.ending) for each in effects if each.attempt.ending is not None]


def a_key_names_one_piece_of_work(world):
    """The same action with the same arguments, in the same visit, is one piece until it succeeds."""
    keys, works = defaultdict(set), defaultdict(set)
    for effect in world.ledger.effects:
        if effect.attempt.is_call:
            continue
        (run, task, _), claim = effect.place, effect.attempt.claim
        work = (run, task)
        if claim is not None:
            before = (each.entry for each in world.ledger.journals[run][: claim["seq"]])
            moves = [each for each in before if each.kind == "transition"]
            visit = sum(each.data["to"] is not None or each.data["name"] == claim["name"] for each in moves)
            work = (run, visit, claim["name"], claim.get("arguments", {}).get("ticket"))
        keys[work].add(effect.key)
        works[effect.key].add(work)
        if len(keys[work]) > 1 or len(works[effect.key]) > 1:
            yield f"{effect} has another key than its earlier attempts, or that of other work."


def unrepeatable_work_that_is_cut_short_has_an_unknown_outcome(world):
    for effect, ending in _unrepeatable(world.ledger):
        data = ending.entry.data
        is_timeout = data.get("error", {}).get("details", {}).get("errorClass") == "timeout"
        is_unknown = _code(data.get("error")) == "OUTCOME_UNKNOWN" and "final" in data
        if (ending.entry.kind == "interrupted" or is_timeout or effect.is_lost) and not is_unknown:
            yield f"{effect} was cut short, and {ending} does not say that its outcome is unknown."


def nothing_catches_an_unknown_outcome(world):
    """An action or unrepeatable work that is running goes on to its end, with its calls."""
    for journal in world.ledger.journals.values():
        unknown, fragile, finishing = None, set(), set()
        for landed in journal:
            kind, data = landed.entry.kind, landed.entry.data
            error = data.get("error")
            if kind == "began" and "fragile" in data:
                fragile.add(data["task"])
            if kind == "called" and data.get("parent") in fragile | finishing:
                finishing.add(data["task"])
            if kind in ("attempt_failed", "interrupted") and _code(error) == "OUTCOME_UNKNOWN":
                unknown = landed
            elif kind in ("retried", "reopened"):
                unknown = None
            elif unknown is not None and (kind in ("transition", "began") or "began" in data):
                if data.get("task") not in finishing:
                    yield f"{landed} went on after the unknown outcome in {unknown}."
            elif unknown is not None and kind == "failed" and _code(error) != "OUTCOME_UNKNOWN":
                yield f"{landed} does not name the unknown outcome in {unknown}."


def no_retry_comes_before_an_unknown_outcome_is_told(world):
    """An operator who only gives new limits has not asked to repeat anything."""
    for journal in world.ledger.journals.values():
        untold, error = None, None
        for landed in journal:
            kind, data = landed.entry.kind, landed.entry.data
            if kind == "failed":
                untold, error = None, data["error"]
            elif "final" in data and _code(data["error"]) == "OUTCOME_UNKNOWN" and error is None:
                untold = landed
            elif kind == "retried" and "task" not in data and untold is not None:
                yield f"{landed} came before the run had failed on {untold}."
            elif kind in ("retried", "reopened"):
                untold = error = None


def unrepeatable_work_that_returned_is_not_retried(world):
    for effect, ending in _unrepeatable(world.ledger):
        data = ending.entry.data
        if ending.entry.kind == "attempt_failed" and effect.has_returned:
            has_told = data["error"].get("details", {}).get("effect") == "happened"
            if "final" not in data or not (has_told or _code(data["error"]) == "OUTCOME_UNKNOWN"):
                yield f"{effect} returned, and {ending} does not keep it from running again."


def no_limit_hides_an_unknown_outcome(world):
    """Whoever raises the limit would repeat the work unawares."""
    ledger = world.ledger
    for run in ledger.runs.values():
        for below in ledger.needed(run) if _code(run.error) == "LIMIT_REACHED" else ():
            errors = [below.error, *(task.error for task in below.graph.tasks.values() if task.status == "failed")]
            if any(_code(error) == "OUTCOME_UNKNOWN" and "fatal" in error for error in errors):
                yield f"Run {run.id} failed at a limit, and does not tell of the unknown outcome in {below.id}."
