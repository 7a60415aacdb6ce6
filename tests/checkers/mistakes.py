"""A user's program with planted mistakes. A checker must report every line that ends in `# wrong`, and no other."""

from dataclasses import dataclass

from pydantic import BaseModel

from waystate import AsyncRuntime, AsyncStep, Runtime, Step, Transition, Workflow, Workspace


class Order(BaseModel):
    total: int = 0


class Ticket(BaseModel):
    text: str = ""


class Notes(BaseModel):
    visits: int = 0


class Refund(BaseModel):
    amount: int


@dataclass
class Clients:
    bank: str


orders = Workflow("orders", context=Order)
tickets = Workflow("tickets", context=Ticket)


def charge(order: str, amount: int) -> bool:
    return bool(order) and amount > 0


async def fetch(order: str) -> Order:
    return Order(total=len(order))


def has_text(step: Step[Ticket]) -> bool:
    return bool(step.context.text)


@orders.task
def square(step: Step[Order], number: int) -> int:
    return number * number


@orders.task(name="label")
def label(step: Step[Order], name: str, size: int = 1) -> str:
    return name * size


@orders.task  # wrong
def task_of_another_context(step: Step[Ticket]) -> None: ...


@orders.task(cost=1)  # wrong
async def async_task_of_another_context(step: AsyncStep[Ticket]) -> None: ...


@orders.step(to="done")  # wrong
def step_of_another_context(step: Step[Ticket]) -> None: ...


@orders.step(to="done", memory=Notes)  # wrong
def step_of_another_memory(step: Step[Order, Ticket]) -> None: ...


@orders.step(to="done")  # wrong
def step_without_its_memory(step: Step[Order, Notes]) -> None: ...


@orders.step(to="done")  # wrong
def step_with_a_second_parameter(step: Step[Order], extra: int) -> None: ...


@orders.step(to="done")  # wrong
def step_that_returns_data(step: Step[Order]) -> int:
    return 1


orders.state("guarded", to={"go": Transition("done", guard=has_text)})  # wrong
orders.state("acting", to=Transition("done", action=has_text))  # wrong
orders.state("misspelt", to=Transition("done", guard=lambda step: step.context.totl > 0))  # wrong
orders.state("no_such_actor", to=Transition("done", actor="person"))  # wrong


@orders.step(to="done", memory=Notes)
def reads(step: Step[Order, Notes, Clients, Refund]) -> None:
    print(step.context.totl)  # wrong
    step.context.total = "many"  # wrong
    print(step.memory.visit)  # wrong
    print(step.deps.bnak)  # wrong
    print(step.arguments.amuont)  # wrong
    print(step.tasks[0].status == "done")  # wrong


@orders.step(to="done")
def spawns(step: Step[Order]) -> None:
    step.spawn(square, "seven")  # wrong
    step.spawn(square)  # wrong
    step.spawn(square, 1, 2)  # wrong
    step.spawn(label, 2, "name")  # wrong
    step.spawn(square, 1, priorty=2)  # wrong
    square(step, "seven")  # wrong


@orders.step(to="done")
def calls(step: Step[Order]) -> None:
    step.call(charge, "A-17", "120")  # wrong
    step.call(charge, "A-17")  # wrong
    step.call(fetch, 17)  # wrong
    step.call(charge, 17, 120, output=bool)  # wrong
    step.call(charge, "A-17", 120, repeatible=False)  # wrong
    step.context.total = step.call(str.upper, "a")  # wrong
    print(step.call(tickets).txt)  # wrong
    print(step.ask_human("How much?", answer=Refund).value.amuont)  # wrong
    print(step.receive("refund", Refund).amuont)  # wrong
    print(step.receive("refund", Refund, timeout=60).amount)  # wrong


@orders.step(to="done")
async def awaits(step: AsyncStep[Order]) -> None:
    await step.call(fetch, 17)  # wrong
    print((await step.call(fetch, "A-17")).totl)  # wrong
    print(step.call(fetch, "A-17").total)  # wrong
    print((await step.ask_human("How much?", Refund)).value.amuont)  # wrong
    print((await step.receive("refund", Refund)).amuont)  # wrong


def starts(rt: Runtime) -> None:
    run = rt.start(orders)
    print(run.context.totl)  # wrong
    print(run.status == "complete")  # wrong
    rt.list(status="done")  # wrong
    print(rt.send("a", "note", workflow=tickets).context.txt)  # wrong
    print(rt.start(Workspace("site")).context.itmes)  # wrong


async def starts_and_awaits(rt: AsyncRuntime) -> None:
    print((await rt.start(orders)).context.totl)  # wrong
