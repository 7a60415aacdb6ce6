"""The counter, the appends, the parallel tasks and the imports, with contestants that take turns."""

import re
import statistics
import subprocess
import sys
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from benchmarks.figures import Figure
from benchmarks.floor import KILOBYTE, floor, megabytes, scratch
from benchmarks.peers.chart import chart
from benchmarks.peers.environment import peer
from benchmarks.peers.release import COMMIT, released
from benchmarks.process import ROOT, Workloads
from benchmarks.settings import SCALE, scaled

CHART = ROOT / "docs" / "images" / "peers.svg"


class Contestant(NamedTuple):
    """A library's workloads. A variant has a suffix on their names, and runs only where it could change a ranking."""

    workloads: Workloads
    suffix: str = ""
    only: tuple[str, ...] | None = None


class Workload(NamedTuple):
    """`payload` is the bytes of the floor's insert."""

    what: str
    size: int
    payload: int

    @property
    def title(self) -> str:
        return f"{self.size:,} {self.what}"


# Each table's title, and in it each contestant's figure from every round.
Tables = dict[str, dict[str, list[float]]]

OURS, RELEASE = "waystate", f"waystate at {COMMIT}"
TODAY = Contestant(Workloads("workloads"))
WORKLOADS = {
    "counting": Workload("counter steps", scaled(2000), 16),
    "appending": Workload("steps that append 1 KB", scaled(1000), KILOBYTE),
    "fanning": Workload("parallel tasks", scaled(1000), 16),
}
SPEEDS = {name: f"{workload.title} (× floor)" for name, workload in WORKLOADS.items()}
IMPORTS = "Imports of a first run (ms)"
DISK = f"{WORKLOADS['appending'].size:,} messages of 1 KB on disk (MB)"


def libraries() -> dict[str, Contestant]:
    return {
        "Burr": Contestant(peer("with_burr")),
        "DBOS": Contestant(peer("with_dbos")),
        "LangGraph": Contestant(peer("with_langgraph")),
        "Burr, short log": Contestant(peer("with_burr"), "_short_log", only=("counting",)),
        "LangGraph, deltas": Contestant(peer("with_langgraph"), "_deltas", only=("appending", "fanning")),
    }


def importing(workloads: Workloads) -> float:
    """Milliseconds that a run of one step spends on imports, lazy ones too, beyond those of a bare interpreter."""

    def modules(done: subprocess.CompletedProcess[str]) -> dict[str, int]:
        return {module: int(own) for own, module in re.findall(r"import time: +(\d+) \| +\d+ \| +(\S+)", done.stderr)}

    bare = modules(workloads.python("-X", "importtime", "-m", "benchmarks.__init__"))
    with scratch() as store:
        needed = modules(workloads.process("counting", store, 1, "-X", "importtime"))
    return sum(own for module, own in needed.items() if module not in bare) / 1000


def race(contestants: dict[str, Contestant], rounds: int) -> Tables:
    """Every contestant takes its turn in each round, between two measurements of the floor."""
    found: Tables = defaultdict(lambda: defaultdict(list))
    plain = {name: each.workloads for name, each in contestants.items() if not each.suffix}
    for workloads in plain.values():
        importing(workloads)  # Compiles the bytecode.
    order = list(contestants.items())
    for number in range(rounds):
        print(f"Round {number + 1} of {rounds}", file=sys.stderr, flush=True)
        for function, workload in WORKLOADS.items():
            for name, (workloads, suffix, only) in order:
                if only and function not in only:
                    continue
                before = floor(workload.size, workload.payload)
                with scratch() as store:
                    seconds = workloads.run(function + suffix, store, workload.size)
                    disk = megabytes(store)
                least = (before + floor(workload.size, workload.payload)) / 2
                found[SPEEDS[function]][name].append(seconds / least)
                found["The floor (µs)"][workload.title].append(least * 1e6)
                if function == "appending":
                    found[DISK][name].append(disk)
        for name, workloads in plain.items():
            found[IMPORTS][name].append(importing(workloads))
        order.reverse()  # So that no contestant always follows the same one.
    return found


def print_tables(found: Tables) -> None:
    for title, by in found.items():
        print(f"\n{title:<42}median    least     most")
        for name, each in sorted(by.items(), key=lambda pair: statistics.median(pair[1])):
            print(f"  {name:<37}{statistics.median(each):9.2f}{min(each):9.2f}{max(each):9.2f}")
    print()


def draw(found: Tables) -> None:
    panels = {
        title: {name: statistics.median(each) for name, each in found[title].items() if name != RELEASE}
        for title in (*SPEEDS.values(), IMPORTS)
    }
    CHART.write_text(chart(panels), "utf-8")
    print(f"Drew {CHART.relative_to(ROOT)}.\n")


def goals(found: Tables) -> Iterator[Figure]:
    """Today's waystate against the release, as the median of each round's ratio."""
    names = {SPEEDS[function]: workload.title for function, workload in WORKLOADS.items()}
    for title, name in {**names, IMPORTS: "Imports of a first run"}.items():
        ratios = [ours / theirs for ours, theirs in zip(found[title][OURS], found[title][RELEASE], strict=True)]
        detail = (
            f"{min(ratios):.2f} to {max(ratios):.2f}; slower in {sum(r > 1 for r in ratios)} of {len(ratios)} rounds"
        )
        yield Figure(name, statistics.median(ratios), f"× {COMMIT}", at_most=1, detail=detail)
    yield Figure(DISK.removesuffix(" (MB)"), max(found[DISK][OURS]), "MB", at_most=2.4)


def against_the_release(rounds: int) -> Iterator[Figure]:
    with released() as release:
        found = race({OURS: TODAY, RELEASE: Contestant(release)}, rounds)
    print_tables(found)
    yield from goals(found)


def against_all(rounds: int) -> Iterator[Figure]:
    with released() as release:
        found = race({OURS: TODAY, RELEASE: Contestant(release), **libraries()}, rounds)
    print_tables(found)
    if SCALE == 1:
        draw(found)
    yield from goals(found)
