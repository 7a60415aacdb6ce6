"""A URL with two hosts, before a real primary and its streaming standby."""

import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests import services
from tests.conftest import needed
from tests.journal.records import READY, following, new, put, refused, seqs, together
from tests.journal.sessions import sessions
from tests.services import PASSWORD, USER, wait_until
from waystate import Runtime, Workflow
from waystate.journal.opening import open_store
from waystate.journal.postgres import store as postgres
from waystate.journal.store import Lease


@pytest.fixture
def primary():
    with needed(), services.Postgres() as server:
        server.execute("ALTER SYSTEM SET log_connections = on")  # For the standby, which copies it.
        yield server


@pytest.fixture
def standby(primary):
    with services.Standby(primary) as server:
        yield server


def url_of(*ports):
    return f"postgresql://{USER}:{PASSWORD}@{','.join(f'127.0.0.1:{port}' for port in ports)}/postgres"


def wait_until_turned_down(standby):
    """Returns when a store has looked at the standby twice more, and so has not settled on it."""

    def looks():
        return standby.log.read_text().count("application_name=waystate")

    before = looks()
    wait_until(lambda: looks() >= before + 2)


def test_the_primary_is_used_wherever_it_stands_unless_the_url_asks_for_a_standby(primary, standby, opened):
    put(opened(url_of(standby.port, primary.port)), new("a"))
    put(opened(url_of(primary.port, standby.port)), following("a", 1))
    standby.catch_up()
    for url in (url_of(primary.port, standby.port) + "?target_session_attrs=standby", url_of(standby.port)):
        reader = opened(url)
        assert seqs(reader, "a") == [1, 2]
        with refused("STORE_READ_ONLY"):
            put(reader, new("b"))
    reader = opened(url_of(standby.port, primary.port) + "?options=-c%20default_transaction_read_only%3Don")
    assert seqs(reader, "a") == [1, 2]


def test_calls_and_openings_wait_for_a_primary_that_restarts_but_not_for_ever(primary, standby, opened, monkeypatch):
    url = url_of(primary.port, standby.port)
    store = opened(url)
    put(store, new("a"))
    primary.stop()
    with monkeypatch.context() as patch:
        patch.setattr(postgres, "PATIENCE", 1)
        for call in (lambda: open_store(url), lambda: store.row("a")):
            with refused("STORE_UNAVAILABLE") as caught:
                call()
            assert "promote a standby" in caught.value.message
            assert PASSWORD not in caught.value.message
    with ThreadPoolExecutor() as threads:
        opening = threads.submit(opened, url)
        wait_until_turned_down(standby)
        writing = threads.submit(put, store, following("a", 1))
        primary.start()
        writing.result()
        put(opening.result(), following("a", 2))
    assert seqs(store, "a") == [1, 2, 3]


def test_commits_renewals_and_the_listener_move_to_a_promoted_standby(primary, standby, opened):
    store = opened(url_of(primary.port, standby.port))
    put(store, new("a", READY), lease=Lease("a", None, "me", -1))
    store.renew("me", -1, ["a"])
    store.watch(lambda: None)
    assert together(12, lambda i: seqs(store, "a")) == [[1]] * 12
    standby.catch_up()
    primary.crash()
    with ThreadPoolExecutor() as threads:
        calls = [threads.submit(put, store, following("a", 1)), threads.submit(store.renew, "me", 600, ["a"])]
        wait_until_turned_down(standby)
        standby.promote()
        assert [call.exception() for call in calls] == [None, None]
    assert (seqs(store, "a"), store.row("a").expired) == ([1, 2], False)
    wait_until(lambda: sessions(standby.url(), "query LIKE 'LISTEN%'"))


def test_a_url_that_asks_for_read_write_leaves_a_primary_that_is_made_read_only(primary, standby, opened):
    store = opened(url_of(primary.port, standby.port) + "?target_session_attrs=read-write")
    put(store, new("a"))
    standby.catch_up()
    primary.execute("ALTER SYSTEM SET default_transaction_read_only = on")
    primary.execute("SELECT pg_reload_conf()")
    wait_until(lambda: primary.execute("SHOW transaction_read_only") == [("on",)])
    standby.promote()
    put(store, following("a", 1))
    assert seqs(opened(standby.url()), "a") == [1, 2]


def test_a_step_that_runs_through_a_failover_is_done_once(primary, standby):
    pay, paid, began, go = Workflow("pay"), [], threading.Event(), threading.Event()

    @pay.step(to="done", repeatable=False)
    def wire(step):
        paid.append(step.run_id)
        began.set()
        go.wait(60)

    pay.state("done", terminal=True)
    with Runtime(url_of(primary.port, standby.port), [pay]) as rt, ThreadPoolExecutor() as threads:
        running = threads.submit(rt.start, pay, id="a")
        assert began.wait(60)
        standby.catch_up()
        primary.crash()
        go.set()
        wait_until_turned_down(standby)
        standby.promote()
        assert (running.result().status, paid) == ("completed", ["a"])
        assert rt.verify("a")


def test_a_host_that_does_not_answer_is_waited_for_only_once(postgres_server, postgres_url, opened):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = postgres_url.replace("@", f"@127.0.0.1:{silent.getsockname()[1]},")
        store = opened(f"{url}?connect_timeout=2")
        put(store, new("a"))
        store.renew("me", 60, ["a"])
        assert sessions(postgres_url) == 2
        silent.setblocking(False)
        silent.accept()[0].close()
        with pytest.raises(BlockingIOError):
            silent.accept()
