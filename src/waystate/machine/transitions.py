"""Taking a transition, whoever asks for it."""

from waystate.definition.actor import SYSTEM, Actor, actor_from
from waystate.definition.compiled import Edge, State
from waystate.machine.commands import Finish
from waystate.machine.entries import CLAIMED, FAILED, REFUSED, TRANSITION, Entry
from waystate.machine.members import Member
from waystate.machine.node import Node
from waystate.machine.state import RunState
from waystate.values.errors import WorkError
from waystate.values.strict import Json, fingerprint


def offered(state: State | None, run: RunState) -> list[Edge]:
    """What callers can submit now."""
    if state is None or run.error is not None or run.ended:
        return []
    if is_occupied(run):
        return [edge for edge in state.edges.values() if edge.interrupts]
    if state.chains:
        failed = run.stalled and run.stalled["name"]
        return [edge for edge in state.edges.values() if edge.name == failed] or list(state.edges.values())
    return [edge for edge in state.edges.values() if edge.by == "caller"]


def is_occupied(run: RunState) -> bool:
    """Whether it has work open, so that only an interruption can be submitted."""
    return run.work is not None or run.chaining or (run.move is not None and not run.notifying)


def entering(state: State, now: float, data: Json) -> Json:
    """`data`, with all that `apply` must know of the state that it enters."""
    if state.step is not None:
        data["step"] = True
    if state.terminal:
        data["terminal"] = True
    if state.chains:
        data["chain"] = True
    if state.timers:
        data["timers"] = {name: now + delay for name, delay in state.timers.items()}
    if state.dated:
        data["undated"] = state.dated
    return data


def asker(run: RunState, via: str, actor: Actor) -> Actor:
    """Whom a move's guard and action see as `step.actor`. A chain goes on for the last caller."""
    return run.caller if via == "chain" else actor


def refusal(member: Member, edge: Edge, facts: Json, actor: Actor) -> str | None:
    """Why the guard of `edge` refuses, if it does. `facts` are those of the entry that would take it."""
    run = member.run
    for guard in (edge.guard, edge.precheck):
        reason = None if guard is None else member.judge(guard, edge, facts, asker(run, facts["via"], actor), None)
        if reason is not None:
            return refused_by_guard(run, edge, reason)
    return None


def refused_by_guard(run: RunState, edge: Edge, reason: str) -> str:
    """The message of `GUARD_REJECTED`."""
    return f"The guard of {edge.name!r} in {run.state!r} refused. {reason}".rstrip()


def take(member: Member, edge: Edge, facts: Json, actor: Actor) -> Entry:
    """Move along `edge`, whose guard has passed, or claim it if an action or a running attempt must come first."""
    run = member.run
    data: Json = {"name": edge.name, **facts}
    if interrupts(member, edge):
        data["interrupts"] = True
    elif facts["via"] == "caller" and leaves_claim(member, edge):
        data["beside"] = True
    if edge.action is not None:
        data["digest"] = fingerprint([edge.name, data.get("arguments")])
        if data["digest"] in run.keys:
            data["repeats"] = run.keys[data["digest"]]
    elif not ("interrupts" in data and run.graph.fragile):
        return transition(member, edge, data, actor)
    return CLAIMED.entry(run, member.now, data, actor)


def interrupts(member: Member, edge: Edge) -> bool:
    """Whether it ends the state's work. One that stays put leaves that going, where nothing else leads on."""
    if edge.interrupts:
        return bool(member.definition.states[member.run.state].exits) or edge.target is not None
    return edge.by == "timer" and edge.target is not None


def leaves_claim(member: Member, edge: Edge) -> bool:
    """Whether a caller can take it beside the claim that is open: it stays put, has no action, and ends nothing."""
    return member.run.move is not None and not (any(edge.targets) or edge.action or interrupts(member, edge))


def put_off_notification(member: Member, reason: str, *, again: bool = True) -> Entry:
    """Drop an unfinished notification. Its timer fires `again` if the run stays, unless its action has returned."""
    move = member.run.move
    assert move is not None
    message = f"{move.name!r} had not finished, and gave way to {reason!r}."
    error = {"code": "SUPERSEDED", "message": message, "claim": move.claim["seq"]}
    return refuse(member, move.name, "timer", error | ({"again": member.now} if again and not move.returned else {}))


def land(member: Member, move: Node, data: Json, result: Finish | None) -> Entry:
    """The transition of a claim whose action has finished."""
    claim = move.claim
    facts = {key: claim[key] for key in ("name", "via", "arguments", "unset", "key", "interrupts") if key in claim}
    edge = member.definition.states[member.run.state].edges[claim["name"]]
    return transition(member, edge, facts | {"claim": claim["seq"]} | data, actor_from(claim["actor"]), result)


def transition(member: Member, edge: Edge, data: Json, actor: Actor, result: Finish | None = None) -> Entry:
    """The entry that moves the run."""
    run, target = member.run, edge.target
    for index, (guard, branch) in enumerate(edge.branches):
        if member.judge(guard, edge, data, asker(run, data["via"], actor), result) is None:
            target, data["branch"] = branch, index
            break
    data["from"], data["to"] = run.state, target
    if edge.after or (edge.at and (run.timers.get(edge.name) or member.now) > run.entered):
        data["waited"] = True
    if target is not None:
        entering(member.definition.states[target], member.now, data)
    return TRANSITION.entry(run, member.now, data, actor)


def refuse(member: Member, name: str, via: str, error: Json, actor: Actor = SYSTEM) -> Entry:
    """The entry for a move that did not happen."""
    data: Json = {"name": name, "via": via, "state": member.run.state, **error}
    return REFUSED.entry(member.run, member.now, data, actor)


def refuse_message(member: Member, message: Json, error: WorkError) -> Entry:
    """The entry that drops a message which was refused when its turn came."""
    facts = {"code": error.code, "message": error.message, "sent": message["seq"]}
    return refuse(member, message["name"], "caller", facts, actor_from(message["actor"]))


def fail_run(member: Member, error: Json, facts: Json = None) -> list[Entry]:
    """Fail the run, unless an attempt is still running, whose result must be stored first."""
    data: Json = {"error": error, **(facts or {})}
    return [] if member.run.graph.active else [FAILED.entry(member.run, member.now, data)]
