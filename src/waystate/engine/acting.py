"""The calls that change a run, each as turns of its family."""

from collections.abc import Mapping
from functools import partial
from itertools import chain
from typing import Any

from waystate.definition.actor import Actor, is_name
from waystate.definition.compiled import Definition
from waystate.definition.policy import Limits
from waystate.engine.call import Call, Shell
from waystate.engine.engine import Engine
from waystate.engine.source import StoredRuns, descendants
from waystate.engine.waiting import Waiting
from waystate.journal.chain import verified
from waystate.journal.hazards import cancel_warning, fork_past, plan_fork, retry_warning
from waystate.journal.replay import Journal, history, unseal
from waystate.journal.store import Query, Store
from waystate.machine.callers import obstruction
from waystate.machine.commands import (
    Answer,
    Cancel,
    Declined,
    Explain,
    Fork,
    Migrate,
    Obstructed,
    Pending,
    Resolve,
    Resume,
    Revive,
    Start,
    Submit,
)
from waystate.machine.decide import decide
from waystate.machine.entries import Entry
from waystate.machine.members import Family, Member
from waystate.machine.migration import refit
from waystate.machine.run import Explanation, Migrated, Run
from waystate.values.errors import Refused, StoreError, WorkError, refusal_of
from waystate.values.log import log

OPEN = ("running", "waiting", "failed")
# How long a submit lets a notification that is under way go on, before it takes its place.
_LINGER = 0.5


def new_id(engine: Engine) -> str:
    """An id for a run."""
    return engine.system.token(10)


def call_on(shell: Shell, id: str) -> Call:
    """A call on a run that exists."""
    return Call(shell, shell.engine.runner_of(id), id)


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
    if code.internal:
        raise Refused("INTERNAL_WORKFLOW", f"{code.name!r} is internal, so only another run can spawn it.")
    name = id or new_id(engine)
    row = engine.store.row(name) if id else None
    with Call(shell, engine.runner(row.root if row else name), name) as call:
        command = Start(name, code, given, actor, engine.system.token(12), labels, limits, call.trace, is_new=not id)
        yield from call.turn(partial(call.decide, command), drive=wait)
        return (yield from call.finish())


def submit(shell: Shell, command: Submit, wait: bool) -> Waiting[Run]:
    """Fire due timers, take one transition, and drive on."""
    with call_on(shell, command.run) as call:
        answer = yield from _answer(call, command, wait)
        if isinstance(answer, Pending) and answer.beside_work:
            yield from _see_action_out(call, answer.claim)
        run = yield from call.finish()
        ending = _ending(call, answer.claim) if isinstance(answer, Pending) else None
    if isinstance(answer, Declined):
        ending = answer.entry
    if ending is not None and ending.kind == "refused":
        raise refusal_of(ending.data, run.transitions)
    return run


def _answer(call: Call, command: Submit, wait: bool) -> Waiting[Answer | None]:
    """Submit, and again after each action that was in the way."""
    caller, has_thread, has_waited = call.caller, call.caller.lends_thread, False

    def request() -> Answer | None:
        answer = call.decide(command).answer
        # A notification that ran on this thread could not be left behind.
        caller.lends_thread = has_thread and not (isinstance(answer, Obstructed) and answer.briefly)
        if isinstance(answer, Obstructed):
            caller.is_driving = True
        elif isinstance(answer, Declined):
            is_notifying = call.runner.family.get(command.run).run.notifying  # That holds up no refusal either.
            caller.is_driving = wait and (answer.stirred or has_waited) and not is_notifying
        return answer

    def in_the_way(member: Member) -> Obstructed | None:
        return obstruction(member, command)

    while isinstance(answer := (yield from call.patient_turn(request, wait)), Obstructed):
        has_waited, most = True, _LINGER if answer.briefly else None
        if (yield from call.stay(in_the_way, lambda member: in_the_way(member) != answer, most)) == answer:
            command.may_wait, command.may_linger = answer.briefly, False
    return answer


def _see_action_out(call: Call, claim: int) -> Waiting[None]:
    """If an action that runs beside other work is refused, that work goes on without this caller."""
    yield from call.stay(bool, lambda member: member.run.move is None or member.run.move.claim["seq"] != claim)
    ending = None if call.runner.callers.lead is call.caller else _ending(call, claim)
    if ending is not None and ending.kind == "refused":
        call.caller.is_driving = False


def _ending(call: Call, claim: int) -> Entry | None:
    """The transition or the refusal that a claim led to."""
    kinds = ("refused", "transition")
    entries = chain(call.engine.latest_commit(call.id), history(call.engine.store, call.id, claim, kinds))
    return next((each for each in entries if each.kind in kinds and each.data.get("claim") == claim), None)


def explain(engine: Engine, command: Submit) -> Explanation:
    """Decide the submit on a copy that is never committed."""
    try:
        if not is_name(command.run):
            raise engine.unknown(command.run)
        answer = decide(Family(StoredRuns(engine), command.run), Explain(command), engine.now()).answer
    except (Refused, WorkError) as error:
        return Explanation(False, error.code, error.message)
    if isinstance(answer, Declined):
        return Explanation(False, answer.entry.data["code"], answer.entry.data["message"])
    return Explanation(True, None, f"{command.name!r} can be taken now.")


def resume(shell: Shell, id: str) -> Waiting[Run]:
    """Drive it from where it is."""
    with call_on(shell, id) as call:
        yield from call.turn(partial(call.decide, Resume(id)), drive=True)
        return (yield from call.finish())


def cancel(shell: Shell, id: str, actor: Actor) -> Waiting[Run]:
    """End it and its descendants. A parent that waited for it is driven on, if its code is here."""
    with call_on(shell, id) as call:
        if warning := cancel_warning(call.engine.store, id):
            log().warning("Cancelling run %s. %s", id, warning)

        def request() -> None:
            call.decide(Cancel(id, actor))
            parent = call.runner.family.get(id).parent
            call.caller.is_driving = parent is not None and parent.run.workflow in call.engine.catalog.workflows

        yield from call.turn(request, drive=False)
        return (yield from call.finish())


def revive(shell: Shell, command: Revive | Resolve, wait: bool = True) -> Waiting[Run]:
    """Retry or resolve, and drive on."""
    with call_on(shell, command.run) as call:
        if isinstance(command, Revive) and (warning := retry_warning(call.engine.store, command.run)):
            log().warning("Retrying run %s. %s", command.run, warning)
        yield from call.patient_turn(partial(call.decide, command), drive=wait)
        return (yield from call.finish())


def fork(shell: Shell, source: str, version: int, actor: Actor) -> Waiting[Run]:
    """Copy a run's past as far as that version. Nothing drives the copy, so a warning comes in time."""
    engine = shell.engine
    id, plan = new_id(engine), plan_fork(engine.store, source, version)

    def request() -> None:
        past = fork_past(plan, (unseal(id, sealed) for sealed in verified(engine.store, source)))
        call.decide(Fork(id, actor, source, past, engine.system.token(12), plan.repeats))

    with Call(shell, engine.runner(id), id) as call:
        yield from call.turn(request, drive=False)
        if plan.warning:
            log().warning("Run %s is a fork of version %d of %s. %s", id, version, source, plan.warning)
        return (yield from call.finish())


def delete(shell: Shell, id: str) -> None:
    """Remove an ended or damaged run with its descendants."""
    with call_on(shell, id) as call:
        store = call.engine.store
        check_deletable(store, id)
        store.delete(descendants(store, id))
        call.runner.turn(call.runner.empty)


def check_deletable(store: Store, id: str) -> None:
    """Refuse an open run, unless its journal is damaged: that one can neither go on nor be cancelled."""
    try:
        run = Journal(store, id).load().run
    except StoreError as error:
        if error.code == "JOURNAL_CORRUPT":
            return
        raise
    if run.seq and not run.ended:
        raise Refused("RUN_OPEN", f"Run {id} is {run.status}, and only ended runs can be deleted. Cancel it first.")


def migrate(shell: Shell, code: Definition, dry_run: bool) -> Waiting[Migrated]:
    """Carry over all the open runs that are behind `code`, and say which of the others it could not continue."""
    engine, outcome, after = shell.engine, Migrated([], {}), None
    while rows := engine.store.rows(Query(code.name, statuses=OPEN, after=after, limit=500)):
        after = rows[-1].id
        for row in rows:
            try:
                member = Family(StoredRuns(engine), row.root).get(row.id)
                if refit(member, code) and member.run.revision < code.version:
                    if not dry_run:
                        yield from _carry_over(shell, Migrate(row.id, code))
                    outcome.migrated.append(row.id)
            except (Refused, StoreError) as error:
                if isinstance(error, StoreError) and error.code not in ("JOURNAL_CORRUPT", "STORE_TOO_NEW"):
                    raise
                outcome.refused[row.id] = error.message
    return outcome


def _carry_over(shell: Shell, command: Migrate) -> Waiting[None]:
    with call_on(shell, command.run) as call:
        yield from call.patient_turn(partial(call.decide, command), drive=False)
