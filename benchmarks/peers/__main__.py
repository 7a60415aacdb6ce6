"""Install the peers in an environment of their own, race them, print medians and spread, and draw the chart."""

import argparse
import os
import re
import statistics
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

from benchmarks.floor import KILOBYTE, floor, megabytes, scratch
from benchmarks.peers.chart import chart

ROOT = Path(__file__).resolve().parents[2]
PEERS = ROOT / ".venv-peers" / "bin" / "python"
CHART = ROOT / "docs" / "images" / "peers.svg"

# Each contestant's interpreter, module, and the suffix of its workloads' names.
CONTESTANTS = {
    "waystate": (sys.executable, "benchmarks.workloads", ""),
    "Burr": (PEERS, "benchmarks.peers.with_burr", ""),
    "Burr, short log": (PEERS, "benchmarks.peers.with_burr", "_short_log"),
    "DBOS": (PEERS, "benchmarks.peers.with_dbos", ""),
    "LangGraph": (PEERS, "benchmarks.peers.with_langgraph", ""),
    "LangGraph, deltas": (PEERS, "benchmarks.peers.with_langgraph", "_deltas"),
}
# Each workload's title, its size, the bytes of the floor's insert, and the variant that could change its ranking.
WORKLOADS = {
    "counting": ("2,000 counter steps", 2000, 16, "Burr, short log"),
    "appending": ("1,000 steps that append 1 KB", 1000, KILOBYTE, "LangGraph, deltas"),
    "fanning": ("1,000 parallel tasks", 1000, 16, "LangGraph, deltas"),
}
IMPORTS, DISK = "Imports of a first run (ms)", "1,000 messages of 1 KB on disk (MB)"


def install() -> None:
    uv = Path(sys.executable).with_name("uv")
    if not PEERS.exists():
        subprocess.run([uv, "venv", "--quiet", "--python", sys.executable, PEERS.parents[1]], check=True)
    wanted = Path(__file__).with_name("requirements.txt")
    subprocess.run([uv, "pip", "install", "--quiet", "--python", PEERS, "--requirement", wanted], check=True)


def python(interpreter: str | Path, *arguments: str) -> subprocess.CompletedProcess[str]:
    environment = {**os.environ, "LANGSMITH_TRACING": "false", "PYTHONDONTWRITEBYTECODE": ""}
    done = subprocess.run([interpreter, *arguments], cwd=ROOT, env=environment, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{' '.join(arguments)} failed:\n{done.stderr[-4000:]}")
    return done


def once(name: str, workload: str, size: int, *flags: str) -> tuple[subprocess.CompletedProcess[str], float]:
    """The finished process, and the megabytes that it left."""
    interpreter, module, suffix = CONTESTANTS[name]
    with scratch() as store:
        done = python(interpreter, *flags, "-m", "benchmarks.peers.once", module, workload + suffix, store, str(size))
        return done, megabytes(store)


def importing(name: str) -> float:
    """Milliseconds that a run of one step spends on imports, lazy ones too, beyond those of a bare interpreter."""

    def modules(done: subprocess.CompletedProcess[str]) -> dict[str, int]:
        return {module: int(own) for own, module in re.findall(r"import time: +(\d+) \| +\d+ \| +(\S+)", done.stderr)}

    bare = modules(python(CONTESTANTS[name][0], "-X", "importtime", "-m", "benchmarks.peers.__init__"))
    needed = modules(once(name, "counting", 1, "-X", "importtime")[0])
    return sum(own for module, own in needed.items() if module not in bare) / 1000


def race(rounds: int) -> dict[str, dict[str, list[float]]]:
    """Every contestant takes its turn in each round, between two measurements of the floor."""
    found: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    plain = [name for name, (_, _, suffix) in CONTESTANTS.items() if not suffix]
    for name in plain:
        once(name, "counting", 1)  # Compiles the bytecode.
    for number in range(rounds):
        print(f"Round {number + 1} of {rounds}", file=sys.stderr, flush=True)
        for workload, (title, size, payload, variant) in WORKLOADS.items():
            for name in (*plain, variant):
                before = floor(size, payload)
                done, disk = once(name, workload, size)
                least = (before + floor(size, payload)) / 2
                found[f"{title} (× floor)"][name].append(float(done.stdout) / least)
                found["The floor (µs)"][title].append(least * 1e6)
                if workload == "appending":
                    found[DISK][name].append(disk)
        for name in plain:
            found[IMPORTS][name].append(importing(name))
    return found


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.peers", description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    rounds = max(1, parser.parse_args().rounds)
    install()
    found = race(rounds)
    medians = {title: {name: statistics.median(each) for name, each in by.items()} for title, by in found.items()}
    for title, by in found.items():
        print(f"\n{title:<42}median    least     most")
        for name in sorted(by, key=medians[title].__getitem__):
            print(f"  {name:<37}{medians[title][name]:9.2f}{min(by[name]):9.2f}{max(by[name]):9.2f}")
    CHART.write_text(
        chart({title: by for title, by in medians.items() if "× floor" in title or title == IMPORTS}), "utf-8"
    )
    print(f"\nDrew {CHART.relative_to(ROOT)}.")


if __name__ == "__main__":
    main()
