"""The calls that only read. They need no workflow code, and take no lock."""

from collections.abc import Generator
from dataclasses import replace
from threading import Event

from waystate.definition.actor import is_name
from waystate.definition.compiled import Definition
from waystate.engine.engine import Engine
from waystate.engine.live import Live
from waystate.journal.replay import Journal, history
from waystate.journal.store import Query, Row
from waystate.machine.entry import Entry
from waystate.machine.run import Run, view
from waystate.machine.state import RunState
from waystate.values.errors import Refused, StoreError
from waystate.values.patch import Document

_POLL = 0.05


def known(engine: Engine, id: object) -> str:
    """The id of a run that exists."""
    if not isinstance(id, str) or engine.store.row(id) is None:
        raise engine.unknown(id)
    return id


def load(engine: Engine, id: str, version: int | None = None) -> Live:
    """A private copy of a run, now or at a version."""
    if version is not None and type(version) is not int:
        raise Refused("INVALID_ARGUMENT", f"A version is a whole number, not {version!r:.200}.")
    journal = Journal(engine.store, id).load(version) if is_name(id) else None
    if version is not None and journal is not None and (not journal.run.seq or journal.run.version != version):
        latest = load(engine, id).run.version
        raise Refused("UNKNOWN_VERSION", f"Run {id} has versions 0 to {latest}, and no {version}.")
    if journal is None or not journal.run.seq:
        raise engine.unknown(id)
    return Live(engine, journal)


def get(engine: Engine, id: str, version: int | None = None) -> Run:
    """A run, now or at a version."""
    return engine.view(load(engine, id, version), check=version is None)


def runs(engine: Engine, query: Query) -> list[Run]:
    """The runs that a query finds, but for any that is deleted meanwhile."""
    found = []
    for row in engine.store.rows(query):
        try:
            if (journal := Journal(engine.store, row.id).load()).run.seq:
                found.append(engine.view(Live(engine, journal)))
        except StoreError as error:
            if error.code not in ("JOURNAL_CORRUPT", "STORE_TOO_NEW"):
                raise
            found.append(_damaged(engine, row, error))
    return found


def _damaged(engine: Engine, row: Row, error: StoreError) -> Run:
    """What the index knows of a run whose journal cannot be replayed, so that it hides no other from a list."""
    run = RunState(row.id)
    run.workflow, run.state, run.parent, run.seq = row.workflow, row.summary.state, row.parent, row.seq
    run.created, run.updated, run.labels = row.created, row.updated, engine.store.labels(row.id)
    run.entered, run.context = row.updated, Document({})
    shown = view(run, Definition(row.workflow, run.state, {}), {}, {"code": error.code, "message": error.message})
    return replace(shown, status=row.summary.status)


def follow(engine: Engine, id: str, after: int, children: bool) -> Generator[Entry | None, None, None]:
    """Entries as they land, until the run waits or ends. None is a pause, in which the reader may give up."""
    journals = {id: load(engine, id).journal}
    seen, stirred = {id: after}, Event()

    def listener(live: Live, entries: list[Entry]) -> None:
        if live.run.id in seen:
            stirred.set()

    def news(run: str) -> Generator[Entry, None, None]:
        for entry in history(engine.store, run, seen[run]):
            if entry.seq > journals[id].run.seq and run == id:
                return
            child = entry.data.get("child") if children else None
            if child is not None:  # What a child did comes before what its parent made of it.
                seen.setdefault(child, 0)
                if entry.kind != "began":
                    yield from news(child)
            seen[run] = entry.seq
            yield entry

    engine.listen(listener)
    try:
        for task in journals[id].run.graph.children.values() if children and after else ():
            since = engine.store.entries(id, after - 1, 1)
            earlier = (each.seq for each in history(engine.store, task.child or "") if each.time <= since[0].time)
            seen[task.child or ""] = max(earlier, default=0) if since else 0
        while True:
            stirred.clear()
            if journals[id].catch_up() is None:
                raise engine.unknown(id)
            run = journals[id].run
            yield from news(id)
            for child in _running_below(engine, id, seen) if children else ():
                yield from news(child)
            if run.status != "running" or run.parked or engine.closing:
                return
            if not stirred.wait(_POLL):
                yield None
    except StoreError as error:
        if error.code != "STORE_CLOSED":  # Closing the runtime ends what follows it, between two looks or during one.
            raise
    finally:
        engine.listen(listener, on=False)


def _running_below(engine: Engine, id: str, seen: dict[str, int]) -> list[str]:
    heads = engine.store.heads([each for each in seen if each != id])
    return [child for child in seen if child in heads and heads[child][0] > seen[child]]
