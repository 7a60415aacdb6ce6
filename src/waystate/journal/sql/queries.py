"""Translating a `Query` to SQL that both back ends share."""

from collections.abc import Iterator
from typing import Any

from waystate.journal.store import Query, role_mark

Filter = tuple[str, list[Any]]
"""A condition and its values."""

_LABEL = "name = ? AND value = ?"
_WITHIN = (
    "(workflow = ? OR (parent IS NOT NULL AND "
    "EXISTS (SELECT 1 FROM @runs up WHERE up.id IN (r.parent, r.root) AND up.workflow = ?)))"
)


def indexed(query: Query) -> list[Filter]:
    """The conditions that an index can serve, with the preferred one first."""
    equal = {name: getattr(query, name) for name in ("source", "parent", "root", "state", "workflow")}
    filters: list[Filter] = [(f"{name} = ?", [value]) for name, value in equal.items() if value is not None]
    if query.prefix:
        filters.insert(0, ("id BETWEEN ? AND ?", [query.prefix, query.prefix + "\U0010ffff"]))
    if statuses := query.statuses or ["failed"] * (query.error is not None):
        filters.append((f"status IN ({', '.join('?' * len(statuses))})", list(statuses)))
    if query.since is not None:
        filters.insert(0, ("awaiting >= ?", [query.since]))
    elif query.awaiting:
        filters.append(("awaiting IS NOT NULL", []))
    if query.updated_after is not None:
        filters.append(("updated >= ?", [query.updated_after]))
    if query.moved is not None:
        filters.insert(0, ("updated <= ?", [query.moved]))
    if query.roots_only:
        filters.append(("parent IS NULL", []))
    return filters + [(_LABEL, list(label)) for label in query.labels.items()]


def _unindexed(query: Query) -> Iterator[Filter]:
    if query.updated_before is not None:
        yield "updated < ?", [query.updated_before]
    if query.error is not None:
        yield "error = ?", [query.error]
    for word in query.words:
        yield "(card IS NULL OR INSTR(card, ?) > 0)", [word]
    if query.roles is not None:
        marks = [role_mark(role) for role in (None, *query.roles)]
        yield f"(roles IS NULL{' OR INSTR(roles, ?) > 0' * len(marks)})", marks
    if query.within is not None:
        yield _WITHIN, [query.within] * 2


def matching(query: Query, filters: list[Filter], start: int | None) -> tuple[str, str, list[Any]]:
    """Return a query's FROM and WHERE text, its ORDER BY, and its values. `start` is the `n` of its `after` run."""
    tables, n, where, values = "@runs r", "r.n", ["TRUE"], []
    for position, (condition, given) in enumerate([*filters, *_unindexed(query)]):
        if condition != _LABEL:
            where.append(condition)
        elif position == 0:
            tables, n = "@labels l CROSS JOIN @runs r", "l.run"
            where.append(f"l.run = r.n AND {condition}")
        else:
            where.append(f"EXISTS (SELECT 1 FROM @labels WHERE run = r.n AND {condition})")
        values += given
    if query.since is not None:
        order, onward, marks = "awaiting, r.n", "(awaiting <> ? OR r.n > ?)", [query.since]
    elif query.moved is not None:
        order, onward, marks = "updated DESC, r.n DESC", "(updated <> ? OR r.n < ?)", [query.moved]
    else:
        order, onward, marks = (f"{n} DESC", f"{n} < ?", []) if query.newest_first else (n, f"{n} > ?", [])
    if start is not None:
        where.append(onward)
        values += [*marks, start]
    return f"{tables} WHERE {' AND '.join(where)}", order, values
