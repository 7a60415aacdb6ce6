import random
from threading import Barrier, Event

import pytest
from pydantic import BaseModel, ConfigDict

from tests.services import wait_until
from waystate import DefinitionError, Limits, Migration, MultiAgentState, Refused, Retry, Runtime, Step, Team, Workflow
from waystate.values.errors import WorkError


class Brief(BaseModel):
    topic: str
    tone: str = "plain"


class Topic(BaseModel):
    model_config = ConfigDict(extra="forbid")
    topic: str


class Analysis(BaseModel):
    words: int
    source: str = ""


class Count(BaseModel):
    words: int


class Notes(BaseModel):
    topics: list[str] = []


def reporting(ran, version=None, broken=(), **options):
    team = Team("report", input=Brief, **options)

    def running(name):
        ran.append(name)
        if name in broken:
            raise RuntimeError("no luck")

    @team.agent(memory=Notes, version=version)
    def analyzer(step: Step[None, Notes], input: Topic) -> Analysis:
        """Counts words."""
        step.memory.topics.append(input.topic)
        running("analyzer")
        return Analysis(words=len(input.topic.split()) * int(version or 1), source=input.topic)

    @team.agent
    async def stylist(step: Step, input: Brief) -> str:
        running("stylist")
        return input.tone

    @team.agent
    def reporter(step: Step, analyzer: Count, stylist) -> str:
        running("reporter")
        return f"{analyzer.words} words, {stylist}"

    return team


def test_each_agent_fills_its_typed_field_and_the_bookkeeping_is_true(store):
    team = reporting([])
    with Runtime(store, [team]) as rt:
        run = rt.start(team, {"topic": "sea otters"})
        rt.verify(run.id)
    state = run.context
    assert (run.state, run.status, list(run.transitions)) == ("ready", "waiting", ["update", "recompile", "finish"])
    assert isinstance(state, MultiAgentState) and state.input == Brief(topic="sea otters")
    analysis = Analysis(words=2, source="sea otters")
    assert state.agent_outputs == {"analyzer": analysis, "stylist": "plain", "reporter": "2 words, plain"}
    assert state.agent_states == {"analyzer": Notes(topics=["sea otters"]), "stylist": None, "reporter": None}
    assert sorted(state.agent_execution_order[:2]) == ["analyzer", "stylist"]
    assert state.agent_execution_order[2:] == ["reporter"]
    assert (state.active_agent, state.stale, state.agents_needing_recompile, state.recompile_count) == (None, {}, [], 0)
    assert state.agents["reporter"].depends_on == ["analyzer", "stylist"]
    assert state.agents["analyzer"].description == "Counts words."
    with Runtime(store) as reader:
        assert reader.get(run.id).context["analyzer"] == {"words": 2, "source": "sea otters"}
    with Runtime(store, [team]) as again:
        assert again.get(run.id).context == state


@pytest.mark.parametrize(
    ("brief", "expected"),
    [
        ({"topic": "otters"}, []),
        ({"topic": "otters", "tone": "warm"}, ["reporter", "stylist"]),
        ({"topic": "seals"}, ["analyzer", "stylist"]),
        ({"topic": "sea otters"}, ["analyzer", "reporter", "stylist"]),
    ],
)
def test_an_update_runs_only_those_whose_parameters_changed(brief, expected):
    team = reporting(ran := [])
    with Runtime(":memory:", [team]) as rt:
        run = rt.start(team, {"topic": "otters"})
        ran.clear()
        state = rt.submit(run.id, "update", {"input": brief}).context
    assert sorted(ran) == sorted(state.agent_execution_order) == expected


@pytest.mark.parametrize(
    ("transition", "arguments", "named"),
    [
        ("update", {"input": {"topic": "a", "tones": "b"}}, "Did you mean 'tone'"),
        ("update", {"input": {}}, "topic"),
        ("update", {"topic": "a"}, "input"),
        ("recompile", {"agent": "nobody"}, "'analyzer'"),
    ],
)
def test_bad_arguments_are_refused(transition, arguments, named):
    team = reporting([])
    with Runtime(":memory:", [team]) as rt:
        run = rt.start(team, {"topic": "otters"})
        with pytest.raises(Refused, match=named) as refusal:
            rt.submit(run.id, transition, arguments)
        assert refusal.value.code == "INPUT_SCHEMA_VIOLATION"
        assert rt.get(run.id).context == run.context


def test_independent_agents_run_together_and_a_fast_branch_passes_a_slow_one():
    team, both, passed = Team("race"), Barrier(2), Event()

    @team.agent
    def slow(step) -> bool:
        both.wait(60)
        return passed.wait(60)

    @team.agent
    def fast(step) -> int:
        return both.wait(60)

    @team.agent
    def follower(step, fast) -> None:
        passed.set()

    with Runtime(":memory:", [team]) as rt:
        assert rt.start(team).context.slow is True


def test_the_active_agent_is_the_one_that_runs():
    team = Team("pair")

    @team.agent
    def first(step) -> str:
        return rt.get(step.run_id).context.active_agent

    @team.agent
    def second(step, first) -> str:
        return rt.get(step.run_id).context.active_agent

    with Runtime(":memory:", [team]) as rt:
        assert rt.start(team).context.agent_outputs == {"first": "first", "second": "second"}


@pytest.mark.parametrize("fails", [False, True])
def test_an_agent_that_has_ended_is_not_the_active_one_while_another_runs(fails):
    team = Team("pair")

    @team.agent
    def quick(step) -> str:
        assert not fails
        return "done"

    @team.agent
    def slow(step) -> str:
        wait_until(lambda: rt.get(step.run_id).tasks[0].status in ("completed", "failed"))
        return rt.get(step.run_id).context.active_agent

    with Runtime(":memory:", [team]) as rt:
        state = rt.start(team).context
    assert (state.slow, state.active_agent) == ("slow", None)


def test_an_agent_sees_no_context_and_cannot_store_an_invalid_output():
    team = Team("nosy")

    @team.agent
    def nosy(step) -> str:
        return str(step.context)

    @team.agent
    def sloppy(step) -> Count:
        return {"words": "many"}

    with Runtime(":memory:", [team]) as rt:
        state = rt.start(team).context
    assert "has no step.context" in state.stale["nosy"]
    assert state.stale["sloppy"].startswith("INVALID_VALUE: 'sloppy.words'")
    assert state.agent_outputs == {}


def test_a_failure_leaves_it_and_its_dependents_stale_until_the_next_submit():
    team = reporting(ran := [], broken=(broken := {"analyzer"}))
    with Runtime(":memory:", [team]) as rt:
        run = rt.start(team, {"topic": "otters"})
        assert (run.state, run.status, sorted(ran)) == ("ready", "waiting", ["analyzer", "stylist"])
        assert list(run.context.stale) == ["analyzer", "reporter"]
        assert "no luck" in run.context.stale["analyzer"] and "'analyzer'" in run.context.stale["reporter"]
        assert [agent.status for agent in run.context.agents.values()] == ["stale", "done", "stale"]
        broken.clear()
        state = rt.submit(run.id, "recompile").context
    assert (state.agent_execution_order, state.stale) == (["analyzer", "reporter"], {})
    assert state.agent_states["analyzer"].topics == ["otters"]


@pytest.mark.parametrize("limits", [Limits(tasks=1), Limits(cost=1), Limits(cost=1, steps=1, transitions=1)])
def test_a_limit_leaves_the_rest_stale_and_the_run_ready(limits):
    team = Team("costly", limits=limits)

    @team.agent
    def first(step) -> int:
        step.spend(2)
        return 1

    @team.agent
    def second(step, first) -> int:
        return first + 1

    with Runtime(":memory:", [team]) as rt:
        run = rt.start(team)
        assert (run.state, run.status, list(run.context.stale)) == ("ready", "waiting", ["second"])
        assert run.context.stale["second"].startswith("LIMIT_REACHED")
        rt.retry(run.id, Limits())
        assert rt.submit(run.id, "recompile").context.second == 2


def test_retries_fallbacks_and_spawns_work_as_for_any_task():
    team, tries = Team("hardy"), []

    @team.task
    def chore(step) -> None:
        tries.append("chore")
        assert tries.count("chore") > 1

    def spare(step) -> int:
        step.memory.topics.append("spare")
        step.spawn(chore)
        return 7

    @team.agent(memory=Notes, retry=Retry(attempts=2), fallback=spare)
    def flaky(step) -> int:
        step.memory.topics.append("lost")
        raise OSError

    with Runtime(":memory:", [team]) as rt:
        run = rt.start(team)
        assert (run.context.flaky, run.context.agent_states["flaky"].topics) == (7, ["spare"])
        assert "chore" in run.context.stale["flaky"]
        assert rt.submit(run.id, "recompile").context.stale == {}
    assert tries == ["chore", "chore"]


def test_an_unknown_outcome_fails_the_run_and_what_is_resolved_reaches_the_dependents():
    team = Team("pay")

    @team.agent(repeatable=False)
    def payer(step) -> Count:
        raise WorkError("OUTCOME_UNKNOWN", "The line went dead")

    @team.agent
    def bystander(step) -> int:
        return 1

    @team.agent
    def clerk(step, payer) -> int:
        return payer.words + 1

    with Runtime(":memory:", [team]) as rt:
        run = rt.start(team)
        assert (run.status, run.error.code) == ("failed", "OUTCOME_UNKNOWN")
        state = rt.resolve(run.id, run.error.task_id, {"words": 4}).context
    assert state.agent_outputs == {"payer": Count(words=4), "bystander": 1, "clerk": 5}


def test_a_recompile_runs_the_agent_and_those_that_its_output_changes(tmp_path):
    store, ran = tmp_path / "runs.db", []
    with Runtime(store, [reporting(ran)]) as rt:
        id = rt.start("report", {"topic": "otters"}).id
        state = rt.submit(id, "recompile", {"agent": "stylist", "reason": "Curious"}).context
        assert state.agent_execution_order == ["stylist"]
    with Runtime(store, [reporting(ran, version="2")]) as rt:
        assert rt.get(id).context.agents_needing_recompile == ["analyzer"]
        state = rt.submit(id, "update", {"input": {"topic": "otters", "tone": "warm"}}).context
        assert (state.agent_execution_order, state.agents_needing_recompile) == (["stylist", "reporter"], ["analyzer"])
        state = rt.submit(id, "recompile").context
    assert (state.agent_execution_order, state.reporter) == (["analyzer", "reporter"], "2 words, warm")
    assert (state.agents_needing_recompile, state.recompile_count) == ([], 2)
    history = [(each.agent, each.reason, each.version) for each in state.recompile_history]
    assert history == [("stylist", "Curious", None), ("analyzer", "Its version or types changed.", "2")]
    assert state.agent_states["analyzer"].topics == ["otters", "otters"]


def test_an_agent_can_join_a_run_that_exists_and_leaves_by_a_migration(tmp_path):
    store, larger = tmp_path / "runs.db", reporting([])

    @larger.agent
    def critic(step, reporter) -> int:
        return len(reporter)

    with Runtime(store, [reporting([])]) as rt:
        id = rt.start("report", {"topic": "otters"}).id
    with Runtime(store, [larger]) as rt:
        run = rt.get(id)
        assert (run.error, run.context.agents_needing_recompile, run.context.critic) == (None, ["critic"], None)
        state = rt.submit(id, "recompile").context
        assert (state.agent_execution_order, state.critic) == (["critic"], 14)
    with Runtime(store, [reporting([])]) as rt, pytest.raises(Refused, match="would lose 'critic'"):
        rt.submit(id, "recompile")
    drop = Migration(context=lambda old: {key: value for key, value in old.items() if key != "critic"})
    smaller = reporting([], migrations={1: drop})
    smaller.version = 2
    with Runtime(store, [smaller]) as rt:
        assert list(rt.submit(id, "recompile").context.agents) == ["analyzer", "stylist", "reporter"]


def test_changed_types_need_a_recompile_and_keep_what_still_fits(tmp_path):
    class Before(BaseModel):
        topics: list[str] = []
        mood: str = ""

    class After(BaseModel):
        topics: list[str] = []
        mood: int = 0

    old, new = Team("typed"), Team("typed")

    @old.agent(name="only", memory=Before)
    def before(step) -> str:
        step.memory.topics, step.memory.mood = ["kept"], "calm"
        return "text"

    @new.agent(name="only", memory=After)
    def after(step) -> Count:
        return Count(words=len(step.memory.topics))

    with Runtime(tmp_path / "runs.db", [old]) as rt:
        id = rt.start(old).id
    with Runtime(tmp_path / "runs.db", [new]) as rt:
        state = rt.get(id).context
        assert (state.only, state.agents_needing_recompile) == (None, ["only"])
        assert rt.submit(id, "recompile").context.only == Count(words=1)


def test_a_child_team_ends_by_itself_and_fails_if_an_agent_is_stale():
    team, parent = reporting(ran := [], broken=(broken := {"analyzer"})), Workflow("parent")

    @parent.task
    def keep(step, state: MultiAgentState) -> None:
        step.context["report"] = state.reporter

    @parent.step(to="done")
    def delegate(step):
        step.spawn(keep, step.spawn(team, {"topic": "otters"}))

    parent.state("done", terminal=True)
    with Runtime(":memory:", [parent, team]) as rt:
        run = rt.start(parent)
        assert run.status == "failed" and "'analyzer' is stale" in run.error.message
        assert list(rt.get(run.tasks[0].child).context.stale) == ["analyzer", "reporter"]
        broken.clear()
        run = rt.retry(run.id)
    assert (run.status, run.context, ran.count("stylist")) == ("completed", {"report": "1 words, plain"}, 1)


def test_a_fork_goes_its_own_way():
    team = reporting([])
    with Runtime(":memory:", [team]) as rt:
        run = rt.start(team, {"topic": "otters"})
        fork = rt.submit(rt.fork(run.id).id, "update", {"input": {"topic": "a b c"}})
        assert (fork.context.reporter, rt.get(run.id).context.reporter) == ("3 words, plain", "1 words, plain")
        for version in range(run.version):
            if not any(task.status in ("pending", "running") for task in rt.get(run.id, version).tasks):
                assert rt.resume(rt.fork(run.id, version).id).context.reporter == "1 words, plain"


def test_all_mistakes_in_a_team_are_named_at_once():
    class Wrong(BaseModel):
        word: int
        source: int

    class Needy(BaseModel):
        must: int

    team = reporting([])

    @team.agent
    def typo(step, analyser) -> int: ...

    @team.agent
    def stale(step) -> int: ...

    @team.agent(memory=Needy)
    def picky(step, analyzer: Wrong, stylist: list[str]) -> int: ...

    @team.agent
    def untyped(step): ...

    @team.agent
    def hen(step, egg) -> int: ...

    @team.agent
    def egg(step, hen) -> int: ...

    with pytest.raises(DefinitionError) as caught:
        Runtime(":memory:", [team])
    expected = [
        "'analyser', which is no agent and not 'input'. Did you mean 'analyzer'?",
        "clashes with MultiAgentState.stale",
        "Analysis has no field 'word'. Did you mean 'words'?",
        "analyzer.source is str, not int",
        "stylist is str, not list",
        "needs a default for every field",
        "needs a return annotation",
        "hen -> egg -> hen",
    ]
    assert [text for text in expected if text not in str(caught.value)] == []
    assert len(caught.value.problems) == len(expected)


def test_a_projection_reaches_into_lists_and_hides_their_other_fields():
    team, seen = Team("nested", input=Brief), []

    @team.agent
    def many(step, input) -> dict[str, list[Analysis]]:
        return {"all": [Analysis(words=1, source=input.topic)]}

    @team.agent
    def few(step, many: dict[str, list[Count]]) -> None:
        seen.append(many)

    with Runtime(":memory:", [team]) as rt:
        rt.submit(rt.start(team, {"topic": "a"}).id, "update", {"input": {"topic": "b"}})
    assert seen == [{"all": [Count(words=1)]}]


def test_a_projection_reaches_into_each_place_of_a_tuple():
    team = Team("paired", input=Brief)

    @team.agent
    def pair(step, input) -> tuple[str, Analysis]:
        return "one", Analysis(words=1, source=input.topic)

    @team.agent
    def reader(step, pair: tuple[str, Count]) -> int:
        return pair[1].words

    with Runtime(":memory:", [team]) as rt:
        state = rt.submit(rt.start(team, {"topic": "a"}).id, "update", {"input": {"topic": "b"}}).context
    assert (state.reader, state.agent_execution_order) == (1, ["pair"])


@pytest.mark.parametrize("seed", range(12))
def test_on_random_teams_exactly_the_affected_agents_run_and_the_result_is_as_if_afresh(seed):
    chance, ran, team = random.Random(seed), [], Team("random")
    reads = {}
    for index in range(chance.randint(2, 9)):
        name, known = f"a{index}", ["input", *reads]
        reads[name] = chance.sample(known, min(len(known), chance.randint(1, 3)))

    def compute(name, *values):
        return sum(value[name] if isinstance(value, dict) else value for value in values) % 3

    for name, others in reads.items():
        listed, scope = ", ".join(others), {"ran": ran, "compute": compute}
        exec(f"def {name}(step, {listed}) -> int: ran.append({name!r}); return compute({name!r}, {listed})", scope)
        team.agent(scope[name])
    before, id = {}, None
    with Runtime(":memory:", [team]) as rt:
        for _ in range(6):
            now = {"input": {name: chance.randrange(2) for name in reads}}
            for name, others in reads.items():
                now[name] = compute(name, *(now[other] for other in others))
            ran.clear()
            run = rt.submit(id, "update", {"input": now["input"]}) if id else rt.start(team, now["input"])
            assert run.context.agent_outputs == {name: now[name] for name in reads}
            assert sorted(ran) == [name for name in reads if any(before.get(it) != now[it] for it in reads[name])]
            assert not any(other in ran[index:] for index, name in enumerate(ran) for other in reads[name])
            before, id = now, run.id


def test_a_team_has_no_states_of_its_own():
    team = reporting([])
    team.state("ready", terminal=True)
    with pytest.raises(DefinitionError, match="no states or steps of its own"):
        Runtime(":memory:", [team])
