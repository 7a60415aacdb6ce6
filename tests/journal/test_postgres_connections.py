"""Sharing connections: a busy pool, a server's limit, and timeouts."""

import gc
import logging
import subprocess
import sys
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import psycopg
import pytest

from tests import services
from tests.conftest import needed
from tests.journal.records import READY, following, new, put, refused, seqs, together
from tests.journal.sessions import blocked, holding, sessions, sql
from tests.services import PASSWORD, USER, wait_until
from waystate import Runtime, Workflow
from waystate.journal.opening import open_store
from waystate.journal.postgres import connection, pool
from waystate.journal.postgres import store as postgres
from waystate.journal.store import Lease, Query

NO_ENTRIES = "LOCK waystate.entries"


@pytest.fixture
def limited(postgres_url):
    """Gives the URL of the database for a new user who may have that many connections."""

    def url(limit):
        user = f"u{uuid.uuid4().hex}"
        sql(postgres_url, f"CREATE ROLE {user} LOGIN PASSWORD '{PASSWORD}' CONNECTION LIMIT {limit}")
        sql(postgres_url, f"CREATE SCHEMA waystate AUTHORIZATION {user}")
        return postgres_url.replace(f"//{USER}:", f"//{user}:")

    return url


@pytest.fixture(params=["direct", "pooled"])
def either_url(request, postgres_url):
    return postgres_url if request.param == "direct" else request.getfixturevalue("pgbouncer")


def refusals(server):
    log = server.log.read_text()
    return log.count("too many connections") + log.count("too many clients")


def write_and_renew(store, threads=20):
    def work(i):
        put(store, new(f"r{i}", READY), lease=Lease(f"r{i}", None, "me", 600))
        for seq in range(1, 6):
            put(store, following(f"r{i}", seq))
            store.renew("me", 600, [f"r{i}"])
        return seqs(store, f"r{i}")

    assert together(threads, work) == [[1, 2, 3, 4, 5, 6]] * threads


@pytest.mark.parametrize(("limit", "busy"), [(-1, pool.CONNECTIONS), (3, 2), (2, 1)])
def test_a_lease_is_renewed_while_every_other_connection_is_busy(postgres_url, limited, opened, limit, busy):
    store = opened(limited(limit))
    put(store, new("a", READY), lease=Lease("a", None, "me", -1))
    with ThreadPoolExecutor(12) as threads:
        with holding(postgres_url, NO_ENTRIES):
            reads = [threads.submit(seqs, store, "a") for _ in range(12)]
            wait_until(lambda: blocked(postgres_url) == busy and sessions(postgres_url) == busy + 1)
            store.renew("me", 600, ["a"])
            assert not any(read.done() for read in reads)
        assert [read.result() for read in reads] == [[1]] * 12
    assert not store.row("a").expired


def test_a_run_that_is_locked_does_not_keep_the_others_from_being_renewed(postgres_url, opened):
    store = opened(postgres_url)
    for id in "abc":
        put(store, new(id, READY), lease=Lease(id, None, "me", -1))
    with ThreadPoolExecutor(1) as thread:
        with holding(postgres_url, "SELECT 1 FROM waystate.runs WHERE id = 'b' FOR UPDATE"):
            renewal = thread.submit(store.renew, "me", 600, list("abc"))
            wait_until(lambda: blocked(postgres_url))
            assert [store.row(id).expired for id in "abc"] == [False, True, False]
        renewal.result()
    assert not store.row("b").expired


def test_a_renewal_outlasts_a_rival_write_where_transactions_are_serializable(postgres_url, opened):
    store = opened(f"{postgres_url}?options=-c%20default_transaction_isolation%3Dserializable")
    put(store, new("a", READY), lease=Lease("a", None, "me", -1))
    with ThreadPoolExecutor(1) as thread:
        with holding(postgres_url, "UPDATE waystate.runs SET queued = 0"):
            renewal = thread.submit(store.renew, "me", 600, ["a"])
            wait_until(lambda: blocked(postgres_url))
        renewal.result()
    assert not store.row("a").expired


@pytest.mark.parametrize("limit", [1, 2, 4])
def test_at_a_users_limit_calls_queue_for_the_connections_that_there_are(limited, opened, caplog, limit):
    store = opened(limited(limit))
    store.watch(lambda: None)
    write_and_renew(store)
    assert [record for record in caplog.records if record.levelno >= logging.WARNING] == []


def test_at_the_servers_limit_calls_queue_for_the_connections_that_there_are(opened):
    with needed(), services.Postgres(max_connections=5) as server, ExitStack() as others:
        store = opened(server.url())
        with pytest.raises(psycopg.OperationalError, match="too many clients"):
            while True:
                others.enter_context(psycopg.connect(server.url()))
        before = refusals(server)
        write_and_renew(store)
        assert refusals(server) > before


def test_a_call_waits_its_turn_for_longer_than_it_would_wait_for_a_lost_server(
    postgres_server, postgres_url, limited, opened, monkeypatch
):
    store = opened(limited(1))
    put(store, new("a"))
    monkeypatch.setattr(postgres, "PATIENCE", 0.05)
    before = refusals(postgres_server)
    with ThreadPoolExecutor(2) as threads:
        with holding(postgres_url, NO_ENTRIES):
            reads = [threads.submit(seqs, store, "a") for _ in range(2)]
            wait_until(lambda: refusals(postgres_server) >= before + 2)
        assert [read.result() for read in reads] == [[1], [1]]


def test_a_store_that_has_no_connection_yet_waits_for_one_but_not_for_ever(
    postgres_server, limited, opened, monkeypatch
):
    url = limited(1)
    with ThreadPoolExecutor(1) as thread:
        with psycopg.connect(url):
            with monkeypatch.context() as patch, refused("STORE_UNAVAILABLE") as caught:
                patch.setattr(postgres, "PATIENCE", 0.05)
                open_store(url)
            before = refusals(postgres_server)
            opening = thread.submit(opened, url)
            wait_until(lambda: refusals(postgres_server) > before)
        assert not opening.result().exists()
    assert "CONNECTION LIMIT" in caught.value.message


@pytest.mark.parametrize("limit", [1, 2])
def test_a_worker_at_the_limit_finds_new_work_even_after_a_restart(postgres_server, postgres_url, limited, limit):
    errand = Workflow("errand")
    errand.step(to="done", name="run")(lambda step: None)
    errand.state("done", terminal=True)
    with Runtime(limited(limit), [errand]) as worker, Runtime(postgres_url, [errand]) as rt:
        worker.start(errand)
        threading.Thread(target=worker.work, daemon=True).start()
        for count in (11, 21):
            for _ in range(10):
                rt.start(errand, wait=False)
            wait_until(lambda count=count: len(rt.list(status="completed")) == count)
            if count == 11:
                postgres_server.restart()


@pytest.mark.parametrize(
    "call",
    [
        lambda store: store.row("a"),
        lambda store: put(store, following("a", 1)),
        lambda store: put(store, new("b")),
        lambda store: store.renew("me", 60, ["a"]),
    ],
    ids=["read", "append", "transaction", "renewal"],
)
class TestACallThatWaitsForALock:
    def test_ends_at_the_lock_timeout(self, postgres_url, either_url, opened, monkeypatch, call):
        monkeypatch.setattr(connection, "LOCK_TIMEOUT", "100ms")
        store = opened(either_url)
        put(store, new("a"))
        with holding(postgres_url, "LOCK waystate.runs"), refused("STORE_LOCKED"):
            call(store)
        assert (seqs(store, "a"), store.row("b")) == ([1], None)
        call(store)

    def test_names_the_statement_timeout_if_that_comes_first(self, postgres_url, either_url, opened, call):
        put(opened(postgres_url), new("a"))
        sql(postgres_url, f"ALTER DATABASE {postgres_url.rpartition('/')[2]} SET statement_timeout = '500ms'")
        store = opened(either_url)
        with holding(postgres_url, "LOCK waystate.runs"), refused("STORE_TIMEOUT") as caught:
            call(store)
        assert "raise this user's statement_timeout" in caught.value.message
        assert (seqs(store, "a"), store.row("b")) == ([1], None)


def test_the_lock_timeout_is_not_left_to_a_poolers_other_clients(pgbouncer, opened):
    store = opened(pgbouncer)
    put(store, new("a"))
    put(store, following("a", 1))
    assert seqs(store, "a") == [1, 2]
    assert sql(pgbouncer, "SHOW lock_timeout") == [("0",)]


def test_a_connection_goes_on_after_more_kinds_of_statement_than_it_keeps_prepared(postgres_url, opened):
    store = opened(postgres_url)
    put(store, new("a"))
    for count in range(1, 250):
        assert [store.count(Query(statuses=["waiting"] * count)) for _ in range(2)] == [1, 1]
        put(store, following("a", count))
    assert seqs(store, "a") == list(range(1, 251))


def test_a_statement_that_was_cancelled_is_not_called_a_timeout(postgres_url, opened):
    store = opened(postgres_url)
    put(store, new("a"))
    with ThreadPoolExecutor(1) as thread, holding(postgres_url, NO_ENTRIES):
        read = thread.submit(seqs, store, "a")
        wait_until(lambda: blocked(postgres_url))
        sql(postgres_url, "SELECT pg_cancel_backend(pid) FROM pg_stat_activity WHERE wait_event_type = 'Lock'")
        with refused("STORE_UNAVAILABLE") as caught:
            read.result()
    assert "cancelled a statement" in caught.value.message


def test_closing_a_store_ends_the_calls_that_wait_for_its_server(postgres_server, postgres_url, opened):
    store = opened(postgres_url)
    put(store, new("a"))
    postgres_server.stop()
    with ThreadPoolExecutor(2) as threads:
        calls = [threads.submit(store.row, "a"), threads.submit(store.renew, "me", 60, ["a"])]
        wait_until(lambda: all(call.running() for call in calls))
        store.close()
        assert [call.exception().code for call in calls] == ["STORE_CLOSED"] * 2


@pytest.mark.filterwarnings("ignore::ResourceWarning", "ignore::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize("closed", [True, False], ids=["closed", "dropped"])
def test_a_store_leaves_no_thread_and_no_connection_behind(postgres_url, closed):
    before = set(threading.enumerate())
    store = open_store(postgres_url)
    write_and_renew(store)
    if closed:
        store.watch(lambda: None)
        wait_until(lambda: sessions(postgres_url, "query LIKE 'LISTEN%'"))
        store.close()
    else:
        del store

    def gone():
        gc.collect()
        return set(threading.enumerate()) <= before and not sessions(postgres_url)

    wait_until(gone)


def test_a_program_that_never_closes_its_store_ends_quietly(postgres_url):
    code = (
        "import sys; from tests.journal.records import *; from waystate.journal.opening import open_store\n"
        "from waystate.journal.store import Lease\n"
        "store = open_store(sys.argv[1]); put(store, new('a'), lease=Lease('a', None, 'me', 60))"
    )
    ended = subprocess.run([sys.executable, "-c", code, postgres_url], capture_output=True, text=True)
    assert (ended.returncode, ended.stderr) == (0, "")
