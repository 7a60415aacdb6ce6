"""Whether work may start, by the limits of a run and of all its ancestors."""

from typing import NamedTuple

from waystate.definition.work import Work
from waystate.machine.commands import Scope
from waystate.machine.state import RunState
from waystate.values.strict import Json


class Shortfall(NamedTuple):
    """A limit is in the way. If it `may_pass`, running work could yet give back what it reserved."""

    error: Json
    may_pass: bool = False


def shortfall(scope: Scope, step: bool, task: bool, move: bool, work: Work | None) -> Shortfall | None:
    """What forbids one more step, task or transition, or an attempt at `work`."""
    run = scope.lineage[0][1]
    for workflow, owner in scope.lineage:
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


def crowded(scope: Scope) -> bool:
    """Whether every `parallel` slot is taken."""
    for workflow, owner in scope.lineage:  # noqa: SIM110 (a generator costs more than the check)
        if owner.graph.running >= (owner.limits or workflow.limits).parallel:
            return True
    return False


def _reached(run: RunState, owner: RunState, name: str, limit: float, how: str) -> Json:
    whose = "The run" if owner is run else f"Its ancestor {owner.id}"
    message = f"{whose} reached its limit of {name}={limit:.12g} {how}. Retry it, with higher limits if need be."
    return {"code": "LIMIT_REACHED", "message": message, "details": {"limit": name}}
