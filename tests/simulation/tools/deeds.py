"""The calls of tools that really ran, from the ledger: each run of a tool's function, and each permit that was given.

What a tool got and gave is what the tool itself, or the loop with the permit, says. The journal only tells the time:
the entries between which it ran, and an operator's word on how it ended.
"""

from dataclasses import dataclass, replace
from typing import Any

from tests.simulation.tools.rules import FAILURE


@dataclass(frozen=True, eq=False)
class Deed:
    """It ran between the entries `began` and `over`, which is None if it never was."""

    what: Any
    run: str
    tool: str
    arguments: dict
    # It is the same for all the attempts at one call, even after a retry or in a fork.
    call: Any
    # Where the rules let it through. That is before it `began` if it is a later attempt by its own policy.
    admitted: Any
    began: Any
    over: Any
    # The entry from which it is known to have returned its `result`, if it is.
    returned: Any
    result: Any
    has_raised: bool = False
    is_permit: bool = False

    def __str__(self):
        return f"{self.tool}({self.arguments}) as {self.what}"

    @property
    def had_effect(self):
        return self.result != FAILURE


def before(one, other):
    """Whether one entry surely came first. One commit's entries have no order across runs, and None never came."""
    if one is None or other is None:
        return one is not None
    return one.index < other.index and (one.commit != other.commit or one.entry.run_id == other.entry.run_id)


def deeds_of(ledger):
    """In the order in which they began."""
    return sorted([*_in_steps(ledger), *_resolved(ledger), *_permitted(ledger)], key=lambda each: each.began.index)


def _in_steps(ledger):
    for effect in ledger.effects:
        if effect.tool is not None:
            attempt, (run, task, _) = effect.attempt, effect.place
            is_heard = effect.has_returned and attempt.ending is not None and attempt.ending.entry.kind == "returned"
            moments = (_admission(ledger, attempt), attempt.began, attempt.over, attempt.ending if is_heard else None)
            facts = (effect.tool, effect.arguments, _call(ledger, run, task), *moments, effect.result)
            yield Deed(effect, run, *facts, has_raised=effect.has_raised)


def _admission(ledger, attempt):
    """A call is judged anew after it has failed for good, or its run has."""
    run, task, number = attempt.place
    last = ledger.attempts.get((run, task, number - 1))
    if last is None or last.ending is None or "final" in last.ending.entry.data:
        return attempt.began
    between = ledger.journals[run][last.ending.entry.seq - 1 : attempt.began.entry.seq]
    return attempt.began if any(each.status == "failed" for each in between) else _admission(ledger, last)


def _entry(ledger, run, kind, **data):
    entries = (each for each in ledger.journals[run] if each.entry.kind == kind)
    return next((each for each in entries if data.items() <= each.entry.data.items()), None)


def _call(ledger, run, task):
    if _entry(ledger, run, "called", task=task).is_copy:
        return _call(ledger, forking(ledger, run).entry.data["source"], task)
    return run, task


def _original(ledger, landed):
    """A fork's copy of an entry landed long after what it tells of."""
    while landed.is_copy:
        landed = ledger.journals[forking(ledger, landed.entry.run_id).entry.data["source"]][landed.entry.seq - 1]
    return landed


def forking(ledger, run):
    """The entry that made it a fork, if it is one."""
    return next((each for each in ledger.journals[run][::-1] if each.entry.kind == "forked"), None)


def _resolved(ledger):
    """An operator's word makes a success of a call, whether or not it ran."""
    for landed in ledger.landed:
        run, data = landed.entry.run_id, landed.entry.data
        if landed.entry.kind == "returned" and "resolved" in data and not landed.is_copy:
            called = _entry(ledger, run, "called", task=data["task"]).entry.data
            if called.get("kind") == "tool" and called["name"] == "look":
                last = [each for place, each in ledger.attempts.items() if place[:2] == (run, data["task"])][-1]
                start = (_original(ledger, each) for each in (_admission(ledger, last), last.began))
                facts = (_call(ledger, run, data["task"]), *start, landed, landed)
                yield Deed(landed, run, "look", called["args"][0], *facts, data["output"])


def _permitted(ledger):
    for call in ledger.calls:
        if call.verb == "permit" and call.result:
            run, tool, _, id = call.args
            began = _entry(ledger, run, "permitted", call_id=id)
            over = _entry(ledger, run, "recorded", use=began.entry.data["use"])
            records = [each.options for each in ledger.calls if each.verb == "record" and each.args == (run, id)]
            # Two callers may race to report different outcomes, and the one that commits first counts.
            stored = (each for each in records if over and each.items() <= over.entry.data.items())
            said = next(stored, records[0] if records else {})
            moments = (began, began, over, over if "result" in said else None)
            yield Deed(call, run, tool, call.result.arguments, call, *moments, said.get("result"), is_permit=True)


def history(ledger, deeds, run, *, surely):
    """The deeds that count for a run: its own, its descendants', and those that a fork has from its source.

    A fork races with its source, so that of some it is only known that they may count.
    """
    own = [each for each in deeds if run in (above.id for above in ledger.lineage(ledger.runs[each.run]))]
    if (fork := forking(ledger, run)) is None:
        return own
    source, version = fork.entry.data["source"], fork.entry.data["version"]
    reached, left = (_reaching(ledger, source, each) for each in (version, version + 1))
    asked = min(each.asked for each in ledger.calls if each.verb == "fork" and each.args[0] == source)

    def counts(deed):
        if not surely:
            return deed.began.index < fork.index and not before(left, deed.began)
        is_carried = (deed.is_permit and deed.run == source) or before(fork, left)
        is_past = before(deed.began, reached) and not reached.is_copy
        return is_past or (is_carried and deed.began.index < asked and before(deed.began, left))

    def as_forked(deed):
        """Nobody tells a fork how those ended that were open."""
        return deed if before(deed.over, fork) else replace(deed, over=fork, returned=None)

    return [*map(as_forked, filter(counts, history(ledger, deeds, source, surely=surely))), *own]


def _reaching(ledger, run, version):
    return next((each for each in ledger.journals[run] if each.entry.version == version), None)
