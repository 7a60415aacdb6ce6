"""After any commands, failures and reopenings, a run is what its journal says, at every version."""

import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Annotated

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule, run_state_machine_as_test
from pydantic import BaseModel

from tests.engine.flows import ANA
from waystate import Actor, Adds, Limits, Refused, Retry, Runtime, StoreError, Transition, Workflow
from waystate.journal import replay
from waystate.machine.apply import apply
from waystate.machine.state import RunState
from waystate.testing import Clock


class Data(BaseModel):
    log: list[str] = []
    by_key: dict[str, list[int]] = {}
    total: Annotated[int, Adds] = 0


class Visits(BaseModel):
    count: int = 0


flow = Workflow("flow", context=Data, limits=Limits(steps=6))


def note(step, line):
    """Writes, and fails while the world is broken."""
    step.context.log.append(line)
    step.context.total += 1
    step.emit(line)
    if line in step.deps:
        raise ValueError(line)


@flow.task(retry=Retry(attempts=2, delay=3), cost=1)
def part(step, line: str) -> str:
    note(step, line)
    return line


def edit(step):
    step.context.by_key.setdefault(str(step.context.total % 3), []).insert(0, len(step.context.log))
    step.context.by_key.pop(str(len(step.context.log) % 4), None)
    note(step, "edit")


TIMERS = {"remind": Transition(None, after=5, action=lambda step: note(step, "remind"))}
WAYS = {
    "edit": Transition(None, action=edit),
    "loop": "loop",
    "fan": Transition("fan", guard=lambda step: step.context.total % 5 != 4),
    "ask": Transition("idle", action=lambda step: step.spawn(flow) and None),
    "finish": Transition("done", actor="human"),
}
flow.state("idle", to=WAYS | TIMERS | {"stop": Transition("idle", interrupts=True)})


@flow.step(to=["loop", "idle"], memory=Visits, on_error="idle")
def loop(step):
    step.memory.count += 1
    note(step, "loop")
    return "idle" if step.memory.count % 8 in (2, 3) else "loop"


@flow.step(
    to={"back": "idle", "stop": Transition("idle", interrupts=True), "late": Transition("loop", after=20)} | TIMERS
)
def fan(step):
    note(step, "fan")
    step.spawn(
        part, "join", after=[step.spawn(part, "left"), step.spawn(part, "right", optional=True), step.spawn(flow)]
    )


flow.state("done", terminal=True)

RUNS, RUNTIMES = st.integers(0, 50), st.integers(0, 1)


class Story(RuleBasedStateMachine):
    """Two runtimes share a store, so that what each remembers goes stale."""

    def __init__(self):
        super().__init__()
        self.folder, self.clock, self.broken = tempfile.TemporaryDirectory(), Clock(), set()
        self.runtimes = [self.open(), self.open()]
        self.reader = self.open()
        self.contexts, self.checked = {}, {}

    def open(self):
        return Runtime(Path(self.folder.name, "runs.db"), [flow], deps=self.broken, clock=self.clock)

    def pick(self, index):
        runs = self.reader.list()
        runs = [run for run in runs if index % 7 == 6 or run.status not in ("completed", "cancelled")]
        return runs[index % len(runs)] if runs else self.reader.start(flow)

    def returned(self, run):
        assert run == self.reader.get(run.id)
        assert (run.tasks, run.transitions) == ((again := self.reader.get(run.id)).tasks, again.transitions)
        self.contexts[run.id, run.version] = run.context

    @initialize(broken=st.sets(st.sampled_from(["edit", "loop", "fan", "left", "right", "remind"]), max_size=2))
    def begin(self, broken):
        self.broken.update(broken)
        self.returned(self.runtimes[0].start(flow))

    @rule(line=st.sampled_from(["edit", "loop", "fan", "left", "right", "join", "remind"]))
    def break_or_mend(self, line):
        self.broken ^= {line}

    @rule(
        who=RUNTIMES,
        moves=st.lists(st.tuples(RUNS, st.sampled_from([*WAYS, "fan", "stop"])), min_size=1),
        wait=st.booleans(),
        human=st.integers(0, 3),
    )
    def submit(self, who, moves, wait, human):
        rt, actor = self.runtimes[who], ANA if human < 3 else Actor.agent()
        for index, name in moves[:4]:
            run = self.pick(index)
            verdict = rt.explain(run.id, name, actor=actor)
            quiet = run.status == "waiting" and not self.due() and rt.history(run.id)[-1].kind != "forked"
            try:
                self.returned(rt.submit(run.id, name, actor=actor, wait=wait))
                assert verdict.allowed or not quiet
            except Refused as error:
                if quiet:
                    assert verdict.code == (None if error.code == "EXECUTOR_FAILED" else error.code)
                    assert (self.reader.get(run.id).version, self.reader.get(run.id).context) == (
                        run.version,
                        run.context,
                    )

    def due(self):
        return self.reader._engine.store.claim("nobody", 1, self.clock.now(), {"flow": 1}, 0)

    @rule(who=RUNTIMES, index=RUNS, verb=st.sampled_from(["resume", "resume", "retry", "retry", "cancel"]))
    def operate(self, who, index, verb):
        with suppress(Refused):
            self.returned(getattr(self.runtimes[who], verb)(self.pick(index).id))

    @rule(who=RUNTIMES, index=RUNS)
    def resolve(self, who, index):
        if (run := self.pick(index)).error:
            with suppress(Refused):
                self.returned(self.runtimes[who].resolve(run.id, run.error.task_id, "back"))

    @rule(who=RUNTIMES, index=RUNS, back=st.integers(0, 5))
    def fork(self, who, index, back):
        run = self.pick(index)
        with suppress(Refused):
            fork = self.runtimes[who].fork(run.id, max(run.version - back, 0))
            self.returned(fork)
            assert fork.context == self.reader.get(run.id, fork.version).context

    @rule(who=RUNTIMES, index=RUNS)
    def delete(self, who, index):
        with suppress(Refused):
            self.runtimes[who].delete(self.pick(index).id)

    @rule(who=RUNTIMES, seconds=st.sampled_from([1, 5, 20]), work=st.booleans())
    def let_time_pass(self, who, seconds, work):
        self.clock.advance(seconds)
        if work:
            self.runtimes[who].work(until_idle=True)
            assert not self.due()

    @rule(who=RUNTIMES)
    def reopen(self, who):
        self.runtimes[who].close()
        self.runtimes[who] = self.open()

    @rule(who=RUNTIMES, index=RUNS, name=st.sampled_from(list(WAYS)), lands=st.booleans())
    def lose_the_store_in_a_commit(self, who, index, name, lands):
        rt, id = self.runtimes[who], self.pick(index).id
        store, commit = rt._engine.store, rt._engine.store.commit

        def failing(change):
            store.commit = commit
            if lands:
                commit(change)
            raise StoreError("STORE_UNAVAILABLE", "The connection was lost.")

        store.commit = failing
        with suppress(StoreError, Refused):
            rt.submit(id, name, actor=ANA)
        store.commit = commit
        self.returned(rt.resume(id))

    @invariant()
    def every_run_is_the_replay_of_its_journal(self):
        rt = self.reader
        for run in rt.list():
            if self.checked.get(run.id, (0, 0))[0] == run.seq:
                continue
            state, versions = RunState(run.id), {}
            for entry in rt.history(run.id):
                apply(state, entry)
                versions[entry.version] = (state.state, state.status, state.seq, Data(**state.context.root))
            for version in range(self.checked.get(run.id, (0, 0))[1], run.version + 1):
                past = rt.get(run.id, version)
                assert (past.state, past.status, past.seq, past.context) == versions[version]
                assert past.context == self.contexts.get((run.id, version), past.context)
                assert past.context.total == len(past.context.log)
            assert run.id in [each.id for each in rt.list(state=run.state, status=run.status)]
            assert (run.id in [each.id for each in rt.list(awaiting="human")]) == ("finish" in run.transitions)
            assert rt.verify(run.id)
            self.checked[run.id] = (run.seq, run.version)

    def teardown(self):
        for rt in (*self.runtimes, self.reader):
            rt.close()
        self.folder.cleanup()


def test_a_run_equals_the_replay_of_its_journal_at_every_version(monkeypatch, caplog):
    monkeypatch.setattr(replay, "_SNAPSHOT_ENTRIES", 5)
    monkeypatch.setattr(replay, "_SNAPSHOT_SAVES", 0)
    run_state_machine_as_test(Story, settings=settings(max_examples=40, stateful_step_count=25))
    assert [record.getMessage() for record in caplog.records if record.exc_info] == []
