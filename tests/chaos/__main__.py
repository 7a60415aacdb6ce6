"""Kill, pause and starve workers, then check that every promise was kept. It needs Linux."""

import argparse
import json
import random
import shutil
import sys
import tempfile
from collections import Counter
from pathlib import Path

from tests.chaos.checks import breaches
from tests.chaos.harness import Harness
from tests.chaos.victim import POINTS
from waystate import Runtime, StoreError
from waystate.journal.sqlite.guard import registry
from waystate.journal.sqlite.guard.interface import Guard


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.chaos", description=__doc__)
    parser.add_argument("--kills", type=int, default=1000, help="at least this many")
    parser.add_argument("--seed", type=int, default=random.randrange(10**6), help="it picks faults, not their timing")
    parser.add_argument("--store", help="an empty store to use, in place of a temporary SQLite file")
    parser.add_argument("--without-fencing", action="store_true", help="take fencing out, to see the checks fail")
    parser.add_argument("--without-guard", action="store_true", help="leave a SQLite file to SQLite's locks, likewise")
    given = parser.parse_args()
    if given.store:
        with Runtime(given.store) as rt:
            if rt.list(limit=1):
                parser.error("That store has runs in it. Give an empty one.")
    folder = Path(tempfile.mkdtemp(prefix="waystate-chaos-"))
    store, root = given.store or folder / "runs.db", folder / "site"
    root.mkdir()
    print(f"seed: {given.seed}", flush=True)
    if given.without_guard:
        registry._new_guard = lambda path, writable: Guard(path)
    harness = Harness(store, root, given.seed, fencing=not given.without_fencing)
    harness.run(given.kills)
    found = {}
    try:
        with Runtime(store, harness.workflows) as rt:
            for breach in breaches(rt, root, harness.ledger):
                found[breach] = None
            for name, number in figures(rt, harness).items():
                print(f"{name}: {number}")
    except StoreError as error:
        found[f"damaged store: {error}"] = None
    print(f"breaches: {len(found)}", *found, sep="\n")
    if found:
        (folder / "ledger.jsonl").write_text("".join(f"{json.dumps(line)}\n" for line in harness.ledger))
        print(f"The ledger and the files are kept in {folder}.")
    else:
        shutil.rmtree(folder)
    return bool(found)


def figures(rt, harness):
    """What was done, and how much of it struck work that was under way."""
    tally, runs = harness.tally, rt.list()
    entries = [entry for run in runs for entry in rt.history(run.id)]
    failures = Counter(entry.data["error"]["code"] for entry in entries if entry.kind == "failed")
    return {
        "kills": tally["kills"],
        "kills at named points": tally["point"],
        f"points struck, of {len(POINTS)}": len({line["point"] for line in harness.ledger if line["event"] == "point"}),
        "pauses": tally["pauses"],
        "commits fenced off": tally["fenced"],
        "full disks": tally["full disks"],
        "calls that met one": sum(line.get("code") == "STORE_FULL" for line in harness.ledger),
        "clock jumps": tally["clock jumps"],
        "searches of the store's folder": sum(line.get("label") == "grep" for line in harness.ledger),
        "runs": len(runs),
        "commits": tally["committed"],
        "effects": tally["effect"],
        "calls that returned": sum(entry.kind == "returned" for entry in entries),
        "waits inside a step": sum(entry.kind == "parked" for entry in entries),
        "messages taken": sum("sent" in entry.data for entry in entries),
        "attempts cut short": sum(entry.kind == "interrupted" for entry in entries),
        "unknown outcomes resolved": failures["OUTCOME_UNKNOWN"],
        "crash loops retried": failures["CRASH_LOOP"],
    }


if __name__ == "__main__":
    sys.exit(main())
