"""The page that shows any value of a run in full, with pagination."""

from starlette.responses import Response

from waystate import Run
from waystate.console.folding import Fold
from waystate.console.visit import Visit
from waystate.journal.replay import unseal
from waystate.values.errors import Refused
from waystate.values.strict import Json, dumps, loads, spell
from waystate.views.facts import facts, stored_context, stored_memory, stored_values
from waystate.views.results import results_of

_PAGE = 50
_TEXT_PAGE = 50_000


def value(visit: Visit) -> Response:
    """One page of a part of an input, a context, a memory, a task or an entry."""
    run, source = visit.run_then().run, visit.query.get("of", "context")
    start = visit.number("start") or 0
    try:
        found, path = _source(visit, run, source), loads(visit.query.get("path", "[]"))
        for key in path:
            found = found[key]
        name = spell((source, *path))
    except (LookupError, TypeError, ValueError, RecursionError):
        raise Refused("UNKNOWN_VALUE", f"Run {run.id} has no such value. It may have changed.") from None
    shown: str
    if isinstance(found, dict | list) and found:
        size, noun = _PAGE, "field" if isinstance(found, dict) else "item"
        shown = Fold(lambda part: visit.here(path=part, start=None), 1000).parts(found, path, start, size)
    else:
        found, size, noun = found if isinstance(found, str) else dumps(found), _TEXT_PAGE, "character"
        shown = found[start : start + size]
    return visit.render("value", run=run, name=name, shown=shown, start=start, size=size, total=len(found), noun=noun)


def _source(visit: Visit, run: Run, source: str) -> Json:
    match source:
        case "entry":
            return unseal(run.id, visit.store.entries(run.id, (visit.number("seq") or 1) - 1, 1)[0]).data
        case "task":
            task = {each.id: each for each in run.tasks}[visit.query["task"]]
            return {"inputs": stored_values(task)[0], "output": results_of(visit.store, run, [task])[task.id]}
    return {"context": stored_context(run), "memory": stored_memory(run), "input": facts(run).input}[source]
