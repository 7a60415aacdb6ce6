"""The owners of a team or a workspace. All that is shown of them is in the run's stored context."""

from typing import NamedTuple

from starlette.responses import Response

from waystate.console.journals import Seen
from waystate.console.visit import Visit
from waystate.values.errors import Refused
from waystate.values.strict import Json
from waystate.views import diagram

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


def _owners(seen: Seen) -> tuple[str, dict[str, Json]]:
    kind = seen.definition.about.get("kind")
    return (kind, seen.run._context.get(_OWNERS[kind], {})) if kind in _OWNERS else ("", {})


def _statuses(seen: Seen) -> dict[str, str]:
    working = {task.name: "running" for task in seen.run.tasks if task.status == "running"}
    changed = dict.fromkeys(seen.run._context.get("agents_needing_recompile", ()), "changed")
    agents = seen.run._context.get("agents", {})
    pending = {name: "pending" for name, agent in agents.items() if agent["status"] == "pending"}
    return pending | changed | dict.fromkeys(seen.run._context.get("stale", ()), "stale") | working


def overview(visit: Visit, seen: Seen) -> Overview | None:
    """The owners of a run, if it has any such thing."""
    kind, owners = _owners(seen)
    if not kind:
        return None
    start, stale, statuses = visit.number("owners") or 0, seen.run._context.get("stale", {}), _statuses(seen)
    names = sorted(owners, key=lambda name: name not in stale)[start : start + _PAGE]
    nodes = [diagram.Node(name, name, statuses.get(name), owners[name]["depends_on"]) for name in names]
    shown = [(name, statuses.get(name), stale.get(name)) for name in names]
    return Overview(kind, shown, start, _PAGE, len(owners), diagram.graph_dot(nodes))


def owner(visit: Visit) -> Response:
    """One owner: what it has made, what was said, and a box to tell it more."""
    seen, name = visit.run(), visit.query.get("name", "")
    kind, owners = _owners(seen)
    if name not in owners:
        raise Refused("UNKNOWN_OWNER", f"Run {seen.run.id} has no owner {name!r:.300}.")
    conversation = owners[name].get("conversation", [])
    return visit.render(
        "owner",
        run=seen.run,
        kind=kind,
        name=name,
        owner=owners[name],
        status=_statuses(seen).get(name),
        stale=seen.run._context.get("stale", {}).get(name),
        reads=[each for each in owners[name]["depends_on"] if each in owners],
        readers=[other for other, each in owners.items() if name in each["depends_on"]],
        said=list(enumerate(conversation))[-_PAGE:],
    )
