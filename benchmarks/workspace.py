"""What one change costs in a large workspace, against a small one."""

import time
from collections.abc import Iterator
from functools import partial
from itertools import count
from pathlib import Path

from benchmarks.figures import Figure
from benchmarks.floor import ratio, scratch
from waystate import Change, Runtime, Step, Workspace

_EDITS = count()


def filled(store: str, items: int) -> Runtime:
    """A stylesheet, and pages of 1 KB that all depend on it."""
    root = Path(store).parent / "www"
    site = Workspace("site", root=root)

    @site.owner("*")
    def page(step: Step, change: Change) -> str | None:
        return change.message

    rt = Runtime(store, [site])
    rt.submit(rt.start(site, id="site").id, "add", {"item": "style.css"})
    for index in range(1, items):
        (root / f"{index}.html").write_text(f"{index:08}" * 128)
        rt.submit("site", "add", {"item": f"{index}.html", "depends_on": ["style.css"]})
    return rt


def edit(rt: Runtime) -> float:
    began = time.perf_counter()
    for index in range(1, 21):
        run = rt.submit("site", "tell", {"item": f"{index}.html", "message": (text := f"{next(_EDITS):08}" * 128)})
    taken = (time.perf_counter() - began) / 20
    assert [task.output for task in run.tasks] == [text]
    return taken


def measure() -> Iterator[Figure]:
    with scratch() as one, scratch() as other, filled(one, 5000) as large, filled(other, 50) as small:
        found = ratio(partial(edit, large), partial(edit, small), rounds=15)
        yield Figure("One leaf changed among 5,000 files, against 50", found.value, "×", 3, detail=found.detail)
