"""What a model sees of a workspace: a list of its items, one item at a time, and what a transition changed."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from fnmatch import fnmatchcase

from waystate import Run
from waystate.definition.compiled import Definition
from waystate.values.errors import WaystateError
from waystate.values.strict import Json
from waystate.values.suggestions import suggest
from waystate.views.facts import facts, stored_context

_MOST_LISTED = 200
_MOST_NAMED = 30
_MOST_READ = 20_000
_MOST_REPLIED = 4_000


def list_items(run: Run, pattern: str = "*", offset: int = 0) -> str:
    """List the workspace's items with their sizes, or those that match a shell pattern."""
    items, offset = stored_context(run)["items"], int(offset)  # JSON Schema takes 2.0 for an integer.
    names = sorted(name for name in items if fnmatchcase(name, pattern))
    page = {name: items[name] for name in names[offset : offset + _MOST_LISTED]}
    lines = [f"{name} ({len(it['content'])} characters{', stale' * bool(it['stale'])})" for name, it in page.items()]
    return "\n".join([*lines, *_rest(len(names), offset + _MOST_LISTED, "items")]) or "There are no such items."


def read_item(run: Run, item: str, offset: int = 0) -> str:
    """Read an item's content, and what it depends on."""
    items, offset = stored_context(run)["items"], int(offset)
    if item not in items:
        raise WaystateError("UNKNOWN_ITEM", f"{item!r:.300} is not an item.{suggest(item, items)}")
    content, others, stale = (items[item][key] for key in ("content", "depends_on", "stale"))
    about = [f"Depends on: {_some(others) or 'nothing'}.", *([f"Stale: {stale}"] if stale else [])]
    about += _rest(len(content), offset + _MOST_READ, "characters")
    return "\n".join([*about, "Content:", content[offset : offset + _MOST_READ]])


def _rest(total: int, shown: int, what: str) -> list[str]:
    return [f"{total - shown} more {what} follow, from offset={shown}."] if total > shown else []


def _taking(*required: str, **properties: Json) -> Json:
    properties["offset"] = {"type": "integer", "minimum": 0}
    return {"type": "object", "properties": properties, "required": list(required), "additionalProperties": False}


_READERS: Mapping[Callable[..., str], Json] = {
    list_items: _taking(pattern={"type": "string"}),
    read_item: _taking("item", item={"type": "string"}),
}


def readers(workflow: Definition) -> Mapping[Callable[..., str], Json]:
    """The tools that only read its runs, each with its schema. Only a workspace has any."""
    return _READERS if _is_workspace(workflow) else {}


def news(before: Run, after: Run) -> list[str]:
    """The owners' replies since `before`, the items that changed, and what is stale or waits for a person."""
    if not _is_workspace(facts(after).definition):
        return []
    (old, new), stale = (stored_context(run)["items"] for run in (before, after)), stored_context(after)["stale"]
    changed = [f"{name} ({how})" for name in {**new, **old} if (how := _change(old.get(name), new.get(name)))]
    lines = [*_replies(old, new), f"Changed: {_some(changed) or 'nothing'}."]
    lines += [f"{name} is stale. {reason}" for name, reason in list(stale.items())[:3]]
    if len(stale) > 3:
        lines.append(f"Also stale: {_some(list(stale)[3:])}.")
    if after.pending:
        lines.append(
            "An owner waits for a person. It and its dependents may still change once the person has answered."
        )
    return lines


def _is_workspace(workflow: Definition) -> bool:
    return workflow.about.get("kind") == "workspace"


def _replies(old: Json, new: Json) -> Iterator[str]:
    """The owners' new replies, those of the addressed owner first. A renamed item's old conversation is not new."""
    gone, come = old.keys() - new.keys(), new.keys() - old.keys()
    if len(gone) == len(come) == 1:
        old = old | {come.pop(): old[gone.pop()]}
    said = [new[name]["conversation"][len(old[name]["conversation"]) :] for name in new if name in old]
    said.sort(key=lambda messages: all(each["kind"] == "owner" for each in messages))
    replies = [each for messages in said for each in messages if each["kind"] == "owner"]
    for each in replies[:_MOST_NAMED]:
        cut = len(each["text"]) - _MOST_REPLIED
        yield f"{each['sender']} replies: {each['text'][:_MOST_REPLIED]}{f'… ({cut} more characters)' * (cut > 0)}"
    if len(replies) > _MOST_NAMED:
        yield f"There are {len(replies) - _MOST_NAMED} more replies."


def _change(old: Json, new: Json) -> str:
    if old is None or new is None:
        return "new" if old is None else "gone"
    if old["content"] == new["content"]:
        return ""
    before, after = (Counter(each["content"].splitlines()) for each in (old, new))
    return f"+{(after - before).total()} -{(before - after).total()} lines"


def _some(names: Iterable[str]) -> str:
    listed = list(names)
    return ", ".join(listed[:_MOST_NAMED]) + f" and {len(listed) - _MOST_NAMED} more" * (len(listed) > _MOST_NAMED)
