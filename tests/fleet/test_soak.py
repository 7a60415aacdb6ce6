"""Four workers and many runs, while things break. WAYSTATE_TEST_RUNS=1000 gives the full size."""

import signal
from collections import Counter, defaultdict
from contextlib import closing

import pytest

from tests.fleet.crew import LEASE, RUNS, Crew, busy, in_a_step, ledger, order, pause
from tests.services import wait_until
from waystate import Runtime
from waystate.journal.opening import open_store
from waystate.journal.store import Query

WAVES = 1 if RUNS < 100 else 5
PATIENCE = 150 + RUNS

pytestmark = [
    pytest.mark.skipif(not hasattr(signal, "SIGSTOP"), reason="this system cannot pause a process"),
    pytest.mark.timeout(2 * PATIENCE),
]


def soak(folder, url, dispatch, outage):
    """In each wave one busy worker is killed, another is paused past its lease, and then there is an outage."""
    ids = []

    def start(count):
        ids.extend(rt.start(order, wait=False).id for _ in range(count))

    def caught_busy():
        """A worker that was paused in a step."""
        for worker in workers:
            if busy(store, worker):
                pause(worker)
                if in_a_step(store, worker):
                    return worker
                worker.send_signal(signal.SIGCONT)
        if not store.count(Query(statuses=["running"], limit=1)):
            start(4)
        return None

    def still_open():
        return store.count(Query(statuses=["running", "waiting"], roots_only=True))

    with (
        Runtime(url, [order], lease=LEASE, dispatch=dispatch or None) as rt,
        closing(open_store(url)) as store,
        Crew(folder, url, dispatch) as crew,
    ):
        workers = crew.hire(4)
        for _ in range(WAVES):
            start(RUNS // WAVES // 2)
            killed = wait_until(caught_busy, "a busy worker", PATIENCE)
            killed.kill()
            workers.remove(killed)
            start(RUNS // WAVES // 2)
            paused = wait_until(caught_busy, "another busy worker", PATIENCE)
            outage()
            workers += crew.hire()
            wait_until(lambda worker=paused: not busy(store, worker), "the paused worker's leases to pass", PATIENCE)
            paused.send_signal(signal.SIGCONT)
        wait_until(lambda: not still_open(), "every run to end", PATIENCE)
        assert [worker.poll() for worker in workers] == [None] * 4
        for worker in workers:
            worker.terminate()
        assert [worker.wait(60) for worker in workers] == [0] * 4
        assert len(rt.list(workflow=order)) == len(ids) >= RUNS
        check(rt, folder)


def check(rt, folder):
    ran, interruptions = defaultdict(dict), 0
    for id, key, token in ledger(folder):
        ran[id][token] = key
    for run in rt.list():
        assert run.status == "completed", (run.id, run.error)
        assert rt.verify(run.id)
        names, tokens = zip(*run.context["results"], strict=True)
        assert sorted(names) == (["pack"] if run.parent else ["accept", "bill", "pick 1", "pick 2", "split"])
        history = rt.history(run.id)
        written = "".join(str(entry.data.get("patch")) for entry in history)
        assert [written.count(token) for token in ran[run.id]] == [token in tokens for token in ran[run.id]]
        # Work ran again only if the journal says that it was cut short, and then with the same key.
        times, cut = Counter(ran[run.id].values()), sum(entry.kind == "interrupted" for entry in history)
        assert sorted(times) == sorted(ran[run.id][token] for token in tokens)
        assert times.total() - len(tokens) <= cut
        interruptions += cut
    assert interruptions
    print(f"{len(ran)} runs, {len(ledger(folder))} executions, {interruptions} interruptions")


def test_every_result_lands_once_though_workers_die_or_pause_and_the_database_crashes(
    tmp_path, postgres_server, postgres_url
):
    def outage():
        postgres_server.crash()
        postgres_server.start()

    soak(tmp_path, postgres_url, "", outage)


def test_every_result_lands_once_though_temporals_workers_die_or_pause(tmp_path, postgres_url, dispatch):
    soak(tmp_path, postgres_url, dispatch, lambda: None)
