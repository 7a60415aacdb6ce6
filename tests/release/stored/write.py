"""`python -m tests.release.stored.write` keeps what this version of waystate writes, in a folder of that name."""

import json
import logging
import os
import re
import sqlite3
import subprocess
import sys
import tempfile
import traceback
from contextlib import closing
from importlib.metadata import version
from pathlib import Path
from unittest.mock import patch

import psycopg

from tests import services
from tests.release.stored import flows
from waystate import Actor, Runtime, StateBag

ANA = Actor.human("ana", ["editor"])
CRASHES = {"amid-tasks": (flows.sums, "square 2"), "unrepeatable": (flows.payment, "charge")}


def facts(rt, run):
    """What must read the same in every later release."""
    tasks = [[task.name, task.status] for task in run.tasks]
    entries = "".join(entry.kind[0] for entry in rt.history(run.id))
    read = [run.workflow, run.state, run.status, run.version, run.spent, run.error and run.error.code, run.labels]
    return {"head": rt.verify(run.id), "run": read, "tasks": tasks, "entries": entries}


def crash(store, id):
    """Start a run, and die in its work with the lease still held."""
    workflow, fatal = CRASHES[id]

    def told(step, work):
        if work == fatal:
            print(step.key, flush=True)
            os._exit(0)

    with patch("waystate.journal.holder._machine", lambda: "elsewhere"):
        Runtime(store, flows.workflows, deps=told).start(workflow, id=id)


def fill(store):
    def told(step, work):
        if (step.run_id, work) == ("failed", "square 2"):
            raise OSError("The supplier is down.")

    def without_folders(*arguments, spell=traceback.format_exception):
        return [re.sub(r'File "[^"]*[/\\]', 'File "', line) for line in spell(*arguments)]

    with patch("traceback.format_exception", without_folders), Runtime(store, flows.workflows, deps=told) as rt:
        rt.start("blog", {"topic": flows.TEXT}, id="waiting", labels={"desk": "nature"})
        rt.submit("waiting", "redo", key="once")
        rt.submit(rt.start("blog", {"topic": "done"}, id="completed").id, "approve", actor=ANA)
        rt.cancel(rt.fork("completed", 1).id)
        rt.start("blog", {"topic": "later"}, id="queued", wait=False)
        rt.start("sums", id="failed")
        rt.start("offer", id="timer")
        rt.submit(rt.start("batch", id="parent").pending[0], "approve", actor=ANA)
        rt.start("counter", {"n": 0}, id="long")
        rt.start("team", {"text": "Otters hold hands", "reader": "ana"}, id="team")
        rt.start("board", id="board")
        rt.submit("board", "add", {"item": "spec", "content": "red"})
        rt.submit("board", "add", {"item": "plan", "depends_on": ["spec"]})
        rt.submit("board", "tell", {"item": "spec", "message": "green"}, actor=ANA)
        rt.start("refund", {"amount": 20}, id="yaml")
        command = [sys.executable, "-m", __spec__.name, str(store)]
        keys = {id: subprocess.check_output([*command, id], text=True).strip() for id in CRASHES}
        return {"keys": keys, "runs": {run.id: facts(rt, run) for run in rt.list()}}


def main():
    logging.disable()
    folder = Path(__file__).with_name(version("waystate"))
    folder.mkdir()  # What a release wrote is never written again.
    expected = {}
    # The dead holders' leases must have ended by any machine's clock.
    expire = "UPDATE {} SET expires = 1 WHERE expires IS NOT NULL"

    with tempfile.TemporaryDirectory() as scratch:
        expected["sqlite"] = fill(Path(scratch, "runs.db"))
        with closing(sqlite3.connect(Path(scratch, "runs.db"), isolation_level=None)) as database:
            database.execute(expire.format("runs"))
            database.execute("VACUUM")
        (folder / "runs.sqlite").write_bytes(Path(scratch, "runs.db").read_bytes())

    with services.Postgres() as server, server.database() as url:
        expected["postgres"] = fill(url)
        with psycopg.connect(url) as database:
            database.execute(expire.format("waystate.runs"))
        dump = [server.postgres.with_name("pg_dump"), "--inserts", "--no-owner", "--no-privileges", url]
        lines = subprocess.check_output(dump, encoding="utf-8").split("\n")
        # Commands that only psql knows, and settings that other versions of the server lack.
        kept = (line for line in lines if line and not line.startswith(("--", "\\", "SET ")))
        (folder / "runs.sql").write_text("".join(f"{line}\n" for line in kept), "utf-8")

    bag = StateBag({"messages": [], "large": 10**30})
    for message in ("Hello", flows.TEXT):
        bag["messages"].append(message)
        bag.increment("turns")
        bag.push_turn()
    bag["unpushed"] = True
    bag.save(folder / "bag.json")
    (folder / "expected.json").write_text(json.dumps(expected, indent=1) + "\n", "utf-8")


if __name__ == "__main__":
    crash(*sys.argv[1:]) if sys.argv[1:] else main()
