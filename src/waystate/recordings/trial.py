"""Checks recorded conversations against a workflow's tool rules, with the same decision as live calls."""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from waystate.definition.actor import AGENT, is_name
from waystate.definition.codec import OBJECT, jsonable
from waystate.definition.compiled import Definition
from waystate.definition.inputs import opened
from waystate.definition.tools.rule import Clause
from waystate.machine.results import shortened_message
from waystate.machine.tool_history import History, Use
from waystate.machine.tools.verdict import Proposal, Refusal, Scene, Verdict, judge
from waystate.recordings.messages import Answer, Call, Transcript
from waystate.values.errors import WaystateError, WorkError
from waystate.values.size import check_size
from waystate.values.strict import Json, dumps

# Shown in place of a rule, for a call that is refused for another reason.
INVALID, NOT_OFFERED = "not a valid call", "no state offers the tool"


class Refused(NamedTuple):
    """A call that would not have been made. `arguments` is None if they are not valid."""

    call: Call
    arguments: Json
    rule: Clause | str
    message: str


class Asked(NamedTuple):
    """A call that these rules would have put to a person. It counts as approved."""

    call: Call
    arguments: Json
    rules: list[Clause]


class Trial:
    """Checks each conversation as a new run at the time `now`, and keeps totals over all of them."""

    def __init__(self, workflow: Definition, deps: Any, now: float) -> None:
        self._scene = Scene(workflow, History(), None, _first_context(workflow), now, deps)
        self.conversations = self.calls = self.unanswered = self.strays = 0
        self.applied: Counter[Clause | str] = Counter()
        self.refused: Counter[Clause | str] = Counter()
        self.asked: Counter[Clause | str] = Counter()

    def hold(self, transcript: Transcript) -> Iterator[Refused | Asked]:
        """What the rules would have done to one conversation's calls. A refused call counts as not made."""
        self.conversations += 1
        self.strays += transcript.strays
        scene = self._scene._replace(history=History(results_kept=None))
        for seq, event in enumerate(transcript.events, 1):
            if isinstance(event, Answer):
                _end(scene.history, event, seq)
            elif (finding := self._begin(scene, event, seq)) is not None:
                yield finding
        self.unanswered += len(scene.history.open)

    def _begin(self, scene: Scene, call: Call, seq: int) -> Refused | Asked | None:
        self.calls += 1
        try:
            arguments = _arguments(call)
        except WorkError as error:
            return self._refuse(call, None, INVALID, Refusal(error.message))
        verdict = _verdict(scene, call.tool, arguments)
        if verdict.refusal is not None:
            self.applied.update(each for each in verdict.applied if each is not verdict.refusal.clause)
            return self._refuse(call, arguments, verdict.refusal.clause or NOT_OFFERED, verdict.refusal)
        self.applied.update(verdict.applied)
        scene.history.begin(Use(str(call.number), call.tool, arguments, seq, scene.now, AGENT, verdict.when))
        asking = [clause for clause, _ in verdict.approvals]
        self.asked.update(asking)
        return Asked(call, arguments, asking) if asking else None

    def _refuse(self, call: Call, arguments: Json, rule: Clause | str, refusal: Refusal) -> Refused:
        self.applied[rule] += 1
        self.refused[rule] += 1
        return Refused(call, arguments, rule, shortened_message(refusal.message))


def _first_context(workflow: Definition) -> Json:
    """The context of a run started with no input. If input is required it is empty, so conditions on it refuse."""
    try:
        return opened(workflow, None)[0]
    except WaystateError:
        return {}


def _arguments(call: Call) -> Json:
    if not is_name(call.tool):
        raise WorkError("INVALID_VALUE", "A tool's name must be a short line of text.")
    if call.problem is not None:
        raise WorkError("INVALID_VALUE", call.problem)
    check_size(call.arguments, ("arguments",))
    return OBJECT.encode({} if call.arguments is None else call.arguments, ("arguments",))


def _verdict(scene: Scene, tool: str, arguments: Json) -> Verdict:
    """A recording has no states, so a tool is on offer if any state offers it. Otherwise the first state refuses it."""
    state = None if scene.workflow.offered_in(tool) else scene.workflow.initial
    return judge(scene._replace(state=state), Proposal(tool, arguments, AGENT))


def _end(history: History, answer: Answer, seq: int) -> None:
    if (use := history.uses.get(str(answer.call.number))) is not None:
        with suppress(WorkError):  # A run could not store that result either, so the call stays without an outcome.
            content = jsonable(answer.content, ("result",))
            if answer.is_error:
                error = shortened_message(content if isinstance(content, str) else dumps(content))
                history.end(use, seq, {"error": error})
            else:
                history.end(use, seq, {"result": content})
