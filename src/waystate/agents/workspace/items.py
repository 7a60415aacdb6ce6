"""A workspace's items as a graph of owners: its transitions, and saving edits to files. An item's ledger has:

digest    of its content
saved     the digest of what its file was last seen to hold
declared  the dependencies that a caller gave, beside those that are `linked` from its content
seen      the digest of itself and of each dependency as its owner last knew them; None for one that was removed
message   a message that its owner has yet to receive: its index in the conversation, and its sender
renamed   the renames that its owner has yet to be told of, as {old: new}; `linked` already has the new names
unmended  the renames that its owner was told of, though its content still links to the old name
unsaved   what of `seen`, `message` and `renamed` led to an edit that is not in the file yet
moved_from  where its file still is, between a rename and the move
"""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from hashlib import sha256
from typing import Any

from waystate.agents.owners.graph import Owners
from waystate.agents.owners.schedule import cycle
from waystate.agents.workspace.folder import Folder
from waystate.agents.workspace.layout import Layout
from waystate.agents.workspace.state import Change, replies_of
from waystate.definition.actor import actor_from, actor_json
from waystate.definition.codec import Codec
from waystate.engine.step.step import Step
from waystate.values.errors import WaystateError
from waystate.values.strict import Json, Path
from waystate.values.suggestions import suggest

SAVE = "(save)"
"""The task that calls `save_early`."""


def digest(content: str) -> str:
    """The digest that stands for an item's content in ledgers."""
    return sha256(content.encode()).hexdigest()[:24]


class Items(Owners):
    """The items of a workspace. Each transition is the method of the same name, which raises to refuse it."""

    table = "items"
    large = ("items", "dependents")
    _change: Change | None = None

    def __init__(self, layout: Layout, step: Step) -> None:
        super().__init__(step)
        self.layout, self.folder = layout, layout.folder

    def add(self, item: str, content: str | None, depends_on: Sequence[str]) -> None:
        name = self.layout.name(item)
        owner = self.vacant(name, " Submit 'changed' or 'tell'.")
        found = None if self.folder is None else self.folder.read(name)[0]
        text = (found or "") if content is None else self._text(name, content)
        if found not in (None, text):
            message = f"The file {name!r} exists and holds something else. Add it without content to take it as it is."
            raise WaystateError("ITEM_EXISTS", message)
        declared, linked = self._existing(name, depends_on), self.layout.links(owner, name, text)
        self._refuse_cycle(name, [*declared, *linked])
        memory, now = self.layout.kinds[owner].memory, digest(text)
        ledger: Json = {"again": False, "digest": now, "saved": None if found is None else now, "seen": {name: now}}
        ledger |= {"declared": declared, "linked": linked, "message": None, "unsaved": None}
        record: Json = {"owner": owner, "content": text, "depends_on": [], "memory": memory and memory.accept({})}
        record |= {"conversation": [], "stale": None, "runs": 0, "ledger": ledger}
        self.write([["set", ["items", name], record]])
        for other in self.dependents(name):
            if name not in self._ledger(other)["seen"]:  # Linked before it was added, which is no change.
                self.put(("items", other, "ledger", "seen", name), now)

    def remove(self, item: str) -> None:
        name = self.known(item)
        self._remember(name)
        self.depend(name, [])
        self.write([["del", [table, name]] for table in ("items", "stale") if name in self.context[table]])

    def link(self, item: str, depends_on: Sequence[str]) -> None:
        name = self.known(item)
        declared = self._existing(name, depends_on)
        self._refuse_cycle(name, declared)
        self.note(name, declared=declared)

    def tell(self, item: str, message: str) -> None:
        name, actor = self.known(item), self.step.actor
        if self.folder is not None:
            self._file(name)
        self.note(name, message={"index": len(self.record(name)["conversation"]), "sender": actor_json(actor)})
        said = {"sender": actor.name, "kind": actor.kind, "text": message, "heard": False}
        self.write([["append", ["items", name, "conversation"], [said]]])

    def changed(self, item: str, content: str | None) -> None:
        name = self.known(item)
        if self.folder is not None:
            found = self._file(name) if content is None else self.folder.read(name)[0]
            text = None if content is None else self._text(name, content)
            if found is None:
                self.note(name, saved=None)
            elif digest(found) != self._ledger(name)["saved"]:
                if text not in (None, found):
                    message = f"The file {name!r} holds another edit. Submit 'changed' without content to accept it."
                    raise WaystateError("OUTSIDE_EDIT", message)
                self.take(name, found)
            content = text
        elif content is None:
            raise WaystateError("INVALID_ARGUMENT", f"{name!r} has no file, so 'changed' needs its new content.")
        if content is not None:
            self._replace(name, content, outside=True)
        self._refuse_cycle(name, self._ledger(name)["linked"])

    def begin(self) -> Iterable[str]:
        arguments = self.attempt.entry_arguments
        return [self.layout.name(arguments.get("to") or arguments["item"])] if arguments else []

    def dependents(self, name: str) -> Iterable[str]:
        return self.context["dependents"].get(name) or ()

    def has_news(self, name: str) -> bool:
        ledger = self._ledger(name)
        return ledger["message"] is not None or bool(ledger.get("renamed") or self._outdated(name))

    def _outdated(self, name: str) -> dict[str, Json]:
        return {other: was for other, was in self._ledger(name)["seen"].items() if self._digest(other) != was}

    def task(self, name: str) -> str:
        return str(self.record(name)["owner"])

    def memory(self, name: str) -> tuple[Codec | None, Path]:
        return self.layout.kinds[self.task(name)].memory, ("items", name, "memory")

    def arguments(self, name: str) -> list[Any]:
        if self.folder is not None and digest(found := self._file(name)) != self._ledger(name)["saved"]:
            self.take(name, found)
        record, past = self.record(name), self.context["past"]
        news = {
            other: (past.get(other, {}).get(was), self.record(other) and self.record(other)["content"])
            for other, was in self._outdated(name).items()
        }
        previous, waiting = news.pop(name, (None, None))[0], record["ledger"]["message"]
        message = waiting and record["conversation"][waiting["index"]]["text"]
        sender, renamed = waiting and actor_from(waiting["sender"]), dict(record["ledger"].get("renamed", {}))
        present = {other: self.record(other)["content"] for other in record["depends_on"] if self.record(other)}
        self._change = Change(name, record["content"], message, sender, news, previous, renamed, present)
        return [self._change]

    def land(self, name: str, output: Json) -> None:
        ledger = dict(self._ledger(name))
        text = self.record(name)["content"] if output is None else self._text(name, output)
        renamed = {"renamed": ledger["renamed"]} if ledger.get("renamed") else {}
        is_edited = digest(text) != ledger["digest"]
        if is_edited and self.folder is not None and digest(self._file(name)) not in (ledger["saved"], digest(text)):
            raise _overtaken(name)
        if is_edited or renamed:
            found = self.layout.links(self.task(name), name, text)
            unmended = self._unmended(name, found)
            linked = list(dict.fromkeys([*found, *unmended.values()]))
            self._refuse_cycle(name, linked)
            if is_edited and self.folder is not None and ledger["unsaved"] is None:
                self.note(name, unsaved={"seen": self._outdated(name), "message": ledger["message"], **renamed})
            self._replace(name, text, outside=False, linked=linked)
            self.note(name, linked=linked)
            if unmended or "unmended" in ledger:
                self.note(name, unmended=unmended)
        if renamed:
            self.note(name, renamed={})
        if ledger["message"] is not None:
            self.put(("items", name, "conversation", ledger["message"]["index"], "heard"), True)
        self.note(name, seen={other: self._digest(other) for other in ledger["seen"]}, message=None)
        if self._change is not None and (replies := replies_of(self._change)):
            said = [{"sender": name, "kind": "owner", "text": text, "heard": True} for text in replies]
            self.write([["append", ["items", name, "conversation"], said]])

    def publish(self, name: str) -> None:
        if self.folder is not None and self._digest(name) != self._ledger(name)["saved"]:
            # Optional, or its failure would run the owner again. `settle` writes the file in any case.
            self.attempt.make_internal(self.step.spawn(SAVE, name, optional=True, name=f"save {name}"[:255]))

    def save_early(self, name: str) -> None:
        """Save an owner's edit before its batch ends. Any error is left for `settle` to report."""
        assert self.folder is not None
        with suppress(WaystateError), self.folder.locked():
            self._check_lease()
            if digest(self._file(name)) == self._ledger(name)["saved"]:
                self._save(self.folder, name)

    def settle(self, name: str) -> None:
        if self.record(name) is not None:
            try:
                if self.folder is not None and self._ledger(name).get("moved_from"):
                    with self.folder.locked():
                        self._check_lease()
                        self._move(self.folder, name)
                if self.folder is not None and self._digest(name) != self._ledger(name)["saved"]:
                    with self.folder.locked():
                        self._check_lease()
                        self._save(self.folder, name)
            finally:
                ledger = self._ledger(name)
                self.depend(name, list(dict.fromkeys([*ledger["declared"], *ledger["linked"]])))

    def show(self, stale: Mapping[str, str | None], last: bool) -> None:
        for name, reason in stale.items():
            if self.record(name) is not None:
                self.put(("items", name, "stale"), reason)
        for name, contents in list(self.context["past"].items()) if last else []:
            ledgers = [self._ledger(other) for other in (name, *self.dependents(name)) if self.record(other)]
            needed = {each["seen"].get(name) for ledger in ledgers for each in (ledger, ledger["unsaved"]) if each}
            kept = {key: text for key, text in contents.items() if key in needed and key != self._digest(name)}
            if kept:
                self.put(("past", name), kept)
            else:
                self.write([["del", ["past", name]]])

    def _check_lease(self) -> None:
        """Raise if this process has lost the lease, so that it cannot put old content back.

        The process that took over waits for the folder's lock.
        """
        if not self.attempt.holds_lease():
            raise RuntimeError("This process no longer holds the run's lease, so it did not write the file.")

    def _move(self, folder: Folder, name: str) -> None:
        """Move a renamed item's file, unless that happened before a crash.

        A file in the way counts as an outside edit.
        """
        source = self._ledger(name)["moved_from"]
        if folder.read(name)[0] is None:
            if self.record(source) is not None:  # The file has become another item's.
                self.note(name, saved=None)
            elif folder.read(source)[0] is not None:
                folder.move(source, name)
        self.note(name, moved_from=None)

    def _save(self, folder: Folder, name: str) -> None:
        """Write the committed content, unless that happened before a crash. An outside edit is never overwritten."""
        record, (found, data) = self.record(name), folder.read(name)
        if found != record["content"]:
            if found is None and record["ledger"]["saved"] is not None:
                raise gone(name)
            if found is not None and digest(found) != record["ledger"]["saved"]:
                self.take(name, found)
                raise _overtaken(name)
            folder.write(name, record["content"], data)
        self.note(name, saved=self._digest(name), unsaved=None)

    def take(self, name: str, found: str) -> None:
        """Accept an outside edit. If it undid the owner's unsaved edit, the owner is told the causes of that again."""
        ledger = dict(self._ledger(name))
        self._replace(name, found, outside=True)
        self.note(name, saved=digest(found), unsaved=None)
        if undone := ledger["unsaved"]:
            earlier = {other: was for other, was in undone["seen"].items() if other in ledger["seen"] and other != name}
            self.note(name, seen=ledger["seen"] | earlier, message=ledger["message"] or undone["message"])
            if "renamed" in undone:
                self.note(name, renamed=undone["renamed"] | ledger["renamed"])
                self.note(name, linked=self._linked(name, found))

    def _replace(self, name: str, text: str, outside: bool, linked: list[str] | None = None) -> None:
        if text != self.record(name)["content"]:
            linked = self._linked(name, text) if linked is None else linked
            if outside or self.dependents(name):
                self._remember(name)
            self.put(("items", name, "content"), text)
            self.note(name, digest=digest(text), linked=linked)

    def _linked(self, name: str, text: str) -> list[str]:
        """Until its owner has heard of a rename, a link to the old name leads to the new."""
        renamed = self._ledger(name).get("renamed", {})
        found = self.layout.links(self.task(name), name, text)
        linked = [*(renamed.get(other, other) for other in found), *self._unmended(name, found).values()]
        return [other for other in dict.fromkeys(linked) if other != name]

    def _unmended(self, name: str, links: Sequence[str]) -> dict[str, str]:
        """A link to an old name that is still free leads on to the renamed item, so that no dependency is lost."""
        ledger = self._ledger(name)
        moves = ledger.get("unmended", {}) | ledger.get("renamed", {})
        return {old: new for old, new in moves.items() if old in links and new != name and not self.record(old)}

    def _remember(self, name: str) -> None:
        kept = self.context["past"].get(name, {})
        self.put(("past", name), {**kept, self._digest(name): self.record(name)["content"]})

    def depend(self, name: str, wanted: list[str]) -> None:
        """Change its dependencies, and the index. An owner hears of changes to one only from now on."""
        before, seen = self.record(name)["depends_on"], self._ledger(name)["seen"]
        if before == wanted:
            return
        old, new = set(before), set(wanted)
        for other in dict.fromkeys([*before, *wanted]):
            others = self.context["dependents"].get(other)
            if other not in new:
                self.write([["del", ["dependents", other, name] if len(others) > 1 else ["dependents", other]]])
            elif other not in old:
                path, value = ([other, name], True) if others else ([other], {name: True})
                self.write([["set", ["dependents", *path], value]])
        known = {other: self._digest(other) for other in wanted if other not in seen and self.record(other)}
        self.note(name, seen={other: was for other, was in seen.items() if other == name or other in new} | known)
        self.put(("items", name, "depends_on"), wanted)

    def dependencies(self, name: str) -> list[str]:
        """The item's dependencies, or an empty list if there is no such item."""
        return list(self.record(name)["depends_on"]) if self.record(name) else []

    def _refuse_cycle(self, name: str, wanted: Sequence[str]) -> None:
        before = set(self.dependencies(name))
        new = [other for other in wanted if other not in before]
        if not self.layout.cyclic and self.dependents(name) and (loop := cycle(name, new, self.dependencies)):
            raise self.layout.closing(loop)

    def _existing(self, name: str, depends_on: Sequence[str]) -> list[str]:
        if name in map(self.layout.name, depends_on):
            raise WaystateError("CYCLE", f"That would close the cycle {name} -> {name}. No item depends on itself.")
        return list(dict.fromkeys(map(self.known, depends_on)))

    def vacant(self, name: str, advice: str = "") -> str:
        """The owner for a new item of this name. Raises if no owner matches, or the name is taken."""
        owner = self.layout.owner(name)
        if owner is None:
            patterns = ", ".join(repr(pattern) for kind in self.layout.kinds.values() for pattern in kind.patterns)
            raise WaystateError("NO_OWNER", f"{name!r} has no owner. Owners are declared for {patterns}.")
        if self.record(name) is not None:
            raise WaystateError("ITEM_EXISTS", f"{name!r} is already an item.{advice}")
        return owner

    def known(self, item: str) -> str:
        """The normalized name of an existing item. Raises `UNKNOWN_ITEM` for any other."""
        name = self.layout.name(item)
        if self.record(name) is None:
            raise WaystateError("UNKNOWN_ITEM", f"{name!r} is not an item.{suggest(name, self.context['items'])}")
        return name

    def _file(self, name: str) -> str:
        found = None if self.folder is None else self.folder.read(self._ledger(name).get("moved_from") or name)[0]
        if found is None:
            raise gone(name)
        return found

    def _text(self, name: str, content: str) -> str:
        return content if self.folder is None else self.folder.text(name, content)

    def _ledger(self, name: str) -> Json:
        return self.record(name)["ledger"]

    def _digest(self, name: str) -> Json:
        record = self.record(name)
        return record and record["ledger"]["digest"]


def gone(name: str) -> WaystateError:
    """The error for an item whose file is missing."""
    return WaystateError("UNREADABLE_FILE", f"The file {name!r} is gone. Put it back, or remove the item.")


def _overtaken(name: str) -> WaystateError:
    return WaystateError(
        "OUTSIDE_EDIT", f"{name!r} was edited while its owner worked. That edit is kept, not the owner's."
    )
