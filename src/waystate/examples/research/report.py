"""What a piece of research stores, and how it reads."""

import textwrap
from itertools import combinations, product

from pydantic import BaseModel, Field

from . import prose
from .documents import Passage


class Brief(BaseModel):
    """What was asked. Without `docs` it reads Python's reference, and without a `model` it only quotes."""

    question: str
    docs: str | None = None
    words: int = Field(default=300, ge=1)
    model: str | None = None


class Source(BaseModel):
    """A passage, its best sentences, and what the report says of it."""

    passage: Passage
    quotes: list[str]
    summary: list[str]


class Research(BaseModel):
    """The context. `weights` says how telling each keyword is, and `doubts` what a person should look at."""

    brief: Brief
    weights: dict[str, float] = {}
    queries: list[str] = []
    best: list[Passage] = []
    sources: list[Source] = []
    doubts: list[str] = []
    report: str = ""

    def length(self) -> int:
        """The words in the summaries."""
        return sum(len(sentence.split()) for source in self.sources for sentence in source.summary)

    def conflicts(self) -> list[str]:
        """Sentences of different documents that seem to contradict each other."""
        return [
            f"[{one}] and [{other}] disagree:\n  [{one}] {ours}\n  [{other}] {theirs}"
            for (one, first), (other, second) in combinations(enumerate(self.sources, 1), 2)
            if first.passage.document != second.passage.document
            for ours, theirs in product(first.quotes, second.quotes)
            if prose.disagree(ours, theirs)
        ]

    def findings(self) -> str:
        """The summaries, each with the number of its source, and the example that it leads up to."""
        parts = []
        for number, source in enumerate(self.sources, 1):
            parts.append(wrapped(f"{' '.join(source.summary)} [{number}]"))
            if source.passage.example and source.passage.text.endswith(source.summary[-1]):
                lines = source.passage.example.splitlines()
                parts.append(textwrap.indent("\n".join(lines if len(lines) <= 12 else [*lines[:12], "..."]), "    "))
        return "\n\n".join(parts)

    def references(self) -> str:
        """Where each source stands."""
        places = (source.passage for source in self.sources)
        lines = (f"[{n}] {each.document}, line {each.line}: {each.heading}" for n, each in enumerate(places, 1))
        return "\n".join(line.removesuffix(": ") for line in lines)


def wrapped(text: str) -> str:
    """A paragraph that fits a terminal."""
    return textwrap.fill(text, 80, break_long_words=False, break_on_hyphens=False)
