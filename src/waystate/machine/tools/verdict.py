"""Whether one tool call passes the rules of one workflow. Every interface uses this, and when in doubt it refuses."""

from bisect import bisect_left
from collections.abc import Callable, Iterator
from itertools import chain
from typing import Any, NamedTuple

from waystate.definition.actor import Actor
from waystate.definition.compiled import Definition
from waystate.definition.tools.facts import Facts, Past
from waystate.definition.tools.rule import Clause
from waystate.machine.tool_history import UNREAD, History, Use
from waystate.machine.tools.tally import key_of, tally_of
from waystate.values.errors import Deny, WorkError
from waystate.values.strict import Json, dumps, printable


class Proposal(NamedTuple):
    """A call that is asked for. `repeats` is the use that it was before, if a retry has reopened it."""

    tool: str
    arguments: Json
    actor: Actor
    repeats: str | None = None


class Scene(NamedTuple):
    """How a run stands. Without a `state`, every tool is offered. `read` gives a result that is not in memory."""

    workflow: Definition
    history: History
    state: str | None
    context: Json
    now: float
    deps: Any = None
    read: Callable[[Use], Json] = lambda use: None


class Refusal(NamedTuple):
    """`message` is for the model. `clause` is None if the state does not offer the tool."""

    message: str
    clause: Clause | None = None


class Verdict(NamedTuple):
    """Unless it has a `refusal`, the call may start once a person has given each of the `approvals`.

    `when` is what to store with the use, and `applied` has the rules that were found to be about the call.
    """

    refusal: Refusal | None
    approvals: list[tuple[Clause, Past | None]]
    when: dict[str, bool]
    applied: list[Clause]


def judge(scene: Scene, call: Proposal) -> Verdict:
    """It changes nothing but the history's indexes."""
    return _Judge(scene).verdict(call)


class _Judge:
    def __init__(self, scene: Scene) -> None:
        self._scene, self._tally = scene, tally_of(scene.history, scene.workflow)

    def verdict(self, call: Proposal) -> Verdict:
        verdict, (own, guarding) = Verdict(None, [], {}, []), self._tally.rules(call.tool)
        if (message := self._not_offered(call.tool)) is not None:
            return verdict._replace(refusal=Refusal(message))
        for clause in own:
            try:
                advice = self._breach(clause, call, verdict)
                message = advice and (clause.reason or f"{advice} (Rule: {clause.label}.)")
            except Deny as denial:
                message = printable(denial.message[:2000]) or clause.reason or f"Refused. (Rule: {clause.label}.)"
            except WorkError as error:
                message = f"{clause.reason or f'Refused by the rule: {clause.label}.'} {error.message}"
            if message:
                return verdict._replace(refusal=Refusal(message, clause))
        for clause in guarding:
            if (other := self._would_overlap(clause, call)) is not None:
                message = f"{call.tool} cannot start while {other.tool} is open. Call it again when that has ended."
                return verdict._replace(refusal=Refusal(f"{message} (Rule: {clause.label}.)", clause))
        return verdict

    def _not_offered(self, tool: str) -> str | None:
        workflow, state = self._scene.workflow, self._scene.state
        if state is None or workflow.offers(state, tool):
            return None
        if elsewhere := workflow.offered_in(tool):
            return f"{tool} is not offered in the state {state!r}. It is offered in: {', '.join(elsewhere[:10])}."
        return f"{tool} is not offered in any state. Offered now: {', '.join(workflow.tools_in(state)[:20]) or 'none'}."

    def _breach(self, clause: Clause, call: Proposal, verdict: Verdict) -> str | None:
        """What the caller would have to do first, or None if the call passes that rule."""
        key = key_of(call.arguments, clause.same)
        last = next(reversed(self._earlier_ones(clause, key)), None)
        doubt = None if last is None else self._fault(last)
        is_read = clause.when or clause.require or clause.asks_human
        earlier = self._past(last) if last is not None and doubt is None and is_read else None
        facts = self._facts(call, earlier)
        if clause.when is not None:
            try:
                applies = verdict.when[self._tally.marks[clause]] = clause.when.holds(facts)
            except WorkError as error:
                if isinstance(error, Deny) or not clause.after or earlier is not None:
                    raise
                applies = True  # It may lack only `earlier`. So `after` refuses, and says which call to make first.
            if not applies:
                return None
        verdict.applied.append(clause)
        if key is None:
            return f"{call.tool} needs the argument {next(name for name in clause.same if name not in call.arguments)}."
        same = _spelled(call.arguments, clause.same)
        if clause.after:
            first = f"Call {' or '.join(clause.after)}{same}"
            if last is None:
                return f"{first} before {call.tool}."
            if doubt is not None:
                return f"The last {last.tool}{same} {doubt[1]}. {first} again, and then {call.tool}."
            if (other := next(self._between(clause, key, last), None)) is not None:
                wait = f" Wait for {other.tool} to end." * (other.ended is None)
                return (
                    f"{other.tool} has run since the last {last.tool} began.{wait} {first} again, and then {call.tool}."
                )
        if clause.at_most is not None and self._is_used_up(clause, key, call):
            if not clause.at_most:
                return f"This call of {call.tool} is never allowed. Do not try it again."
            times = "once" if clause.at_most == 1 else f"{clause.at_most} times"
            return f"{' or '.join(clause.tools)}{same} may be called only {times}, and has been. Do not try it again."
        if clause.require is not None and not clause.require.holds(facts):
            return f"This call of {call.tool} does not meet its condition. Change the arguments, or do without it."
        if clause.asks_human:
            verdict.approvals.append((clause, earlier))
        return None

    def _earlier_ones(self, clause: Clause, key: str | None) -> list[Use]:
        if not clause.after or key is None:
            return []
        return self._tally.index(("after", clause), clause.after, clause.same).began.get(key, [])

    def _between(self, clause: Clause, key: str, earlier: Use) -> Iterator[Use]:
        """The calls of `since` that have been open since `earlier` began. One that lacks an argument counts."""
        if not clause.since:
            return
        index = self._tally.index(("since", clause), clause.since, clause.same)
        yield from chain(index.open.get(key, ()), index.open.get(None, ()))
        for ended in (index.ended.get(key), index.ended.get(None)):
            while ended and self._had_no_effect(ended[-1]):
                ended.pop()
            if ended and (ended[-1].ended or 0) > earlier.began:
                yield ended[-1]

    def _would_overlap(self, clause: Clause, call: Proposal) -> Use | None:
        """The open call that this one must not start beside."""
        key, open = (
            key_of(call.arguments, clause.same),
            self._tally.index(("open", clause), clause.tools, clause.same).open,
        )
        uses = chain(*open.values()) if key is None else chain(open.get(key, ()), open.get(None, ()))
        return next((use for use in uses if self._applies(clause, use)), None)

    def _is_used_up(self, clause: Clause, key: str, call: Proposal) -> bool:
        uses, most = (
            self._tally.index(("at_most", clause), clause.tools, clause.same).began.get(key, []),
            clause.at_most,
        )
        if most is None or len(uses) < most:
            return False
        uses[:] = [use for use in uses if self._applies(clause, use) and not self._had_no_effect(use)]
        return len({use.first or use.id for use in uses} - {self._scene.history.first_of(call.repeats)}) >= most

    def _latest(self, pattern: str, arguments: Json) -> Past | None:
        names = sorted(arguments)
        uses = self._tally.index(("latest", pattern, *names), (pattern,), names).began.get(key_of(arguments, names), [])
        for place in range(len(uses) - 1, -1, -1):
            if uses[place].ended is not None:
                if self._fault(uses[place]) is None:
                    return self._past(uses[place])
                del uses[place]
        return None

    def _applies(self, clause: Clause, use: Use) -> bool:
        """Whether a past call is one that the rule is about. A `when` that is newer than the call is asked now."""
        if clause.when is None:
            return True
        said = use.when.get(self._tally.marks[clause], self._tally.applies.get((clause, use)))
        if said is None:
            try:
                said = clause.when.holds(self._facts_of(clause, use))
            except WorkError:
                said = True
            self._tally.applies[clause, use] = said
        return said

    def _had_no_effect(self, use: Use) -> bool:
        return (fault := self._fault(use)) is not None and fault[0]

    def _fault(self, use: Use) -> tuple[bool, str] | None:
        """None if it succeeded. Otherwise whether it is known to have had no effect, and what became of it."""
        if use.outcome is None:
            return False, "has not ended"
        if use.outcome == "unknown":
            return False, "ended with an unknown outcome"
        if use not in self._tally.faults:
            self._tally.faults[use] = self._judged_outcome(use)
        return self._tally.faults[use]

    def _judged_outcome(self, use: Use) -> tuple[bool, str] | None:
        fault = self._judged_attempt(use, None)
        if fault is not None and fault[0]:  # An earlier attempt may have had the effect that the last had not.
            faults = (error and self._judged_attempt(use, error) for error in use.setbacks)
            return all(each and each[0] for each in faults), fault[1]
        return fault

    def _judged_attempt(self, use: Use, setback: str | None) -> tuple[bool, str] | None:
        """As `_fault`, for the attempt that ended with that error, or else for the last."""
        fault = None if use.outcome == "returned" and setback is None else (False, "failed")
        for clause in self._tally.rules(use.tool)[0]:
            if clause.failed is not None and self._applies(clause, use):
                try:
                    result = self._result(use) if setback is None else None
                    facts = self._facts_of(clause, use)._replace(result=result, error=setback or use.error)
                    if clause.failed.holds(facts):
                        return True, "failed"
                except WorkError as error:
                    fault = fault or (False, f"may have failed ({error.message.rstrip('.')})")
        return fault

    def _facts(self, call: Proposal, earlier: Past | None) -> Facts:
        scene = self._scene
        known = (scene.now, earlier, scene.context, scene.workflow.context, self._latest, call.actor, scene.deps)
        return Facts(call.tool, call.arguments, *known)

    def _facts_of(self, clause: Clause, use: Use) -> Facts:
        """Of a past call, as near as can be to what they were. The context is today's."""
        uses = self._earlier_ones(clause, key_of(use.arguments, clause.same))
        place = bisect_left(uses, use.began, key=lambda each: each.began)
        earlier = self._past(uses[place - 1]) if place and uses[place - 1].outcome == "returned" else None
        facts = self._facts(Proposal(use.tool, use.arguments, use.actor), earlier)
        return facts._replace(now=use.time, latest=_no_latest)

    def _past(self, use: Use) -> Past:
        return Past(use.tool, use.arguments, self._result(use))

    def _result(self, use: Use) -> Json:
        return self._scene.read(use) if use.result is UNREAD else use.result


def _no_latest(pattern: str, arguments: Json) -> Past | None:
    raise WorkError("TOOL_REFUSED", "latest() cannot be asked about a call that is past")


def _spelled(arguments: Json, names: tuple[str, ...]) -> str:
    values = ", ".join(f"{name}={dumps(arguments[name])[:100]}" for name in names)
    return f" with {values}" if names else ""
