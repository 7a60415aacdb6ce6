"""The store methods that the SQLite and PostgreSQL back ends share.

Statements mark values with `?` and tables with `@`, and use a few words that each back end spells out: `CLOCK` (its
time), `LISTED` (the strings of a JSON list), `PAIRS` (the `key` and `value` of each member of a JSON object), `INSTR`
(where a text is in another), and `LOCKING`, `LOCKING_R` and `SKIPPING` (row locks).
"""

import json
import re
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache, partial
from typing import Any, TypeVar

from waystate.journal.sql.commit import HIDDEN, OF_RUN, SEQ, SUMMARY, Execute
from waystate.journal.sql.queries import Filter, indexed, matching
from waystate.journal.store import Commit, Conflict, Holding, Query, Row, Sealed, Summary, Tally
from waystate.values.errors import Refused, StoreError

T = TypeVar("T")

_ROW = f"r.id, workflow, parent, root, {SUMMARY}, created, updated, seq, holder, expires < CLOCK, expires"
_LAST = f"(SELECT {SEQ} FROM @entries WHERE {OF_RUN} ORDER BY place DESC LIMIT 1)"
_LAST_SEQ = 2**32 - 1


def dialect(words: Mapping[str, str]) -> Callable[[str], str]:
    """Return a function that replaces each key of `words` in a statement with the back end's SQL for it."""
    pattern = re.compile("|".join(rf"\b{word}\b" if word[0].isalpha() else re.escape(word) for word in words))
    return lru_cache(1024)(lambda sql: pattern.sub(lambda found: words[found[0]], sql))


class SqlStore(ABC):
    """Reads, leases and deletion, for a back end that can run statements. See `Store` for what each method means."""

    name: str
    is_local = False
    batch = 1
    _watchers: list[Callable[[], None]]

    @abstractmethod
    def exists(self) -> bool: ...

    @abstractmethod
    def commit(self, commit: Commit) -> None: ...

    def commit_all(self, commits: Sequence[Commit]) -> list[Exception | None]:
        outcomes: list[Exception | None] = []
        for commit in commits:
            try:
                self.commit(commit)
                outcomes.append(None)
            except (Conflict, StoreError) as error:
                outcomes.append(error)
        return outcomes

    @abstractmethod
    def _read(self, sql: str, values: Sequence[Any] = ()) -> list[Any]:
        """The rows of a query; none if the store does not exist."""

    @abstractmethod
    def _write(self, work: Callable[[Execute], T]) -> T:
        """Do `work` in a durable transaction. It may be done again if the connection is lost."""

    @abstractmethod
    def _watcher(self) -> Callable[[], None]:
        """The work of a thread that calls `_changed` until the store is closed."""

    def _narrow(self, filters: list[Filter]) -> list[Filter]:
        """A hook for a back end to reorder a listing's filters, so that the best index is used."""
        return filters

    def _closed(self) -> StoreError:
        return StoreError("STORE_CLOSED", f"{self.name} has been closed. Open a new Runtime to use it again.")

    def _changed(self) -> None:
        for changed in self._watchers:
            with suppress(StoreError):
                changed()

    def watch(self, changed: Callable[[], None]) -> None:
        mine = partial(changed)  # A distinct object, so that only the first caller starts the thread.
        self._watchers.append(mine)
        if self._watchers[0] is mine:
            threading.Thread(target=self._watcher(), name="waystate-watch", daemon=True).start()

    def row(self, id: str) -> Row | None:
        found = self._read(f"SELECT {_ROW} FROM @runs r WHERE id = ?", (id,))
        return _row(*found[0]) if found else None

    def rows(self, query: Query) -> list[Row]:
        source, order, values = self._matching(query)
        sql = f"SELECT {_ROW} FROM {source} ORDER BY {order} LIMIT ?"
        return [_row(*found) for found in self._read(sql, [*values, _bounded(query.limit)])]

    def count(self, query: Query) -> int:
        source, _, values = self._matching(query)
        sql = f"SELECT count(*) FROM (SELECT 1 FROM {source} LIMIT ?) found"
        return sum(number for (number,) in self._read(sql, [*values, _bounded(query.limit)]))

    def tally(self, query: Query) -> list[Tally]:
        source, _, values = self._matching(query)
        alike = f"revision & {HIDDEN - 1} AS revision, state, status, awaiting IS NOT NULL AS asks, error"
        sql = (
            f"SELECT revision, state, status, asks, error, count(*) FROM (SELECT {alike} FROM {source} LIMIT ?) found "
            "GROUP BY 1, 2, 3, 4, 5"
        )
        found = self._read(sql, [*values, _bounded(query.limit)])
        return [Tally(revision, state, status, bool(asks), *rest) for revision, state, status, asks, *rest in found]

    def _matching(self, query: Query) -> tuple[str, str, list[Any]]:
        start = None
        if query.after is not None:
            found = self._read("SELECT n FROM @runs WHERE id = ?", (query.after,))
            if not found:
                raise Refused("UNKNOWN_RUN", f"There is no run {query.after!r} to list after. List from the start.")
            start = found[0][0]
        return matching(query, self._narrow(indexed(query)), start)

    def counts(self) -> list[tuple[str, str, str, int]]:
        return self._read("SELECT workflow, state, status, count(*) FROM @runs GROUP BY 1, 2, 3 ORDER BY 1, 2, 3")

    def entries(
        self, id: str, after: int = 0, limit: int = 1000, kinds: Collection[str] = (), before: int | None = None
    ) -> list[Sealed]:
        start = "(SELECT n << 32 FROM @runs WHERE id = ?)"
        found = self._read(
            f"SELECT {SEQ}, version, kind, time, actor, data, hash FROM @entries "
            f"WHERE place > {start} + ? AND place < {start} + ? {'AND kind IN LISTED' if kinds else ''} "
            f"ORDER BY place {'' if before is None else 'DESC'} LIMIT ?",
            [id, _bounded(after), id, _bounded(before), *([listed(kinds)] if kinds else []), _bounded(limit)],
        )
        return list(map(Sealed._make, found if before is None else reversed(found)))

    def snapshot(self, id: str) -> tuple[int, str] | None:
        found = self._read("SELECT s.seq, data FROM @runs JOIN @snapshots s ON run = n WHERE id = ?", (id,))
        return found[0] if found else None

    def has_key(self, id: str, key: str) -> bool:
        return bool(self._read("SELECT 1 FROM @runs JOIN @submits ON run = n WHERE id = ? AND key = ?", (id, key)))

    def shape(self, digest: str) -> str | None:
        found = self._read("SELECT data FROM @shapes WHERE digest = ?", (digest,))
        return found[0][0] if found else None

    def shapes(self) -> dict[str, str]:
        return dict(self._read("SELECT workflow, digest FROM @shapes ORDER BY workflow, stored, digest"))

    def shapes_of(self, workflow: str) -> list[str]:
        sql = "SELECT digest FROM @shapes WHERE workflow = ? ORDER BY stored, digest"
        return [digest for (digest,) in self._read(sql, (workflow,))]

    def labels(self, id: str) -> dict[str, str]:
        return dict(self._read("SELECT name, value FROM @runs JOIN @labels ON run = n WHERE id = ?", (id,)))

    def keys(self, id: str) -> list[str]:
        sql = "SELECT key FROM @runs JOIN @submits ON run = n WHERE id = ? ORDER BY key"
        return [key for (key,) in self._read(sql, (id,))]

    def delete(self, ids: Collection[str]) -> None:
        def work(execute: Execute) -> None:
            for (n,) in execute("DELETE FROM @runs WHERE id IN LISTED RETURNING n", (listed(ids),)):
                execute("DELETE FROM @entries WHERE place BETWEEN ? AND ?", (n << 32, (n << 32) + _LAST_SEQ))
                for table in ("snapshots", "labels", "submits"):
                    execute(f"DELETE FROM @{table} WHERE run = ?", (n,))

        if ids and self.exists():
            self._write(work)

    def claim(
        self,
        holder: str,
        seconds: float,
        now: float,
        workflows: Mapping[str, int],
        limit: int,
        gone: Mapping[str, float] | None = None,
        skip: Collection[str] = (),
    ) -> list[str]:
        find = partial(_claimable, now, workflows, max(limit, 1), gone or {}, skip)
        taken: list[str] = []

        def take(execute: Execute) -> list[str]:
            # If the connection was lost, the previous try may have committed.
            mine = "SELECT id FROM @runs WHERE id IN LISTED AND holder = ? LOCKING"
            again = [id for (id,) in execute(mine, (listed(taken), holder))] if taken else []
            taken[:] = again or find(execute, "SKIPPING")
            sql = "UPDATE @runs SET holder = ?, expires = CLOCK + ? WHERE id IN LISTED"
            execute(sql, (holder, seconds, listed(taken)))
            return taken

        # Looking first keeps an idle worker away from the write lock.
        seen = find(self._read, "")
        return self._write(take) if seen and limit else seen

    def claimable(
        self, now: float, workflows: Mapping[str, int], limit: int, gone: Mapping[str, float], skip: Collection[str]
    ) -> list[str]:
        return _claimable(now, workflows, limit, gone, skip, self._read, "")

    def next_due(self, now: float) -> float | None:
        found = self._read("SELECT due FROM @runs WHERE due > ? ORDER BY due LIMIT 1", (now,))
        return found[0][0] if found else None

    def holdings(self) -> list[Holding]:
        sql = "SELECT holder, min(expires), max(expires), CLOCK FROM @runs WHERE holder IS NOT NULL GROUP BY 1"
        return sorted(map(Holding._make, self._read(sql)))

    def renew(self, holder: str, seconds: float, ids: Collection[str]) -> float:
        def work(execute: Execute) -> float:
            # `|| ''` keeps the planner off the holder index, which would scan all of that holder's leases.
            sql = "UPDATE @runs SET expires = CLOCK + ? WHERE id IN LISTED AND holder || '' = ?"
            execute(sql, (seconds, listed(ids), holder))
            return float(execute("SELECT CLOCK", ())[0][0])

        return self._write(work) if self.exists() else 0.0

    def touch(self, holder: str) -> None:
        sql = "UPDATE @runs SET queued = CLOCK WHERE n IN (SELECT n FROM @runs WHERE holder = ? LIMIT 1 SKIPPING)"
        self._write(lambda execute: execute(sql, (holder,)))

    def heads(self, ids: Collection[str]) -> dict[str, tuple[int, str | None]]:
        found = self._read(f"SELECT id, {_LAST}, holder FROM @runs r WHERE id IN LISTED", (listed(ids),))
        return {id: (seq or 0, holder) for id, seq, holder in found}

    def changed(self, seqs: Mapping[str, int]) -> dict[str, int]:
        sql = (
            f"SELECT known.key, coalesce({_LAST}, 0) FROM PAIRS known LEFT JOIN @runs r ON r.id = known.key "
            f"WHERE coalesce({_LAST}, 0) <> CAST(known.value AS INT64)"
        )
        return dict(self._read(sql, (json.dumps(seqs, ensure_ascii=False),)))


def _claimable(
    now: float,
    workflows: Mapping[str, int],
    limit: int,
    gone: Mapping[str, float],
    skip: Collection[str],
    execute: Execute,
    lock: str,
) -> list[str]:
    if not workflows:
        return []
    newest = f"CASE workflow {'WHEN ? THEN ? ' * len(workflows)}END"
    wanted = f"(revision & {HIDDEN - 1}) <= {newest} AND id NOT IN LISTED"
    values = [*(part for pair in workflows.items() for part in pair), listed(skip)]
    ready, waits = [], []
    leases: list[tuple[str, Sequence[Any]]] = [("holder IS NULL", ())]
    for lease, given in leases + [("holder = ? AND expires <= ?", pair) for pair in gone.items()]:
        those, rest = f"{wanted} AND {lease}", [*values, *given, limit]
        ready += execute(
            f"SELECT queued, id, CLOCK FROM @runs WHERE ready AND {those} ORDER BY queued LIMIT ? {lock}", rest
        )
        waits += execute(
            f"SELECT due - ?, id FROM @runs WHERE due <= ? AND {those} ORDER BY due LIMIT ? {lock}", [now, now, *rest]
        )
        # Another process may have ended its work, and nobody else would release it.
        if given and len(ready) + len(waits) < limit:
            waits += execute(f"SELECT 0, id FROM @runs WHERE NOT ready AND {those} LIMIT ? {lock}", rest)
    # The queue goes by the store's clock and timers by the caller's, so only the waits can be compared.
    waits += [(queued - ready[0][2], id) for queued, id, _ in ready]
    return list(dict.fromkeys(id for _, id in sorted(waits, key=lambda row: row[0])))[:limit]


def _row(id: str, workflow: str, parent: str | None, root: str, *rest: Any) -> Row:
    revision, state, status, awaiting, ready, *more, created, updated, seq, holder, expired, expires = rest
    summary = Summary(revision % HIDDEN, state, status, awaiting, bool(ready), *more)
    return Row(
        id, workflow, parent, root, summary, created, updated, seq, holder, bool(expired), expires, revision >= HIDDEN
    )


def listed(texts: Collection[str]) -> str:
    return json.dumps(list(texts), ensure_ascii=False)


def _bounded(number: int | None) -> int:
    """Keeps a caller's seq or limit from reaching into a neighbouring run's entries."""
    return _LAST_SEQ if number is None else max(0, min(number, _LAST_SEQ))
