"""`python -m tests.simulation`: many seeds on all cores, or one seed with its trace."""

import argparse
import sys
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import partial

from tests.simulation.regressions import REGRESSIONS, put_back
from tests.simulation.scenarios import SCENARIOS
from tests.simulation.seeds import simulate


def seeds(text):
    first, _, end = text.partition(":")
    return range(int(first), int(end) if end else int(first) + 1)


def run(seed, regression, traced=False):
    with put_back(regression) as check:
        return simulate(seed, traced, only=check)


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.simulation", description=__doc__)
    usual = [seed for scenario in SCENARIOS for seed in scenario.usual]
    parser.add_argument("seeds", nargs="?", type=seeds, default=usual, help="SEED, or FIRST:END")
    parser.add_argument("--put-back", choices=REGRESSIONS, help="a fault that the engine once had")
    parser.add_argument("--cores", type=int, help="in place of all")
    options = parser.parse_args()
    flags = f"--put-back {options.put_back}" if options.put_back else ""
    if len(options.seeds) == 1:
        result = run(options.seeds[0], options.put_back, traced=True)
        print(*result.trace, result.report(flags) if result.check else "No promise was broken.", sep="\n")
        return result.check is not None
    began, counts, broken = time.monotonic(), Counter(), Counter()
    with ProcessPoolExecutor(options.cores) as pool:
        for result in pool.map(partial(run, regression=options.put_back), options.seeds, chunksize=10):
            counts += result.counts
            if result.check:
                broken[result.check] += 1
                print(result.report(flags), flush=True)
    print(", ".join(f"{name}: {count:,}" for name, count in sorted(counts.items())))
    print(f"{len(options.seeds):,} seeds in {time.monotonic() - began:.0f} s. Broken: {dict(broken) or 'nothing'}.")
    return bool(broken)


if __name__ == "__main__":
    sys.exit(main())
