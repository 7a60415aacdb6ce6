"""The owners of a team or a workspace, and what a caller's transition did to them."""

from itertools import islice
from typing import NamedTuple

from waystate.machine.entries import Entry
from waystate.machine.run import Run, stored_context
from waystate.values.patch import differing
from waystate.values.strict import Json, Path
from waystate.views.detail import Detail, Reader
from waystate.views.timeline import latest

_TABLES = {"team": "agents", "workspace": "items"}
_TRANSITIONS = 200


class Change(NamedTuple):
    """An owner's output or content, before and after. None stands for one that is not there."""

    name: str
    path: tuple[str, ...]
    old: Json
    new: Json

    def differences(self, most: int) -> list[tuple[Path, Json, Json]]:
        """The first places in it that differ, by their paths in the context."""
        return list(islice(differing(self.old, self.new, self.path), most))


class Effect(NamedTuple):
    """What a submit did to the owners. Each is in one list: `unchanged` ones ran, and `left_alone` ones did not.

    `renamed` is `{new: old}`, and a renamed owner is listed by its new name.
    """

    before: Run
    after: Run
    changed: list[Change]
    unchanged: list[str]
    stale: list[str]
    left_alone: list[str]
    renamed: dict[str, str]


def owners_of(detail: Detail) -> tuple[str, dict[str, Json]]:
    """The kind ("team" or "workspace") and each owner's record. Both are empty for any other run."""
    kind = detail.definition.about.get("kind")
    return (kind, stored_context(detail.run).get(_TABLES[kind], {})) if kind in _TABLES else ("", {})


def statuses_of(detail: Detail) -> dict[str, str]:
    """The status of each owner that is not simply up to date."""
    context = stored_context(detail.run)
    pending = {name: "pending" for name, agent in context.get("agents", {}).items() if agent["status"] == "pending"}
    changed = dict.fromkeys(context.get("agents_needing_recompile", ()), "changed")
    working = {task.name: "running" for task in detail.run.tasks if task.status == "running"}
    return pending | changed | dict.fromkeys(context.get("stale", ()), "stale") | working


def submits_to(reader: Reader, run: Run) -> list[Entry]:
    """The latest transitions that callers took, in order."""
    entries, _ = latest(reader.host.store, run.id, run.seq + 1, _TRANSITIONS, ("transition",))
    return [entry for entry in entries if entry.data["via"] == "caller"]


def is_addressed(submit: Entry, name: str) -> bool:
    """Whether the submit's arguments name that owner."""
    arguments = submit.data.get("arguments", {})
    return name in (arguments.get("item"), arguments.get("to"), arguments.get("agent"))


def effect_of(reader: Reader, detail: Detail, submit: Entry, following: Entry | None) -> Effect:
    """What changed from a submit until the one that followed it, or until now."""
    before = reader.at(submit.run_id, submit.seq - 1)
    after = detail if following is None else reader.at(submit.run_id, following.seq - 1)
    (kind, old), (_, new) = owners_of(before), owners_of(after)
    renamed = dict(zip(new.keys() - old.keys(), old.keys() - new.keys(), strict=False))
    effect = Effect(before.run, after.run, [], [], [], [], renamed if submit.data["name"] == "rename" else {})
    for name in (each for each in {**new, **old} if each not in effect.renamed.values()):
        former = effect.renamed.get(name, name)
        was = _at(stored_context(before.run), _place(kind, former))
        now = _at(stored_context(after.run), path := _place(kind, name))
        if was != now or former != name:
            effect.changed.append(Change(name, path, was, now))
        elif name in stored_context(after.run).get("stale", ()):
            effect.stale.append(name)
        elif _at(old, (name, "runs")) != _at(new, (name, "runs")):
            effect.unchanged.append(name)
        else:
            effect.left_alone.append(name)
    return effect


def _place(kind: str, name: str) -> tuple[str, ...]:
    return (name,) if kind == "team" else ("items", name, "content")


def _at(value: Json, path: tuple[str, ...]) -> Json:
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    return value
