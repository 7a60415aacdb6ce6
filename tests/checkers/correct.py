"""A user's program with no mistake. No checker may report anything, and it must run."""

import asyncio
import os
import random
import time
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from typing import Any, Literal, TypeAlias, TypedDict, assert_type

from pydantic import BaseModel

from waystate import (
    Answer,
    AsyncRuntime,
    AsyncStep,
    Handle,
    Retry,
    Run,
    RunStatus,
    Runtime,
    Step,
    Team,
    Transition,
    Workflow,
    current_step,
)
from waystate.llm import ask


class Base(BaseModel):
    total: int = 0


class Order(Base):
    notes: list[str] = []


class Line(BaseModel):
    price: int = 1


@dataclass
class Clients:
    bank: str


OrderStep: TypeAlias = Step[Order, None, Clients]

orders = Workflow("orders", context=Order)
lines = Workflow[Line]("lines", context=Line)
plain = Workflow("plain")
team = Team("team", input=Line)
assert_type(orders, Workflow[Order])
assert_type(plain, Workflow[Any])


def charge(order: str, amount: int = 1) -> bool:
    step = current_step()
    return step is not None and bool(step.key and order and amount)


async def fetch(order: str) -> Line:
    return Line(price=len(order))


class Message(TypedDict):
    role: str


def chat(tone: Literal["dry", "warm"], messages: list[Message], weights: list[float] | None = None) -> str:
    return f"{tone} {len(messages)} {weights}"


def speak(tone: Literal["dry", "warm"]) -> str:
    return tone


async def summarise(step: AsyncStep[Order]) -> str:
    return str(await ask(step, "test", "Hello."))


def is_paid(step: Step[Base]) -> bool:
    return step.context.total > 0


async def note(step: AsyncStep[Order]) -> None:
    step.context.notes.append(str(await step.call(charge, "A-17")))


@orders.task
def square(step: Step[Order], number: float, power: int = 2) -> int:
    return int(number**power)


@orders.task(retry=Retry(2))
async def add(step: AsyncStep, numbers: list[int], more: dict[str, list[int]] | None = None) -> int:
    return sum(numbers) + len(more or {})


@orders.task
def price(step: Step[Base], line: Line) -> int:
    return line.price


@orders.task
def many(step: Any, *numbers: int) -> int:
    return sum(numbers)


@orders.task
def answer(step: Step[Order], tone: Literal["dry", "warm"]) -> str:
    return tone


CHEAP = Transition("done", guard=lambda step: step.context.total < 100)
TASKS: dict[str, Callable[..., Any]] = {"square": square, "many": many}


@orders.step(to="calls")
def spawns(step: OrderStep) -> None:
    assert_type(step.deps.bank, str)
    assert_type(square(step, 2), int)
    first = step.spawn(square, 2)
    handles = [step.spawn(square, number, 3, priority=1) for number in range(3)]
    mixed: list[Handle | int] = [first, 4]
    numbers = [1, 2]
    step.spawn(square, first, after=handles)
    step.spawn(add, handles)
    step.spawn(add, mixed, {"some": [first, 1]})
    step.spawn(add, [], None)
    step.spawn(price, Line())
    step.spawn(price, {"price": first})
    step.spawn(answer, "dry", priority=1)
    step.spawn(many)
    step.spawn(task=many)
    step.spawn(many, *numbers)
    step.spawn(many, 1, 2, 3, 4, 5, first)
    step.spawn(TASKS["square"], 1, 2)
    step.spawn("square", 1, 2)
    step.spawn(lines)
    step.spawn(lines, {"price": 2}, name="line")


@orders.step(to=["awaits", "done"], memory=Line)
def calls(step: Step[Order, Line]) -> str:
    step.memory.price += 1
    assert_type(step.call(charge, "A-17"), bool)
    assert_type(step.call(charge, "A-17", 3, id="once", repeatable=False), bool)
    assert_type(step.call(partial(charge, amount=2), "A-17"), bool)
    assert_type(step.call(lines, {"price": 2}), Line)
    assert_type(step.call("lines"), Any)
    step.context.total = step.call(fetch, "A-17").price + step.call(random.randint, 1, 6) + step.call(lambda: 1)
    step.context.total += step.call(dict, output=Line).price + step.call(len, "abc")
    step.call(chat, "dry", [{"role": "user"}], [1, 2], id="chat")
    assert_type(step.call(speak, "dry"), str)
    step.call(time.time)
    step.call(datetime.now, output=datetime)
    step.call(os.getenv, "NO_SUCH_VARIABLE", "none")
    step.call(max, 1, 2)
    step.call(sum, [1, 2])
    step.call(sorted, ["b", "a"])
    step.call(str, 1)
    assert_type(step.receive("line", Line, timeout=0), Line | None)
    return "awaits"


@orders.step(to="review")
async def awaits(step: AsyncStep[Order]) -> None:
    assert_type(await step.call(fetch, "A-17"), Line)
    assert_type(await step.call(lines), Line)
    await step.call(chat, "warm", [{"role": "user"}])
    paid = await asyncio.gather(*(step.call(charge, id) for id in ("A", "B")))
    assert_type(paid, list[bool])
    step.spawn(square, 2)


orders.state(
    "review",
    to={
        "pay": Transition("done", guard=is_paid, action=note),
        "check": Transition(None, guard=lambda step: step.context.total > 0, action=lambda step: step.context.notes),
        "count": Transition(None, action=many),
        "expire": Transition("done", at=lambda step: datetime(2900, 1, 1, tzinfo=UTC)),
        "cheap": CHEAP,
        "drop": "done",
    },
)
orders.state("done", terminal=True)
lines.state("done", terminal=True)


@plain.step(to="asks")
async def untyped(step: Step) -> None:
    step.context["price"] = (await step.call(fetch, "A-17")).price


@plain.step(to="done")
def asks(step: Step[dict[str, int]]) -> None:
    answer: Answer[Line] = step.ask_human("Which line?", Line)
    step.context["price"] = answer.value.price if answer else 0
    step.context["more"] = step.ask_human("Sure?").value or step.receive("more")["price"]


plain.state("done", terminal=True)


@team.agent
def doubled(step: Step, input: Line) -> int:
    return input.price * 2


def describe(run: Run, status: RunStatus) -> str:
    return f"{run.context} {run.status == status}"


workflows = [orders, lines, plain, team]

with Runtime(":memory:", workflows, deps=Clients("bank")) as rt:
    run = rt.start(orders)
    assert_type(run, Run[Order])
    assert run.state == "review", run.error
    run = rt.submit(run.id, "pay")
    assert run.status == "completed" and run.context.notes == ["True"] and describe(run, "completed")
    assert rt.start(plain).context["price"] == 4
    assert rt.start("lines").context.price == 1
    assert rt.start(team, Line(price=2)).context.doubled == 4
    assert len(rt.list(orders, status="completed")) == 1


async def main() -> None:
    async with AsyncRuntime(":memory:", workflows) as rt:
        assert_type(await rt.start(lines), Run[Line])
        assert_type(await rt.start("lines"), Run[Any])


asyncio.run(main())
