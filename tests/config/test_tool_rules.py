"""Tool rules and CEL guards in a file."""

import pytest

from tests.config.flows import go, one_move, python
from waystate import Refused
from waystate.config import load_config


def cel(text):
    return {"kind": "cel", "expr": text}


def test_each_fault_of_a_tool_rule_is_reported_at_its_key(problems):
    found = problems("""
        workflows:
          w:
            initialState: a
            tools: [pay, look]
            states:
              a: { transitions: { go: { target: z, guards: [{ kind: cel, expr: $.context.n > 1 }] } } }
              z: { terminal: true, tools: pay }
            rules:
              - tool: pay
                after: lock
                require: earlier.reslt.ok
                edit: [amount]
              - { tools: pay, at_most: 1 }
              - { tool: pay, at_most: -1 }
              - { reach: pay, after: [go, og] }
    """)
    expected = [
        (6, "a path has no $."),
        (7, "cannot offer tools"),
        (10, "Did you mean 'look'?"),
        (11, "Did you mean 'result'?"),
        (12, "Add by: human"),
        (13, "Did you mean 'tool'?"),
        (14, "at least 0"),
        (15, "after is 'og'"),
    ]
    assert len(found) == len(expected), found
    for problem, (line, words) in zip(found, expected, strict=True):
        assert problem.startswith(f"flow.yaml:{line}: ") and words in problem


def test_a_cel_guard_reads_arguments_context_and_input(running):
    move = {"guards": [cel("arguments.n in context.allowed && size(input.who) == 3")]}
    rt = running(one_move(move, initialContext={"allowed": [1, 2]}))
    assert go(rt, {"n": 2.0}, {"who": "Zoë"}).state == "z"
    assert "is not true" in go(rt, {"n": 3}, {"who": "Zoë"}).message
    assert "cannot be decided: there is no 'n'" in go(rt, {}, {"who": "Zoë"}).message


@pytest.mark.parametrize(
    ("folder", "inside", "outside", "undecided"),
    [
        (
            "tests/",
            ["tests/a.py", "./src/../tests", "tests//é/./b", "tests/a\\b"],
            ["tests/../src/a.py", "tests\\..\\src", "testsX/a", "src/tests/a", "."],
            ["/r/tests/a", "../r/tests", "tests/../../x", "~/tests", "C:tests", "tests\\a", "Tests/a", "tests/..\\src"],
        ),
        (".", ["a", "."], [], ["..", "a/../../b", "/a", "", "a\0", 5, None]),
        ("/srv/app", ["/srv/app/a", "/../srv/app"], ["/srv/app/../db", "/srv/apple", "/"], ["srv/app", "//srv/app"]),
        ("C:\\app", ["c:/App/a", "C:\\app\\a"], ["C:\\app\\..\\db"], ["D:\\app\\a", "app"]),
    ],
)
def test_no_spelling_gets_a_path_into_a_folder_or_out_of_it(running, folder, inside, outside, undecided):
    text = "under(arguments.path, input.folder) == arguments.claim"
    rt = running(one_move({"guards": [cel(text)]}))

    def passes(claim):
        tried = [
            (path, go(rt, {"path": path, "claim": claim}, {"folder": folder})) for path in inside + outside + undecided
        ]
        return [path for path, answer in tried if not isinstance(answer, Refused)]

    assert (passes(True), passes(False)) == (inside, outside)


def test_not_leaves_an_undecided_cel_guard_undecided(running):
    rt = running(one_move({"guards": [{"kind": "not", "guard": cel("arguments.n > 1")}]}))
    assert go(rt, {"n": 0}).state == "z"
    assert "wrong type" in go(rt, {"n": "5"}).message


@pytest.mark.parametrize(
    "text", ["context.found.ids.exists(id, id > 1)", "size(context.found) == 1", "'found' in context"]
)
def test_a_cel_branch_sees_what_the_executor_has_set(running, text):
    move = {"executor": python("print(json.dumps({'ids': [2]}))"), "output": {"found": "$.output.json"}}
    content = one_move(move | {"branches": [{"when": cel(text), "target": "y"}]})
    content["workflows"]["w"]["states"]["y"] = {"terminal": True}
    assert go(running(content)).state == "y"


def test_a_cel_guard_with_a_misspelt_name_is_an_error_or_a_warning(problems, written):
    (problem,) = problems(one_move({"guards": [cel("contxt.n > 1")]}))
    assert "Did you mean 'context'?" in problem
    content = one_move({"guards": [cel("context.totl > 1")]}, initialContext={"total": 1})
    (warning,) = load_config(written(content)).warnings
    assert warning.message == "Nothing sets context.totl. Did you mean 'total'?"
