"""What the console's pages cost in a large store, against a small one, on a console that has not seen them."""

import asyncio
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import httpx2

from benchmarks.figures import Figure
from benchmarks.floor import ratio, scratch
from waystate import Actor, Limits, Runtime, Step, Transition, Workflow
from waystate.console import Console

review = Workflow("review")
review.state("open", to={"approve": Transition("done", actor="human")})
review.state("done", terminal=True)

loop = Workflow("loop", limits=Limits(steps=20_000))


@loop.step(to=["turn", "done"])
def turn(step: Step) -> str:
    step.context["left"] -= 1
    if "log" in step.context:
        step.context["log"].append(f"Turn {step.context['left']} went as the one before it did. " * 4)
    return "turn" if step.context["left"] else "done"


loop.state("done", terminal=True)


def measure() -> Iterator[Figure]:
    workflows = [review, loop]
    with scratch() as one, scratch() as other, Runtime(one, workflows) as few, Runtime(other, workflows) as many:
        for rt, runs in ((few, 100), (many, 100_000)):
            with ThreadPoolExecutor(16) as threads:
                for _ in threads.map(lambda n, rt=rt: start(rt, n), range(runs)):
                    pass
        for name, address, proof in (
            ("list", "runs", "for a person"),
            ("filtered list", "runs?workflow=review&status=waiting&label=team=1", "for a person"),
            ("inbox", "inbox", "@example.com"),
            ("search for a word that most runs have", "inbox?q=kettle&mine=1", "@example.com"),
            ("search for a word that one run has", "inbox?q=customer99@", "customer99@example.com"),
        ):
            found = ratio(*(partial(timed, rt, address, proof) for rt in (many, few)), rounds=21)
            yield Figure(f"The console's {name} at 100,000 runs, against 100", found.value, "×", 3, detail=found.detail)

        for rt, entries in ((few, 100), (many, 20_000)):
            assert rt.start(loop, {"left": entries - 2}, id="steady").seq == entries
            assert rt.start(loop, {"left": entries - 2, "log": []}, id="growing").seq == entries
        found = ratio(*(partial(timed, rt, "run?id=steady", "completed") for rt in (many, few)), rounds=21)
        yield Figure("A run's page at 20,000 entries, against 100", found.value, "×", 3, detail=found.detail)
        # Here each entry adds to the context, so the first look has to read them all.
        for name, looks, bound in (("first", 1, None), ("second", 2, 3)):
            found = ratio(*(partial(timed, rt, "run?id=growing", "completed", looks) for rt in (many, few)), rounds=7)
            name = f"The {name} look at a run whose context grew with each of 20,000 entries, against 100"
            yield Figure(name, found.value, "×", bound, detail=found.detail)


def start(rt: Runtime, number: int) -> None:
    """A run that waits for a person."""
    complaint = "The kettle that I ordered last week leaks from its base, and I would like my money back."
    context = {"customer": f"customer{number}@example.com", "amount": number % 900, "complaint": complaint}
    rt.start(review, context, labels={"team": str(number % 2)})


def timed(rt: Runtime, address: str, proof: str, looks: int = 1) -> float:
    """The seconds that the last of some looks at a page takes."""

    async def look() -> float:
        transport = httpx2.ASGITransport(Console(rt, identify=lambda request: Actor.human("ana")))
        async with httpx2.AsyncClient(transport=transport, base_url="http://localhost") as client:
            for _ in range(looks):
                began = time.perf_counter()
                page = await client.get(address)
                took = time.perf_counter() - began
        assert page.status_code == 200 and proof in page.text
        return took

    return asyncio.run(look())
