"""Calls of tools that the rules refused."""

from collections.abc import Mapping

from waystate.machine.task_view import Failure, Task
from waystate.values.strict import Json


def is_refusal(details: Mapping[str, Json] | None) -> bool:
    """Whether these error details mean that the call was refused, and not that the tool failed."""
    return "refused" in (details or ())


def status_of(task: Task) -> str:
    """A task's status as people see it: "refused" in place of "failed" for a call that never ran."""
    return "refused" if task.status == "failed" and task.error and is_refusal(task.error.details) else task.status


def refusing_rule(details: Mapping[str, Json] | None) -> str | None:
    """The label of the rule that an error with these details comes from, if one does."""
    return details.get("rule") if details and is_refusal(details) else None


def with_rule(message: str, rule: str | None) -> str:
    """A refusal's message. A rule's own `reason` does not say which rule it is, so that is added."""
    return message if rule is None or rule in message else f"{message} (Rule: {rule}.)"


def reason_of(error: Failure) -> str:
    """An error's message, with the rule if it is a refusal."""
    return with_rule(error.message, refusing_rule(error.details))
