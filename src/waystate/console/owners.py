"""The pages of a team's agents and a workspace's items."""

from typing import NamedTuple

from starlette.responses import Response

from waystate.console import inbox
from waystate.console.asks import key_for
from waystate.console.display import anchor, link
from waystate.console.forms.form import key_of
from waystate.console.visit import Visit
from waystate.values.errors import Refused
from waystate.views import diagram
from waystate.views.detail import Detail
from waystate.views.facts import stored_context
from waystate.views.owners import effect_of, is_addressed, owners_of, statuses_of, submits_to

_PAGE = 50
_SUBMITS = 8


class Overview(NamedTuple):
    """A page of owners as (name, status, the reason why it is stale), those that need a look first."""

    kind: str
    shown: list[tuple[str, str | None, str | None]]
    start: int
    size: int
    total: int
    dot: str
    links: list[str]


def overview(visit: Visit, detail: Detail) -> Overview | None:
    """A page of a run's owners, or None if it is not the run of a team or a workspace."""
    kind, owners = owners_of(detail)
    if not kind:
        return None
    start, stale = visit.number("owners") or 0, stored_context(detail.run).get("stale", {})
    names, statuses = sorted(owners, key=lambda name: name not in stale)[start : start + _PAGE], statuses_of(detail)
    nodes = [diagram.Node(name, name, statuses.get(name), owners[name]["depends_on"]) for name in names]
    shown = [(name, statuses.get(name), stale.get(name)) for name in names]
    links = [link("owner", id=detail.run.id, name=name) for name in names]
    return Overview(kind, shown, start, _PAGE, len(owners), diagram.graph_dot(nodes), links)


def owner(visit: Visit) -> Response:
    """The page of one owner: its content, its conversation, what the last message changed, and a box for the next."""
    detail, name = visit.run(), visit.query.get("name", "")
    run, (kind, owners) = detail.run, owners_of(detail)
    if name not in owners:
        raise Refused("UNKNOWN_OWNER", f"Run {run.id} has no owner {name!r:.300}.")
    submits, seq = submits_to(visit.reader, run), visit.number("submit")
    own = [each for each in submits if each.seq == seq] or [each for each in submits if is_addressed(each, name)]
    submit = next(reversed(own or submits), None)
    following = next((each for each in submits if submit and each.seq > submit.seq), None)
    transition, subject, words = ("recompile", "agent", "reason") if kind == "team" else ("tell", "item", "message")
    form = key_of(key_for(run), transition)
    return visit.render(
        "owner",
        run=run,
        kind=kind,
        name=name,
        owner=owners[name],
        status=statuses_of(detail).get(name),
        stale=stored_context(run).get("stale", {}).get(name),
        reads=[each for each in owners[name]["depends_on"] if each in owners],
        readers=[other for other, each in owners.items() if name in each["depends_on"]],
        said=list(enumerate(owners[name].get("conversation", [])))[-_PAGE:],
        submits=submits[-_SUBMITS:][::-1],
        submit=submit,
        effect=submit and effect_of(visit.reader, detail, submit, following),
        is_settled=following is not None or run.status != "running",
        done=inbox.done(visit),
        transition=transition,
        key=anchor(key_for(run), name),
        keys=(key_of(form, subject), key_of(form, words)),
    )
