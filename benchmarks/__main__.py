"""Run the benchmarks, each in a process of its own, and print their figures. Exits 1 if one fails or misses a bound."""

import argparse
import ast
import multiprocessing
import sys
from concurrent.futures import ProcessPoolExecutor
from importlib import import_module
from pathlib import Path
from traceback import print_exc

from benchmarks import settings
from benchmarks.figures import conclude, show

# This is slow and needs a model, so it has a make target of its own.
APART = {"models"}


def available() -> list[str]:
    """The modules here that define `measure`. They are read, not imported, so that one cannot slow down another."""
    return [
        path.stem
        for path in sorted(Path(__file__).parent.glob("*.py"))
        if path.stem not in APART
        and any(getattr(node, "name", None) == "measure" for node in ast.parse(path.read_bytes()).body)
    ]


def report(name: str) -> int:
    """Print one benchmark's figures as they come, and return how many miss their bounds."""
    return show(import_module(f"benchmarks.{name}").measure())


def main() -> int:
    known = available()
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks",
        description=__doc__,
        epilog=settings.HELP,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of: {', '.join(known)} (default: all)")
    names = parser.parse_args().names or known
    if unknown := [name for name in names if name not in known]:
        parser.error(f"there is no benchmark named {unknown[0]!r}. Choose from: {', '.join(known)}")
    # A spawned process cannot find functions in a package's __main__ unless they are imported by that name.
    task = import_module("benchmarks.__main__").report
    missed, failed = 0, []
    for name in names:
        print(name, flush=True)
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            try:
                missed += process.submit(task, name).result()
            except Exception:
                print_exc()
                failed.append(name)
    return conclude(missed, failed)


if __name__ == "__main__":
    sys.exit(main())
