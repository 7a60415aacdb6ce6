import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

BLOG = """version: "1.0"
workflows:
  blog:
    initialState: draft
    rules:
      - {reach: published, after: approve, by: human}
    states:
      draft:
        transitions:
          approve: {target: published, actor: human}
      published: {terminal: true}
"""
LEAKY = BLOG.replace("          approve:", "          sneak: {target: published}\n          approve:")
APP = """from waystate import Workflow

café = Workflow("café")
café.state("open", to=["shut"])
café.state("shut", terminal=True)
"""


def test_check_proves_the_rules_and_touches_no_store(waystate):
    checked = waystate("check").out
    assert "proved  every path to 'ship' passes 'release', taken by a human" in checked
    assert checked.endswith("OK: 10 workflows, 1 of 1 rule proved.\n")
    assert not Path("waystate.db").exists()


def test_a_broken_rule_fails_the_check_with_its_shortest_path_and_is_drawn(waystate, refusal):
    Path("blog.yaml").write_text(BLOG)
    sound = waystate("draw", "blog.yaml").out
    Path("blog.yaml").write_text(LEAKY)
    assert "draft --sneak (agent)--> published" in waystate("check", "blog.yaml", exits=1).out
    checked = waystate("check", "-c", "blog.yaml", "--json", exits=1).json
    assert not checked["ok"] and [rule["holds"] for rule in checked["workflows"][0]["rules"]] == [False]
    drawn = waystate("draw", "blog.yaml")
    assert "broken" in drawn.out and "broken" not in sound and "breaks the rule" in drawn.err
    assert refusal("start", "blog", "-c", "blog.yaml") == "INVALID_DEFINITION"


def test_check_names_every_wrong_state_at_once(waystate):
    Path("app.py").write_text(APP.replace('["shut"]', '["shut", "hold"]') + 'café.state("hold")\ncafé.state("audit")')
    problems = waystate("check", "app.py", exits=1).out
    assert "'audit'" in problems and "'hold'" in problems


@pytest.mark.parametrize(
    "trap",
    [
        'café.state("trap", to={"remind": Transition(None, after=5)})',
        'café.step(name="trap", to={"go": "shut", "hold": None})(print)',
        'café.step(name="trap", to={"go": "shut", "hold": None, "note": Transition(None, actor="agent")})(print)',
    ],
)
def test_check_fails_a_state_in_which_a_run_would_have_no_way_on(waystate, trap):
    app = APP.replace('["shut"]', '["shut", "trap"]').replace("import Workflow", "import Transition, Workflow")
    Path("app.py").write_text(app + trap, "utf-8")
    (problem,) = waystate("check", "app.py", "--json", exits=1).json["problems"]
    assert "nothing can leave 'trap'" in problem


def test_a_warning_does_not_fail_the_check(waystate):
    Path("app.py").write_text(APP.replace('["shut"]', '["shut", "loop"]') + 'café.state("loop", to=["loop"])', "utf-8")
    (warning,) = waystate("check", "app.py", "--json").json["warnings"]
    assert "'loop'" in warning["message"]


def test_a_mistake_in_yaml_has_its_line_and_a_suggestion(waystate):
    Path("blog.yaml").write_text(BLOG.replace("actor:", "actr:"))
    told = waystate("check", "blog.yaml", exits=1).err
    assert "blog.yaml:10" in told and "'actor'" in told


def test_a_yaml_file_names_its_store_unless_an_option_does(waystate):
    Path("blog.yaml").write_text(BLOG + "store: {kind: sqlite, path: blog.db}\n")
    waystate("-c", "blog.yaml", "start", "blog", "--id", "a")
    waystate("-c", "blog.yaml", "start", "blog", "--id", "b", "--store", "other.db")
    assert [each["id"] for each in waystate("-c", "blog.yaml", "inbox", "--json").json] == ["a"]
    assert {each.name for each in Path().glob("*.db")} == {"blog.db", "other.db"}


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
@pytest.mark.parametrize(("suffix", "text"), [(".py", APP), (".yaml", BLOG)], ids=["python", "yaml"])
def test_an_app_reads_the_same_however_it_was_saved(waystate, suffix, text, encoding):
    Path(f"clean{suffix}").write_text(text, "utf-8")
    Path(f"saved{suffix}").write_text(text, encoding, newline="\r\n")
    assert waystate("draw", f"saved{suffix}") == waystate("draw", f"clean{suffix}")


@pytest.mark.parametrize(
    ("file", "given"),
    [("flows.py", "flows"), ("queue.py", "queue.py"), ("my app.v2.py", "my app.v2.py"), ("kit/__init__.py", "kit")],
)
def test_an_app_is_a_file_a_module_or_a_package(waystate, file, given):
    Path(file).parent.mkdir(exist_ok=True)
    Path(file).write_text(APP, "utf-8")
    assert waystate("start", "café", "--app", given, "--json").json["state"] == "open"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("x = 1\ndef (", "app.py:2: SyntaxError"),
        ("\nimport absent_module", "app.py:2: ModuleNotFoundError"),
        ("import json\njson.loads('')", "app.py:2: JSONDecodeError"),
        ("raise SystemExit(0)", "__main__"),
        ("x = 1", "has no workflows"),
        ("workflows = [1]", "only Workflow objects"),
    ],
)
def test_an_app_that_cannot_be_loaded_says_where_and_why(waystate, text, cause):
    Path("app.py").write_text(text)
    assert cause in waystate("check", "app.py", exits=1).err


def test_the_format_of_a_drawing_follows_its_file_name(waystate):
    assert "order, batch" in waystate("draw", exits=2).err
    for name in ("a.mmd", "a.dot", "a.svg"):
        waystate("draw", "--workflow", "order", "-o", name)
    assert Path("a.mmd").read_text() == waystate("draw", "--workflow", "order").out
    assert Path("a.dot").read_text().startswith("digraph")
    assert {"review", "release", "(human)"} <= {*map(str.strip, ElementTree.parse("a.svg").getroot().itertext())}
    assert "--format" in waystate("draw", "--workflow", "order", "-o", "a.png", exits=2).err
    assert "UNWRITABLE_FILE" in waystate("draw", "--workflow", "order", "-o", "absent/a.dot", exits=1).err


def test_a_run_and_its_tasks_are_drawn_without_the_code(waystate, refusal, order, monkeypatch):
    order()
    waystate("start", "batch", {"numbers": [1, 2]}, "--id", "b", exits=1)
    unmarked = waystate("draw", "--workflow", "order").out
    monkeypatch.delenv("WAYSTATE_APP")
    assert "current" in waystate("draw", "--run", "o1").out and "current" not in unmarked
    tasks = waystate("draw", "--run", "b", "--tasks").out
    assert all(each in tasks for each in ("3 fetch<br>completed", "4 fetch<br>failed", "5 total<br>skipped"))
    assert refusal("draw", "--run", "o1", "--tasks") == "NO_TASKS"


def test_a_demo_run_is_carried_on_without_naming_its_code(waystate, monkeypatch):
    monkeypatch.delenv("WAYSTATE_APP")
    assert all(each["summary"] for each in waystate("demo", "--json").json)
    assert "--wait" in waystate("demo", "publish", "--help").out
    assert waystate("demo", "publish", "--wait", "--store", "d.db", "--json").json == {"demo": "publish", "exit": 0}
    (waiting,) = waystate("inbox", "--store", "d.db", "--json").json
    assert waystate("approve", waiting["id"], "approve", "--store", "d.db", "--json").json["state"] == "approved"


def test_each_copied_demo_stands_alone(waystate):
    for demo in waystate("demo", "--json").json:
        waystate("demo", demo["name"], "--copy", f"my_{demo['name']}")
        assert waystate("check", f"my_{demo['name']}", "--json").json["workflows"]


def test_a_copied_demo_runs_and_is_never_written_over(waystate, refusal):
    assert "python -m mine" in waystate("demo", "publish", "--copy", "mine").out
    subprocess.run([sys.executable, "-m", "mine"], check=True, capture_output=True)
    assert Path("site/otters.html").exists()
    Path("mine/desk.py").write_text("# mine")
    assert refusal("demo", "publish", "--copy", "mine") == "FOLDER_EXISTS"
    assert Path("mine/desk.py").read_text() == "# mine"


def test_a_rule_that_the_proxy_goes_round_is_not_called_proved(waystate):
    gated = BLOG.replace("actor: human", "actor: human, executor: {kind: mcp, connection: cms, tool: publish}")
    gated += "connections: {cms: {kind: mcp, command: never-started}}\nproxy:\n  import:\n    - connection: cms\n"
    Path("blog.yaml").write_text(gated)
    said = " ".join(waystate("check", "blog.yaml").out.split())
    assert "OPEN every path to" in said and "proved every" not in said and "0 of 1 rule proved, 1 open door" in said
    assert "blog.yaml:15: In 'blog'" in said and "proxy_default imports the tool 'publish' of 'cms'" in said
    checked = waystate("check", "blog.yaml", "--json").json
    (rule,) = checked["workflows"][0]["rules"]
    assert (rule["verdict"], [door["line"] for door in rule["doors"]]) == ("open", [15])
    assert checked["warnings"] == rule["doors"]
    Path("blog.yaml").write_text(gated + "      exclude: [publish]\n")
    (rule,) = waystate("check", "blog.yaml", "--json").json["workflows"][0]["rules"]
    assert (rule["verdict"], rule["doors"]) == ("proved", [])


MODELS = """
from collections.abc import Callable
from pydantic import BaseModel, SecretStr
from waystate import Transition, Workflow

class Request(BaseModel):
    amount: int

class Refund(Request):
    approved: bool = False

class Reason(BaseModel):
    {field}

flow = Workflow("refund", context=Refund, {options})
flow.state("open", to={{"pay": Transition("paid", input=Reason)}})
flow.state("paid", terminal=True)
"""


@pytest.mark.parametrize(
    ("options", "named"), [("", ["amount", "approved"]), ("input=Request", []), ("internal=True", [])]
)
def test_check_names_the_fields_that_a_caller_could_set(waystate, options, named):
    Path("app.py").write_text(MODELS.format(field="text: str", options=options))
    assert waystate("check", "app.py", "--json").json["workflows"][0]["settable"] == named
    assert ("amount, approved" in waystate("check", "app.py").out) == bool(named)


@pytest.mark.parametrize(
    ("field", "exits", "words"),
    [
        ("days: int = None", 1, "error: refund: The default of Reason.days does not fit its type"),
        ("hook: Callable", 1, "error: refund: The input of 'open.pay', Reason, has the field 'hook'"),
        ("by: 'Person'", 1, "the type 'Person' of its field 'by' is not defined"),
        ("key: SecretStr | None = None", 0, "warning: refund: The input of 'open.pay', Reason, has the field 'key'"),
    ],
)
def test_check_names_what_is_wrong_with_a_model(waystate, field, exits, words):
    Path("app.py").write_text(MODELS.format(field=field, options="input=Request"))
    assert words in " ".join(waystate("check", "app.py", exits=exits).out.split())


def test_check_warns_of_an_input_that_allows_what_the_context_refuses(waystate):
    Path("app.py").write_text(MODELS.format(field="amount: int | None = None", options="input=Reason"))
    assert "amount is None, not int" in waystate("check", "app.py").out


def test_serve_names_the_fields_that_a_caller_could_set(process):
    Path("app.py").write_text(MODELS.format(field="text: str", options=""))
    assert "starts a run: amount, approved" in process("serve", "--app", "app.py").communicate(timeout=60)[1]


GOVERNED = BLOG.replace(
    "    states:\n      draft:\n",
    "      - {tool: post, after: read_feed, same: id, require: arguments.n < 5}\n"
    "    tools: [read_feed]\n    states:\n      draft:\n        tools: [post]\n",
)


def test_check_lists_each_rule_as_proved_or_enforced(waystate):
    Path("blog.yaml").write_text(GOVERNED)
    checked = waystate("check", "blog.yaml").out
    assert "  enforced  post after read_feed, same id, requires arguments.n < 5\n" in checked
    assert checked.endswith("OK: 1 workflow, 1 of 1 rule proved, 1 tool rule enforced.\n")
    proved, enforced = waystate("check", "blog.yaml", "--json").json["workflows"][0]["rules"]
    assert (proved["verdict"], proved["after"]) == ("proved", "approve")
    assert (enforced["verdict"], enforced["tool"], enforced["require"]) == ("enforced", ["post"], "arguments.n < 5")


def test_draw_shows_each_states_tools_also_from_a_stored_run(waystate):
    Path("blog.yaml").write_text(GOVERNED)
    waystate("start", "blog", "-c", "blog.yaml", "--id", "b1")
    for words in (["blog.yaml"], ["--run", "b1"]):
        drawn = waystate("draw", *words, "--format", "dot").out
        assert 'label="draft\\ntools: read_feed, post"' in drawn and 'label="published"' in drawn
