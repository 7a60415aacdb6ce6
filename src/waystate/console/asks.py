"""The transitions that a run offers to the signed-in person, each as a form."""

import time
from contextlib import suppress
from typing import NamedTuple

from waystate import Entry, Run
from waystate.config.expressions.mappings import prefill
from waystate.console.display import anchor
from waystate.console.forms.flat import FlatForm
from waystate.console.forms.form import Form, key_of
from waystate.console.forms.models import given_schema
from waystate.console.visit import Visit
from waystate.definition.codec import is_model
from waystate.definition.compiled import Edge
from waystate.values.errors import WorkError
from waystate.values.strict import Json
from waystate.views.decisions import Outcome, last_by_a_person, last_setback
from waystate.views.detail import Detail
from waystate.views.facts import facts, stored_context
from waystate.views.prefill import Prefill, prefills
from waystate.views.questions import approval_of, question_of, starting_values
from waystate.views.standstill import is_overdue
from waystate.views.subject import Subject, subject_of
from waystate.views.timers import Timer


class Choice(NamedTuple):
    """A transition as a form. `hindrance` says why this person cannot take it, and `problem` why its prefill failed."""

    edge: Edge
    label: str
    form: Form
    hindrance: str | None
    problem: str | None


class Ask(NamedTuple):
    """The choices that a run offers. `first` are the transitions for humans only, or all of them if there are none.

    `key` prefixes the name of each field, so that a browser cannot restore one run's text into another's form.
    `setback` is an earlier decision whose action failed.
    """

    detail: Detail
    key: str
    first: list[Choice]
    others: list[Choice]
    setback: Outcome | None

    @property
    def choices(self) -> list[Choice]:
        """All the choices, with `first` at the start."""
        return [*self.first, *self.others]

    def choice(self, name: str) -> Choice | None:
        """The choice for the transition of that name, if it is offered."""
        return next((each for each in self.choices if each.edge.name == name), None)

    def with_flat_form(self, name: str) -> "Ask":
        """A copy in which the choice of that name has a `FlatForm`, as scripts post it."""

        def changed(choices: list[Choice]) -> list[Choice]:
            return [
                each._replace(form=FlatForm(each.form.key, each.edge.input.schema)) if each.edge.name == name else each
                for each in choices
            ]

        return self._replace(first=changed(self.first), others=changed(self.others))


class Grounds(NamedTuple):
    """What is shown to help a decision: its subject, the last decision made in this state, and the timers.

    Each timer comes with whether it is overdue.
    """

    subject: Subject | None
    earlier: Entry | None
    timers: list[tuple[Timer, bool]]


def key_for(run: Run) -> str:
    """The key of a run's forms. A run that is deleted and started again under the same id gets another."""
    return anchor(run.id, run.created)


def asked(visit: Visit, detail: Detail) -> Ask:
    """The transitions that a run offers now. If this person's last decision failed, its form is filled in again."""
    run, key = detail.run, key_for(detail.run)
    edges = facts(run).edges
    made = {} if visit.hindrance(run, None) else prefills(visit.host, run, visit.actor)
    setback = last_setback(visit.store, detail) if run.status == "waiting" else None
    choices = []
    for edge in edges:
        values, problem = made.get(edge.name) or _declared_prefill(run, edge)
        form = _form(key_of(key, edge.name), run, edge, values)
        if setback and not visit.form and (setback.entry.actor, setback.entry.data["name"]) == (visit.actor, edge.name):
            form.hold(_as_given(edge, setback.entry.data.get("arguments", {})))
        choices.append(Choice(edge, label_of(edge), form, visit.hindrance(run, edge.role), problem))
    human = [each for each in choices if each.edge.human]
    return Ask(detail, key, human or choices, [each for each in choices if human and not each.edge.human], setback)


def grounds(visit: Visit, detail: Detail) -> Grounds:
    """The `Grounds` for a decision on this run."""
    timers = [(each, is_overdue(each, time.time())) for each in detail.timers if each.threat and not detail.parked]
    return Grounds(subject_of(visit.reader, detail), last_by_a_person(visit.store, detail, detail.run.state), timers)


def label_of(edge: Edge) -> str:
    """The label of a transition's button."""
    words = str(edge.about.get("title") or edge.name.replace("_", " "))
    return words[:1].upper() + words[1:]


def _form(key: str, run: Run, edge: Edge, values: dict[str, Json]) -> Form:
    """The form for a transition. A model's schema is generated again, to include the defaults of its factories."""
    model = getattr(edge.input, "model", None)
    schema = (model and given_schema(model)) or edge.input.schema
    is_answer = question_of(run) is not None and edge.name == "approve"
    return Form(key, schema, values, edits=approval_of(run) is not None, hides_defaults=is_answer or model is not None)


def _declared_prefill(run: Run, edge: Edge) -> Prefill:
    """The prefill that a question or a YAML transition declares."""
    if "prefill" not in edge.about:
        return Prefill(starting_values(run, edge.name))
    try:
        values = prefill(edge.about["prefill"], stored_context(run), facts(run).input)
    except WorkError as error:
        return Prefill({}, f"The prefill of {edge.name!r} failed. {error.message}")
    # A path that leads nowhere gives null, which a field shows as empty and must not send.
    is_typed = bool((edge.input.schema or {}).get("properties"))
    return Prefill({name: value for name, value in values.items() if value is not None or not is_typed})


def _as_given(edge: Edge, stored: Json) -> Json:
    """Stored arguments as a caller gives them: a model is stored by field names, but given by aliases."""
    with suppress(WorkError):
        if is_model(type(value := edge.input.decode(stored))):
            return value.model_dump(mode="json", by_alias=True)
    return stored
