"""Forks victims, does them harm, and keeps the ledger: a pipe to this process, which no fault can reach."""

import ctypes
import json
import mmap
import os
import random
import resource
import select
import signal
import sqlite3
from collections import Counter
from contextlib import closing, suppress
from dataclasses import dataclass
from math import inf
from time import monotonic

from tests.chaos import flows
from tests.chaos.victim import LEASE, PAUSES, POINTS, Victim
from waystate import Runtime

MORTALS = 2
KILLS_PER_FAULT = 20
PATIENCE = 90
"""Seconds that it waits for a sign of progress."""


class World(ctypes.Structure):
    _fields_ = [("skew", ctypes.c_double), ("started", ctypes.c_int64), ("calm", ctypes.c_bool)]


@dataclass
class Fate:
    """A process is killed at `dies`, which comes near once it has written `lines` to the ledger."""

    lines: float = inf
    dies: float = inf
    wakes: float = inf


class Harness:
    """One process is never killed, so that it must get over every other fault by itself."""

    def __init__(self, store, root, seed, fencing=True):
        self.store, self.workflows, self.fencing = store, flows.workflows(root, store), fencing
        self.random = random.Random(seed)
        self.world = World.from_buffer(mmap.mmap(-1, ctypes.sizeof(World)))
        self.ledger, self.tally, self.fates, self._idle = [], Counter(), {}, set()
        self._reading, self._writing = os.pipe()
        self._unread, self._points, self._pauses = b"", [], 0
        self._mends, self._latest, self._progress = inf, 0, monotonic()
        self._wrecked = False
        Runtime(":memory:", self.workflows).close()  # So that no fork has to import or compile anything.

    def run(self, kills):
        """Kill that many, with the other faults in between. Then leave the survivors in peace until all runs end."""
        faults = [self._pause, self._fill_disk, self._jump_ahead, self._jump_back]
        try:
            self._fork(Fate())
            while not self._enough(kills) and self._is_worth_going_on():
                while sum(fate.wakes == inf for fate in self.fates.values()) <= MORTALS:
                    self._fork_mortal()
                number = self.tally["faults"]
                # Any more would only keep the others wary of taking over from the one that is paused.
                is_done = self.tally["kills"] >= kills and number >= len(faults)
                if (
                    not is_done
                    and self._mends == inf
                    and self.tally["kills"] >= (number + 1) * min(KILLS_PER_FAULT, kills / 5)
                ):
                    self.tally["faults"] += 1
                    faults[number % len(faults)]()
                self._tick()
            self.world.calm = True
            self._mend()
            end = monotonic() + 4 * PATIENCE  # A run that loops keeps committing, which passes for progress.
            for _ in range(2):  # Again, since one may have started a run just as the others found none.
                self._idle.clear()
                while self.fates.keys() - self._idle and self._is_worth_going_on() and monotonic() < end:
                    self._tick()
        finally:
            for pid in self.fates:
                os.kill(pid, signal.SIGKILL)
                os.waitpid(pid, 0)
        while self._read(0):
            pass

    def _is_worth_going_on(self):
        return not self._wrecked and monotonic() < self._progress + PATIENCE

    def _enough(self, kills):
        """Not before a holder has woken to find itself replaced, or the pauses would have shown nothing."""
        tally = self.tally
        if kills <= tally["kills"] < kills + 200 and not tally["fenced" if self.fencing else "unfenced"]:
            self._pauses = 1
            return False
        return tally["kills"] >= kills and tally["faults"] >= 4 and self._mends == inf

    def _fork_mortal(self):
        if self._pauses and len(self.fates) <= MORTALS + 1:
            self._pauses -= 1
            self._fork(Fate(lines=200), self.random.choice(PAUSES), signal.SIGSTOP)
        elif self.random.random() < 0.4:
            self._fork(Fate(lines=self.random.randint(1, 25)))
        else:
            self._points = self._points or self.random.sample(POINTS, len(POINTS))
            self._fork(Fate(lines=40), self._points.pop(), signal.SIGKILL)

    def _fork(self, fate, point=None, blow=None):
        seed = self.random.random()
        if not (pid := os.fork()):
            random.seed(seed)
            os.close(self._reading)
            Victim(self.world, self._writing, point, blow).live(self.store, self.workflows, self.fencing)
        if fate.lines < inf:
            fate.dies = monotonic() + 3
        self.fates[pid] = fate

    def _tick(self):
        self._read(0.005)
        now = monotonic()
        if now >= self._mends:
            self._mend()
        for pid, fate in list(self.fates.items()):
            ended, status = os.waitpid(pid, os.WNOHANG | os.WUNTRACED)
            if ended and os.WIFSTOPPED(status):
                self.tally["pauses"] += 1
                fate.wakes = now + 4 * LEASE + 1
                fate.lines, fate.dies = 40, fate.wakes + 3
            elif ended:
                del self.fates[pid]
                if os.waitstatus_to_exitcode(status) != -signal.SIGKILL:
                    self.ledger.append({"event": "surprise", "error": f"A process ended with status {status}."})
                    self._wrecked = True
                self.tally["kills"] += 1
                self._visit()
            elif now >= fate.wakes:
                fate.wakes = inf
                os.kill(pid, signal.SIGCONT)
            elif now >= fate.dies and fate.wakes == inf and not self.world.calm:
                os.kill(pid, signal.SIGKILL)

    def _visit(self):
        """Another program reads a SQLite store. If it finds no lock as it leaves, it deletes the log."""
        if os.path.exists(self.store):
            with suppress(sqlite3.Error), closing(sqlite3.connect(self.store, timeout=0)) as reader:
                reader.execute("SELECT count(*) FROM runs").fetchall()

    def _read(self, seconds):
        if not select.select([self._reading], [], [], seconds)[0]:
            return False
        *lines, self._unread = (self._unread + os.read(self._reading, 2**16)).split(b"\n")
        for line in map(json.loads, lines):
            if line["event"] == "idle":
                self._idle.add(line["pid"])
                continue
            self.ledger.append(line)
            self.tally[line["event"]] += 1
            self._wrecked |= line.get("code") in ("STORE_CORRUPT", "JOURNAL_CORRUPT")
            if line["event"] == "committed":
                self._progress = monotonic()
            if fate := self.fates.get(line["pid"]):
                fate.lines -= 1
                if fate.lines == 0:
                    fate.dies = monotonic() + self.random.uniform(0, 0.03)
        return True

    def _pause(self):
        """Two that stop themselves at a point, and one that is stopped wherever it is, even with the store locked."""
        self._pauses = 2
        os.kill(self.random.choice(list(self.fates)), signal.SIGSTOP)

    def _fill_disk(self):
        """No file may reach past a size, so a write may also be cut short."""
        self.tally["full disks"] += 1
        self._limit_files(self.random.choice([0, self.random.randrange(100_000)]))
        self._mends = monotonic() + 1

    def _jump_ahead(self):
        self.tally["clock jumps"] += 1
        self._latest = self.world.skew = self._latest + self.random.choice([2, 3600, 400 * 86400])

    def _jump_back(self):
        self.tally["clock jumps"] += 1
        self.world.skew -= self.random.choice([2, 3600, 400 * 86400])
        self._mends = monotonic() + 1

    def _mend(self):
        self._limit_files(resource.RLIM_INFINITY)
        self._mends, self.world.skew = inf, self._latest

    def _limit_files(self, size):
        for pid in self.fates:
            resource.prlimit(pid, resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))
