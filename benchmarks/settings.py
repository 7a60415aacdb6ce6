"""What the environment can change about the benchmarks. The goals are for the full size."""

import math
import os
import sys

HELP = """environment:
  BENCH_SCALE     0.05 makes awaited, calls, chat, children, followed, parked, tools and the races a twentieth
                  of their size (default: 1)
  BENCH_DEADLINE  seconds after which one of those workloads gives up and says what is left (default: 900)

To run one workload alone, as for a profiler, see python -m benchmarks.once"""


def positive(name: str, default: float) -> float:
    text = os.environ.get(name) or str(default)
    try:
        number = float(text)
    except ValueError:
        number = math.nan
    if not 0 < number < math.inf:
        sys.exit(f"{name} must be a number above 0, not {text!r}.")
    return number


SCALE = positive("BENCH_SCALE", 1)
DEADLINE = positive("BENCH_DEADLINE", 900)


def scaled(size: int, least: int = 1) -> int:
    return max(least, round(size * SCALE))
