"""What people do to runs: decisions, and the operator's verbs. All of it goes through the `Runtime`."""

from collections.abc import Callable
from concurrent.futures import Future, wait
from dataclasses import asdict, replace
from threading import Thread

from starlette.responses import Response

from waystate import Run
from waystate.console.asks import asked
from waystate.console.display import link
from waystate.console.forms import Form
from waystate.console.visit import Visit, redirect
from waystate.definition.policy import Limits
from waystate.journal.hazards import cancel_warning, plan_fork, retry_warning
from waystate.journal.replay import unseal
from waystate.values.errors import Refused, StoreError, WaystateError
from waystate.values.log import log
from waystate.values.strict import Json
from waystate.views import timeline
from waystate.views.detail import Detail
from waystate.views.facts import met_its_limits
from waystate.views.questions import only_edits
from waystate.views.remedies import is_call

# How long an answer waits for the work that it set off. After that the run's page shows it live.
_PATIENCE = 1.0
_VERBS = ("retry", "resolve", "cancel", "fork", "resume")
_BY_PEOPLE = ("claimed", "transition", "retried", "reopened", "cancelled")


def _carry_out(visit: Visit, run: Run, call: Callable[[], Run]) -> Run | None:
    """The run after a call, or None if the call is in the journal and its work goes on."""
    outcome: Future[Run] = Future()

    def work() -> None:
        try:
            outcome.set_result(call())
        except BaseException as error:
            outcome.set_exception(error)

    def report(late: Future[Run]) -> None:
        if (error := late.exception()) is not None and not visit.host.is_closing:
            log().error("Run %s: %s", run.id, error)

    Thread(target=work, name="waystate console", daemon=True).start()
    while not wait([outcome], _PATIENCE).done:
        entries = visit.store.entries(run.id, run.seq, 20, _BY_PEOPLE)
        mine = (each for each in entries if each.actor and unseal(run.id, each).actor == visit.person)
        if any(mine) or (visit.query.get("verb") == "resume" and visit.store.entries(run.id, run.seq, 1)):
            outcome.add_done_callback(report)
            return None
    return outcome.result()


def ask(visit: Visit) -> Response:
    """One run's question, on a page of its own."""
    return visit.render("decide", ask=asked(visit, visit.run()), problem=None, moved=None, typed=())


def decide(visit: Visit) -> Response:
    """Take a transition, at the version that the person saw."""
    detail, name, version = visit.run(), visit.form.get("transition", ""), visit.number("version")
    run, person = detail.run, visit.person
    assert person is not None
    if (hindrance := visit.hindrance(run, None)) is not None:
        raise Refused("FORBIDDEN", hindrance)
    if version is None:
        raise Refused("INVALID_ARGUMENT", "A decision carries the version that it was made on, and this has none.")
    choice = asked(visit, detail).choice(name)
    form = choice.form if choice else Form(None)
    arguments, refusal = only_edits(run, name, form.fill(visit.form)), None
    if not form.faulty:
        try:
            after = _carry_out(visit, run, lambda: visit.runtime.submit(run.id, name, arguments, person, version))
        except Refused as error:
            refusal = error
        else:
            if visit.form.get("back") == "inbox" and after is not None:
                return redirect(link("inbox", done=run.id))
            owner = visit.form.get("owner")
            return redirect(link("owner", id=run.id, name=owner) if owner else link("run", id=run.id))
    return _again(visit, name, version, refusal)


def _again(visit: Visit, name: str, version: int, refusal: Refused | None) -> Response:
    """The question as it now stands, with what was typed and what was wrong."""
    now = asked(visit, visit.run())
    run, choice, problem, moved = now.detail.run, now.choice(name), refusal, None
    if choice is not None:
        choice.form.fill(visit.form)
        if refusal is not None and refusal.code == "INPUT_SCHEMA_VIOLATION":
            choice.form.blame(refusal.message)
            problem = None
    if run.version != version:
        moved, _ = timeline.latest(visit.store, run.id, run.seq + 1, 3, ("transition",))
        moved = [entry for entry in reversed(moved) if entry.version > version]
    typed = [] if choice else [value for key, value in visit.form.items() if key.startswith(".") and value.strip()]
    status = 409 if problem or moved is not None else 422
    return visit.render("decide", status, ask=now, problem=problem, moved=moved, typed=typed)


def _prepared(visit: Visit) -> tuple[Detail, str, Form]:
    """The run and the verb that the address names, if this person may use it, and the verb's form."""
    verb = visit.query.get("verb", "")
    if verb not in _VERBS:
        raise Refused("UNKNOWN_PAGE", f"An operator can {', '.join(_VERBS)}, and not {verb!r:.40}.")
    detail = visit.run(visit.number("version") if verb == "fork" else None)
    if (hindrance := visit.hindrance(detail.run)) is not None:
        raise Refused("FORBIDDEN", hindrance)
    fields: dict[str, Json] = {}
    in_step = any(task.id == visit.query.get("task") and is_call(task) for task in detail.run.tasks)
    if verb == "retry" and met_its_limits(detail.run):
        for name, limit in asdict(detail.run.limits).items():
            fields[name] = {"type": ["number" if name == "cost" else "integer", "null"], "default": limit}
    elif verb == "resolve" and in_step:
        fields["output"] = {"description": "What the call would have returned. Its step goes on from there."}
    elif verb == "resolve" and visit.query.get("task") != detail.step:
        fields["output"] = {"description": "What the task would have returned."}
    elif verb == "resolve" and len(own := detail.definition.states[detail.run.state].own) > 1:
        fields["output"] = {"title": "The transition that the step would have taken", "enum": list(own)}
    if verb == "resolve" and not in_step:
        about = "The keys that the lost work would have set, such as a queue without the item that it took."
        fields["context"] = {"title": "Changes to the context", "description": about, "type": "object"}
    return detail, verb, Form({"properties": fields, "required": ["output"] * ("enum" in fields.get("output", ()))})


def confirm(visit: Visit) -> Response:
    """What a verb would do, and its button."""
    detail, verb, form = _prepared(visit)
    return _confirmation(visit, detail, verb, form, 200)


def _confirmation(visit: Visit, detail: Detail, verb: str, form: Form, status: int) -> Response:
    run, warning = detail.run, None
    if verb == "fork":
        warning = plan_fork(visit.store, run.id, run.version).warning
    elif verb == "cancel":
        warning = cancel_warning(visit.store, run.id)
    elif verb == "retry":
        warning = retry_warning(visit.store, run.id)
    return visit.render("operate", status, detail=detail, run=run, verb=verb, form=form, warning=warning)


def operate(visit: Visit) -> Response:
    """Use a verb that was confirmed."""
    detail, verb, form = _prepared(visit)
    run, runtime, person = detail.run, visit.runtime, visit.person
    assert person is not None
    given, task = form.fill(visit.form), visit.query.get("task", "")
    calls: dict[str, Callable[[], Run]] = {
        "retry": lambda: runtime.retry(run.id, _limits(run, given), actor=person),
        "resolve": lambda: runtime.resolve(
            run.id, task, given.get("output"), context=given.get("context"), actor=person
        ),
        "cancel": lambda: runtime.cancel(run.id, actor=person),
        "fork": lambda: runtime.fork(run.id, run.version, actor=person),
        "resume": lambda: runtime.resume(run.id),
    }
    # Somebody else's retry may have failed anew, and an unknown outcome must not be repeated unseen.
    if verb in ("retry", "resolve") and visit.number("seq") != run.seq:
        form.error = "The run has changed since you opened this page, so nothing was done. Look at it again."
    if not form.faulty:
        try:
            return redirect(link("run", id=(_carry_out(visit, run, calls[verb]) or run).id))
        except StoreError:
            raise
        except WaystateError as error:
            form.error = " ".join(getattr(error, "problems", [error.message]))
    return _confirmation(visit, detail, verb, form, 409 if form.error else 422)


def _limits(run: Run, given: Json) -> Limits | None:
    return replace(run.limits, **given) if given else None
