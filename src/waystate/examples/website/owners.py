"""An owner for each file. It edits only that file, is told when a dependency changes, and remembers its edits."""

import re
from collections.abc import Callable
from typing import Literal

from pydantic import BaseModel, Field

from waystate import Change, Retry, Step, Workspace
from waystate.llm import ModelUnavailable, ask

from . import classes

ROOT = "demo-site"
RETRY = Retry(attempts=3, delay=0.5, on=ModelUnavailable)
RENAME = re.compile(r"rename (?:the )?(?:class )?(\S+) to (\S+?)[.,]?(?: because (.*))?", re.IGNORECASE | re.DOTALL)
HELP = "I can tell what I changed and why. A stylesheet's owner can also 'rename .old to .new because REASON'."


class Memory(BaseModel):
    """What an owner has done, and why."""

    deeds: list[str] = []


class Request(BaseModel):
    """What a message asks for: to rename the CSS class `old` to `new`, to recall past changes, or something else."""

    action: Literal["rename", "recall", "other"]
    old: str = Field(max_length=60)
    new: str = Field(max_length=60)
    reason: str = Field(max_length=200)


Owner = Step[None, Memory]
site = Workspace("website", root=ROOT)


@site.owner("*.css", memory=Memory, retry=RETRY)
def stylesheet(step: Owner, change: Change) -> str | None:
    """Rename a class when told to. It need not know who uses the class: they hear of the change."""
    request = understand(step, change)
    if request is None or request.action != "rename":
        answer(step, change, request)
        return None
    old, new, known = request.old.lstrip("."), request.new.lstrip("."), classes.defined(change.content)
    if old not in known:
        change.reply(f"I have no class .{old}. Mine are: {', '.join(dict.fromkeys(known))}.")
    elif new in known or not re.fullmatch(classes.NAME, new):
        change.reply(f"I cannot use .{new}: {'it is taken' if new in known else 'it is no name for a class'}.")
    else:
        sender = change.sender.name if change.sender else "someone"
        reason = f": {request.reason.rstrip('.')}" if request.reason else ""
        remember(step, change, f"I renamed .{old} to .{new}, because {sender} asked{reason}.")
        return classes.in_css(change.content, {old: new})
    return None


@site.owner("*.html", memory=Memory, links=classes.stylesheets, retry=RETRY)
def page(step: Owner, change: Change) -> str:
    """A page depends on the stylesheets that it links to."""
    return classes.relinked(change.item, follow(step, change, classes.in_html), change.renamed)


@site.owner("*.js", memory=Memory, retry=RETRY)
def script(step: Owner, change: Change) -> str:
    """A script names no stylesheet, so it is given its dependencies when it is added."""
    return follow(step, change, classes.in_script)


def follow(step: Owner, change: Change, rename: Callable[[str, classes.Renames], str]) -> str:
    """Apply the class renames found by comparing each stylesheet's old and new text, so manual edits count too."""
    content = change.content
    for item, (old, new) in change.upstream.items():
        for was, now in classes.renamed(old or "", new or "").items():
            before, content = content, rename(content, {was: now})
            if content != before:
                remember(step, change, f"I renamed .{was} to .{now}, because {item} did.")
    answer(step, change, understand(step, change))
    return content


def understand(step: Owner, change: Change) -> Request | None:
    """What was asked, if anyone spoke. `deps` is a model's name, or None: then only set phrases are understood."""
    if change.message is None:
        return None
    if step.deps:
        known = dict.fromkeys(classes.defined(change.content) if change.item.endswith(".css") else ())
        role = f"You look after {change.item}" + (f", whose classes are: {', '.join(known)}." if known else ".")
        prompt = f"{role} What does this message ask for?\n\n{change.message}"
        request = ask(step, step.deps, prompt, Request, stream=False)
        if request.action == "rename" and request.new.lstrip(".") not in re.findall(classes.NAME, change.message):
            request.action = "other"  # The model made the name up.
        return request
    if found := RENAME.fullmatch(change.message.strip()):
        return Request(action="rename", old=found[1][:60], new=found[2][:60], reason=(found[3] or "")[:200])
    recall = re.search(r"\b(what|why)\b", change.message, re.IGNORECASE)
    return Request(action="recall" if recall else "other", old="", new="", reason="")


def answer(step: Owner, change: Change, request: Request | None) -> None:
    """Reply to whatever changes nothing."""
    if request is not None and request.action == "recall":
        change.reply(" ".join(step.memory.deeds) or "I have changed nothing.")
    elif request is not None:
        change.reply(HELP)


def remember(step: Owner, change: Change, deed: str) -> None:
    step.memory.deeds.append(deed)
    change.reply(deed)
