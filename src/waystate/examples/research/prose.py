"""Keyword matching and sentence extraction without a model. It knows only English stop words and endings."""

import re
import sqlite3
from contextlib import closing
from functools import lru_cache
from itertools import pairwise

from .documents import Passage

SMALL = re.compile(
    "a|about|an|and|are|as|at|be|between|by|can|could|did|differences?|do|does|for|from|happens?|has|have|how|i|if|in|"
    "into|is|it|its|long|many|me|means?|much|my|not|of|on|or|our|s|should|so|t|than|that|the|their|there|they|this|to|"
    "was|we|were|what|when|where|which|while|who|why|will|with|works?|would|you|your"
)
DENIAL = re.compile(r"\b(?:not|no|never|cannot|\w+n['’]t)\b", re.IGNORECASE)
NUMBER = re.compile(r"\d+(?:[.,:]\d+)*")


def keywords(question: str) -> list[str]:
    """The question's words without stop words. A stop word is kept in quotes, or as in "the with statement"."""
    words = re.findall(r"[^\W_]+", question.lower())
    quoted = re.findall(r"""["'`](\w+)["'`]""", question.lower())
    named = [word for before, word in pairwise(words) if before in ("a", "an", "the") and "differ" not in word]
    return list(dict.fromkeys(word for word in words if not SMALL.fullmatch(word) or word in quoted + named))


def queries(words: list[str]) -> list[str]:
    """FTS5 queries for any of the words, for all of them close together, and for neighbours as phrases."""
    quoted = [f'"{word}"' for word in words]
    close = [f"NEAR({' '.join(quoted)}, 20)", " OR ".join(f'"{one} {other}"' for one, other in pairwise(words))]
    return [" OR ".join(quoted), *(close if len(words) > 1 else [])]


@lru_cache(maxsize=4096)
def stems(text: str) -> frozenset[str]:
    """Its words without their endings, just as the index has them."""
    with closing(sqlite3.connect(":memory:")) as db:
        db.execute("CREATE VIRTUAL TABLE texts USING fts5(text, tokenize=porter)")
        db.execute("CREATE VIRTUAL TABLE stems USING fts5vocab(texts, row)")
        db.execute("INSERT INTO texts VALUES (?)", (text,))
        return frozenset(stem for (stem,) in db.execute("SELECT term FROM stems"))


def coverage(text: str, weights: dict[str, float]) -> float:
    """The share of the keywords that it has, by their weight."""
    return sum(weight for word, weight in weights.items() if stems(word) <= stems(text)) / sum(weights.values())


def sentences(text: str) -> list[str]:
    """Its sentences. An item of a list or a row of a table is one too."""
    parts = re.split(r"\n|(?<=[.?!])(?<!e\.g\.)(?<!i\.e\.)\s+(?=[^a-z])", text)
    return [re.sub(r"^(?:[-*+]|\d+\.)(?: |$)", "", part.strip()) for part in parts if re.search(r"[^\W\d]", part)]


def relevance(passage: Passage, weights: dict[str, float]) -> float:
    """High for a full paragraph with the keywords in one sentence, or one that opens a section on them."""
    whole = coverage(f"{passage.heading} {passage.text} {passage.example}", weights)
    if whole < 0.35:
        return 0
    sentence = max((coverage(each, weights) for each in sentences(passage.text)), default=0)
    title = stems(" ".join(keywords(passage.heading)))
    on_topic = len(title & stems(" ".join(weights))) / max(len(title), 1) * coverage(passage.heading, weights)
    substance = min(len(passage.text.split()) / 25, 1)
    return whole + sentence / 2 + substance / 2 + on_topic * (0.5 if passage.first else 0.1)


def extract(text: str, weights: dict[str, float], length: int = 3) -> list[str]:
    """The few sentences in a row that say most about the keywords, from where the subject comes up."""
    parts = sentences(text)

    def worth(start: int) -> float:
        return coverage(" ".join(parts[start : start + length]), weights) + coverage(parts[start], weights)

    start = max(range(len(parts)), key=worth) if len(parts) > length else 0
    end = start + length
    if start and re.match(r"(?:This|These|That|It|They|Otherwise|However)\b", parts[start]):
        start -= 1
    if any(part.endswith(":") for part in parts[start:end]):  # A list makes sense only whole.
        end = len(parts)
    *chosen, last = parts[start:end]
    return [*(part if part[-1] in ".,:;?!|" else f"{part};" for part in chosen), last]


def disagree(one: str, other: str) -> bool:
    """Whether two sentences have nearly the same words, but other numbers, or a "not" in only one."""
    ours, theirs = (stems(" ".join(keywords(NUMBER.sub("", DENIAL.sub("", each))))) for each in (one, other))
    if len(ours & theirs) < max(2, 0.7 * len(ours | theirs)):
        return False
    first, second = set(NUMBER.findall(one)), set(NUMBER.findall(other))
    return bool(first - second and second - first) or bool(DENIAL.search(one)) != bool(DENIAL.search(other))
