"""The turns of a long chat, which every library is given alike, and how a turn from a fresh start is timed."""

import gc
import statistics
import time
from collections.abc import Callable
from contextlib import AbstractContextManager

from benchmarks.deadline import deadline

# Takes a turn in the chat of that id, with the user's text, and gives all the chat's messages.
Say = Callable[[str, str], list]
# Opens the store at that path from nothing, and closes it again.
Opened = Callable[[str], AbstractContextManager[Say]]

CHAT, WARM_UP = "chat", "warm-up"
TIMED = 10


def question(turn: int) -> str:
    return f"Where is order {turn}, and can it still go to another address?"


def from_user(text: str) -> dict[str, str]:
    return {"speaker": "user", "text": text}


def reply(text: str) -> dict[str, str]:
    answer = "It left the warehouse this morning. Send me the new address today, and I will pass it to the carrier."
    return {"speaker": "assistant", "text": f"You asked: {text} {answer}"}


def exchange(turn: int) -> list[dict[str, str]]:
    return [from_user(question(turn)), reply(question(turn))]


def transcript(turns: int) -> list[dict[str, str]]:
    """The messages of a chat after that many turns."""
    return [message for turn in range(turns) for message in exchange(turn)]


def fill(opened: Opened, store: str, turns: int) -> None:
    """Take that many turns one by one, so that the store has the history of a real chat."""
    taken = 0
    with deadline(lambda: f"the chat was filled with {taken:,} of {turns:,} turns"), opened(store) as say:
        for turn in range(turns):
            say(CHAT, question(turn))
            taken += 1


def fresh_turns(opened: Opened, store: str, turns: int) -> list[float]:
    """Seconds for each of `TIMED` more turns of a chat that was filled with `turns`, from opening to the reply."""
    seconds: list[float] = []
    with deadline(lambda: f"{TIMED - len(seconds)} of {TIMED} turns from a fresh start were left"):
        with opened(store) as say:
            say(WARM_UP, question(0))
        for turn in range(turns, turns + TIMED):
            seconds.append(fresh_turn(opened, store, turn, filled=turns))
    return seconds


def fresh_turn(opened: Opened, store: str, turn: int, filled: int) -> float:
    gc.collect()  # A fresh process would not have the garbage of the turn before.
    began = time.perf_counter()
    with opened(store) as say:
        messages = say(CHAT, question(turn))
        seconds = time.perf_counter() - began
    assert messages[: 2 * filled] == transcript(filled), f"The chat was not filled with {filled:,} turns."
    assert messages[-2:] == exchange(turn)
    return seconds


def described(seconds: list[float]) -> str:
    return f"{statistics.median(seconds) * 1000:,.1f} ms (worst {max(seconds) * 1000:,.1f})"
