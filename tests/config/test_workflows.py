import pytest

from tests.config.flows import error_class, go, one_move, python
from waystate import Actor, DefinitionError, Refused, Runtime
from waystate.config import load, load_config
from waystate.definition.builder import compiled
from waystate.testing import Clock

ANA = Actor.human("ana")


def code(call, *args, **options):
    with pytest.raises(Refused) as caught:
        call(*args, **options)
    return caught.value.code


def test_a_transition_is_for_its_actor_and_role(running):
    rt = running(one_move({"actor": "human", "role": "editor"}))
    assert go(rt, actor=Actor.agent(roles=["editor", "human"])).code == "ACTOR_MISMATCH"
    assert go(rt, actor=ANA).code == "ACTOR_MISMATCH"
    assert go(rt, actor=Actor.human("ana", ["editor"])).status == "completed"


def test_a_broken_rule_stops_a_runtime_and_shows_the_path(written):
    workflows = load(written(one_move(rules=[{"reach": "z", "after": "go", "by": "human"}])))
    with pytest.raises(DefinitionError, match=r"a --go \(agent\)--> z"):
        Runtime(":memory:", workflows)


COUNTER = """
    workflows:
      w:
        initialState: count
        initialContext: {n: 0}
        maxChainDepth: %d
        states:
          count:
            transitions:
              add:
                actor: deterministic
                output: {n: {add: [$.context.n, 1]}}
                branches:
                  - {when: {kind: expr, expr: $.context.gone == 1}, target: never}
                  - {when: {kind: expr, expr: $.context.n >= 3}, target: done}
                  - {when: {kind: expr, expr: $.context.n >= 3}, target: never}
                target: count
          done: {terminal: true}
          never: {terminal: true}
"""


def test_a_chain_runs_by_itself_and_the_first_branch_that_holds_wins(running):
    run = running(COUNTER % 50).start("w")
    assert (run.state, run.version, run.context) == ("done", 3, {"n": 3})


def test_a_chain_stops_at_its_depth_and_can_be_taken_up(running):
    rt = running(COUNTER % 2)
    run = rt.start("w")
    assert (run.status, run.error.code, run.context) == ("waiting", "CHAIN_FAILED", {"n": 2})
    assert rt.submit(run.id, "add").state == "done"


@pytest.mark.parametrize(("size", "state"), [(1, "small"), (9, "large"), (5, "sort"), (None, "sort")])
def test_exactly_one_deterministic_transition_must_pass(running, size, state):
    run = running("""
        workflows:
          w:
            initialState: sort
            states:
              sort:
                transitions:
                  down: {actor: deterministic, target: small, guards: [{kind: expr, expr: $.input.size <= 5}]}
                  up: {actor: deterministic, target: large, guards: [{kind: expr, expr: $.input.size >= 5}]}
              small: {terminal: true}
              large: {terminal: true}
    """).start("w", {"size": size})
    assert (run.state, run.error and run.error.code) == (state, "CHAIN_FAILED" if state == "sort" else None)


def test_a_lone_deterministic_transition_keeps_its_guards(running):
    run = running(one_move({"actor": "deterministic", "guards": [{"kind": "role", "role": "x"}]})).start("w")
    assert (run.state, run.error.code) == ("a", "CHAIN_FAILED")


def test_the_transition_at_which_a_chain_failed_can_be_submitted(running, tmp_path):
    executor = python("os.stat(sys.argv[1])", str(tmp_path / "mended"))
    rt = running(one_move({"actor": "deterministic", "executor": executor}))
    run = rt.start("w")
    assert (run.status, run.error.code, list(run.transitions)) == ("waiting", "CHAIN_FAILED", ["go"])
    (tmp_path / "mended").touch()
    assert rt.submit(run.id, "go").status == "completed"


ENTRY = """
    workflows:
      w:
        initialState: a
        timeoutMs: 60000
        onTimeout: {target: z}
        states:
          a:
            onEnter: &count
              executor: {kind: noop}
              output: {entries: {add: [$.context.entries, 1]}, argument: $.arguments.x}
            transitions: {again: {target: a}, go: {target: z}}
          z: {terminal: true, onEnter: *count}
"""


def test_entry_work_runs_on_every_entry_with_no_arguments_and_its_own_version(running):
    rt = running(ENTRY)
    runs = [run := rt.start("w"), rt.submit(run.id, "again", {"x": 1}), rt.submit(run.id, "go", {"x": 1})]
    assert [(run.version, run.context) for run in runs] == [
        (2 * n - 1, {"entries": n, "argument": None}) for n in (1, 2, 3)
    ]
    assert runs[-1].status == "completed"


def test_entry_work_that_fails_fails_the_run(running):
    content = one_move()
    content["workflows"]["w"]["states"]["z"]["onEnter"] = {"executor": python("sys.exit(3)")}
    run = go(running(content))
    assert (run.state, run.status, run.error.code) == ("z", "failed", "EXECUTOR_FAILED")


def test_a_timeout_counts_from_the_start_and_skips_entry_work(running):
    rt = running(ENTRY, clock=(clock := Clock()))
    run = rt.start("w")
    clock.advance(40)
    rt.submit(run.id, "again")
    clock.advance(21)
    run = rt.resume(run.id)
    assert (run.state, run.version, run.context["entries"]) == ("z", 4, 2)


def test_evidence_is_counted_outlives_a_restart_and_comes_only_from_success(running):
    content = one_move({"guards": [{"kind": "evidence", "requires": [{"kind": "cli_output", "count": 2}]}]})
    test = {"target": "a", "executor": python("sys.exit(int(sys.argv[1]))", "$.arguments.exit")}
    content["workflows"]["w"]["states"]["a"]["transitions"]["test"] = test
    rt = running(content)
    run = rt.submit(rt.start("w").id, "test", {"exit": 0})
    assert code(rt.submit, run.id, "test", {"exit": 1}) == "EXECUTOR_FAILED"
    assert code(rt.submit, run.id, "go") == "GUARD_REJECTED"
    rt.submit(run.id, "test", {"exit": 0})
    rt.close()
    assert running(content).submit(run.id, "go").status == "completed"


def test_a_human_executor_records_a_request_and_moves_on(running):
    run = go(running(one_move({"executor": {"kind": "human", "queue": "legal"}, "output": {"out": "$"}})))
    assert run.status == "completed" and run.context["out"].pop("requestId").startswith("hr_")
    assert run.context["out"] == {"queue": "legal", "status": "queued"}


def delegating(child, **keys):
    executor = {"kind": "workflow", "definitionId": "child", "input": {"order": {"n": "$.arguments.n"}}, **keys}
    content = one_move({"executor": executor, "output": {"got": "$.output.doubled", "asked": "$.arguments.n"}})
    child |= {"output": {"doubled": {"multiply": ["$.input.order.n", 2]}}}
    content["workflows"]["child"] = one_move(child, internal=True)["workflows"]["w"]
    return content


def test_a_workflow_executor_holds_the_move_until_its_child_ends(running):
    rt = running(delegating({"actor": "human"}))
    run = go(rt, {"n": 4})
    assert (run.state, run.status) == ("a", "waiting")
    rt.close()
    rt = running(delegating({"actor": "human"}))
    rt.submit(run.pending[0], "go", actor=ANA)
    assert (rt.get(run.id).status, rt.get(run.id).context) == ("completed", {"got": 8, "asked": 4})


def test_a_child_that_fails_refuses_the_move(running):
    content = delegating({"actor": "deterministic"})
    content["workflows"]["child"]["states"]["z"]["onEnter"] = {"executor": python("sys.exit('no')")}
    assert go(running(content), {"n": 4}).code == "EXECUTOR_FAILED"


def test_a_child_that_waits_too_long_is_cancelled_and_the_move_is_refused(running):
    rt = running(delegating({"actor": "human"}, timeoutMs=60_000), clock=(clock := Clock()))
    run = go(rt, {"n": 4})
    clock.advance(61)
    after = rt.resume(run.id)
    assert (after.state, list(after.transitions), rt.get(run.pending[0]).status) == ("a", ["go"], "cancelled")
    assert error_class(rt, run.id) == "timeout"


def test_limits_bound_a_run(running):
    rt = running(one_move(limits={"transitions": 0}))
    assert go(rt).code == "LIMIT_REACHED"


def test_a_run_goes_on_under_a_changed_description(running):
    with running(one_move({"actor": "human", "description": "old"})) as rt:
        run = rt.start("w")
    assert running(one_move({"actor": "human", "description": "new"})).submit(run.id, "go", actor=ANA).state == "z"


def test_a_migration_carries_a_run_that_would_be_stranded(running):
    old = one_move(initialContext={"customer": "acme"}, initialState="open")
    old["workflows"]["w"]["states"]["open"] = old["workflows"]["w"]["states"].pop("a")
    with running(old) as rt:
        run = rt.start("w")
    with running(one_move(revision=2)) as rt:
        assert code(rt.submit, run.id, "go") == "DEFINITION_CHANGED"
        assert rt.get(run.id).context == {"customer": "acme"}
    migration = {"states": {"open": "a"}, "rename": {"customer": "customer_id"}, "set": {"tier": 1}}
    rt = running(one_move(revision=2, migrations={"1": migration}))
    assert rt.submit(run.id, "go").context == {"customer_id": "acme", "tier": 1}
    assert "migrated" in [entry.kind for entry in rt.history(run.id)]


def test_a_rename_never_overwrites_a_value(running):
    with running(one_move(initialContext={"a": 1, "b": 2})) as rt:
        run = rt.start("w")
    rt = running(one_move(revision=2, migrations={"1": {"rename": {"a": "b"}}}))
    assert code(rt.submit, run.id, "go") == "DEFINITION_CHANGED"


def role(name):
    return {"kind": "role", "role": name}


CAPABILITIES = {
    "base": {
        "executor": python("print(json.dumps(sys.argv[1]))", "$.arguments.text"),
        "title": "Base",
        "tags": ["base"],
        "guards": [role("first")],
        "inputSchema": {"properties": {"text": {"default": "from base"}}},
    },
    "wrapper": {"wraps": "base", "title": "Wrapper", "tags": ["wrapper"], "guards": [role("second")]},
}


def test_a_capability_lends_its_executor_schema_and_guards_in_order(running):
    move = {"executor": {"capability": "wrapper"}, "guards": [role("third")], "output": {"text": "$.output.json"}}
    rt, roles = running(one_move(move, {"capabilities": CAPABILITIES})), ["first", "second", "third"]
    for held, lacking in enumerate(roles):
        assert repr(lacking) in go(rt, actor=Actor.agent(roles=roles[:held])).message
    assert go(rt, actor=Actor.agent(roles=roles)).context == {"text": "from base"}


def test_a_capability_keeps_its_guards_as_entry_work(running):
    content = one_move(top={"capabilities": CAPABILITIES})
    content["workflows"]["w"]["states"]["z"]["onEnter"] = {"executor": {"capability": "base"}}
    assert go(running(content)).error.code == "GUARD_REJECTED"


PROXY = {
    "capabilities": CAPABILITIES,
    "connections": {"up": {"kind": "mcp", "command": "never-started"}},
    "proxy": {"expose": [{"name": "ping"}, {"capability": "wrapper", "as": "echo", "tags": ["own"]}]},
}


def test_exposed_tools_are_transitions_of_one_state(running, written):
    rt = running(PROXY)
    run = rt.start("proxy_default")
    assert list(run.transitions) == ["echo", "ping"]
    assert code(rt.submit, run.id, "ping", {"any": 1}) == "INPUT_SCHEMA_VIOLATION"
    run = rt.submit(run.id, "echo", {"text": "hi"}, actor=Actor.agent(roles=["first", "second"]))
    assert (run.state, run.version, run.context["lastResult"]["json"]) == ("ready", 1, "hi")
    echo = load_config(written(PROXY)).exposed[1]
    assert (echo["name"], echo["title"], echo["tags"]) == ("echo", "Wrapper", ["base", "wrapper", "own"])


def test_an_empty_proxy_starts(running):
    assert running({"proxy": {"expose": []}}).start("proxy_default").state == "ready"


def test_the_proxy_reports_an_unknown_outcome_and_stays_usable(running, api):
    post = {"name": "post", "executor": {"kind": "rest", "connection": "api", "method": "POST"}}
    rt = running({"connections": {"api": {"kind": "rest", "baseUrl": api.url}}, "proxy": {"expose": [post]}})
    api.answers.append(lambda handler: None)
    run = rt.start("proxy_default")
    assert code(rt.submit, run.id, "post") == "OUTCOME_UNKNOWN"
    assert rt.submit(run.id, "post").context["lastResult"]["status"] == 200


def tool(name):
    return {"name": name, "executor": {"kind": "mcp", "connection": "up", "tool": f"their_{name}"}}


def test_imported_tools_join_the_proxy_and_are_repeatable_by_their_hints(written):
    config = load_config(written(PROXY)).with_tools([tool("read"), tool("write")], {("up", "their_read")})
    edges = compiled(config.workflows[0]).states["ready"].edges
    assert list(edges) == ["echo", "ping", "read", "write"]
    assert (edges["read"].action.repeatable, edges["write"].action.repeatable) == (True, False)


def test_an_import_never_replaces_a_tool(written):
    with pytest.raises(DefinitionError, match=r"flow.yaml:\d+, and 'their_ping' of connection 'up'"):
        load_config(written(PROXY)).with_tools([tool("ping")])


def scanned(**keys):
    states = {
        "draft": {"transitions": {"submit": {"target": "scan"}}},
        "scan": {"onEnter": {"output": {"scanned": True}}, "transitions": {"ship": {"target": "shipped"}}},
        "shipped": {"terminal": True},
    }
    rules = [{"reach": "shipped", "after": "scan"}]
    return {"workflows": {"w": {"initialState": "draft", "states": states, "rules": rules, **keys}}}


def test_a_migration_into_a_state_does_not_skip_its_entry_work(running):
    running(scanned()).start("w", id="run")
    rt = running(scanned(revision=2, migrations={"1": {"states": {"draft": "scan"}}}))
    rt.resume("run")
    assert rt.submit("run", "ship").context == {"scanned": True}


def test_a_migration_out_of_a_failed_chain_lets_the_run_go_on(running):
    def chain(**keys):
        content = one_move({"actor": "deterministic", "target": "b", "guards": [{"kind": "role", "role": "x"}]}, **keys)
        content["workflows"]["w"]["states"]["b"] = {"transitions": {"on": {"actor": "deterministic", "target": "z"}}}
        return content

    assert running(chain()).start("w", id="run").state == "a"
    assert running(chain(revision=2, migrations={"1": {"states": {"a": "b"}}})).resume("run").state == "z"
