"""Copying between stores, either way."""

import sqlite3
from contextlib import closing

import pytest

from tests.journal.records import READY, WAITING, put, refused
from waystate.journal.chain import link, seed
from waystate.journal.copy import Copied, copy
from waystate.journal.store import Append, Identity, Lease, Query, Sealed


@pytest.fixture
def stores(request, tmp_path, opened):
    return [
        opened(request.getfixturevalue("postgres_url") if kind == "postgres" else tmp_path / f"{name}.db")
        for name, kind in zip(("source", "target"), getattr(request, "param", ("sqlite", "sqlite")), strict=True)
    ]


either_way = pytest.mark.parametrize("stores", [("sqlite", "postgres"), ("postgres", "sqlite")], indirect=True, ids=str)


def grow(store, id, count=1, data='"\\u0000é"', summary=None, parent=None, **more):
    past = store.entries(id, limit=1, before=10**9)
    seq, after = (past[0].seq, past[0].hash) if past else (0, seed(id))
    entries, head = [], after
    for number in range(seq + 1, seq + 1 + count):
        fields = (number, number, "transition", 1.7e9 + number / 3, None, data)
        head = link(head, *fields)
        entries.append(Sealed(*fields, head))
    identity = None if past else Identity("blog", parent, parent or id, {"of": id})
    put(store, Append(id, after, entries, summary or (None if past else WAITING), identity, **more))


def everything(store):
    runs = {
        row: (store.entries(row.id, limit=10**6), store.snapshot(row.id), store.labels(row.id), store.keys(row.id))
        for row in store.rows(Query())
    }
    return runs, [(digest, store.shape(digest)) for digest in store.shapes_of("blog")]


def codes(result):
    return {id: error.code for id, error in result.refused.items()}


@either_way
def test_a_copy_equals_its_source_and_can_be_topped_up(stores):
    source, target = stores
    grow(source, "a", 3, keys=["k"], shapes=[("z", "blog", "old"), ("y", "blog", "new")])
    grow(source, "child", parent="a", snapshot="first")
    grow(source, "a", 1200, snapshot="s")
    grow(source, "a", 2, summary=WAITING._replace(due=50.0, awaiting=40.5))
    grow(source, "a", 2)
    grow(source, "b", summary=READY)
    grow(source, "c")
    told = []
    assert copy(source, target, progress=lambda *step: told.append(step)) == Copied(["a", "child", "b", "c"], [], {})
    assert told == [(1, 3), (2, 3), (3, 3)]
    assert everything(target) == everything(source)
    assert copy(source, target) == Copied([], ["a", "child", "b", "c"], {})

    grow(source, "child", 2, summary=READY._replace(ready=False), keys=["l"])
    grow(source, "child", 2, snapshot="later")
    grow(source, "a", 0, summary=READY._replace(due=50.0))
    grow(source, "b", 0, summary=WAITING)
    grow(source, "b", 1)
    grow(source, "second", parent="a", shapes=[("x", "blog", "newest")])
    assert copy(source, target) == Copied(["a", "child", "second", "b"], ["c"], {})
    assert everything(target) == everything(source)
    assert target.claim("me", 5, 60, {"blog": 1}, 9) == ["a"]


def test_naming_a_child_copies_its_family_and_an_unknown_name_copies_nothing(stores):
    source, target = stores
    with refused("NOT_A_STORE"):
        copy(source, target)
    grow(source, "a")
    grow(source, "child", parent="a")
    grow(source, "other")
    with refused("UNKNOWN_RUN"):
        copy(source, target, ["a", "nobody"])
    assert not target.exists()
    assert copy(source, target, ["child", "a"]).copied == ["a", "child"]


def test_an_interrupted_copy_is_finished_by_the_next(stores):
    def interrupt(done, total):
        raise KeyboardInterrupt

    source, target = stores
    grow(source, "a")
    grow(source, "b")
    with pytest.raises(KeyboardInterrupt):
        copy(source, target, progress=interrupt)
    assert copy(source, target) == Copied(["b"], ["a"], {})


def test_a_run_that_is_being_worked_on_in_either_store_is_refused_and_an_abandoned_one_is_not(stores):
    source, target = stores
    for id in ("here", "there", "abandoned"):
        grow(source, id)
    copy(source, target, ["there"])
    grow(source, "there")
    grow(source, "child", parent="here")
    put(source, lease=Lease("here", None, "worker", 60))
    put(target, lease=Lease("there", None, "worker", 60))
    put(source, lease=Lease("abandoned", None, "worker", -1))
    result = copy(source, target)
    assert (result.copied, codes(result)) == (["abandoned"], dict.fromkeys(["here", "child", "there"], "BUSY"))
    assert target.heads(["here", "there", "abandoned"]) == {"there": (1, "worker"), "abandoned": (1, None)}


def test_a_family_that_changes_while_it_is_read_is_refused(stores, monkeypatch):
    source, target = stores
    grow(source, "a")
    grow(source, "child", parent="a")
    monkeypatch.setattr(source, "keys", lambda id: grow(source, "a") or [])
    assert codes(copy(source, target)) == {"a": "BUSY", "child": "BUSY"}
    assert not target.exists()


@pytest.mark.parametrize("in_source", [0, 1, 2])
def test_a_copy_that_went_its_own_way_is_never_overwritten(stores, in_source):
    source, target = stores
    grow(source, "a")
    copy(source, target)
    grow(target, "a", data='"theirs"')
    grow(source, "a", in_source)
    grow(source, "child", parent="a")
    before = everything(target)
    assert codes(copy(source, target)) == {"a": "DIVERGED", "child": "DIVERGED"}
    assert everything(target) == before


@pytest.mark.parametrize("damage", ["UPDATE entries SET data = '1'", "DELETE FROM entries"])
@pytest.mark.parametrize("seq", [2, 3])
def test_a_damaged_journal_is_refused_and_the_others_are_copied(stores, damage, seq):
    source, target = stores
    grow(source, "bad", 3)
    grow(source, "good")
    with closing(sqlite3.connect(source.name, isolation_level=None)) as connection:
        connection.execute(f"{damage} WHERE place = (1 << 32) + {seq}")
    result = copy(source, target)
    assert (result.copied, codes(result), target.row("bad")) == (["good"], {"bad": "JOURNAL_CORRUPT"}, None)


def test_old_runs_do_not_bring_back_an_old_shape(stores):
    source, target = stores
    grow(source, "a", shapes=[("old", "blog", "then")])
    grow(target, "b", shapes=[("new", "blog", "now")])
    copy(source, target)
    assert (target.shapes(), target.shape("old")) == ({"blog": "new"}, "then")
