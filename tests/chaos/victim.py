"""One process under chaos: a worker and a caller on one runtime, which tell the ledger all that they are told."""

import json
import logging
import os
import random
import signal
import threading
import time
import traceback
from contextlib import suppress

from tests.chaos import flows
from waystate import Refused, Runtime, StoreError, WaystateError
from waystate.journal.sqlite import store as sqlite
from waystate.journal.store import LeaseLost, Query

LEASE = 0.6
OPEN_RUNS = 10
_ENTRIES = [
    *("started", "transition", "claimed", "began", "completed", "reported", "interrupted", "failed", "reopened"),
    *("called", "returned", "parked", "sent"),
]
POINTS = [
    *(f"{side} {what}" for side in ("before", "after") for what in (*_ENTRIES, "claim", "effect", "rename")),
    "inside commit",
]
PAUSES = ["before commit", "before commit", "before effect", "after effect", "before rename"]


class Victim(logging.Handler):
    """It sends itself `blow` when it comes to `point`. `world` is memory that it shares with the harness."""

    def __init__(self, world, ledger, point, blow):
        super().__init__()
        self.world, self.ledger, self.point, self.blow = world, ledger, point, blow
        self.harness = os.getppid()

    def tell(self, event, **facts):
        os.write(self.ledger, f"{json.dumps({'event': event, 'pid': os.getpid(), **facts})}\n".encode())

    def reach(self, *points):
        if (point := self.point) in points and not self.world.calm:
            self.point = None
            self.tell("pause" if self.blow == signal.SIGSTOP else "point", point=point)
            signal.raise_signal(self.blow)

    def emit(self, record):
        if record.exc_info and not isinstance(record.exc_info[1], WaystateError):
            self.surprise(record.exc_info[1])

    def surprise(self, error):
        self.tell("surprise", error="".join(traceback.format_exception(error))[-2000:])

    def live(self, store, workflows, fencing):
        """Never returns."""
        try:
            logging.getLogger().addHandler(self)
            threading.excepthook = lambda hook: self.surprise(hook.exc_value)
            time.time = lambda now=time.time: now() + self.world.skew  # A SQLite store's leases go by it too.
            sqlite.connect = self._reach_inside(sqlite.connect)
            os.replace = self._between_points(os.replace, "rename")
            while os.getppid() == self.harness:
                with suppress(StoreError):
                    rt = Runtime(store, workflows, deps=self, lease=LEASE)
                    break
            if not fencing:
                _remove_fencing(rt._engine.store)
            self._watch(rt._engine.store, rt._engine.holder)
            threading.Thread(target=rt.work, daemon=True).start()
            while os.getppid() == self.harness:
                try:
                    self._call(rt)
                except (Refused, StoreError) as error:
                    self.tell("refused", code=error.code, message=error.message[:500])
                time.sleep(0.02)
        except BaseException as error:
            self.surprise(error)
        finally:
            os._exit(1)

    def _call(self, rt):
        rows = rt._engine.store.rows(Query(statuses=("running", "waiting", "failed")))
        wait, number = random.random() < 0.5, self.world.started
        if len(rows) < OPEN_RUNS and not self.world.calm:  # Others may be starting the same run.
            kind = flows.KINDS[number % len(flows.KINDS)]
            run = rt.start(kind, id=f"{kind}-{number}", wait=wait)
            self.world.started = max(self.world.started, number + 1)
        elif idle := [row for row in rows if _needs_a_caller(row)]:
            run = flows.tend(rt, rt.get(random.choice(idle).id), wait)
        else:
            if not rows and self.world.calm:
                self.tell("idle")
            return
        if run is not None:
            self.tell("returned", run=run.id, seq=run.seq, version=run.version, state=run.state)

    def _reach_inside(self, connect):
        def connected(*arguments):
            if (connection := connect(*arguments)) and self.point == "inside commit":
                connection.set_trace_callback(lambda sql: sql == "COMMIT" and self.reach("inside commit"))
            return connection

        return connected

    def _between_points(self, call, name):
        def wrapped(*arguments):
            self.reach(f"before {name}")
            result = call(*arguments)
            self.reach(f"after {name}")
            return result

        return wrapped

    def _watch(self, store, me):
        commit, commit_all, claim, claiming = store.commit, store.commit_all, store.claim, threading.Lock()

        def claimed(*arguments):
            self.reach("before claim")
            with claiming:
                ids = claim(*arguments)
            if ids:
                self.reach("after claim")
            return ids

        def tell_of(change):
            for id, _, entries, *_ in change.appends:
                if entries:
                    self.tell("committed", run=id, seq=entries[-1].seq, hash=entries[-1].hash.hex())

        def committed(change):
            kinds = {entry.kind for append in change.appends for entry in append.entries}
            holding = change.lease is not None and change.lease.expect == me
            self.reach(*(f"before {kind}" for kind in kinds), *["before commit"] * holding)
            if holding and store.row(change.lease.root).holder != me:
                with claiming:  # Only a claim of its own could give it the lease back.
                    replaced = store.row(change.lease.root).holder != me
                    try:
                        commit(change)
                    except LeaseLost:
                        self.tell("fenced")
                        raise
                    if replaced:
                        self.tell("unfenced", run=change.lease.root)
            else:
                commit(change)
            tell_of(change)
            self.reach(*(f"after {kind}" for kind in kinds))

        def committed_together(changes):
            if len(changes) < 2 or store.batch < 2:
                return commit_all(changes)  # That goes through `committed`.
            kinds = {entry.kind for change in changes for append in change.appends for entry in append.entries}
            self.reach(*(f"before {kind}" for kind in kinds))
            outcomes = commit_all(changes)
            for change, outcome in zip(changes, outcomes, strict=True):
                if outcome is None:
                    tell_of(change)
            self.reach(*(f"after {kind}" for kind in kinds))
            return outcomes

        store.commit, store.commit_all, store.claim = committed, committed_together, claimed


def _remove_fencing(store):
    """Whoever holds a lease, a commit now finds the holder that it expects."""
    commit, store.batch = store.commit, 1

    def unfenced(change):
        row = change.lease and store.row(change.lease.root)
        commit(change._replace(lease=change.lease._replace(expect=row.holder)) if row else change)

    store.commit = unfenced


def _needs_a_caller(row):
    return row.summary.status == "failed" or (row.summary.status == "waiting" and row.workflow in flows.TENDED)
