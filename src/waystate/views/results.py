"""What a tool itself returned. An adapter may store that in an envelope, which is then the task's `output`."""

from collections.abc import Iterable

from waystate.journal.replay import unseal
from waystate.journal.store import Store
from waystate.machine.run import Run, Task
from waystate.values.strict import Json
from waystate.views.facts import stored_values

_BATCH = 200


def result_in(returned: Json) -> Json:
    """A call's result, from the data of the entry that ends it."""
    return returned.get("result", returned.get("output"))


def results_of(store: Store, run: Run, tasks: Iterable[Task]) -> dict[str, Json]:
    """The output of each task by its id. For a tool, that is the tool's own result without an adapter's envelope."""
    results, tools = {}, set()
    for task in tasks:
        results[task.id] = stored_values(task)[1]
        if (task.kind, task.status) == ("tool", "completed"):
            tools.add(task.id)
    before = run.seq + 1
    while tools and (page := store.entries(run.id, 0, _BATCH, ("returned",), before)):
        for sealed in reversed(page):
            if tools and (data := unseal(run.id, sealed).data)["task"] in tools:
                tools.remove(data["task"])
                results[data["task"]] = result_in(data)
        before = page[0].seq
    return results
