"""The automatic moves of YAML workflows: a state is left by the one transition whose guards pass."""

from waystate.definition.actor import SYSTEM
from waystate.definition.compiled import State
from waystate.machine.entries import Entry
from waystate.machine.limits import shortfall
from waystate.machine.members import Member
from waystate.machine.transitions import fail_run, refusal, refuse, take


def chain(member: Member, state: State) -> list[Entry]:
    """The next move, or the refusal that stalls the run."""
    run = member.run
    if short := shortfall(member, move=True):
        return fail_run(member, short.error)
    refusals = {name: refusal(member, edge, {"via": "chain"}, SYSTEM) for name, edge in state.edges.items()}
    passing = [state.edges[name] for name, reason in refusals.items() if reason is None]
    if len(passing) != 1:
        names = ", ".join(edge.name for edge in passing) or "none"
        name, kind = "", "selection_error"
        message = f"Exactly one automatic transition of {run.state!r} must pass its guards. Passing: {names}."
        message += "" if passing else "".join(f" {reason}" for reason in list(refusals.values())[:5])
    elif run.chained >= member.definition.longest_chain:
        name, kind = passing[0].name, "depth_exceeded"
        message = f"The run made {run.chained} automatic moves in a row, its limit. Submit {name!r} to go on."
    else:
        return [take(member, passing[0], {"via": "chain"}, SYSTEM)]
    error = {"code": "CHAIN_FAILED", "message": message, "details": {"errorClass": kind}}
    return [refuse(member, name, "chain", error)]
