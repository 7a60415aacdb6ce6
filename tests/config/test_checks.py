import copy
import json
import random
from pathlib import Path

import jsonschema_rs
import pytest

from tests.config.flows import one_move
from waystate import DefinitionError
from waystate.config import load, load_config
from waystate.config.document import read_document
from waystate.config.findings import Findings, Items, Map
from waystate.config.loader import checked
from waystate.config.schema import SCHEMA
from waystate.config.shape import well_shaped
from waystate.definition.builder import compiled
from waystate.values.strict import plain

HERE = Path(__file__).parent


def test_all_errors_come_at_once_with_file_line_and_suggestion(problems):
    found = problems("""
        connections:
          api: {kind: rest, baseUrl: "http://127.0.0.1"}
        workflows:
          w:
            initialState: a
            rules: [{reach: done, after: aprove}]
            states:
              a:
                transitions:
                  approve:
                    target: dome
                    gaurds: []
                    actor: humman
                  call:
                    target: done
                    guards: [{kind: exrp}, {kind: expr, expr: $.contxt.n > 1}]
                    executor: {kind: rest, connection: apy}
              done: {terminal: true}
    """)
    expected = [
        (6, "approve"),
        (11, "done"),
        (12, "guards"),
        (13, "human"),
        (16, "expr"),
        (16, "$.context"),
        (17, "api"),
    ]
    assert [(int(problem.split(":")[1]), problem.split("Did you mean ")[1][1:-2]) for problem in found] == expected
    assert all(problem.startswith("flow.yaml:") for problem in found)


def test_a_slip_among_many_names_still_gets_its_suggestion(problems):
    states = {f"state_{n}": {"terminal": True} for n in range(200)}
    states["a"] = {"transitions": {"one": {"target": "xtate_117"}, "two": {"target": "state_42x"}}}
    found = problems({"workflows": {"w": {"initialState": "a", "states": states}}})
    assert [problem.split("Did you mean ")[1] for problem in found] == ["'state_117'?", "'state_42'?"]


def test_unreachable_and_closed_states_are_errors_with_their_lines(problems):
    stuck, unreached = problems("""
        workflows:
          w:
            initialState: a
            states:
              a: {transitions: {wait: {target: hold}}}
              hold: {}
              audit: {terminal: true}
    """)
    assert stuck.startswith("flow.yaml:6: State 'hold' has no way out")
    assert unreached.startswith("flow.yaml:7: State 'audit' cannot be reached")


def expr(text):
    return one_move({"guards": [{"kind": "expr", "expr": text}]})


def late(state, **keys):
    content = one_move(timeoutMs=1000, onTimeout={"target": "late"}, **keys)
    content["workflows"]["w"]["states"]["late"] = state
    return content


SCANS = {"onEnter": {"output": {"scanned": True}}, "transitions": {"ship": {"target": "z"}}}
REST = {"connections": {"api": {"kind": "rest", "baseUrl": "http://127.0.0.1"}}}


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (expr("$.context.ok"), "is not 'operand operator operand'"),
        (expr("$.context.a == 1 and $.context.b == 2"), "combine comparisons with all_of"),
        (expr("__import__('os').getcwd() == 1"), "is not 'operand operator operand'"),
        (expr("$.context.status == done"), "write 'done' in quotes"),
        (expr("$.output.x == 1"), "Only 'output' can read"),
        (one_move({"output": {"all": "$.context"}}), "lacks a key"),
        (one_move({"guards": {"kind": "role", "role": "a"}}), "'guards' must be a list, not a map"),
        (one_move({"reliability": {"timeoutMs": "5s"}}), "'timeoutMs' must be a whole number, not text"),
        (one_move({"reliability": {"retry": {"maxAttempts": 0}}}), "must be at least 1"),
        (one_move({"executor": {"kind": "cli"}}), "needs a 'command' or a 'connection'"),
        (one_move({"executor": {"kind": "cli", "connection": "api"}}, REST), "is of kind rest"),
        (one_move({"executor": {"kind": "rest", "connection": "api", "method": "PSOT"}}, REST), "mean 'POST'"),
        (one_move({"executor": {"kind": "noop", "idempotencyKey": "{workflowID}"}}), "mean 'workflowId'"),
        (one_move({"executor": {"capability": "x"}}), "There is no capability 'x'"),
        (one_move({"actor": "deterministic", "role": "a"}), "Remove 'role'"),
        (one_move({"inputSchema": {"type": "strng"}}), "not a valid JSON Schema"),
        (one_move({"branches": [{"when": {"kind": "all_of", "guards": []}, "target": "y"}]}), "'y' is not a state"),
        (late(SCANS, rules=[{"reach": "ship", "after": "late"}]), "passing it would prove nothing"),
        (one_move(version=2), "Put it in quotes"),
        (one_move(revision=2, migrations={"one": {}}), "Write a number"),
        (one_move(migrations={"1": {}}), "below 1"),
        ({"capabilities": {"a": {"wraps": "b"}, "b": {"wraps": "a"}}}, "cycle: a -> b -> a"),
        ({"capabilities": {"a": {"executor": {"capability": "a"}}}}, "cycle: a -> a"),
        ({"capabilities": {"a": {}}}, "no 'executor' or 'wraps'"),
        ({"capabilities": {"a": {"executor": {"kind": "cli"}}}}, "needs a 'command' or a 'connection'"),
        ({"connections": {"a": {"kind": "mcp"}}}, "no 'command' or 'url'"),
        ({"connections": {"a": {"kind": "rest", "baseUrl": "localhost"}}}, "Start it with https://"),
        ({"proxy": {"expose": [{"name": "a"}, {"name": "a"}]}}, "flow.yaml:4, and the one at flow.yaml:7"),
        ({"store": {"kind": "sqlite"}}, "has no 'path'"),
    ],
)
def test_a_mistake_is_one_error_that_says_what_to_do(problems, content, expected):
    (problem,) = problems(content)
    assert expected in problem


@pytest.mark.parametrize("keyword", ["$ref", "$schema"])
def test_a_remote_schema_is_never_fetched(problems, api, written, keyword):
    for address in (f"{api.url}/schema.json", written({"type": "object"}, "schema.json").as_uri()):
        assert "never fetched" in problems(one_move(inputSchema={keyword: address}))[0]
    assert api.seen == []


def test_keys_that_start_with_x_are_free_but_names_are_kept(written):
    content = one_move({"x-note": 1}, {"x-top": []}, **{"x-owner": "ana"})
    content["workflows"]["w"]["states"]["a"]["transitions"]["x-ray"] = {"target": "z"}
    assert list(compiled(load(written(content))[0]).states["a"].edges) == ["go", "x-ray"]


def test_the_published_schema_is_the_one_that_the_loader_uses():
    published = HERE.parents[1] / "docs" / "waystate.schema.json"
    assert json.loads(published.read_text()) == SCHEMA, "Write it again with python -m waystate.config"


def placed(value):
    if isinstance(value, list):
        return Items(("f", 1), ((placed(item), ("f", 1)) for item in value))
    if not isinstance(value, dict):
        return value
    found = Map(("f", 1))
    for key, item in value.items():
        found.put(key, placed(item), ("f", 1))
    return found


def slots(value):
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from slots(value[key])


def test_editors_and_the_loader_agree_on_damaged_files_and_none_crashes_it():
    whole = plain(read_document(str(HERE / "everything.yaml"), Findings("")))
    assert checked(placed(whole), Findings("")).workflows
    editor, dice, verdicts = jsonschema_rs.validator_for(SCHEMA), random.Random(1), []
    junk = [None, True, 0, -1, 2.0, 1.5, 10**400, "", "x", "$.", "$", [], {}, [None], [{}], {"kind": "x"}, {"kind": []}]
    for _ in range(1500):
        document = copy.deepcopy(whole)
        owner, key = dice.choice(list(slots(document)))
        moved = owner.pop(key)
        if isinstance(owner, list):
            owner.insert(key, dice.choice(junk))
        elif (roll := dice.random()) < 0.8:
            owner.update({key: dice.choice(junk)} if roll < 0.7 else {f"{key}s": moved})
        well_shaped(placed(document), findings := Findings(""))
        verdicts.append(editor.is_valid(document))
        assert verdicts[-1] == (not findings.errors), (key, owner)
        try:
            checked(placed(document), Findings(""))
        except DefinitionError as error:
            assert all(problem.startswith("f:1: ") for problem in error.problems)
        else:
            assert verdicts[-1]
    assert 100 < sum(verdicts) < 1400


CLOSED = {"type": "object", "properties": {"name": {}}, "additionalProperties": False}
TRAP = one_move()
TRAP["workflows"]["w"]["states"]["trap"] = {"transitions": {"spin": {"target": "trap"}}}
TRAP["workflows"]["w"]["states"]["a"]["transitions"]["fall"] = {"target": "trap"}
CLI = {"kind": "cli", "command": "x"}


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (TRAP, "No end can be reached from 'trap'"),
        (one_move({"guards": [{"kind": "evidence", "requires": ["cli_output"]}]}), "No executor here yields"),
        (one_move({"output": {"count": "$.context.cuont"}}), "Nothing sets $.context.cuont. Did you mean 'count'?"),
        (one_move({"inputSchema": CLOSED, "output": {"a": "$.arguments.nane"}}), "Did you mean 'name'?"),
        (one_move({"output": {"a": "$.input.x"}}, inputSchema=CLOSED), "No caller can give $.input.x"),
        (one_move({"executor": CLI, "output": {"a": "$.output.id"}}), "Did you mean $.output.json.id?"),
        (one_move({"inputSchema": CLOSED, "prefill": {"other": 1}}), "The prefilled 'other' would be refused"),
        (one_move({"executor": {"kind": "human"}}), "'actor: human'"),
        (one_move({"executor": CLI | {"env": {"A": "${TOKEN}"}}}), "${TOKEN} is sent as written"),
        (one_move({"executor": {"kind": "workflow", "definitionId": "ww"}}), "no workflow 'ww'"),
        (one_move({"output": {"a": {"add": [1, 2, 3]}}}), "always null"),
        (one_move(onTimeout={"target": "z"}), "without 'timeoutMs'"),
        (expr("$.arguments.a > 'b'"), "compares only numbers"),
        (expr("$.arguments.a starts_with 5"), "compares only text"),
        (one_move({"executor": CLI | {"args": ["--id=$.arguments.id"]}}), "a path must be the whole text"),
        (one_move({"executor": CLI | {"command": "sh", "args": ["-ec", "$.arguments.id"]}}), "run as shell code"),
        (one_move({"executor": CLI | {"command": "sh", "args": ["-c", "echo $.input.id"]}}), "after the script"),
        (one_move({"executor": CLI | {"env": {"ID": "$.arguments.id"}}}), "'env' takes no paths"),
        (one_move({"executor": {"kind": "rest", "connection": "api", "path": "/$.input.id"}}, REST), "Use {name}"),
        (one_move({"output": {"a": {"b": "$.arguments.b"}}}), "$.arguments.b stays text"),
        (one_move({"output": {"a": "$.arguments.list[-1]"}}), "finds nothing"),
        (one_move({"output": {"a": "$.arguments.n + 1"}}), "finds nothing"),
        ({"connections": {"c": CLI | {"env": {"A": "Bearer $TOKEN"}}}}, "expands only ${NAME}"),
        ({"connections": {"c": CLI | {"args": ["${LEVEL:-1}"]}}}, "expands only ${NAME}"),
        ("connections:\n  c: {kind: cli, command: x, args: [3.10, 7, '0755']}", "3.10 is read as a number"),
        ("proxy:\n  expose: [{name: a, executor: {kind: cli, command: x, args: [0755]}}]", "sent as 755"),
        (one_move({"inputSchema": {"properties": {"a": {"maxLenght": 1}}}}), "Did you mean 'maxLength'?"),
        (one_move(inputSchema={"amount": {"type": "number"}}), "Put it under 'properties'"),
        (late({"terminal": True, "onEnter": {"output": {"told": True}}}), "never runs"),
        (late({"transitions": {"on": {"actor": "deterministic", "target": "z"}}}), "without its chain"),
    ],
)
def test_what_is_legal_but_surely_wrong_is_a_warning(written, content, expected):
    (warning,) = load_config(path := written(content)).warnings
    assert expected in warning.message
    assert warning.file == str(path) and warning.line > 1


def test_a_sound_file_gets_only_the_warning_that_every_human_executor_gets():
    (warning,) = load_config(HERE / "everything.yaml").warnings
    assert "human executor" in warning.message
