"""Run one workload once, in this process, and print what it gives.

usage: python -m benchmarks.once MODULE FUNCTION SIZE [STORE]

  MODULE     FUNCTION                       SIZE
  workloads  counting, appending, fanning   steps or tasks
  calls      counting, awaiting, resuming   calls
  awaited    directly, through_a_worker     runs
  followed   streaming                      runs
  chat       filling, then continuing       turns
  children   spawning, then approving       children

Without STORE it uses a new SQLite file and removes it. The last two rows need one: their first function prepares it,
and their second can be run on it again and again. To profile:

  python -m cProfile -s tottime -m benchmarks.once workloads counting 2000
"""

import sys
from contextlib import nullcontext

from benchmarks.floor import scratch


def main() -> None:
    # Whatever this imports counts towards every library's imports, so it does without argparse.
    if len(sys.argv) not in (4, 5) or not sys.argv[3].isdecimal():
        sys.exit(__doc__)
    module, function, size, *given = sys.argv[1:]
    workload = getattr(__import__(f"benchmarks.{module}", fromlist=[function]), function)
    with nullcontext(given[0]) if given else scratch() as store:
        print(repr(workload(store, int(size))))


if __name__ == "__main__":
    main()
