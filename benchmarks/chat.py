"""One more turn of a very long chat, from a fresh runtime, against parsing its context."""

import gc
import json
import statistics
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from pydantic import BaseModel

from benchmarks import turns
from benchmarks.figures import Figure
from benchmarks.floor import scratch
from benchmarks.process import Workloads
from benchmarks.rounds import if_finished, in_turns
from benchmarks.settings import scaled
from waystate import Runtime, Step, Transition, Workflow

OURS = Workloads("chat")
TURNS = scaled(20_000)
ROUNDS = 3


class Said(BaseModel):
    text: str


chat = Workflow("chat")
chat.state("listening", to={"say": Transition("answer", input=Said)})


@chat.step(to="listening")
def answer(step: Step) -> None:
    step.context["messages"].append(turns.from_user(step.arguments.text))
    step.context["messages"].append(turns.reply(step.arguments.text))


@contextmanager
def opened(store: str, reads: bool = True) -> Iterator[turns.Say]:
    with Runtime(store, [chat]) as rt:

        def say(id: str, text: str) -> list:
            run = rt.submit(id, "say", {"text": text})
            return run.context["messages"] if reads else []

        yield say


def filling(store: str, size: int) -> None:
    with Runtime(store, [chat]) as rt:
        for id in (turns.CHAT, turns.WARM_UP):
            rt.start(chat, {"messages": []}, id=id)
    turns.fill(partial(opened, reads=False), store, size)


def continuing(store: str, size: int) -> list[float]:
    return turns.fresh_turns(opened, store, size)


def parsing(text: str) -> float:
    gc.collect()
    began = time.perf_counter()
    context = json.loads(text)  # Held, so that freeing it is not timed.
    seconds = time.perf_counter() - began
    assert context["messages"]
    return seconds


def title(size: int) -> str:
    return f"One more turn after {size:,}, from a fresh runtime"


def goals() -> Iterator[Figure]:
    text = json.dumps({"messages": turns.transcript(TURNS)}, separators=(",", ":"))
    with scratch() as store:
        OURS.run("filling", store, TURNS)
        taken = in_turns(
            ROUNDS, partial(OURS.run, "continuing", store, TURNS), lambda: [parsing(text) for _ in range(turns.TIMED)]
        )
    ours, parsed = ([seconds for each in rounds for seconds in each] for rounds in taken)
    detail = f"{turns.described(ours)} against {turns.described(parsed)} for {len(text) / 1e6:.1f} MB"
    ratio = statistics.median(ours) / statistics.median(parsed)
    yield Figure(title(TURNS), ratio, "× json.loads", at_most=8, detail=detail)


def measure() -> Iterator[Figure]:
    yield from if_finished(title(TURNS), goals())
