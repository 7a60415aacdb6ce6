"""The lines of a transcript."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from waystate.machine.entries import Entry
from waystate.values.strict import Json
from waystate.views.conversations import Said


class Part(NamedTuple):
    """A value, and where it is in the data of the entry `seq`."""

    value: Json
    seq: int
    path: tuple[str | int, ...]


@dataclass(eq=False)
class Usage:
    """What was charged. It is not `priced` if a model had no price, and not `whole` if a stream broke off."""

    requests: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cost: float = 0.0
    model: str | None = None
    priced: bool = True
    whole: bool = True

    def add(self, spent: Json) -> None:
        """Take in the data of a `spent` entry."""
        self.cost += spent["cost"]
        if (details := model_details(spent)) is not None:
            self.requests, self.model = self.requests + 1, details["model"]
            self.input_tokens += details["input_tokens"]
            self.output_tokens += details["output_tokens"]
            self.priced &= details.get("priced") is not False
            self.whole &= "incomplete" not in details


def model_details(spent: Json) -> Json:
    """The details of a `spent` entry, if it is the charge for a model's reply."""
    match spent.get("details"):
        case {"model": str() | None, "input_tokens": int(), "output_tokens": int()} as details:
            return details
    return None


@dataclass(eq=False)
class Line:
    """A transcript's line: one entry shown as a sentence, or a piece of work with what later entries say about it.

    `kind` is "event", "model", "output", "task", "child", "call", "tool", "question", "approval", "sleep" or "receive".
    `entry` is the entry that began it, and `ending` the one with its result.
    """

    kind: str
    entry: Entry
    name: str = ""
    status: str = "running"
    task: str | None = None
    # Whether it is a spawned task that is still in `run.tasks`.
    is_shown: bool = False
    child: str | None = None
    arguments: Part | None = None
    # The arguments that a tool ran with, if a person changed them.
    edited: Part | None = None
    result: Part | None = None
    ending: Entry | None = None
    # What it emitted, or a model wrote.
    pieces: list[str] = field(default_factory=list)
    # The tools that a model asked for.
    requests: list[tuple[str, Json]] = field(default_factory=list)
    # The messages that it added to a conversation in the context or a memory.
    said: list[Said] = field(default_factory=list)
    usage: Usage = field(default_factory=Usage)
    # The entries of its failed attempts, and of its refusal.
    faults: list[Entry] = field(default_factory=list)
    # How long its attempts ran, and when the open one began.
    seconds: float | None = None
    since: float | None = None
    lines: list["Line"] = field(default_factory=list)

    @property
    def text(self) -> str:
        """Its pieces, joined."""
        return "".join(self.pieces)

    def stop(self, entry: Entry, status: str) -> None:
        """End the line's attempt, add its duration, and set the status."""
        if self.since is not None:
            self.seconds, self.since = (self.seconds or 0) + max(entry.time - self.since, 0), None
        self.status = status


def flattened(lines: Iterable[Line]) -> Iterator[Line]:
    """Each line, followed by those under it."""
    for line in lines:
        yield line
        yield from flattened(line.lines)
