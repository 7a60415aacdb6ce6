"""Keep what this version of waystate writes, in a folder named after the version. It needs PostgreSQL."""

import argparse
import json
import logging
import os
import re
import shutil
import sqlite3
import subprocess
import sys
import tempfile
import tomllib
from contextlib import closing
from pathlib import Path
from traceback import TracebackException
from unittest.mock import patch

import psycopg

from tests import services
from tests.release.stored import calls, flows
from waystate import Actor, Runtime, StateBag

ROOT = Path(__file__).resolve().parents[3]
ANA = Actor.human("ana", ["editor"])
LARGE = {"order": "B", "amount": 120}
# For each run whose process dies: its workflow, and the work that it dies in.
CRASHES = {
    "amid-tasks": (flows.sums, "square 2"),
    "unrepeatable": (flows.payment, "charge"),
    "amid-calls": (calls.nested, "price honey"),
    "amid-a-wire": (calls.transfer, "wire"),
    "unknown": (calls.transfer, "wire"),
}
FAILURES = {
    ("failed", "square 2"): OSError("The supplier is down."),
    ("failed-call", "wire"): ConnectionError("The bank hung up."),
}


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
        Runtime(store, [workflow], deps=told, lease=1).start(workflow, id=id)


def start_runs(rt):
    """The kinds of run that every release has."""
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


def start_calls(rt):
    """Runs amid calls, questions, permits and messages, which came with 0.2.0."""
    rt.start("sleeper", id="asleep")
    rt.start("transfer", id="failed-call")
    for id in ("question", "unanswered"):
        rt.submit(rt.start("asking", id=id).pending[0], "approve", actor=ANA)
    rt.start("caller", id="caller")
    rt.start("clerk", id="approval")

    rt.start("desk", id="permits")
    rt.permit("permits", "refund", LARGE, call_id="too-early")
    for order in "ABC":
        rt.record("permits", rt.permit("permits", "look_up", {"order": order}).call_id, result={"total": 150})
    rt.permit("permits", "refund", {"order": "A", "amount": 5}, call_id="open")
    rt.permit("permits", "refund", LARGE, call_id="asked")
    approved = rt.permit("permits", "refund", LARGE | {"order": "C"}, call_id="approved")
    rt.submit(approved.pending, "approve", {"amount": 70}, actor=ANA)

    rt.send("unread", "bid", {"amount": 7}, key="once", workflow="mailbox")
    for id in ("receiving", "delivered"):
        rt.send(rt.start("auction", id=id).id, "bid", {"amount": 1}, key="once")
        rt.resume(id)
    rt.send("delivered", "bid", {"amount": 2})
    rt.start("reminder", {"due": calls.DUE}, id="deadline")
    rt.start("shoppers", {"items": {"cheap": "tea", "dear": "saffron"}}, id="each")


# For each store: its workflows, what fills it, and the file that says what it must read as.
STORES = {
    "runs": (flows.workflows, start_runs, "expected.json"),
    "calls": (calls.workflows, start_calls, "calls.json"),
}


def fill(store, workflows, start):
    def told(step, work):
        if (step.run_id, work) in FAILURES:
            raise FAILURES[step.run_id, work].with_traceback(None)

    def without_folders(report, spell=TracebackException.format, **options):
        return [re.sub(r'File "[^"]*[/\\]', 'File "', line) for line in spell(report, **options)]

    with patch.object(TracebackException, "format", without_folders), Runtime(store, workflows, deps=told) as rt:
        start(rt)
        command = [sys.executable, "-m", __spec__.name, "--crash", str(store)]
        doomed = [id for id, (workflow, _) in CRASHES.items() if workflow in workflows]
        keys = {id: subprocess.check_output([*command, id], text=True).strip() for id in doomed}
        if "unknown" in doomed:  # Here the crash has been noticed, and the run has failed for it.
            rt.resume("unknown")
        return {"keys": keys, "runs": {run.id: facts(rt, run) for run in rt.list()}}


def write_store(folder, name, server):
    workflows, start, expectations = STORES[name]
    expected = {}
    # The leases of the dead processes must have ended by any machine's clock.
    expire = "UPDATE {} SET expires = 1 WHERE expires IS NOT NULL"

    with tempfile.TemporaryDirectory() as scratch:
        expected["sqlite"] = fill(Path(scratch, "runs.db"), workflows, start)
        with closing(sqlite3.connect(Path(scratch, "runs.db"), isolation_level=None)) as database:
            database.execute(expire.format("runs"))
            database.execute("VACUUM")
        shutil.copyfile(Path(scratch, "runs.db"), folder / f"{name}.sqlite")

    with server.database() as url:
        expected["postgres"] = fill(url, workflows, start)
        with psycopg.connect(url) as database:
            database.execute(expire.format("waystate.runs"))
        dump = [server.postgres.with_name("pg_dump"), "--inserts", "--no-owner", "--no-privileges", url]
        lines = subprocess.check_output(dump, encoding="utf-8").split("\n")
        # Commands that only psql knows, and settings that other versions of the server lack.
        kept = (line for line in lines if line and not line.startswith(("--", "\\", "SET ")))
        (folder / f"{name}.sql").write_text("".join(f"{line}\n" for line in kept), "utf-8")

    (folder / expectations).write_text(json.dumps(expected, indent=1) + "\n", "utf-8")


def write_bag(folder):
    bag = StateBag({"messages": [], "large": 10**30})
    for message in ("Hello", flows.TEXT):
        bag["messages"].append(message)
        bag.increment("turns")
        bag.push_turn()
    bag["unpushed"] = True
    bag.save(folder / "bag.json")


def project_version():
    return tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]["version"]


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.release.stored.write", description=__doc__)
    parser.add_argument("--replace", action="store_true", help="write the folder again, before the version is released")
    parser.add_argument("--crash", nargs=2, help=argparse.SUPPRESS)
    given = parser.parse_args()
    if given.crash:
        return crash(*given.crash)
    folder = Path(__file__).with_name(project_version())
    if folder.exists() and not given.replace:
        parser.error(f"{folder.name} is already stored. If it has not been released yet, add --replace.")
    logging.disable()
    with tempfile.TemporaryDirectory() as scratch, services.Postgres() as server:
        for name in STORES:
            write_store(Path(scratch), name, server)
        write_bag(Path(scratch))
        folder.mkdir(exist_ok=True)
        for file in Path(scratch).iterdir():
            shutil.copyfile(file, folder / file.name)
    return None


if __name__ == "__main__":
    main()
