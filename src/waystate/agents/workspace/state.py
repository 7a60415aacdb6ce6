"""What users see of a workspace: its context, and what an owner is told."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from pydantic import BaseModel, Field

from waystate.definition.actor import Actor
from waystate.values.errors import WorkError
from waystate.values.strict import plain


@dataclass(frozen=True)
class Change:
    """What an owner's function receives: its `item`, the item's `content`, and why it runs.

    `message` and `sender` are set if someone sent the owner a message. `upstream` has `(old, new)` for each dependency
    that changed since the owner last ran, with None for an item that does not exist. `previous` is set if the item
    itself was edited from outside, and is the content before that edit. `renamed` is `{old: new}` for each renamed
    dependency. `dependencies` has the current content of every existing dependency, changed or not.
    """

    item: str
    content: str
    message: str | None = None
    sender: Actor | None = None
    upstream: Mapping[str, tuple[str | None, str | None]] = field(default_factory=dict)
    previous: str | None = None
    renamed: Mapping[str, str] = field(default_factory=dict)
    dependencies: Mapping[str, str] = field(default_factory=dict, compare=False)
    _replies: list[str] = field(default_factory=list, repr=False, compare=False)

    def reply(self, text: str) -> None:
        """Add a reply to the item's conversation. It is committed together with the owner's result."""
        if not isinstance(text, str):
            raise WorkError("INVALID_VALUE", f"A reply is text, not {type(text).__name__}.")
        self._replies.append(plain(text, ("reply",)))


def replies_of(change: Change) -> Sequence[str]:
    """What the owner has said with `reply`."""
    return change._replies  # noqa: SLF001


class Message(BaseModel):
    """Something said to an owner, or by it. It is `heard` once the owner has run with it."""

    sender: str
    kind: Literal["human", "agent", "owner"]
    text: str
    heard: bool


class Item(BaseModel):
    """A file, a ticket or an asset. `stale` is why its owner has yet to catch up, and `runs` how often that has run."""

    owner: str
    content: str
    depends_on: list[str]
    memory: Any
    conversation: list[Message]
    stale: str | None
    runs: int
    ledger: dict[str, Any] = Field(repr=False)


class WorkspaceState(BaseModel):
    """A workspace's context. `dependents` is an index, and `past` keeps old contents until all have heard of them."""

    items: dict[str, Item] = {}
    stale: dict[str, str] = {}
    dependents: dict[str, dict[str, bool]] = Field(default={}, repr=False)
    past: dict[str, dict[str, str]] = Field(default={}, repr=False)
