"""Finds out whether a person's answer was valid, when the process that stored it lacked the answer's model."""

from typing import NamedTuple

from waystate.definition.question import QUESTION
from waystate.journal.replay import history
from waystate.journal.store import Store
from waystate.values.strict import Json


class Check(NamedTuple):
    """The result of validating an answer. `problem` says why it failed, and `again` is the repeated question's id."""

    problem: str | None
    again: str | None = None


def check_of(store: Store, asker: str, question: str) -> Check | None:
    """How the run `asker` judged the answer to `question`, or None if its step has not validated it yet."""
    # One step may ask several questions at once, so its calls are told apart by their caller and their arguments.
    callers: dict[str, str | None] = {}
    caller = answer = checking = problem = asking = None
    for entry in history(store, asker, kinds=("called", "began", "returned")):
        data, task = entry.data, entry.data.get("task")
        if entry.kind == "called":
            callers[data["task"]] = data.get("parent")
            if answer is None or data.get("parent") != caller:
                continue
            if checking is None and data["name"] == "check_answer" and data["args"] == [answer]:
                checking = task
            elif problem is not None and asking is None and _repeats(data, answer, problem):
                asking = task
        elif entry.kind == "returned" and data.get("child") == question:
            caller, answer = callers.get(data["task"]), data["output"]["arguments"]
        elif entry.kind == "returned" and task == checking:
            if (problem := data["output"].get("problem")) is None:
                return Check(None)
        elif entry.kind == "began" and asking is not None and task == asking:
            return Check(problem, data.get("child"))
    return None if problem is None else Check(problem)


def _repeats(called: Json, answer: Json, problem: str) -> bool:
    shown = called["args"][0]["shown"] if called.get("workflow") == QUESTION else {}
    return (shown.get("prefill"), shown.get("problem")) == (answer, problem)
