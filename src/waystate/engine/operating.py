"""The runtime's methods for operators, and `explain`. A program that uses none of them does not import this."""

from functools import partial

from waystate.definition.actor import Actor, is_name
from waystate.definition.compiled import Definition
from waystate.engine.acting import invocation_on, new_id
from waystate.engine.engine import Engine
from waystate.engine.invocation import Invocation, Shell
from waystate.engine.source import StoredRuns, descendants
from waystate.engine.waiting import Waiting
from waystate.journal.chain import verified
from waystate.journal.hazards import cancel_warning, fork_past, plan_fork, retry_warning, uses_to_carry
from waystate.journal.replay import Journal, unseal
from waystate.journal.store import Query, Store
from waystate.machine.answers import Explanation, Migrated
from waystate.machine.commands import (
    Cancel,
    Declined,
    Explain,
    Fork,
    Migrate,
    Resolve,
    Revive,
    Submit,
)
from waystate.machine.decide import decide
from waystate.machine.members import Family
from waystate.machine.migration import refit
from waystate.machine.run import Run
from waystate.machine.state import OPEN_STATUSES
from waystate.values.errors import Refused, StoreError, WorkError
from waystate.values.log import log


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


def cancel(shell: Shell, id: str, actor: Actor) -> Waiting[Run]:
    """End it and its descendants. A parent that waited for it is driven on, if its code is here."""
    with invocation_on(shell, id) as invocation:
        if warning := cancel_warning(invocation.engine.store, id):
            log().warning("Cancelling run %s. %s", id, warning)

        def request() -> None:
            invocation.decide(Cancel(id, actor))
            parent = invocation.runner.family.get(id).parent
            invocation.caller.is_driving = (
                parent is not None and parent.run.workflow in invocation.engine.catalog.workflows
            )

        yield from invocation.turn(request, drive=False)
        return (yield from invocation.finish())


def revive(shell: Shell, command: Revive | Resolve, wait: bool = True) -> Waiting[Run]:
    """Retry or resolve, and drive on."""
    with invocation_on(shell, command.run) as invocation:
        if isinstance(command, Revive) and (warning := retry_warning(invocation.engine.store, command.run)):
            log().warning("Retrying run %s. %s", command.run, warning)
        yield from invocation.patient_turn(partial(invocation.decide, command), drive=wait)
        return (yield from invocation.finish())


def fork(shell: Shell, source: str, workflow: str, version: int, actor: Actor) -> Waiting[Run]:
    """Copy a run's past as far as that version. Nothing drives the copy, so a warning comes in time."""
    engine = shell.engine
    id, plan = new_id(engine), plan_fork(engine.store, source, version)
    uses = uses_to_carry(engine.store, source, version, plan)

    def request() -> None:
        past = fork_past(plan, (unseal(id, sealed) for sealed in verified(engine.store, source)))
        invocation.decide(Fork(id, actor, source, past, engine.system.token(12), plan.repeats, uses))

    with Invocation(shell, engine.runner(id), id, workflow=workflow) as invocation:
        yield from invocation.turn(request, drive=False)
        if plan.warning:
            log().warning("Run %s is a fork of version %d of %s. %s", id, version, source, plan.warning)
        return (yield from invocation.finish())


def delete(shell: Shell, id: str) -> None:
    """Remove an ended or damaged run with its descendants."""
    with invocation_on(shell, id) as invocation:
        store = invocation.engine.store
        check_deletable(store, id)
        store.delete(descendants(store, id))
        invocation.runner.turn(invocation.runner.empty)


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
    while rows := engine.store.rows(Query(code.name, statuses=OPEN_STATUSES, after=after, limit=500)):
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
    with invocation_on(shell, command.run) as invocation:
        yield from invocation.patient_turn(partial(invocation.decide, command), drive=False)
