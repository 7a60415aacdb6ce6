"""Three analysts and a reporter. An agent's parameters name all that it reads, and it reruns only if that changes."""

import math
import re
import textwrap
from collections import Counter

from pydantic import BaseModel, Field

from waystate import Retry, Step, Team
from waystate.llm import ModelUnavailable, ask

RETRY = Retry(attempts=3, delay=0.5, on=ModelUnavailable)


class Texts(BaseModel):
    """Each document's text, by its name."""

    documents: dict[str, str]


class Voice(BaseModel):
    """The model that does the thinking, if any."""

    model: str | None = None


class Brief(Texts, Voice):
    """The team's input. An agent that asks for just a part of it is not rerun when the rest changes."""

    focus: str = Field(pattern=r"\w")


class Grade(BaseModel):
    """The lengths of a document's sentences, in words."""

    average: int
    longest: int


class Evidence(BaseModel):
    """How often each document has the word in focus, and what they say of it."""

    focus: str
    mentions: dict[str, int]
    findings: list[str]


class Answers(BaseModel):
    """An analyst's private memory: what a model has said, so that no prompt is paid for twice."""

    given: dict[str, str] = {}


class Editions(BaseModel):
    """The reporter's private memory."""

    written: int = 0


class Remark(BaseModel):
    """One to three sentences."""

    text: str = Field(min_length=1, max_length=400)


team = Team("team", input=Brief)


def sentences(text: str) -> list[str]:
    """The sentences of the prose, without headings or code."""
    blocks = re.split(r"\n\s*\n", re.sub(r"(?ms)^ *```.*?^ *```|^#+ [^\n]*", "", text))
    paragraphs = (" ".join(block.split()) for block in blocks if not re.search(r"::=|>>>", block))
    parts = (part for each in paragraphs for part in re.split(r"(?<=[.?!]) (?=[A-Z])", each))
    return [part for part in parts if part.endswith((".", "?", "!", ":")) and part.count(" ") >= 2]


@team.agent
def vocabulary(step: Step, input: Texts) -> dict[str, list[str]]:
    """The words that set each document apart from the others (TF-IDF)."""
    prose = {name: " ".join(sentences(text)).lower() for name, text in input.documents.items()}
    counts = {name: Counter(re.findall(r"[^\W\d_]{5,}", text)) for name, text in prose.items()}
    spread = Counter(word for words in counts.values() for word in words)
    rarity = {word: math.log((len(counts) + 0.5) / found) for word, found in spread.items()}
    return {name: sorted(words, key=lambda word: -words[word] * rarity[word])[:4] for name, words in counts.items()}


@team.agent
def readability(step: Step, input: Texts) -> dict[str, Grade]:
    """How long each document's sentences are."""
    lengths = {name: [len(each.split()) for each in sentences(text)] or [0] for name, text in input.documents.items()}
    return {name: Grade(average=round(sum(each) / len(each)), longest=max(each)) for name, each in lengths.items()}


@team.agent(memory=Answers, retry=RETRY)
def evidence(step: Step[None, Answers], input: Brief) -> Evidence:
    """What the documents say about the word in focus."""
    word = re.compile(rf"(?<!\w){re.escape(input.focus)}", re.IGNORECASE)
    found = {name: list(filter(word.search, sentences(text))) for name, text in input.documents.items()}
    leaders = sorted((name for name in found if found[name]), key=lambda name: -len(found[name]))[:3]
    findings = []
    for name in leaders:
        said = found[name][0]
        if input.model:
            prompt = f"{' '.join(found[name])[:2000]}\n\nWhat does this say about {input.focus}?"
            if (key := f"{input.model}: {prompt}") not in step.memory.given:
                step.memory.given[key] = ask(step, input.model, prompt, Remark, stream=False).text
            said = step.memory.given[key]
        findings.append(f"{name}: {said}")
    return Evidence(focus=input.focus, mentions={name: len(each) for name, each in found.items()}, findings=findings)


@team.agent(memory=Editions, retry=RETRY)
def reporter(
    step: Step[None, Editions],
    input: Voice,
    vocabulary: dict[str, list[str]],
    readability: dict[str, Grade],
    evidence: Evidence,
) -> str:
    """One page, from the analysts' findings. It never sees the documents."""
    step.memory.written += 1
    width = max(map(len, [*vocabulary, "document"]))
    rows = [f"{'document':<{width}}  mean sentence  longest  in focus  its own words"]
    for name, grade in readability.items():
        figures = f"{grade.average:>13}  {grade.longest:>7}  {evidence.mentions[name]:>8}"
        rows.append(f"{name:<{width}}  {figures}  {', '.join(vocabulary[name])}")
    findings = [textwrap.fill(f"- {each}", 80, subsequent_indent="  ") for each in evidence.findings]
    parts = ["\n".join(rows), "\n".join(findings) or f"No document mentions {evidence.focus!r}."]
    if input.model:
        prompt = f"{parts[1]}\n\nSum up these findings about {evidence.focus} for an editor."
        parts.append(textwrap.fill(ask(step, input.model, prompt, Remark, stream=False).text, 80))
    return "\n\n".join([f"Edition {step.memory.written}, with a focus on {evidence.focus!r}", *parts])
