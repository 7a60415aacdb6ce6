"""The workflows that chaos is aimed at, and the people who tend them.

Each piece of work tells the ledger that it ran, under a token of its own, and writes that token into the run.
"""

import asyncio
import os
import random
import re
import time
from contextlib import suppress
from pathlib import Path

from pydantic import BaseModel

from waystate import Actor, Change, Retry, Transition, Workflow, Workspace, current_step
from waystate.definition.question import QUESTION

NAP = 0.2
NOTES = 3
COLOURS = ["red", "green", "blue"]
# A retry would repeat an unrepeatable neighbour too, so work that has one must outlast its crashes.
HARDY = Retry(attempts=1000)


class Work(BaseModel):
    done: list[tuple[str, str]] = []


def mark(step, label):
    token = os.urandom(8).hex()
    step.deps.reach("before effect")
    step.deps.tell("effect", run=step.run_id, label=label, key=step.key, attempt=step.attempt, token=token)
    step.deps.reach("after effect")
    time.sleep(random.uniform(0, 0.004))
    return token


def effect(step, label, record=None):
    (record or step.context).done.append((label, mark(step, label)))


steps = Workflow("steps", context=Work)


@steps.step(to=["count", "stumble"])
def count(step):
    effect(step, f"count {len(step.context.done)}")
    return "count" if len(step.context.done) < 5 else "stumble"


@steps.step(to="counted", retry=Retry(attempts=1000, delay=0.02, backoff=1))
async def stumble(step):
    await asyncio.sleep(0)
    effect(step, "stumble")
    if step.attempt == 1:
        raise ConnectionError


steps.state("counted", terminal=True)

graph = Workflow("graph", context=Work)


@graph.task(retry=HARDY)
def leaf(step, number: int) -> int:
    effect(step, f"leaf {number}")
    step.emit(number)
    if number == 1:
        step.spawn(leaf, 4)
    return number


@graph.task(repeatable=False)
def pay(step) -> None:
    effect(step, "pay")


@graph.task(retry=HARDY)
def join(step, numbers: list[int]) -> None:
    effect(step, f"join {sum(numbers)}")


@graph.step(to="joined", retry=HARDY)
def fan(step):
    effect(step, "fan")
    leaves = [step.spawn(leaf, number) for number in (1, 2, 3)]
    step.spawn(join, leaves, after=step.spawn(pay, after=leaves[1]))


graph.state("joined", terminal=True)

order = Workflow("order", context=Work, internal=True)


@order.task(retry=HARDY)
def sign(step):
    effect(step, "sign")


order.state("review", to={"approve": Transition("charge", actor="human", action=sign)})


@order.step(to="charged", name="charge", repeatable=False)
def charge(step):
    effect(step, "pay")


order.state("charged", terminal=True)

family = Workflow("family", context=Work)


@family.task(retry=HARDY)
def gather(step, orders: list[Work]) -> None:
    effect(step, f"gather {sum(each.done[0][0] == 'sign' for each in orders)}")


@family.step(to="gathered", retry=HARDY)
def delegate(step):
    effect(step, "delegate")
    step.spawn(gather, [step.spawn(order), step.spawn(order)])


family.state("gathered", terminal=True)

timers = Workflow("timers", context=Work)


@timers.task(retry=HARDY)
def remind(step):
    effect(step, "remind")


@timers.task(retry=HARDY)
def wake(step):
    effect(step, "wake")


timers.state(
    "asleep",
    to={"remind": Transition(None, after=0, action=remind), "wake": Transition("drowsy", after=NAP, action=wake)},
)
timers.state("drowsy", to={"rise": Transition("up", after=NAP)})
timers.state("up", terminal=True)

talk = Workflow("talk", context=Work)


def leave_mark(label: str) -> str | None:
    return mark(current_step(), label)


async def hear(label, **policy):
    """Make a call. The ledger is told what it gave, the first time and in each replay."""
    step = current_step()
    token = await step.call(leave_mark, label, **policy)
    step.deps.tell("heard", run=step.run_id, label=label, token=token)
    return [] if token is None else [(label, token)]  # An operator has resolved it.


async def together(*branches):
    return [pair for done in await asyncio.gather(*branches) for pair in done]


async def research() -> list[tuple[str, str]]:
    found = await together(hear("find 1"), hear("find 2"))
    await current_step().sleep(NAP / 4)
    return [*found, *await hear("pay", repeatable=False)]


async def listen() -> list[tuple[str, str]]:
    step, done = current_step(), []
    for place in range(NOTES):
        note = await step.receive("note")
        step.deps.tell("received", run=step.run_id, place=place, number=note["number"])
        done += await hear(f"reply {place}")
    return done


async def confirm():
    await current_step().ask_human("Go on?")
    return await hear("confirm")


@talk.step(to="talked", retry=HARDY)
async def converse(step):
    done = await hear("greet")
    step.context.done = [*done, *await together(step.call(research), step.call(listen), confirm())]


talk.state("talked", terminal=True)


def workflows(root, store):
    search = Workflow("search", context=Work)

    @search.step(to="searched", retry=HARDY)
    def grep(step):
        """It reads the store's files for a while, as an agent does that searches its folder."""
        for _ in range(20):
            for suffix in ("", "-wal", "-shm"):
                with suppress(FileNotFoundError), Path(f"{store}{suffix}").open("rb") as file:
                    file.read(2**16)
            time.sleep(0.001)
        effect(step, "grep")

    search.state("searched", terminal=True)
    site = Workspace("site", root=root)

    @site.owner("*.css", memory=Work)
    def sheet(step, change: Change):
        effect(step, f"sheet {change.message}", step.memory)
        return change.message

    @site.owner("*.html", memory=Work, links=lambda item, content: re.findall("<(.*)>", content))
    def page(step, change: Change):
        ((sheet, (_, colour)),) = change.upstream.items()
        effect(step, f"{change.item[-6]} {colour}", step.memory)
        return f"<{sheet}> {colour}"

    return [steps, graph, order, family, timers, talk, site, search]


def files(id, colour):
    return {f"{id}/s.css": colour} | {f"{id}/{page}.html": f"<{id}/s.css> {colour}" for page in "ab"}


KINDS = ["steps", "graph", "family", "timers", "talk", "site", "search"]
EXPECTED = {
    "steps": [*(f"count {number}" for number in range(5)), "stumble"],
    "graph": ["fan", *(f"leaf {number}" for number in (1, 2, 3, 4)), "pay", "join 6"],
    "order": ["sign", "pay"],
    "family": ["delegate", "gather 2"],
    "timers": ["remind", "wake"],
    "talk": ["greet", "find 1", "find 2", "pay", *(f"reply {place}" for place in range(NOTES)), "confirm"],
    "search": ["grep"],
    "site": [f"{item} {colour}" for item in ("sheet", "a", "b") for colour in COLOURS[1:]],
}


# The workflows whose runs wait for `tend`.
TENDED = ("order", "site", "talk", QUESTION)


def tend(rt, run, wait):
    """Do what the run waits for, if anything, and give what that call returned."""
    if run.status == "failed":
        if run.error.code == "CRASH_LOOP":
            return rt.retry(run.id, wait=wait)
        if run.error.code == "OUTCOME_UNKNOWN" and run.workflow != "family":  # That is for its child to say.
            return rt.resolve(run.id, run.error.task_id, "charged" if run.workflow == "order" else None)
    elif run.status == "waiting" and run.workflow in ("order", QUESTION):
        return rt.submit(run.id, "approve", actor=Actor.human("ana"), key="approve", wait=wait)
    elif run.status == "waiting" and run.workflow == "talk":
        # Each sender starts from the first, so keys alone keep a note from being stored twice.
        numbers = range(random.randint(1, NOTES))
        return [rt.send(run.id, "note", {"number": each}, key=f"note {each}") for each in numbers][-1]
    elif run.status == "waiting" and run.workflow == "site":
        return rt.submit(run.id, *_next_edit(run), expected_version=run.version, wait=wait)
    return None


def _next_edit(run):
    items, sheet = run.context.items, f"{run.id}/s.css"
    for name in run.context.stale:
        return "link", {"item": name, "depends_on": []}  # Any submit runs stale owners again.
    for name, content in files(run.id, COLOURS[0]).items():
        if name not in items:
            return "add", {"item": name, "content": content}
    for colour in COLOURS[1 + len(items[sheet].conversation) :]:
        return "tell", {"item": sheet, "message": colour}
    return "finish", None
