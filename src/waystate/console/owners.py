"""The owners of a team or a workspace. All that is shown of them is in the run's stored context."""

from typing import NamedTuple

from starlette.responses import Response

from waystate.console.visit import Visit
from waystate.values.errors import Refused
from waystate.values.strict import Json
from waystate.views import diagram
from waystate.views.detail import Detail
from waystate.views.facts import stored_context

_OWNERS = {"team": "agents", "workspace": "items"}
_PAGE = 50


class Overview(NamedTuple):
    """A page of owners as (name, status, the reason why it is stale), those that need a look first."""

    kind: str
    shown: list[tuple[str, str | None, str | None]]
    start: int
    size: int
    total: int
    dot: str


def _owners(detail: Detail) -> tuple[str, dict[str, Json]]:
    kind = detail.definition.about.get("kind")
    return (kind, stored_context(detail.run).get(_OWNERS[kind], {})) if kind in _OWNERS else ("", {})


def _statuses(detail: Detail) -> dict[str, str]:
    working = {task.name: "running" for task in detail.run.tasks if task.status == "running"}
    changed = dict.fromkeys(stored_context(detail.run).get("agents_needing_recompile", ()), "changed")
    agents = stored_context(detail.run).get("agents", {})
    pending = {name: "pending" for name, agent in agents.items() if agent["status"] == "pending"}
    return pending | changed | dict.fromkeys(stored_context(detail.run).get("stale", ()), "stale") | working


def overview(visit: Visit, detail: Detail) -> Overview | None:
    """The owners of a run, if it has any such thing."""
    kind, owners = _owners(detail)
    if not kind:
        return None
    start, stale, statuses = visit.number("owners") or 0, stored_context(detail.run).get("stale", {}), _statuses(detail)
    names = sorted(owners, key=lambda name: name not in stale)[start : start + _PAGE]
    nodes = [diagram.Node(name, name, statuses.get(name), owners[name]["depends_on"]) for name in names]
    shown = [(name, statuses.get(name), stale.get(name)) for name in names]
    return Overview(kind, shown, start, _PAGE, len(owners), diagram.graph_dot(nodes))


def owner(visit: Visit) -> Response:
    """One owner: what it has made, what was said, and a box to tell it more."""
    detail, name = visit.run(), visit.query.get("name", "")
    kind, owners = _owners(detail)
    if name not in owners:
        raise Refused("UNKNOWN_OWNER", f"Run {detail.run.id} has no owner {name!r:.300}.")
    conversation = owners[name].get("conversation", [])
    return visit.render(
        "owner",
        run=detail.run,
        kind=kind,
        name=name,
        owner=owners[name],
        status=_statuses(detail).get(name),
        stale=stored_context(detail.run).get("stale", {}).get(name),
        reads=[each for each in owners[name]["depends_on"] if each in owners],
        readers=[other for other, each in owners.items() if name in each["depends_on"]],
        said=list(enumerate(conversation))[-_PAGE:],
    )
