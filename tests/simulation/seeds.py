"""Running one seed apart from all that is not deterministic, and saying what came of it."""

import gc
import logging
import signal
import sys
import traceback
import warnings
from collections import Counter
from contextlib import ExitStack, contextmanager
from hashlib import sha256
from typing import NamedTuple
from unittest.mock import patch

from tests.simulation.ledger import Landed
from tests.simulation.process import on_sigterm
from tests.simulation.tools.deeds import deeds_of
from tests.simulation.world import World
from waystate.engine import engine, loops, worker
from waystate.journal import replay
from waystate.machine import snapshot


class Result(NamedTuple):
    """`check` names the promise that was broken, if any. `counts` has how often each kind of thing happened."""

    seed: int
    check: str | None
    problem: str | None
    trace: list[str]
    counts: Counter

    def report(self, options=""):
        """What was broken, and how to see it again."""
        again = f'make simulate ARGS="{self.seed} {options}"' if options else f"make simulate ARGS={self.seed}"
        return f"Seed {self.seed} broke {self.check}: {self.problem}\nSee it again with: {again}"

    @property
    def digest(self):
        return sha256("\n".join(self.trace).encode()).hexdigest()


class _Log(logging.Handler):
    def __init__(self, ledger):
        super().__init__()
        self._ledger = ledger

    def emit(self, record):
        self._ledger.tell(f"logs {record.getMessage().splitlines()[0]}")
        if record.exc_info:
            self._ledger.exceptions.append(self.format(record))


def simulate(seed, traced=False, only=None):
    with _collecting_afterwards():
        return _simulate(seed, traced, only)


def _simulate(seed, traced, only):
    world, log = World(seed, only), logging.getLogger("waystate")
    changes = [
        (log, "handlers", [_Log(world.ledger)]),
        (log, "propagate", False),
        (worker, "on_sigterm", on_sigterm),
        (loops, "_TASKS", set()),
        (engine, "_ENGINES", set()),  # Those are closed when the real process ends.
    ]
    if world.random.random() < 0.5:  # Runs this small would never get a snapshot, nor a dormant task.
        changes += [
            (replay, "_SNAPSHOT_ENTRIES", world.random.choice([1, 3, 8])),
            (replay, "_SNAPSHOT_SAVES", 0),
            (snapshot, "_FEWEST_DORMANT", world.random.choice([1, 2, 64])),
        ]
    with ExitStack() as stack:
        for change in changes:
            stack.enter_context(patch.object(*change))
        stack.callback(world.server.store.close)
        stack.callback(world.scheduler.unwind)
        try:
            with _watching_for_spins(world):
                world.run()
        except Exception:
            world.broken = ("the_simulation_runs", traceback.format_exc())
        trace = [f"{time:9.4f}  {_line(what)}" for time, what in world.ledger.trace] if traced else []
        return Result(seed, *(world.broken or (None, None)), trace, _counts(world))


@contextmanager
def _watching_for_spins(world):
    """A thread that loops and never waits gives the scheduler no turn, so a signal must end it."""
    seen = [None]

    def look(_, frame):
        if seen[0] == world.scheduler.now:
            world.fail("nothing_spins", f"A thread does not leave:\n{''.join(traceback.format_stack(frame, 6))}")
        seen[0] = world.scheduler.now

    before = signal.signal(signal.SIGVTALRM, look)
    signal.setitimer(signal.ITIMER_VIRTUAL, 2, 2)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, before)


@contextmanager
def _collecting_afterwards():
    """The engine holds families weakly, so a collection changes what it must read again."""
    gc.disable()
    gc.freeze()
    # A process that has crashed leaves coroutines that never started, and loops that were never closed.
    with warnings.catch_warnings(), patch.object(sys, "unraisablehook", lambda _: None):
        warnings.filterwarnings("ignore", "coroutine .* was never awaited|unclosed event loop")
        try:
            yield
        finally:
            with patch.object(logging.getLogger("waystate"), "disabled", True):
                gc.collect()
                gc.collect()  # The first has closed generators, which kept some of it alive.
            gc.unfreeze()
            gc.enable()


def _line(what):
    if not isinstance(what, Landed):
        return what
    entry = what.entry
    return f"{what.process} commits {entry.run_id} #{entry.seq} {entry.kind} {_brief(entry.data)} by {entry.actor.name}"


def _brief(value):
    if isinstance(value, list):
        return [_brief(each) for each in value]
    if not isinstance(value, dict):
        return value
    return {key: _brief(each) for key, each in value.items() if key not in ("job", "args", "traceback", "message")}


def _counts(world):
    ledger = world.ledger
    counts = Counter(runs=len(ledger.runs), attempts=len(ledger.effects), takeovers=len(ledger.takeovers))
    counts.update(crashes=sum(each.has_crashed for each in world.processes.values()))
    counts.update(f"call {each.verb}" for each in ledger.calls if each.is_done and each.error is None)
    counts.update(f"tool {each.tool}" for each in deeds_of(ledger))
    counts.update(f"entry {each.entry.kind}" for each in ledger.landed)
    counts.update(f"error {each.entry.data['error']['code']}" for each in ledger.landed if "final" in each.entry.data)
    return counts
