"""A shop's tools, and the workflows that run an agent."""

import json

from tests.engine.flows import one_step
from waystate import Workflow

# The model reports 1,000 tokens in and 100 out, so a request costs 1.
PRICES = (500, 5000)


class Shop:
    """`done` has a line for each time that a tool ran."""

    def __init__(self):
        self.done = done = []

        def lookup(order: str) -> str:
            done.append(f"lookup {order}")
            return json.dumps({"order": order, "total": 150})

        def refund(order: str, amount: int) -> str:
            done.append(f"refund {order} {amount!r}")
            return f"Refunded {amount}."

        self.lookup, self.refund, self.tools = lookup, refund, [lookup, refund]


def asking(framework, agent, prompt, *rules, how="async", then_wait=False, **options):
    """Its step leaves the agent's `output` and `tokens` in the context. With `then_wait` it then asks a person."""

    def keep(step, reply):
        step.context.update(output=reply.output, tokens=reply.tokens)

    async def awaited(step):
        keep(step, await framework.run(agent, prompt))
        if then_wait:
            await step.ask_human("Fine?")

    def blocking(step):
        keep(step, framework.run_sync(agent, prompt))
        if then_wait:
            step.ask_human("Fine?")

    async def streamed(step):
        step.context["output"] = "".join([piece async for piece in framework.stream(agent, prompt)])
        if then_wait:
            await step.ask_human("Fine?")

    work = {"async": awaited, "sync": blocking, "streamed": streamed}[how]
    return one_step(work, workflow=Workflow("flow", rules=rules, **options))


def completed(run):
    assert run.status == "completed", run.error
    return run


def told(run):
    """What the model read in its tools' answers."""
    return json.loads(completed(run).context["output"])


def pieces(rt, run):
    return [item for entry in rt.history(run.id) if entry.kind == "emitted" for item in entry.data["items"]]


def answer(rt, run, verdict, arguments, actor):
    """Answers the run's first question, and gives the run as it then stands."""
    assert run.status == "waiting", run.error
    rt.submit(run.pending[0], verdict, arguments, actor=actor)
    return rt.get(run.id)
