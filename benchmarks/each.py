"""What one changed item costs an agent with `each`, among many against few."""

import time
from collections.abc import Iterator
from functools import partial
from itertools import count

from pydantic import BaseModel

from benchmarks.figures import Figure
from benchmarks.floor import ratio, scratch
from waystate import Runtime, Step, Team

_EDITS = count()


class Ticket(BaseModel):
    title: str
    points: int = 0


class Backlog(BaseModel):
    tickets: dict[str, Ticket]


class Planning:
    """A run that has estimated so many tickets."""

    def __init__(self, store: str, items: int) -> None:
        team, self.ran = Team("plan", input=Backlog), []

        @team.agent(each="input.tickets")
        def estimate(step: Step, item: Ticket) -> int:
            self.ran.append(item.title)
            return len(item.title)

        self.tickets = {f"T-{index}": {"title": f"Ticket number {index}"} for index in range(items)}
        self.rt = Runtime(store, [team])
        self.rt.start(team, {"tickets": self.tickets}, id="plan")

    def update(self, with_reading: bool) -> float:
        """Reading the input is validating it, storing it and comparing it with the old. It ends with a step."""
        self.ran.clear()
        self.tickets["T-7"] = {"title": (title := f"Edit {next(_EDITS)}")}
        seq, began = self.rt.get("plan").seq, time.time()
        self.rt.submit("plan", "update", {"input": {"tickets": self.tickets}})
        ended = time.time()
        read = next(each for each in self.rt.history("plan", after=seq) if each.data.get("name") == "working")
        assert self.ran == [title]
        return ended - (began if with_reading else read.time)


def measure() -> Iterator[Figure]:
    with scratch() as one, scratch() as other:
        large, small = Planning(one, 5000), Planning(other, 50)
        with large.rt, small.rt:
            found = ratio(partial(large.update, False), partial(small.update, False), rounds=15)
            what = "One changed item among 5,000, against 50, beside reading the input"
            yield Figure(what, found.value, "×", 5, detail=found.detail)
            found = ratio(partial(large.update, True), partial(small.update, True), rounds=15)
            yield Figure("The same with reading it", found.value, "×", detail=found.detail)
