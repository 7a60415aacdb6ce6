"""The page on which a person decides on a run, and the handling of its form."""

import secrets
from collections.abc import Sequence
from itertools import islice

from starlette.responses import Response

from waystate import Entry
from waystate.console import inbox
from waystate.console.asks import Ask, Choice, asked, grounds
from waystate.console.background import carry_out
from waystate.console.display import link
from waystate.console.forms.exact import as_posted
from waystate.console.forms.flat import has_flat_names
from waystate.console.forms.form import misfit
from waystate.console.visit import Visit, redirect
from waystate.values.errors import Refused, WorkError
from waystate.values.strict import Json
from waystate.views.decisions import decision_with, last_by_a_person, moves_since
from waystate.views.detail import Detail
from waystate.views.facts import facts
from waystate.views.questions import only_edits, question_of, questions_below

OTHER_SESSION = "This form is from a session that has ended, so nothing was done. Check it, and send it again."
_QUESTIONS = 10


def ask(visit: Visit) -> Response:
    """The decision page. It also shows a decision whose action is running, and redirects onward once that is taken."""
    detail, done = visit.run(), inbox.done(visit)
    if done is not None and done.decided.id == detail.run.id:
        if done.outcome.stage == "taken":
            return _onward(visit, detail, done.outcome.entry)
        if done.outcome.again is not None:
            return redirect(visit.here(id=done.outcome.again, done=detail.run.id, decision=done.outcome.entry.seq))
    return _page(visit, asked(visit, detail), 200, done=done, moved=moves_unseen(visit, detail))


def moves_unseen(visit: Visit, detail: Detail) -> list[Entry]:
    """The run's moves since a live page was first loaded, by the version and seq in its `seen` parameter."""
    version, _, seq = visit.query.get("seen", "").partition("-")
    if not all(each.isascii() and each.isdigit() and len(each) < 10 for each in (version, seq)):
        return []
    return moves_since(visit.store, detail, int(version), int(seq))


def _onward(visit: Visit, detail: Detail, decision: Entry) -> Response:
    said = {"done": detail.run.id, "decision": decision.seq, **inbox.filters(visit)}
    following = inbox.next_after(visit, detail.run.id, visit.time("since"))
    return redirect(link("inbox", **said) if following is None else link("decide", id=following, **said))


def decide(visit: Visit) -> Response:
    """Take a transition, at the version that the person saw."""
    detail, version = visit.run(), visit.number("version")
    name = visit.form.get("anyway", visit.form.get("transition", ""))
    if (hindrance := visit.hindrance(detail.run, None)) is not None:
        raise Refused("FORBIDDEN", hindrance)
    if version is None:
        raise Refused("INVALID_ARGUMENT", "A decision carries the version that it was made on, and this has none.")
    now = _posted(visit, detail)
    choice = now.choice(name)
    if moved := _moves(visit, detail, version):
        return _too_late(visit, now, moved)
    if not visit.is_own_form:
        return _page(visit, now, 403, problem=OTHER_SESSION)
    if "redraw" in visit.form:
        return _page(visit, now, 200, is_unsent=False)
    if choice is None:
        return _page(visit, now, 409, problem=f"The run does not offer {name[:255]!r} now.")
    if (problem := misfit([each.form for each in now.choices], visit.form)) is not None:
        return _page(visit, now, 422, problem=problem)
    arguments = _arguments(detail, choice)
    if choice.form.faulty:
        return _page(visit, now, 422)
    if "anyway" not in visit.form and (
        others := [each for each in now.choices if each is not choice and each.form.changed]
    ):
        return _page(visit, now, 422, unsent=(choice, others))
    try:
        decision = _submit(visit, detail, name, arguments, version)
    except Refused as refusal:
        return _refused(visit, name, version, refusal)
    return _after(visit, detail, decision)


def _posted(visit: Visit, detail: Detail) -> Ask:
    now = asked(visit, detail)
    # A flat form may have no field at all, and is then known by its lack of a seq. Questions never had one.
    is_flat = has_flat_names(visit.form) or not any(name == "seq" or "." in name for name in visit.form)
    if is_flat and question_of(detail.run) is None:
        now = now.with_flat_form(visit.form.get("transition", ""))
    for choice in now.choices:
        choice.form.take(visit.form)
    return now


def _moves(visit: Visit, detail: Detail, version: int) -> list[Entry]:
    return moves_since(visit.store, detail, version, visit.number("seq") or 0)


def _arguments(detail: Detail, choice: Choice) -> Json:
    """Read the form. If some fields are unreadable the rest are still validated, so that all errors show at once."""
    arguments = only_edits(detail.run, choice.edge.name, choice.form.read())
    if choice.form.faulty:
        try:
            choice.edge.input.receive(arguments)
        except WorkError as error:
            choice.form.blame(error.message)
    return arguments


def _submit(visit: Visit, detail: Detail, name: str, arguments: Json, version: int) -> Entry:
    """Submit a decision and return its entry. A random idempotency key identifies that entry in the journal."""
    run, key = detail.run, f"console {secrets.token_hex(8)}"

    def stored() -> Entry | None:
        return decision_with(visit.store, run.id, run.seq, key)

    carry_out(visit, run, lambda: visit.host.runtime.submit(run.id, name, arguments, visit.actor, version, key), stored)
    decision = stored()
    assert decision is not None
    return decision


def _after(visit: Visit, detail: Detail, decision: Entry) -> Response:
    id, back = detail.run.id, visit.form.get("back")
    said = {"id": id, "done": id, "decision": decision.seq}
    if back == "owner":
        return redirect(link("owner", **said, name=visit.form.get("owner")))
    if back == "run":
        return redirect(link("run", **said))
    return redirect(link("decide", **said, since=facts(detail.run).entered, **inbox.filters(visit)))


def _refused(visit: Visit, name: str, version: int, refusal: Refused) -> Response:
    detail = visit.run()
    now = _posted(visit, detail)
    if moved := [entry for entry in _moves(visit, detail, version) if entry.kind != "failed"]:
        return _too_late(visit, now, moved)
    if (choice := now.choice(name)) is not None and refusal.code == "INPUT_SCHEMA_VIOLATION":
        choice.form.blame(refusal.message)
        return _page(visit, now, 422)
    return _page(visit, now, 409, problem=refusal.message, code=refusal.code)


def _too_late(visit: Visit, now: Ask, moved: list[Entry]) -> Response:
    for choice in now.choices:
        choice.form.renew()
    return _page(visit, now, 409, moved=moved)


def _page(
    visit: Visit,
    now: Ask,
    status: int,
    *,
    done: inbox.Done | None = None,
    moved: Sequence[Entry] = (),
    problem: str | None = None,
    code: str | None = None,
    unsent: tuple[Choice, list[Choice]] | None = None,
    is_unsent: bool = True,
) -> Response:
    """Render the decision page.

    `unsent` has the choice that was pressed, and other choices whose fields were edited.
    """
    run = now.detail.run
    held = {as_posted(each.typed) for choice in now.choices for each in choice.form.entries()}
    return visit.render(
        "decide",
        status,
        ask=now,
        grounds=grounds(visit, now.detail) if now.first else None,
        questions=[] if now.first else [each.run for each in islice(questions_below(visit.reader, run), _QUESTIONS)],
        last=None if now.first or moved else last_by_a_person(visit.store, now.detail),
        filters=inbox.filters(visit),
        done=done,
        moved=moved,
        problem=problem,
        code=code,
        unsent=unsent,
        is_unsent=is_unsent and bool(visit.form),
        typed=[text for text in visit.typed if as_posted(text) not in held],
    )
