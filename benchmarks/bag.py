"""A StateBag that grows by 1 KB a turn, against a dict that is deep-copied each turn."""

import copy
import gc
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from benchmarks.figures import Figure
from waystate.bag.state_bag import StateBag

TURNS = 1_000
ROUNDS = 5


def text(turn: int) -> str:
    return f"{turn:08}" * 128


def message(turn: int) -> dict[str, Any]:
    return {"role": "user", "content": text(turn)}


def with_bag(items: list[Any]) -> StateBag:
    bag = StateBag({"messages": []})
    for item in items:
        bag["messages"].append(item)
        bag.push_turn()
    return bag


def with_deep_copies(items: list[Any]) -> list[dict[str, Any]]:
    state: dict[str, Any] = {"messages": []}
    history = []
    for item in items:
        state["messages"].append(item)
        history.append(copy.deepcopy(state))
    return history


def seconds(loop: Callable[[list[Any]], object], items: list[Any]) -> float:
    gc.collect()
    start = time.process_time()
    kept = loop(items)
    elapsed = time.process_time() - start
    del kept
    return elapsed


def speedup(name: str, items: list[Any], at_least: float | None = None) -> Figure:
    rounds = [(seconds(with_bag, items), seconds(with_deep_copies, items)) for _ in range(ROUNDS)]
    ours, theirs = map(statistics.median, zip(*rounds, strict=True))
    detail = f"{ours * 1000:.0f} ms against {theirs * 1000:.0f} ms of CPU"
    return Figure(name, theirs / ours, "times faster", at_least=at_least, detail=detail)


def measure() -> Iterator[Figure]:
    messages = [message(turn) for turn in range(TURNS)]
    yield speedup("1,000 turns adding a 1 KB message, against a deep copy", messages, at_least=10)
    # The hardest case for a bag, since a deep copy does not copy text and so has little to do.
    yield speedup("1,000 turns adding 1 KB of bare text, against a deep copy", [text(turn) for turn in range(TURNS)])
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "bag.json"
        with_bag(messages).save(path)
        if StateBag.load(path).history[TURNS // 2] != {"messages": messages[: TURNS // 2 + 1]}:
            raise AssertionError("the saved history is wrong")
        yield Figure("its file, with every turn", path.stat().st_size / 1e6, "MB", at_most=3)
