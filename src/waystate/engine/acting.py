"""The calls that change a run, each as turns of its family."""

import os
from collections.abc import Mapping
from itertools import chain
from typing import Any, Literal

from waystate.definition.actor import SYSTEM, Actor, is_name
from waystate.definition.codec.writer import writing
from waystate.definition.compiled import Definition
from waystate.definition.policy import Limits
from waystate.engine.drive import Drive
from waystate.engine.engine import Engine
from waystate.engine.kin import Kin
from waystate.engine.live import Live
from waystate.engine.threads import log
from waystate.journal.chain import verified
from waystate.journal.hazards import cancel_warning, plan_fork, retry_warning
from waystate.journal.replay import Journal, history, unseal
from waystate.journal.store import Query
from waystate.machine.commands import Advance, Cancel, Fork, Refit, Resolve, Resume, Revive, Start, Submit
from waystate.machine.decide import decide
from waystate.machine.entry import Entry
from waystate.machine.moves import unyielding
from waystate.machine.progress import next_timer
from waystate.machine.run import Explanation, Migrated, Run
from waystate.values.errors import Refused, StoreError, WorkError, refusal_of

OPEN = ("running", "waiting", "failed")


def new_id() -> str:
    """An id for a run."""
    return os.urandom(10).hex()


def start(
    engine: Engine,
    definition: Definition,
    given: Any,
    id: str | None,
    actor: Actor,
    labels: Mapping[str, str],
    limits: Limits | None,
    wait: bool,
) -> Run:
    """Create a run, or find it if it exists with this input."""
    if definition.internal:
        raise Refused("INTERNAL_WORKFLOW", f"{definition.name!r} is internal, so only another run can spawn it.")
    name = id or new_id()
    row = engine.store.row(name) if id else None
    family = engine.family(row.root if row else name)
    with Drive(engine, family, name) as drive:
        command = Start(given, actor, engine.nonce(), labels, limits, trace=drive.trace)
        drive.going = wait
        kin = family.kin
        drive.turn(lambda: kin.start(kin.find(name) if id else kin.blank(name), definition, command))
        return drive.finish()


def _prepare(drive: Drive, live: Live, code: Definition | None = None) -> None:
    """Fit it to the loaded code, though never under the feet of a process that is running its old code."""
    family, run = drive.family, live.run
    wanted = code or drive.engine.definition(run.workflow)
    if run.graph.active and run.shape != wanted.digest:
        if family.held and live.fitted is not None and code is None:
            return
        if family.held or not family.obtainable():
            decide(wanted, run, Refit(), live)
            raise Refused("BUSY", f"Run {run.id} is being worked on under another definition. Try again shortly.")
    family.kin.fit(live, wanted)


def _fire_timers(kin: Kin, live: Live) -> bool:
    fired = False
    kin.do(live, Resume())
    while (timer := next_timer(live.definition, live.run)) and timer[0] <= kin.engine.now():
        if not kin.do(live, Advance(begin=False)):
            break
        fired = True
    return fired


def _obstructed(live: Live, name: str) -> bool:
    """Whether a submit waits for a claimed action: a timer's, or any if the submit interrupts."""
    run, state = live.run, live.definition.states.get(live.run.state)
    move, edge = run.move, state.edges.get(name) if state else None
    if move is None or run.error is not None or run.fatal is not None:
        return False
    if edge is not None and edge.interrupts:
        return unyielding(run)
    return move.claim["via"] == "timer" and move.status != "waiting"


def _ending(engine: Engine, id: str, claim: int) -> Entry | None:
    """The transition or the refusal that a claim led to."""
    kinds = ("refused", "transition")
    entries = chain(engine.landed(id), history(engine.store, id, claim, kinds))
    return next((each for each in entries if each.kind in kinds and each.data.get("claim") == claim), None)


def submit(engine: Engine, id: str, command: Submit, wait: bool) -> Run:
    """Fire due timers, take one transition, and drive on."""
    with engine.drive(id) as drive:
        kin, waited, stuck, beside_work = drive.family.kin, False, False, False

        def act(live: Live) -> Entry | int | Literal["wait"] | None:
            nonlocal beside_work
            move = live.run.move
            if command.key is not None:
                if move is not None and move.claim.get("key") == command.key and live.run.error is None:
                    return int(move.claim["seq"])
                if engine.store.has_key(id, command.key):
                    return None
            _prepare(drive, live)
            fired = _fire_timers(kin, live)
            if not stuck and _obstructed(live, command.name):
                drive.going = True
                return "wait"
            with writing(live):
                (entry,) = kin.do(live, command)
            beside_work = live.run.work is not None
            if entry.kind == "refused":
                drive.going = wait and (fired or waited)
            return entry.seq if entry.kind == "claimed" else entry

        def clear(live: Live) -> bool:
            nonlocal stuck
            stuck = _obstructed(live, command.name)
            return not stuck

        while isinstance(outcome := drive.act(act, wait), str):
            waited = True
            drive.finish(clear)
        if isinstance(outcome, int) and beside_work:  # If it is refused, the work goes on without this caller.
            drive.finish(lambda live: live.run.move is None or live.run.move.claim["seq"] != outcome)
            if drive.family.host is not drive and (ending := _ending(engine, id, outcome)) and ending.kind == "refused":
                drive.going = False
        run = drive.finish()
        if isinstance(outcome, int):
            outcome = _ending(engine, id, outcome)
    if isinstance(outcome, Entry) and outcome.kind == "refused":
        raise refusal_of(outcome.data, run.transitions)
    return run


def explain(engine: Engine, id: str, command: Submit) -> Explanation:
    """Decide the submit on a copy that is never committed."""
    kin = Kin(engine, id)
    try:
        if not is_name(id):
            raise engine.unknown(id)
        live = kin.get(id)
        kin.fit(live)
        _fire_timers(kin, live)
        while live.run.move is not None and _obstructed(live, command.name):  # Suppose that it ends well.
            move = live.run.move
            kin.record(live, [live.run.entry(live.now, "completed", {"task": move.id})] if not move.returned else [])
            if not kin.do(live, Advance(begin=False)):
                break
            _fire_timers(kin, live)
        (entry,) = live.decide(command)
    except (Refused, WorkError) as error:
        return Explanation(False, error.code, error.message)
    if entry.kind == "refused":
        return Explanation(False, entry.data["code"], entry.data["message"])
    return Explanation(True, None, f"{command.name!r} can be taken now.")


def resume(engine: Engine, id: str) -> Run:
    """Drive it from where it is."""
    with engine.drive(id) as drive:

        def act(live: Live) -> None:
            if not live.run.ended and not (live.run.graph.active and not drive.family.obtainable()):
                _prepare(drive, live)
                drive.family.kin.do(live, Resume())

        drive.act(act)
        return drive.finish()


def cancel(engine: Engine, id: str, actor: Actor) -> Run:
    """End it and its descendants. A parent that waited for it is driven on, if its code is here."""
    with engine.drive(id) as drive:
        if warning := cancel_warning(engine.store, id):
            log().warning("Cancelling run %s. %s", id, warning)

        def act(live: Live) -> None:
            kin = drive.family.kin
            kin.do(live, Cancel(actor))
            # No task leads any more to a child that failed in an earlier state.
            failed = {row.id for row in engine.store.rows(Query(root=kin.root, statuses=("failed",)))} - {id}
            for below in descendants(engine, id) if failed else ():
                if below in failed and (left := kin.find(below)).run.seq and not left.run.ended:
                    kin.do(left, Cancel(SYSTEM))
            drive.going = live.parent is not None and live.parent.run.workflow in engine.workflows

        drive.act(act)
        return drive.finish()


def revive(engine: Engine, id: str, command: Revive | Resolve, wait: bool = True) -> Run:
    """Retry or resolve, reopen the ancestors that it failed, and drive on."""
    with engine.drive(id) as drive:
        kin = drive.family.kin
        if isinstance(command, Revive) and (warning := retry_warning(engine.store, id)):
            log().warning("Retrying run %s. %s", id, warning)

        def act(live: Live) -> None:
            _prepare(drive, live)
            kin.do(live, Resume())
            with writing(live):
                kin.revive(live, command)
            kin.revive_ancestors(live, Revive(command.actor, resolved=id if isinstance(command, Resolve) else None))

        drive.act(act, wait)
        return drive.finish()


def fork(engine: Engine, source: Run, actor: Actor) -> Run:
    """Copy a run's past as far as `source`'s version. Nothing drives the copy, so a warning comes in time."""
    id, plan = new_id(), plan_fork(engine.store, source.id, source.version)
    with Drive(engine, engine.family(id), id) as drive:
        drive.going = False
        kin = drive.family.kin

        def act() -> None:
            live = kin.touched[id] = kin.blank(id)
            for sealed in verified(engine.store, source.id):
                entry = unseal(id, sealed)
                if entry.seq == plan.seq:
                    entry.data.pop("began", None)
                live.journal.record(entry)
                if entry.seq == plan.seq:
                    break
            live.run.graph.dropped.clear()
            live.use(engine.shape(live.run))
            kin.do(live, Fork(actor, source.id, engine.nonce(), plan.repeats))

        drive.turn(act)
        if plan.warning:
            log().warning("Run %s is a fork of version %d of %s. %s", id, source.version, source.id, plan.warning)
        return drive.finish()


def delete(engine: Engine, id: str) -> None:
    """Remove an ended or damaged run with its descendants."""
    with engine.drive(id) as drive:
        check_deletable(engine, id)
        engine.store.delete(descendants(engine, id))
        drive.family.turn(drive.family.kin.lives.clear)


def check_deletable(engine: Engine, id: str) -> None:
    """Refuse an open run, unless its journal is damaged: that one can neither go on nor be cancelled."""
    try:
        run = Journal(engine.store, id).load().run
    except StoreError as error:
        if error.code == "JOURNAL_CORRUPT":
            return
        raise
    if run.seq and not run.ended:
        raise Refused("RUN_OPEN", f"Run {id} is {run.status}, and only ended runs can be deleted. Cancel it first.")


def descendants(engine: Engine, id: str) -> list[str]:
    """A run's id, and those of all below it."""
    row = engine.store.row(id)
    children: dict[str | None, list[str]] = {}
    for each in engine.store.rows(Query(root=row.root)) if row else ():
        children.setdefault(each.parent, []).append(each.id)
    ids = [id]
    for parent in ids:
        ids += children.get(parent, ())
    return ids


def migrate(engine: Engine, code: Definition, dry_run: bool) -> Migrated:
    """Carry over all the open runs that are behind `code`, and say which of the others it could not continue."""
    outcome, after = Migrated([], {}), None
    while rows := engine.store.rows(Query(code.name, statuses=OPEN, after=after, limit=500)):
        after = rows[-1].id
        for row in rows:
            try:
                live = Kin(engine, row.root).get(row.id)
                if decide(code, live.run, Refit(), live) and live.run.revision < code.version:
                    if not dry_run:
                        with engine.drive(row.id) as drive:
                            drive.act(lambda live: _prepare(drive, live, code), going=False)
                    outcome.migrated.append(row.id)
            except (Refused, StoreError) as error:
                if isinstance(error, StoreError) and error.code not in ("JOURNAL_CORRUPT", "STORE_TOO_NEW"):
                    raise
                outcome.refused[row.id] = error.message
    return outcome
