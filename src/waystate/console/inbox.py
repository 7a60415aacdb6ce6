"""The inbox: the page of runs that wait for a person, and finding the next one after a decision."""

from typing import NamedTuple

from starlette.responses import Response

from waystate import Run
from waystate.console.asks import key_for, label_of
from waystate.console.lists import definitions, wanted_by
from waystate.console.visit import Visit
from waystate.definition.actor import is_name
from waystate.definition.question import QUESTION
from waystate.journal.store import Query
from waystate.values.strict import Json
from waystate.views.decisions import Outcome, last_setback, outcome_of
from waystate.views.detail import Detail
from waystate.views.facts import facts
from waystate.views.inbox import read_inbox, searching
from waystate.views.offers import for_people, has_role
from waystate.views.questions import owning_workflow
from waystate.views.subject import gist_of

FILTERS = ("q", "workflow", "mine", "state", "label", "parent")
_ROWS = 25
_FACTS = 5
_COUNTED = 1000


class Item(NamedTuple):
    """A row of the inbox.

    The person lacks all of `roles` and needs one. `failed` means that a decision on it failed.
    """

    run: Run
    workflow: str
    gist: list[tuple[str, Json]]
    roles: list[str]
    failed: bool


class Done(NamedTuple):
    """A decision that this person made, with the label of its button and the key of its form.

    `decided` is the run that it moved. `run` is the same, or for a question the run that asked.
    """

    outcome: Outcome
    label: str
    key: str
    decided: Run
    run: Run


def filters(visit: Visit) -> dict[str, str]:
    """The inbox filters in the query string, which are kept from one decision to the next."""
    return {name: visit.query[name] for name in FILTERS if name in visit.query}


def _wanted(visit: Visit) -> Query:
    wanted = wanted_by(visit)
    roles = visit.actor.roles if "mine" in visit.query else None
    return searching(wanted._replace(workflow=None, within=wanted.workflow, roles=roles), visit.query.get("q", ""))


def inbox(visit: Visit) -> Response:
    """What waits for a person, the longest waiting first."""
    wanted = _wanted(visit)
    waiting, unreadable, last = read_inbox(visit.reader, wanted._replace(since=visit.time("since")), _ROWS)
    is_all = last is None and wanted.after is None
    # The index cannot count a search without going through all that waits.
    number = len(waiting) if is_all else None if wanted.words else _count(visit, wanted)
    return visit.render(
        "inbox",
        items=[_item(visit, each) for each in waiting],
        damaged=[error.message for error in unreadable],
        more=None if last is None else visit.here(after=last.id, since=last.summary.awaiting),
        number=number,
        counted=_COUNTED,
        workflows=[name for name in definitions(visit) if name != QUESTION],
        filters=filters(visit),
        done=done(visit),
    )


def _count(visit: Visit, wanted: Query) -> int:
    return visit.store.count(wanted._replace(awaiting=True, after=None, limit=_COUNTED + 1))


def _item(visit: Visit, detail: Detail) -> Item:
    run = detail.run
    roles = {edge.role for edge in facts(run).edges if edge.human}
    lacking = [] if any(has_role(visit.person, role) for role in roles) else sorted(filter(None, roles))
    failed = last_setback(visit.store, detail) is not None
    return Item(run, owning_workflow(visit.store, run), gist_of(run, _FACTS), lacking, failed)


def next_after(visit: Visit, id: str, since: float | None) -> str | None:
    """The next run that this person can decide, after one that waited from `since`. It starts over at the end."""
    wanted = _wanted(visit)._replace(roles=visit.actor.roles, statuses=("waiting",), after=None)
    places = [wanted._replace(after=id, since=since)] * (since is not None) + [wanted]
    for place in places:
        for each in read_inbox(visit.reader, place, 2).asks:
            if each.run.id != id and for_people(each.run):
                return each.run.id
    return None


def done(visit: Visit) -> Done | None:
    """The decision that the address names, if the journal says that this person made it."""
    id = visit.query.get("done", "")
    detail = visit.reader.find(id) if is_name(id) else None
    outcome = detail and outcome_of(visit.store, detail, visit.number("decision") or 0)
    if detail is None or not outcome or outcome.entry.actor != visit.person:
        return None
    run, data = detail.run, outcome.entry.data
    state = detail.definition.states.get(data.get("from", run.state))
    edge = state.edges.get(data["name"]) if state else None
    asker = visit.reader.find(run.parent) if run.workflow == QUESTION and run.parent else None
    return Done(outcome, label_of(edge) if edge else data["name"], key_for(run), run, asker.run if asker else run)
