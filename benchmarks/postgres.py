"""A step on PostgreSQL against a bare insert and commit, what it costs the server, and steps a second by workers."""

import multiprocessing
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

from benchmarks.figures import Figure
from tests.services import Missing, PgBouncer, Postgres
from waystate import Limits, Runtime, Step, Workflow

STEPS, ROUNDS = 500, 7
RUNS, STEPS_EACH = 200, 50

counter = Workflow("counter", limits=Limits(steps=10 * STEPS))


@counter.step(to=["count", "done"])
def count(step: Step) -> str:
    step.context["n"] += 1
    return "count" if step.context["n"] < step.context["until"] else "done"


counter.state("done", terminal=True)

desk = Workflow("desk")
desk.state("here", to={"move": "there"})
desk.state("there", to={"move": "here"})


def measure() -> Iterator[Figure]:
    try:
        with Postgres() as server, server.database() as url:
            yield step_cost("PostgreSQL: a counter step", url, prepare=True, at_most=2)
            if Path("/proc/self/schedstat").exists():
                yield from server_costs(url)
            for workers in (1, 2, 4):
                yield throughput(f"{url}?schema=workers_{workers}", workers)
            with PgBouncer(server) as pooler:
                yield step_cost("PostgreSQL behind PgBouncer: a counter step", pooler.url(url), prepare=False)
    except Missing as error:
        print(f"Not measured: {error}", file=sys.stderr)


def step_cost(name: str, url: str, prepare: bool, at_most: float | None = None) -> Figure:
    import psycopg

    floors, steps = [], []
    with psycopg.connect(url, autocommit=True) as connection, Runtime(url, [counter]) as rt:
        cursor = connection.execute("CREATE TABLE IF NOT EXISTS floor (n bigserial PRIMARY KEY, data text)")
        rt.start(counter, {"n": 0, "until": 10})
        for _ in range(ROUNDS):
            began = time.perf_counter()
            for n in range(STEPS):
                cursor.execute("INSERT INTO floor (data) VALUES (%s)", (f'{{"n":{n}}}',), prepare=prepare)
            between = time.perf_counter()
            run = rt.start(counter, {"n": 0, "until": STEPS})
            steps.append((time.perf_counter() - between) / STEPS)
            floors.append((between - began) / STEPS)
            assert (run.status, run.context["n"]) == ("completed", STEPS)
    ratio = statistics.median(step / floor for step, floor in zip(steps, floors, strict=True))
    detail = f"{statistics.median(steps) * 1e6:.0f} µs against {statistics.median(floors) * 1e6:.0f} µs"
    return Figure(name, ratio, "× floor", at_most=at_most, detail=detail)


def server_costs(url: str) -> Iterator[Figure]:
    """The processor time and the disk that the server spends, which is what its size must allow for."""
    import psycopg

    def used() -> tuple[dict[int, int], int]:
        nanoseconds = {}
        for (pid,) in connection.execute("SELECT pid FROM pg_stat_activity WHERE pid <> pg_backend_pid()"):
            with suppress(OSError):
                nanoseconds[pid] = int(Path(f"/proc/{pid}/schedstat").read_text().split()[0])
        return nanoseconds, connection.execute("SELECT pg_database_size(current_database())").fetchall()[0][0]

    def cost(work: Callable[[], object]) -> tuple[float, float]:
        work()
        before, size = used()
        for _ in range(4):
            work()
        after, grown = used()
        return sum(after[pid] - before.get(pid, 0) for pid in after) / 4e3 / STEPS, (grown - size) / 4 / STEPS

    def queued() -> None:
        for _ in range(STEPS):
            rt.start(counter, {"n": 0, "until": 1}, wait=False)
        rt.work(until_idle=True)

    with (
        psycopg.connect(url, autocommit=True) as connection,
        psycopg.connect(url, autocommit=True) as bare,
        Runtime(url, [counter, desk]) as rt,
    ):
        id = rt.start(desk).id
        floor, _ = cost(lambda: [bare.execute("INSERT INTO floor (data) VALUES (%s)", ("{}",)) for _ in range(STEPS)])
        for name, work in (
            ("a counter step", lambda: rt.start(counter, {"n": 0, "until": STEPS})),
            ("a submit", lambda: [rt.submit(id, "move") for _ in range(STEPS)]),
            ("a one-step run, queued and worked", queued),
        ):
            micros, size = cost(work)
            detail = f"{micros:.0f} µs against {floor:.0f} µs; {size:.0f} bytes"
            yield Figure(f"PostgreSQL's processor time: {name}", micros / floor, "× floor", detail=detail)


def throughput(url: str, workers: int) -> Figure:
    spawning = multiprocessing.get_context("spawn")
    line = spawning.Barrier(workers + 1, timeout=300)
    processes = [spawning.Process(target=work, args=(url, line)) for _ in range(workers)]
    with Runtime(url, [counter]) as rt:
        for _ in range(RUNS):
            rt.start(counter, {"n": 0, "until": STEPS_EACH}, wait=False)
        for process in processes:
            process.start()
        line.wait()
        began = time.perf_counter()
        line.wait()
        seconds = time.perf_counter() - began
        for process in processes:
            process.join()
        assert len(rt.list(status="completed", limit=RUNS)) == RUNS
    detail = f"{RUNS} runs of {STEPS_EACH} steps; workers and server share {multiprocessing.cpu_count()} cores"
    name = f"PostgreSQL: {workers} worker{'s' * (workers > 1)}"
    return Figure(name, RUNS * STEPS_EACH / seconds, "steps/s", detail=detail)


def work(url: str, line: "multiprocessing.synchronize.Barrier") -> None:
    with Runtime(url, [counter]) as rt:
        line.wait()
        rt.work(until_idle=True)
        line.wait()
