"""An operator's retry, resolve, cancel, fork and resume, each with a confirmation page. All call the `Runtime`."""

from collections.abc import Callable
from dataclasses import asdict, replace
from typing import NamedTuple

from starlette.responses import Response

from waystate import Run
from waystate.console.asks import key_for
from waystate.console.background import carry_out
from waystate.console.decisions import OTHER_SESSION
from waystate.console.display import anchor, link
from waystate.console.forms.flat import FlatForm, has_flat_names
from waystate.console.forms.form import Form, misfit
from waystate.console.resolving import Resolution, resolution
from waystate.console.visit import Visit, redirect
from waystate.definition.policy import Limits
from waystate.journal.hazards import cancel_warning, plan_fork, retry_warning
from waystate.journal.replay import unseal
from waystate.values.errors import Refused, StoreError, WaystateError
from waystate.values.strict import Json
from waystate.views.detail import Detail
from waystate.views.facts import met_its_limits

_VERBS = ("retry", "resolve", "cancel", "fork", "resume")
_BY_OPERATORS = ("retried", "reopened", "cancelled")


class Operation(NamedTuple):
    """An operator's command on a run. `form` has the limits of a retry, and shows errors that belong to no field."""

    detail: Detail
    verb: str
    key: str
    form: Form
    resolution: Resolution | None

    @property
    def forms(self) -> list[Form]:
        """All the forms on its confirmation page."""
        return [self.form, *(self.resolution.forms if self.resolution else ())]


def _prepared(visit: Visit) -> Operation:
    """The operation that the URL names. Raises if this person may not perform it."""
    verb, task = visit.query.get("verb", ""), visit.query.get("task", "")
    if verb not in _VERBS:
        raise Refused("UNKNOWN_PAGE", f"There is no operation {verb!r:.40}. There are: {', '.join(_VERBS)}.")
    detail = visit.run(visit.number("version") if verb == "fork" else None)
    if (hindrance := visit.hindrance(detail.run)) is not None:
        raise Refused("FORBIDDEN", hindrance)
    key, limits = anchor(key_for(detail.run), verb, task), {}
    if verb == "retry" and met_its_limits(detail.run):
        for name, limit in asdict(detail.run.limits).items():
            limits[name] = {"type": ["number" if name == "cost" else "integer", "null"], "default": limit}
    is_flat = has_flat_names(visit.form)
    form = (FlatForm if is_flat else Form)(f"{key}.limits", {"properties": limits})
    return Operation(
        detail, verb, key, form, resolution(key, detail, task, is_flat=is_flat) if verb == "resolve" else None
    )


def confirm(visit: Visit) -> Response:
    """The confirmation page, which says what the operation will do."""
    return _confirmation(visit, _prepared(visit), 200)


def _confirmation(visit: Visit, operation: Operation, status: int) -> Response:
    run, warning = operation.detail.run, None
    if operation.verb == "fork":
        warning = plan_fork(visit.store, run.id, run.version).warning
    elif operation.verb == "cancel":
        warning = cancel_warning(visit.store, run.id)
    elif operation.verb == "retry":
        warning = retry_warning(visit.store, run.id)
    return visit.render("operate", status, operation=operation, run=run, verb=operation.verb, warning=warning)


def operate(visit: Visit) -> Response:
    """Perform an operation that was confirmed."""
    operation = _prepared(visit)
    run, form = operation.detail.run, operation.form
    for each in operation.forms:
        each.take(visit.form)
    if not visit.is_own_form:
        form.error = OTHER_SESSION
        return _confirmation(visit, operation, 403)
    if "redraw" in visit.form:
        return _confirmation(visit, operation, 200)
    # Somebody else's retry may have failed anew, and an unknown outcome must not be repeated unseen.
    if operation.verb in ("retry", "resolve") and visit.number("seq") != run.seq:
        form.error = "The run has changed since you opened this page, so nothing was done. Look at it again."
        return _confirmation(visit, operation, 409)
    if (problem := misfit(operation.forms, visit.form)) is not None:
        form.error = problem
        return _confirmation(visit, operation, 422)
    call = _call(visit, operation)
    if any(each.faulty for each in operation.forms):
        return _confirmation(visit, operation, 422)
    try:
        after = carry_out(visit, run, call, lambda: _is_stored(visit, operation))
    except StoreError:
        raise
    except WaystateError as error:
        message = " ".join(getattr(error, "problems", [error.message]))
        if not (operation.resolution and operation.resolution.blame(message)):
            form.error = message
        return _confirmation(visit, operation, 409)
    return redirect(link("run", id=(after or run).id))


def _call(visit: Visit, operation: Operation) -> Callable[[], Run]:
    """Read the forms, which sets their errors, and return a function that performs the operation."""
    run, runtime, person = operation.detail.run, visit.host.runtime, visit.actor
    if (resolving := operation.resolution) is not None:
        output, context = resolving.read()
        return lambda: runtime.resolve(run.id, resolving.id, output, context=context, actor=person)
    limits = operation.form.read()
    calls: dict[str, Callable[[], Run]] = {
        "retry": lambda: runtime.retry(run.id, _limits(run, limits), actor=person),
        "cancel": lambda: runtime.cancel(run.id, actor=person),
        "fork": lambda: runtime.fork(run.id, run.version, actor=person),
        "resume": lambda: runtime.resume(run.id),
    }
    return calls[operation.verb]


def _is_stored(visit: Visit, operation: Operation) -> bool:
    run = operation.detail.run
    if operation.verb == "resume":  # The work that it continues may be a child's, which adds no entry here.
        root = visit.store.row(operation.detail.root)
        return root is None or root.holder is not None
    entries = visit.store.entries(run.id, run.seq, 20, _BY_OPERATORS) if operation.verb != "fork" else []
    return any(unseal(run.id, each).actor == visit.person for each in entries)


def _limits(run: Run, given: Json) -> Limits | None:
    return replace(run.limits, **given) if given else None
