"""Messages: submits that wait for their turn. `calls.py` has those that a step receives."""

from waystate.definition.actor import actor_from
from waystate.definition.codec import OBJECT
from waystate.definition.codec.writer import writing
from waystate.definition.compiled import Definition
from waystate.machine import callers
from waystate.machine.commands import Send, Submit
from waystate.machine.entries import SENT, Entry, Sent
from waystate.machine.members import Member
from waystate.machine.state import RunState
from waystate.machine.transitions import offered, refuse, refuse_message, take
from waystate.values.errors import Refused, WorkError
from waystate.values.strict import Json

MOST_WAITING = 1_000


def send(member: Member, command: Send) -> Entry:
    """The entry that stores a message, or the one that refuses it for being an approval."""
    run, name = member.run, command.name
    if run.ended:
        raise Refused("RUN_ENDED", f"Run {run.id} is {run.status}, so it takes no more messages.")
    if len(run.messages) >= MOST_WAITING:
        message = f"Run {run.id} has {MOST_WAITING:,} messages waiting, the oldest {run.messages[0]['name']!r}."
        raise Refused("MAILBOX_FULL", f"{message} Send again when it has taken some.")
    if _is_for_people(member.definition, run, name):
        message = f"Only a human can take {name!r}, and only once it is offered, so it cannot be sent ahead. Submit it."
        return refuse(member, name, "caller", {"code": "ACTOR_MISMATCH", "message": message}, command.actor)
    data: Sent = {"name": name, "arguments": OBJECT.accept({} if command.arguments is None else command.arguments)}
    if command.key is not None:
        data["key"] = command.key
    return SENT.entry(run, member.now, data, command.actor)


def _is_for_people(workflow: Definition, run: RunState, name: str) -> bool:
    edges = {state.name: state.edges[name] for state in workflow.states.values() if name in state.edges}
    human = {state for state, edge in edges.items() if edge.human}
    return run.state in human or (bool(human) and all(edge.human or edge.by != "caller" for edge in edges.values()))


def next_message(workflow: Definition, run: RunState) -> Json:
    """The oldest message that the run can take now, as a transition, or None."""
    if not run.messages or run.move is not None or run.parked or run.held or run.status != "waiting":
        return None
    names = {edge.name for edge in offered(workflow.states.get(run.state), run) if not edge.human}
    return next((each for each in run.messages if each["name"] in names), None)


def is_busy(workflow: Definition, run: RunState) -> bool:
    """Whether it or a descendant has work to do now, which a message may be."""
    return run.busy or next_message(workflow, run) is not None


def deliver(member: Member, message: Json) -> Entry:
    """Take it as its sender's submit, or refuse and drop it."""
    actor = actor_from(message["actor"])
    try:
        with writing(member):
            edge, facts = callers.admit(member, Submit(member.run.id, message["name"], message["arguments"], actor))
    except WorkError as error:
        return refuse_message(member, message, error)
    return take(member, edge, facts | {"sent": message["seq"]}, actor)
