"""Taking a transition, whoever asks for it."""

from waystate.definition.actor import SYSTEM, Actor, actor_from
from waystate.definition.compiled import Definition, Edge, State
from waystate.machine.commands import Finish, Scope
from waystate.machine.entry import Entry
from waystate.machine.graph import Node
from waystate.machine.state import RunState
from waystate.values.strict import Json, fingerprint


def offered(state: State | None, run: RunState) -> list[Edge]:
    """What callers can submit now."""
    if state is None or run.error is not None or run.ended:
        return []
    if run.work is not None or run.move is not None or run.chaining:
        return [edge for edge in state.edges.values() if edge.interrupts]
    if state.chains:
        failed = run.stalled and run.stalled["name"]
        return [edge for edge in state.edges.values() if edge.name == failed] or list(state.edges.values())
    return [edge for edge in state.edges.values() if edge.by == "caller"]


def unyielding(run: RunState) -> bool:
    """Whether a claim must finish before an interruption. One that merely waits for repeatable spawns gives way."""
    if run.move is None or run.move.status != "waiting":
        return run.move is not None
    attempts, children = run.graph.active.values(), run.graph.children.values()
    return any(each.moving and each.fragile for each in attempts) or any(
        each.moving and each.report["fragile"] for each in children
    )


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
    return data


def asker(run: RunState, via: str, actor: Actor) -> Actor:
    """Whom a move's guard and action see as `step.actor`. A chain goes on for the last caller."""
    return run.caller if via == "chain" else actor


def refusal(run: RunState, edge: Edge, facts: Json, actor: Actor, scope: Scope) -> str | None:
    """Why the guard of `edge` refuses, if it does. `facts` are those of the entry that would take it."""
    for guard in (edge.guard, edge.precheck):
        reason = None if guard is None else scope.judge(guard, edge, facts, asker(run, facts["via"], actor), None)
        if reason is not None:
            return refused_by_guard(run, edge, reason)
    return None


def refused_by_guard(run: RunState, edge: Edge, reason: str) -> str:
    """The message of `GUARD_REJECTED`."""
    return f"The guard of {edge.name!r} in {run.state!r} refused. {reason}".rstrip()


def take(workflow: Definition, run: RunState, edge: Edge, facts: Json, actor: Actor, scope: Scope) -> Entry:
    """Move along `edge`, whose guard has passed, or claim it if an action or a running attempt must come first."""
    data = {"name": edge.name, **facts}
    if edge.interrupts or (edge.by == "timer" and edge.target is not None):
        data["interrupts"] = True
    if edge.action is not None:
        data["digest"] = fingerprint([edge.name, data.get("arguments")])
        if data["digest"] in run.keys:
            data["repeats"] = run.keys[data["digest"]]
    elif not ("interrupts" in data and run.graph.fragile):
        return transition(workflow, run, edge, data, actor, scope)
    return run.entry(scope.now, "claimed", data, actor)


def land(workflow: Definition, run: RunState, move: Node, data: Json, scope: Scope, result: Finish | None) -> Entry:
    """The transition of a claim whose action is done."""
    claim = move.claim
    facts = {key: claim[key] for key in ("name", "via", "arguments", "unset", "key", "interrupts") if key in claim}
    edge = workflow.states[run.state].edges[claim["name"]]
    data = facts | {"claim": claim["seq"]} | data
    return transition(workflow, run, edge, data, actor_from(claim["actor"]), scope, result)


def transition(
    workflow: Definition,
    run: RunState,
    edge: Edge,
    data: Json,
    actor: Actor,
    scope: Scope,
    result: Finish | None = None,
) -> Entry:
    """The entry that moves the run."""
    target = edge.target
    for index, (guard, branch) in enumerate(edge.branches):
        if scope.judge(guard, edge, data, asker(run, data["via"], actor), result) is None:
            target, data["branch"] = branch, index
            break
    data["from"], data["to"] = run.state, target
    if edge.after:
        data["waited"] = True
    if target is not None:
        entering(workflow.states[target], scope.now, data)
    return run.entry(scope.now, "transition", data, actor)


def refuse(run: RunState, name: str, via: str, error: Json, now: float, actor: Actor = SYSTEM) -> Entry:
    """The entry for a move that did not happen."""
    return run.entry(now, "refused", {"name": name, "via": via, "state": run.state, **error}, actor)
