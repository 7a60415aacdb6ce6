"""The workflows of the stored runs, as a user wrote them for the first release. Change nothing that is here."""

from datetime import timedelta
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel

from waystate import Adds, Change, Limits, Rule, Step, Team, Transition, Workflow, Workspace, load

CENTURY = timedelta(days=36500)
TEXT = 'Zoë\'s "naïve" 100% \\ \x00 🦦\n'


class Post(BaseModel):
    topic: str
    drafts: list[str] = []


class Visits(BaseModel):
    count: int = 0


blog = Workflow("blog", context=Post, rules=[Rule(reach="published", after="approve", by="human")])


# `step.deps` is told of all work as it runs. While the stores are written, it also makes some work fail.
@blog.step(to="review", memory=Visits)
def write(step: Step[Post, Visits]) -> None:
    step.deps(step, "write")
    step.memory.count += 1
    step.emit("writing")
    step.spend(0.25)
    step.context.drafts.append(f"{step.context.topic} {step.memory.count}")


blog.state("review", to={"approve": Transition("published", actor="human"), "redo": "write"})
blog.state("published", terminal=True)


class Sums(BaseModel):
    count: Annotated[int, Adds] = 0
    total: int = 0


sums = Workflow("sums", context=Sums, limits=Limits(parallel=1))


@sums.task
def square(step: Step[Sums], number: int) -> int:
    step.deps(step, f"square {number}")
    step.context.count += 1
    return number * number


@sums.task
def add(step: Step[Sums], squares: list[int]) -> None:
    step.deps(step, "add")
    step.context.total = sum(squares)


@sums.step(to="done")
def spread(step: Step[Sums]) -> None:
    step.spawn(add, [step.spawn(square, number) for number in (1, 2, 3)])


sums.state("done", terminal=True)

payment = Workflow("payment")


@payment.step(to="charged", repeatable=False)
def charge(step: Step) -> None:
    step.deps(step, "charge")


payment.state("charged", terminal=True)

offer = Workflow("offer")
offer.state("open", to={"accept": "accepted", "expire": Transition("expired", after=CENTURY)})
offer.state("accepted", terminal=True)
offer.state("expired", terminal=True)

batch = Workflow("batch")


@batch.step(to="done")
def commission(step: Step) -> None:
    for topic in ("otters", "owls"):
        step.spawn(blog, {"topic": topic})


batch.state("done", terminal=True)

counter = Workflow("counter")


@counter.step(to=["count", "rest"])
def count(step: Step) -> str:
    step.context["n"] += 1
    return "count" if step.context["n"] % 150 else "rest"


counter.state("rest", to={"more": "count", "stop": "done"})
counter.state("done", terminal=True)


class Brief(BaseModel):
    text: str
    reader: str


team = Team("team", input=Brief)


@team.agent(memory=Visits)
def words(step: Step[None, Visits], input: Brief) -> int:
    step.deps(step, "words")
    step.memory.count += 1
    return len(input.text.split())


@team.agent
def report(step: Step, words: int) -> str:
    step.deps(step, "report")
    return f"{words} words"


board = Workspace("board")


@board.owner("*", memory=Visits)
def ticket(step: Step[None, Visits], change: Change) -> str:
    step.deps(step, change.item)
    step.memory.count += 1
    change.reply("Done.")
    return change.message or " ".join(f"{old} became {new}" for old, new in change.upstream.values())


workflows = [blog, sums, payment, offer, batch, counter, team, board, *load(Path(__file__).with_name("refund.yaml"))]
