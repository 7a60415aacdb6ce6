"""The runtime's methods that start a run and move it on. Each takes turns of the run's family."""

from collections.abc import Mapping
from functools import partial
from itertools import chain
from typing import Any

from waystate.definition.actor import Actor
from waystate.definition.compiled import Definition
from waystate.definition.policy import Limits
from waystate.engine.engine import Engine
from waystate.engine.invocation import Invocation, Shell
from waystate.engine.waiting import Waiting
from waystate.journal.replay import history
from waystate.machine.answers import Permit
from waystate.machine.callers import obstruction
from waystate.machine.commands import (
    Answer,
    AskPermit,
    Declined,
    Obstructed,
    Pending,
    Record,
    Resume,
    Send,
    Start,
    Submit,
)
from waystate.machine.entries import Entry
from waystate.machine.members import Member
from waystate.machine.run import Run
from waystate.values.errors import Refused, refusal_of

# How long a submit lets a notification that is under way go on, before it takes its place.
_LINGER = 0.5


def new_id(engine: Engine) -> str:
    """An id for a run."""
    return engine.system.token(10)


def invocation_on(shell: Shell, id: str) -> Invocation:
    """An invocation on a run that exists."""
    return Invocation(shell, shell.engine.runner_of(id), id)


def start(
    shell: Shell,
    code: Definition,
    given: Any,
    id: str | None,
    actor: Actor,
    labels: Mapping[str, str],
    limits: Limits | None,
    wait: bool,
) -> Waiting[Run]:
    """Create a run, or find it if it exists with this input."""
    engine = shell.engine
    _check_open_to_callers(code)
    name = id or new_id(engine)
    row = engine.store.row(name) if id else None
    root, workflow = (row.root, row.workflow) if row else (name, code.name)
    with Invocation(shell, engine.runner(root), name, workflow=workflow) as invocation:
        command = Start(
            name, code, given, actor, engine.system.token(12), labels, limits, invocation.trace, is_new=not id
        )
        yield from invocation.turn(partial(invocation.decide, command), drive=wait)
        return (yield from invocation.finish())


def _check_open_to_callers(code: Definition) -> None:
    if code.internal:
        raise Refused("INTERNAL_WORKFLOW", f"{code.name!r} is internal, so only another run can spawn it.")


def send(shell: Shell, command: Send, code: Definition | None, given: Any) -> Waiting[Run]:
    """Store a message, and drive nothing. With `code`, a run that does not exist is started first."""
    engine, id = shell.engine, command.run
    if code is not None:
        _check_open_to_callers(code)
    new = code.name if code is not None and engine.store.row(id) is None else None
    with Invocation(shell, engine.runner(id), id, workflow=new) if new else invocation_on(shell, id) as invocation:
        if code is not None:
            opening = Start(id, code, given, command.actor, engine.system.token(12), {}, None, invocation.trace)
            command = command._replace(start=opening)
        answer = yield from invocation.turn(lambda: invocation.decide(command).answer, drive=False)
        run = yield from invocation.finish()
        if engine.tracer is not None:
            engine.tracer.sent(command.name, len(run.messages))
    if isinstance(answer, Declined):
        raise refusal_of(answer.entry.data, run.transitions)
    return run


def permit(shell: Shell, command: AskPermit) -> Waiting[Permit]:
    """Decide on a call of a tool, and drive nothing."""
    with invocation_on(shell, command.run) as invocation:
        answer = yield from invocation.hopeful_turn(lambda: invocation.decide(command).permit)
    assert answer is not None
    return answer


def record(shell: Shell, command: Record) -> Waiting[None]:
    """Store the outcome of a call that `permit` allowed."""
    with invocation_on(shell, command.run) as invocation:
        yield from invocation.hopeful_turn(partial(invocation.decide, command))


def submit(shell: Shell, command: Submit, wait: bool) -> Waiting[Run]:
    """Fire due timers, take one transition, and drive on."""
    with invocation_on(shell, command.run) as invocation:
        answer = yield from _answer(invocation, command, wait)
        if isinstance(answer, Pending) and answer.beside_work:
            yield from _see_action_out(invocation, answer.claim)
        run = yield from invocation.finish()
        ending = _ending(invocation, answer.claim) if isinstance(answer, Pending) else None
    if isinstance(answer, Declined):
        ending = answer.entry
    if ending is not None and ending.kind == "refused":
        raise refusal_of(ending.data, run.transitions)
    return run


def _answer(invocation: Invocation, command: Submit, wait: bool) -> Waiting[Answer | None]:
    """Submit, and again after each action that was in the way."""
    caller, has_thread, has_waited = invocation.caller, invocation.caller.lends_thread, False

    def request() -> Answer | None:
        answer = invocation.decide(command).answer
        # A notification that ran on this thread could not be left behind.
        caller.lends_thread = has_thread and not (isinstance(answer, Obstructed) and answer.briefly)
        if isinstance(answer, Obstructed):
            caller.is_driving = True
        elif isinstance(answer, Declined):
            is_notifying = invocation.runner.family.get(command.run).run.notifying  # That holds up no refusal either.
            caller.is_driving = wait and (answer.stirred or has_waited) and not is_notifying
        return answer

    def in_the_way(member: Member) -> Obstructed | None:
        return obstruction(member, command)

    while isinstance(answer := (yield from invocation.patient_turn(request, wait)), Obstructed):
        has_waited, most = True, _LINGER if answer.briefly else None
        if (
            yield from invocation.wait_for_run(in_the_way, lambda member: in_the_way(member) != answer, most)
        ) == answer:
            command = command._replace(may_wait=answer.briefly, may_linger=False)
    return answer


def _see_action_out(invocation: Invocation, claim: int) -> Waiting[None]:
    """Wait for an action that runs beside other work. If it is refused, the caller does not wait for that work."""
    yield from invocation.wait_for_run(
        bool, lambda member: member.run.move is None or member.run.move.claim["seq"] != claim
    )
    ending = None if invocation.runner.callers.lead is invocation.caller else _ending(invocation, claim)
    if ending is not None and ending.kind == "refused":
        invocation.caller.is_driving = False


def _ending(invocation: Invocation, claim: int) -> Entry | None:
    """The transition or the refusal that a claim led to."""
    kinds = ("refused", "transition")
    entries = chain(
        invocation.engine.latest_commit(invocation.id), history(invocation.engine.store, invocation.id, claim, kinds)
    )
    return next((each for each in entries if each.kind in kinds and each.data.get("claim") == claim), None)


def resume(shell: Shell, id: str) -> Waiting[Run]:
    """Drive a run from where it is."""
    with invocation_on(shell, id) as invocation:
        yield from invocation.turn(partial(invocation.decide, Resume(id)), drive=True)
        return (yield from invocation.finish())
