"""Checking what callers pass to a runtime."""

from collections.abc import Mapping
from typing import Any

from waystate.definition.actor import AGENT, Actor, is_name
from waystate.definition.builder import Workflow
from waystate.definition.policy import Limits
from waystate.journal.store import Query
from waystate.machine.commands import Submit
from waystate.machine.state import STATUSES
from waystate.values.arguments import wrong
from waystate.values.strict import fingerprint


def checked_name(what: str, value: Any) -> str:
    """An id, a label or the name of something."""
    if not is_name(value):
        raise wrong(what, "one line of text, of at most 255 characters", value)
    return str.__str__(value)


def checked_actor(actor: object, default: Actor = AGENT) -> Actor:
    """A caller. No caller may pass for the system."""
    if actor is None or actor is default:
        return default
    if not isinstance(actor, Actor) or actor.kind not in ("agent", "human"):
        raise wrong("actor", "Actor.agent(...) or Actor.human(...)", actor)
    return (Actor.human if actor.kind == "human" else Actor.agent)(actor.name, actor.roles)


def checked_limits(limits: object) -> Limits | None:
    """Limits, or None for the workflow's own."""
    if limits is not None and not isinstance(limits, Limits):
        raise wrong("limits", "a Limits", limits)
    return limits


def counted(what: str, value: Any) -> int | None:
    """A number of things, or None."""
    if value is not None and (type(value) is not int or not 0 <= value < 2**31):
        raise wrong(what, "a whole number from 0 to 2,147,483,647", value)
    return value


def positive(what: str, value: Any) -> int:
    """A number of things, of which there must be some."""
    if type(value) is not int or value < 1:
        raise wrong(what, "a whole number of at least 1", value)
    return value


def submitted(
    id: str, transition: object, arguments: Any, actor: object, expected_version: object, key: object
) -> Submit:
    """The command for a submit."""
    if not isinstance(transition, str):
        raise wrong("transition", "a transition's name", transition)
    if expected_version is not None and type(expected_version) is not int:
        raise wrong("expected_version", "a whole number", expected_version)
    return Submit(id, str.__str__(transition), arguments, checked_actor(actor), expected_version, stored_key(key))


def stored_key(key: object) -> str | None:
    """The key that makes a submit or a send safe to repeat."""
    if key is not None and not (isinstance(key, str) and key):
        raise wrong("key", "some text", key)
    return key if key is None or is_name(key) else fingerprint(ascii(key))


def query(
    workflow: object = None,
    state: object = None,
    status: object = None,
    labels: object = None,
    parent: object = None,
    awaiting: object = None,
    limit: object = None,
    after: object = None,
) -> Query:
    """The store's query for a listing."""
    if status is not None and status not in STATUSES:
        raise wrong("status", f"one of {', '.join(STATUSES)}", status)
    if awaiting not in (None, "human"):
        raise wrong("awaiting", "'human'", awaiting)
    if labels is not None and not isinstance(labels, Mapping):
        raise wrong("labels", "a dict of text", labels)
    given = {"workflow": workflow.name if isinstance(workflow, Workflow) else workflow, "state": state}
    given |= {"parent": parent, "after": after}
    names: dict[str, Any] = {what: checked_name(what, value) for what, value in given.items() if value is not None}
    return Query(
        statuses=() if status is None else (str(status),),
        labels={
            checked_name("A label's name", name): "" if value == "" else checked_name(f"The label {name!r}", value)
            for name, value in (labels or {}).items()
        },
        awaiting=awaiting is not None,
        limit=counted("limit", limit),
        **names,
    )
