"""The agent: read, plan, search, rank, summarise and write, and ask a person when in doubt."""

import time
from collections import Counter
from typing import Annotated

from pydantic import BaseModel, Field

from waystate import Retry, Rule, Step, Transition, Workflow
from waystate.llm import ModelUnavailable, ask

from . import prose
from .documents import SUFFIXES, Passage, index
from .report import Research, Source, wrapped

SOURCES = 4
RETRY = Retry(attempts=3, delay=0.5, on=ModelUnavailable)


class Searches(BaseModel):
    """A few keywords for each search."""

    searches: list[Annotated[str, Field(max_length=60)]] = Field(max_length=3)


class Reply(BaseModel):
    """One to three sentences."""

    text: str = Field(min_length=1, max_length=500)


class Drop(BaseModel):
    """The number of a source that is not to be trusted."""

    source: int = Field(ge=1)


research = Workflow(
    "research",
    context=Research,
    # Proved before anything runs: the agent never drops a source or cuts the report by itself.
    rules=[Rule(reach="refine", after="review", by="human", since="write")],
)


def say(step: Step[Research], news: str) -> None:
    """Report progress. `deps` is a pause in seconds, which leaves you time to kill the process."""
    time.sleep(step.deps or 0)
    step.emit(f"{news}\n")


@research.step(to="plan", on_error="give_up")
def read(step: Step[Research]) -> None:
    """Index the documents, and weigh the question's words by how rare they are there."""
    brief, found = step.context.brief, index(step.context.brief.docs)
    for reason in found.skipped:
        step.emit(f"skipped    {reason}\n")
    if not found.passages:
        raise LookupError(f"{brief.docs} has no text to read in files that end in {', '.join(SUFFIXES)}.")
    step.context.weights = {word: found.rarity(word) for word in prose.keywords(brief.question)}
    if not step.context.weights:
        raise LookupError("The question has no word to search for.")
    say(step, f"read       {len(found.passages):,} passages in {found.documents:,} documents")


@research.step(to="search", retry=RETRY)
def plan(step: Step[Research]) -> None:
    """Turn the question into queries. A model adds other words for the same thing."""
    work, brief = step.context, step.context.brief
    work.queries = prose.queries(list(work.weights))
    if brief.model:
        prompt = f"Suggest keyword searches, with synonyms, for documents that answer: {brief.question}"
        for idea in ask(step, brief.model, prompt, Searches, stream=False).searches:
            query = " ".join(f'"{word}"' for word in prose.keywords(idea))
            if query and query not in work.queries:
                work.queries.append(query)
    say(step, f"plan       {len(work.queries)} queries about: {', '.join(work.weights)}")


@research.step(to="summarise", on_error="give_up")
def search(step: Step[Research]) -> None:
    """Run all the queries at once. `rank` waits for them, and gets their results in place of the handles."""
    results = [step.spawn(look_up, query, description=query) for query in step.context.queries]
    step.spawn(rank, results)


@research.task
def look_up(step: Step[Research], query: str) -> list[Passage]:
    found = index(step.context.brief.docs).search(query)
    say(step, f"search     {len(found):>2} found for {query}")
    return found


@research.task
def rank(step: Step[Research], results: list[list[Passage]]) -> None:
    """Keep the passages that bear most on the question. Each query has votes too, for those that it put first."""
    work, passages, votes = step.context, {each.text: each for found in results for each in found}, Counter[str]()
    for found in results:
        votes.update({each.text: 100 // (5 + place) for place, each in enumerate(found)})
    scores = {text: prose.relevance(each, work.weights) for text, each in passages.items()}
    # A model can make use of a passage that has none of the question's own words.
    kept = [text for text in passages if (scores[text] or work.brief.model) and prose.sentences(text)]
    scores = {text: scores[text] + votes[text] / max(votes.values()) / 4 for text in kept}
    leaders = sorted(scores, key=lambda text: -scores[text])[:SOURCES]
    work.best = [passages[text] for text in leaders if scores[text] >= 0.7 * scores[leaders[0]]]
    say(step, f"rank       kept {len(work.best)} of {len(passages)} passages")


@research.step(to=["write", "unanswered"])
def summarise(step: Step[Research]) -> str:
    """Summarise all the passages at once. After a crash, only the unfinished ones are done again."""
    if not step.context.best:
        step.context.report = "The documents say nothing about that. Try other words."
        return "unanswered"
    summaries = [step.spawn(condense, each, description=f"{each.document}:{each.line}") for each in step.context.best]
    step.spawn(collect, summaries)
    return "write"


@research.task(retry=RETRY)
def condense(step: Step[Research], passage: Passage) -> Source:
    brief = step.context.brief
    summary = quotes = prose.extract(passage.text, step.context.weights)
    if brief.model:
        prompt = f"{passage.text}\n{passage.example}\n\nSummarise what this text says about: {brief.question}"
        summary = prose.sentences(ask(step, brief.model, prompt, Reply, stream=False).text) or quotes
    say(step, f"summarise  {passage.document}, line {passage.line}")
    return Source(passage=passage, quotes=quotes, summary=summary)


@research.task
def collect(step: Step[Research], sources: list[Source]) -> None:
    step.context.sources = sources


@research.step(to=["present", "review"])
def write(step: Step[Research]) -> str:
    """Draft the report, and see whether a person should look at it."""
    work = step.context
    work.report, work.doubts = f"{work.findings()}\n\n{work.references()}", work.conflicts()
    if work.length() > work.brief.words:
        work.doubts.append(f"The report has {work.length()} words, and the limit is {work.brief.words}.")
    say(step, f"write      {work.length()} words")
    return "review" if work.doubts else "present"


def leaves_a_source(step: Step[Research]) -> bool:
    return len(step.context.sources) >= max(2, int(step.arguments.source))


research.state(
    "review",
    to={
        "accept": Transition("present", actor="human"),
        "shorten": Transition("refine", actor="human"),
        "drop": Transition("refine", actor="human", input=Drop, guard=leaves_a_source),
    },
    goal="Settle the doubts: accept the report, shorten it, or drop a source",
)


@research.step(to="write")
def refine(step: Step[Research]) -> None:
    """Do as the person said. Cuts come from the end, where the weakest source is."""
    work, sources = step.context, step.context.sources
    if isinstance(step.arguments, Drop):
        del sources[step.arguments.source - 1]
        return
    while work.length() > work.brief.words:
        if len(sources[-1].summary) > 1:
            sources[-1].summary.pop()
        elif len(sources) > 1:
            sources.pop()
        else:
            sources[0].summary = [" ".join(sources[0].summary[0].split()[: work.brief.words]) + "…"]


@research.step(to="answered", retry=RETRY)
def present(step: Step[Research]) -> None:
    """Finish the report. A model puts its own answer first, and doubts that were accepted stay on record."""
    work, brief = step.context, step.context.brief
    if brief.model:
        prompt = f"{work.findings()}\n\nAnswer from these notes alone: {brief.question}"
        work.report = f"{wrapped(ask(step, brief.model, prompt, Reply, stream=False).text)}\n\n{work.report}"
    work.report = "\n\n".join([work.report, *work.conflicts()])


@research.step(to="unanswered")
def give_up(step: Step[Research]) -> None:
    """Where `on_error` leads. A model's failure does not: it leaves the run `failed`, to be retried from there."""
    assert step.error is not None
    step.context.report = step.error.message


research.state("answered", terminal=True)
research.state("unanswered", terminal=True)
