"""The thread that looks after running families apart from their work: leases, timeouts, timers and emits."""

from threading import Lock, Thread
from time import monotonic, sleep
from typing import TYPE_CHECKING

from waystate.engine.family import Family
from waystate.engine.threads import log
from waystate.machine.commands import Fail
from waystate.values.errors import StoreError

if TYPE_CHECKING:
    from waystate.engine.engine import Engine

_TICK = 0.03
# How soon a cancel or an interruption from another process is noticed, and a turn that failed is tried again.
_LOOK_EVERY = 0.2
_LINGER = 1.0


class Keeper:
    """Its threads live only while some family holds a lease, and a moment longer."""

    def __init__(self, engine: "Engine") -> None:
        self.engine = engine
        self.families: dict[str, Family] = {}
        self._lock = Lock()
        self._running: set[str] = set()

    def keep(self, family: Family, held: bool) -> None:
        """Start or stop looking after it."""
        with self._lock:
            if not held:
                self.families.pop(family.root, None)
                return
            self.families[family.root] = family
            # Two threads, so that a store which is slow to answer delays no timeout.
            for name in {"clock", "store"} - self._running:
                Thread(target=self._serve, args=(name,), name=f"waystate-{name}", daemon=True).start()
                self._running.add(name)

    def _serve(self, name: str) -> None:
        needed = renewed = monotonic()
        third = self.engine.lease / 3
        while True:
            sleep(_TICK if name == "clock" else min(_LOOK_EVERY, third / 2))
            with self._lock:
                families, now = list(self.families.values()), monotonic()
                if not families and (now - needed > _LINGER or self.engine.closed):
                    self._running.discard(name)
                    return
            if families:
                needed = now
            else:  # A lease that is taken from now on starts fresh.
                renewed = now
            try:
                if name == "clock":
                    self._watch_clock(families, now)
                elif families:
                    if now - renewed >= third:
                        self.engine.store.renew(self.engine.holder, self.engine.lease, [each.root for each in families])
                        renewed = now
                    self._watch_store(families)
            except StoreError:
                continue  # Each family's next turn reports it, and the lease is renewed at the next try.
            except Exception:
                log().exception("Looking after running work failed.")

    def _watch_clock(self, families: list[Family], now: float) -> None:
        time = self.engine.now()
        for family in families:
            for attempt in list(family.attempts.values()):
                if attempt.deadline is not None and attempt.deadline <= now and attempt.task is not None:
                    attempt.deadline = None
                    error = TimeoutError(f"it took over {attempt.work.timeout:g} seconds")
                    family.inbox.append((attempt, Fail(attempt.task.id, attempt.number, error, timed_out=True)))
                    attempt.cancel()
            if family.fault is None and family.due is not None and family.due <= time:
                self._poke(family)
            elif family.fault is None and family.inbox:
                self.engine.pool.submit(family.pump)

    def _watch_store(self, families: list[Family]) -> None:
        before = {family.root: family.seq for family in families}
        heads = self.engine.store.heads(before)
        for family in families:
            seq, holder = heads.get(family.root, (0, None))
            # A family that has committed since would have met any change itself.
            changed = family.seq == before[family.root] and (seq, holder) != (family.seq, self.engine.holder)
            if changed or family.fault is not None or self.engine.wants_risk(family.root):
                self._poke(family)

    def _poke(self, family: Family) -> None:
        if not family.poked:
            family.poked = True
            self.engine.pool.submit(family.poke)
