"""What runs that only wait cost an idle worker and a listing."""

import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from functools import partial
from threading import Thread

from benchmarks.figures import Figure
from benchmarks.floor import ratio, scratch
from waystate import Runtime, Transition, Workflow

flow = Workflow("flow")
flow.state(
    "review", to={"approve": Transition("done", actor="human"), "lapse": Transition("done", after=timedelta(days=9))}
)
flow.state("done", terminal=True)


def measure() -> Iterator[Figure]:
    with scratch() as one, scratch() as other, Runtime(one, [flow]) as few, Runtime(other, [flow]) as many:
        for rt, runs in ((few, 1000), (many, 100_000)):
            with ThreadPoolExecutor(16) as threads:
                for _ in threads.map(lambda _, rt=rt: rt.start(flow).id, range(runs)):
                    pass
        for name, filters in (("The inbox", {"awaiting": "human"}), ("A page of runs", {"state": "review"})):
            found = ratio(*(partial(timed, partial(rt.list, limit=50, **filters)) for rt in (many, few)), rounds=21)
            yield Figure(f"{name} at 100,000 waiting runs, against 1,000", found.value, "×", 2, detail=found.detail)
        Thread(target=many.work, daemon=True).start()
        time.sleep(1)
        began, used = time.perf_counter(), time.process_time()
        time.sleep(10)
        share = (time.process_time() - used) / (time.perf_counter() - began)
        yield Figure("An idle worker beside 100,000 waiting runs", 100 * share, "% of a core", at_most=1)


def timed(call: Callable[[], list[object]]) -> float:
    began = time.perf_counter()
    assert len(call()) == 50
    return time.perf_counter() - began
