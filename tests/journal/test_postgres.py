"""What is particular to a store on a server: bad URLs, rights, and connections that fail."""

import os
import signal
import subprocess
import sys
import threading
import traceback
import uuid
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import psycopg
import pytest

from tests.journal.proxy import proxied
from tests.journal.records import READY, following, new, put, refused, seqs
from tests.journal.sessions import sql
from tests.services import PASSWORD, USER, free_port, wait_until
from waystate.journal.opening import open_store
from waystate.journal.postgres import store as postgres
from waystate.journal.sql import layout
from waystate.journal.store import Conflict, Lease, Query


@pytest.fixture
def proxy(postgres_server, postgres_url):
    with proxied(postgres_url, postgres_server.port) as proxy:
        yield proxy


def shown(caught):
    return "".join(traceback.format_exception(caught.value))


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://ana:a@hunter2@HOST/db",
        "postgresql://ana:a/hunter2@HOST/db",
        "postgresql://ana:12/hunter2@HOST/db",
        "postgresql://ana:a?hunter2@HOST/db",
        "postgresql://ana:hunter2%zz@HOST/db",
        "postgresql://ana:hunter2%ff@HOST/db",
        "postgresql://ana:hunter2",
        "postgresql://ana:hunter2@[HOST/db",
        "postgresql://HOST/db?password=a&hunter2",
        "postgresql://ana:hunter2@HOST/db?colour=red",
        'postgresql://ana:hunter2@HOST/db?schema=a"b',
        "postgresql://ana:hunter2@HOST/db?schema=",
        "postgresql:/ana:hunter2@HOST/db",
        " postgresql://ana:hunter2@HOST/db",
        "postgresql+psycopg://ana:hunter2@HOST/db",
        "host=HOST password=hunter2",
    ],
)
def test_a_wrong_url_is_refused_without_showing_its_password(url, postgres_server):
    with refused("INVALID_ARGUMENT") as caught:
        open_store(url.replace("HOST", f"127.0.0.1:{postgres_server.port}"))
    assert "hunter2" not in shown(caught)


def test_a_server_that_cannot_be_used_is_named_with_the_cause_but_not_the_password(postgres_server, postgres_url):
    for url, cause in (
        (postgres_url.replace(PASSWORD, PASSWORD + "x"), "password authentication failed"),
        (postgres_url.replace(f":{PASSWORD}", "") + f"?password={PASSWORD}x", "password authentication failed"),
        (postgres_server.url("absent"), '"absent" does not exist'),
        (postgres_url.replace(f":{postgres_server.port}/", f":{free_port()}/"), "refused"),
    ):
        with refused("STORE_UNAVAILABLE") as caught:
            open_store(url)
        assert cause in caught.value.message
        assert f"{USER}@127.0.0.1" in caught.value.message
        assert PASSWORD not in shown(caught)


@pytest.mark.parametrize("module", ["psycopg", "psycopg_pool"])
def test_a_missing_driver_says_what_to_install(monkeypatch, postgres_server, module):
    monkeypatch.setitem(sys.modules, module, None)
    monkeypatch.delitem(sys.modules, "waystate.journal.postgres.store")
    with refused("MISSING_EXTRA") as caught:
        open_store(postgres_server.url())
    assert "its extra 'postgres'" in caught.value.message


def test_schemas_are_separate_stores_and_another_programs_tables_are_left_alone(postgres_url, opened):
    sql(postgres_url, "CREATE TABLE users (id int); CREATE SCHEMA theirs; CREATE TABLE theirs.labels (id int)")
    put(opened(postgres_url), new("a"))
    put(opened(f"{postgres_url}?schema=public&connect_timeout=9"), new("b"))
    assert sql(postgres_url, "SELECT id FROM waystate.runs UNION ALL SELECT id FROM public.runs") == [("a",), ("b",)]
    with refused("NOT_A_STORE"):
        put(opened(f"{postgres_url}?schema=theirs"), new("c"))
    assert sql(postgres_url, "SELECT tablename FROM pg_tables WHERE schemaname = 'theirs'") == [("labels",)]


def test_an_upgraded_schema_equals_a_fresh_one(postgres_url, opened, monkeypatch):
    def described(schema):
        columns = "SELECT table_name, column_name, data_type FROM information_schema.columns WHERE table_schema"
        indexes = f"SELECT replace(indexdef, '{schema}.', '') FROM pg_indexes WHERE schemaname"
        found = [sorted(sql(postgres_url, f"{query} = '{schema}'")) for query in (columns, indexes)]
        return [*found, sql(postgres_url, f"SELECT max(version) FROM {schema}.waystate_layout")]

    put(opened(f"{postgres_url}?schema=older"), new("a"))
    upgrade = "ALTER TABLE @runs ADD note WORD; CREATE INDEX runs_note ON @runs (note)"
    monkeypatch.setattr(layout, "UPGRADES", [*layout.UPGRADES, upgrade])
    opened(f"{postgres_url}?schema=older")
    put(opened(f"{postgres_url}?schema=fresh"), new("a"))
    assert described("older") == described("fresh")
    assert ("runs", "note", "text") in described("older")[0]


def test_a_user_needs_no_more_than_a_schema_and_a_reader_no_more_than_select(postgres_url, opened):
    owner, reader = (f"u{uuid.uuid4().hex}" for _ in range(2))
    for name in (owner, reader):
        sql(postgres_url, f"CREATE ROLE {name} LOGIN PASSWORD '{PASSWORD}'")
    sql(postgres_url, f"CREATE SCHEMA waystate AUTHORIZATION {owner}")
    put(opened(postgres_url.replace(f"//{USER}:", f"//{owner}:")), new("a"))
    sql(postgres_url, f"GRANT pg_read_all_data TO {reader}")
    for url in (
        postgres_url.replace(f"//{USER}:", f"//{reader}:"),
        f"{postgres_url}?options=-c%20default_transaction_read_only%3Don",
    ):
        store = opened(url)
        assert seqs(store, "a") == [1]
        with refused("STORE_READ_ONLY"):
            put(store, following("a", 1))


@pytest.mark.parametrize("lands", [True, False])
def test_a_commit_that_is_cut_off_is_written_exactly_once(proxy, opened, lands):
    store = opened(proxy.url)
    put(store, new("first"))
    for words, appends, lease, head in (
        (b"COMMIT\0", [new("a", READY)], Lease("a", None, "me", 60), (1, "me")),
        (b"INSERT", [following("a", 1, 2)], Lease("a", "me", "me"), (3, "me")),
        (b"COMMIT\0", [following("a", 3)], Lease("a", "me", None), (4, None)),
        (b"COMMIT\0", [], Lease("a", None, "me", 60), (4, "me")),
        (b"COMMIT\0", [following("a", 4, 0, snapshot="s")], Lease("a", "me", None), (4, None)),
    ):
        proxy.cut(words, lands)
        put(store, *appends, lease=lease)
        assert (proxy.plan, store.heads("a")) == (None, {"a": head})
    proxy.cut(b"COMMIT\0", lands)
    assert store.claim("me", 60, 0, {"blog": 1}, 1) == ["a"]
    assert proxy.cuts == 6


@pytest.mark.parametrize("lands", [True, False])
def test_an_append_or_a_read_that_is_cut_off_behind_a_pooler_is_done_again(pgbouncer, opened, lands):
    with proxied(pgbouncer, urlsplit(pgbouncer).port) as proxy:
        store = opened(proxy.url)
        put(store, new("a"))
        proxy.cut(b"INSERT", lands)
        put(store, following("a", 1))
        proxy.cut(b"SELECT", lands)
        assert (seqs(store, "a"), proxy.cuts) == ([1, 2], 2)


def test_a_cut_off_commit_that_lost_a_race_is_still_a_conflict(proxy, opened):
    store = opened(proxy.url)
    put(store, new("a"), following("a", 1, data='"theirs"'))
    proxy.cut(b"INSERT", False)
    with pytest.raises(Conflict):
        put(store, following("a", 1, data='"mine"'))
    assert proxy.cuts == 1


@pytest.mark.parametrize(("count", "root"), [(1, "a"), (2, "a"), (3, "parent")])
def test_a_plain_append_is_one_round_trip(proxy, opened, count, root):
    store = opened(proxy.url)
    put(store, new("parent"), new("a", root=root), lease=Lease(root, None, "me", 60))
    put(store, following("a", 1, count), lease=Lease(root, "me", "me"))
    with pytest.raises(Conflict):
        put(store, following("a", 1, count), lease=Lease(root, "me", "me"))
    proxy.cut(b"", False, skip=1)
    put(store, following("a", 1 + count, count), lease=Lease(root, "me", "me"))
    assert (proxy.cuts, proxy.skip) == (0, 0)


def test_a_store_waits_for_a_crashed_server_but_not_for_ever(postgres_server, postgres_url, opened, monkeypatch):
    store, told = opened(postgres_url), threading.Event()
    put(store, new("a"))
    store.watch(told.set)
    postgres_server.crash()
    with monkeypatch.context() as patch, refused("STORE_UNAVAILABLE"):
        patch.setattr(postgres, "PATIENCE", 0.05)
        store.rows(Query())
    with ThreadPoolExecutor() as threads:
        waiting = threads.submit(put, store, following("a", 1))
        postgres_server.start()
        waiting.result()
    assert seqs(store, "a") == [1, 2]
    wait_until(lambda: sql(postgres_url, "SELECT 1 FROM pg_stat_activity WHERE query LIKE 'LISTEN%'"))


def test_a_store_behind_a_pooler_goes_on_after_the_server_crashes(postgres_server, pgbouncer, opened):
    store = opened(pgbouncer)
    put(store, new("a"))
    postgres_server.crash()
    with ThreadPoolExecutor() as threads:
        waiting = threads.submit(put, store, following("a", 1))
        postgres_server.start()
        waiting.result()
    assert seqs(store, "a") == [1, 2]


def test_listeners_hear_of_runs_that_are_free_to_take_and_of_no_others(postgres_url, opened):
    store = opened(postgres_url)
    with psycopg.connect(postgres_url, autocommit=True) as connection:

        def heard():
            connection.execute("NOTIFY waystate, 'end'")
            payloads = []
            while "end" not in payloads:
                payloads += [notice.payload for notice in connection.notifies(stop_after=1)]
            return len(payloads) - 1

        connection.execute("LISTEN waystate")
        put(store, new("waits"))
        put(store, new("held", READY), lease=Lease("held", None, "me", 60))
        assert heard() == 0
        put(store, new("ready", READY))
        put(store, lease=Lease("held", "me", None))
        assert heard() == 2


PAUSED = """
import os, signal, sys
from tests.journal.records import *
from waystate.journal.opening import open_store
from waystate.journal.store import *

class Pausing(list):
    def __iter__(self, once=[]):
        if not once:
            once.append(True)
            os.kill(os.getpid(), signal.SIGSTOP)
        return super().__iter__()

try:
    put(open_store(sys.argv[1]), following("a", 1, keys=Pausing(["k"])), lease=Lease("a", "old", "old"))
except LeaseLost:
    print("lost")
"""


@pytest.mark.skipif(not hasattr(signal, "SIGSTOP"), reason="this system cannot pause a process")
def test_a_process_paused_inside_a_commit_loses_its_run_and_writes_nothing(postgres_url, opened):
    store = opened(postgres_url)
    put(store, new("a", READY), lease=Lease("a", None, "old", -1))
    with subprocess.Popen([sys.executable, "-c", PAUSED, postgres_url], stdout=subprocess.PIPE, text=True) as child:
        try:
            assert os.WIFSTOPPED(os.waitpid(child.pid, os.WUNTRACED)[1])
            assert store.claim("new", 60, 0, {"blog": 1}, 1, {"old": 1e300}) == []
            wait_until(lambda: store.claim("new", 60, 0, {"blog": 1}, 1, {"old": 1e300}))
        finally:
            child.send_signal(signal.SIGCONT)
        assert child.stdout.read() == "lost\n"
    assert store.heads("a") == {"a": (1, "new")}
