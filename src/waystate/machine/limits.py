"""Whether work may start, by the limits of a run and of all its ancestors."""

from typing import NamedTuple

from waystate.definition.work import Work
from waystate.machine.members import Member
from waystate.machine.state import RunState
from waystate.values.errors import WorkError
from waystate.values.strict import Json


class Shortfall(NamedTuple):
    """A limit that blocks new work. If it `may_pass`, running work could still give back what it reserved."""

    error: Json
    may_pass: bool = False


def shortfall(
    member: Member, *, step: bool = False, task: bool = False, move: bool = False, work: Work | None = None
) -> Shortfall | None:
    """What forbids one more step, task or transition, or an attempt at `work`."""
    run = member.run
    for workflow, owner in member.lineage:
        limits = owner.limits or workflow.limits
        if step and limits.steps is not None and owner.steps - owner.since[0] >= limits.steps:
            return Shortfall(_reached(run, owner, "steps", limits.steps, "since its last submit"))
        if task and limits.tasks is not None and owner.tasks - owner.since[1] >= limits.tasks:
            return Shortfall(_reached(run, owner, "tasks", limits.tasks, "since its last submit"))
        if move and limits.transitions is not None and owner.transitions >= limits.transitions:
            return Shortfall(_reached(run, owner, "transitions", limits.transitions, "over its life"))
        if work is not None and limits.cost is not None:
            total = round(owner.spent + work.cost, 12)
            # Work that reserves nothing may still be known to spend, and then needs something left.
            if total > limits.cost or (total == limits.cost and not work.cost and work.name in run.spenders):
                how = f"with {owner.spent:g} spent and {work.name!r} still to run"
                return Shortfall(_reached(run, owner, "cost", limits.cost, how), may_pass=owner.graph.running > 0)
    return None


def check_cost(member: Member) -> None:
    """Raise `LIMIT_REACHED` in the midst of an attempt, if the run or an ancestor has spent its `cost`."""
    for workflow, owner in member.lineage:
        limit = (owner.limits or workflow.limits).cost
        if limit is not None and owner.spent >= limit:
            message = f"Run {owner.id} has spent {owner.spent:g} of its cost={limit:g}. Retry it with a higher limit."
            raise WorkError("LIMIT_REACHED", message, {"limit": "cost"})


def crowded(member: Member) -> bool:
    """Whether every `parallel` slot is taken."""
    for workflow, owner in member.lineage:  # noqa: SIM110 (a generator costs more than the check)
        if owner.graph.running >= (owner.limits or workflow.limits).parallel:
            return True
    return False


def _reached(run: RunState, owner: RunState, name: str, limit: float, how: str) -> Json:
    whose = "The run" if owner is run else f"Its ancestor {owner.id}"
    message = f"{whose} reached its limit of {name}={limit:.12g} {how}. Retry it, with higher limits if need be."
    return {"code": "LIMIT_REACHED", "message": message, "details": {"limit": name}}
