import json

import pytest

from tests.config.flows import one_move
from waystate import DefinitionError, StoreError
from waystate.config import load, load_config
from waystate.definition.builder import compiled

CLEAN = """\
workflows:
  w:
    description: |
      Café 🦦
      two lines
    initialState: a
    states:
      a:
        transitions:
          no: {target: z, actor: human, title: Stop}
          yes: {target: z, actor: human, title: Go}
      z: {terminal: true}
"""
MOVES = {name: {"target": "z", "actor": "human", "title": title} for name, title in (("yes", "Go"), ("no", "Stop"))}
STATES = {"a": {"transitions": MOVES}, "z": {"terminal": True}}
AS_JSON = {"workflows": {"w": {"description": "Café 🦦\ntwo lines\n", "initialState": "a", "states": STATES}}}
ANCHORED = "x-shared: &ends {target: z, actor: human, title: Stop}\n" + CLEAN.replace(
    "{target: z, actor: human, title: Stop}", "*ends"
).replace("{target: z, actor: human, title: Go}", "{title: Go, <<: *ends}")
FORMS = {
    "bom": CLEAN.encode("utf-8-sig"),
    "crlf": CLEAN.replace("\n", "\r\n").encode(),
    "utf-16": CLEAN.replace("\n", "\r\n").encode("utf-16"),
    "utf-16 without a mark": CLEAN.encode("utf-16-be"),
    "markers": f"---\n{CLEAN}...\n".encode(),
    "an empty last document": f"{CLEAN}---\n".encode(),
    "a directive": f"%YAML 1.1\n---\n{CLEAN}".encode(),
    "anchors": ANCHORED.encode(),
    "json": json.dumps(AS_JSON, separators=(",", ":")).encode(),
    "json with tabs": json.dumps(AS_JSON, indent="\t").encode(),
}


def shape(path):
    return compiled(load(path)[0]).shape


@pytest.mark.parametrize("form", FORMS)
def test_a_file_as_people_save_it_reads_like_the_clean_one(written, form):
    assert shape(written(FORMS[form], "saved.yaml")) == shape(written(CLEAN))
    assert json.loads(shape(written(FORMS[form])))["about"]["description"] == "Café 🦦\ntwo lines\n"


def test_scalars_follow_yaml_1_2(written):
    values = "[on, no, 2026-01-02, 12:30, 010, 0o10, 0x10, 1_000, 1e3, -7, ~, True, '1', !!str 2, {1: x}]"
    (workflow,) = load(written(CLEAN + f"    examples: {values}\n"))
    expected = ["on", "no", "2026-01-02", "12:30", 10, 8, 16, "1_000", 1000.0, -7, None, True, "1", "2", {"1": "x"}]
    assert repr(compiled(workflow).about["examples"]) == repr(expected)


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (CLEAN + "      a: {terminal: true}\n", ":13: Duplicate key 'a': it is also on line 8"),
        (CLEAN.replace("    initialState", "\tinitialState"), ":6: This line has a tab"),
        (CLEAN.replace("initialState: ", "initialState:\xa0"), ":6: This line has a no-break space"),
        (f"```yaml\n{CLEAN}```\n", ":1: This line is a Markdown fence"),
        ("a: @b", "found character '@' that cannot start any token"),
        ("a: [1,\nb: 2\n", "not valid YAML"),
        ("version: 'a\x07'", ":1: This line has a control character"),
        ("", "The file is empty"),
        ("- a", "not a map"),
        (CLEAN + "---\nversion: a", ":14: A second YAML document"),
        ("x-a: !!python/object/apply:os.getcwd []", "The tag '!!python/object/apply:os.getcwd' cannot be used"),
        ("x-a: .nan", "JSON has no number .nan"),
        ('x-a: "\\ud800"', "half of a surrogate pair"),
        ('x-a: "\\UFFFFFFFF"', "not valid YAML"),
        ("x-a: &a [*a]", "*a has no complete &a above it"),
        ("x-a: {<<: 1}", "'<<' merges a map"),
        ("x-a: {[1]: 2}", "A key must be text"),
        (b"version: caf\xe9\n", "Save it as UTF-8"),
        ("include: [gone.yaml]", ":1: 'gone.yaml' cannot be read"),
        ("include: [flow.yaml]", ":1: Include cycle"),
    ],
)
def test_an_unreadable_file_gets_an_error_that_names_the_cause(problems, content, expected):
    (problem,) = problems(content)
    assert problem.startswith("flow.yaml") and expected in problem


LAUGHS = "x-0: &a0 laugh\n" + "".join(f"x-{n}: &a{n} [{f'*a{n - 1}, ' * 9}]\n" for n in range(1, 30))
TOWER = "x-0: &a0 []\n" + "".join(f"x-{n}: &a{n} [*a{n - 1}]\n" for n in range(1, 200))


@pytest.mark.parametrize(
    ("content", "cause"),
    [("#" * 5_300_000, "5 MB"), (LAUGHS, "5 MB"), ("x-a: " + "[" * 50_000, "100 levels"), (TOWER, "100 levels")],
    ids=["bytes", "aliases", "depth", "depth by aliases"],
)
def test_a_file_past_a_limit_is_too_large(written, content, cause):
    with pytest.raises(DefinitionError, match=cause) as caught:
        load(written(content))
    assert caught.value.code == "TOO_LARGE"


def test_includes_merge_in_order_with_the_own_body_last(written):
    written(one_move(title="first", description="kept", tags=["a"]), "parts/deep/base.yaml")
    written("include: [deep/base.yaml]\nworkflows: {w: {title: second, tags: [b]}}", "parts/more.yaml")
    (workflow,) = load(written("include: [parts/more.yaml]\nworkflows: {w: {title: own, tags: [c]}}"))
    assert compiled(workflow).about == {"title": "own", "description": "kept", "tags": [*"abc"], "version": "1.0.0"}


def test_an_error_in_an_included_file_names_that_file(written, problems):
    written("\n# one\nversion: a\ntags: []", "part.yaml")
    assert problems("include: [part.yaml]")[0].startswith("part.yaml:3: Unknown key 'tags'")


def test_a_file_that_is_reached_twice_is_a_cycle(written, problems):
    written("version: a", "base.yaml")
    written("include: [./base.yaml]", "left.yaml")
    assert problems("include: [left.yaml, base.yaml]")[0].startswith("flow.yaml:1: Include cycle")


@pytest.mark.parametrize(
    ("store", "location"),
    [
        ({}, None),
        ({"kind": "memory"}, ":memory:"),
        ({"kind": "sqlite", "path": "~/${NAME}.db"}, "/home/ana/runs.db"),
        ({"kind": "file", "path": "${NAME}"}, "runs/waystate.db"),
        ({"kind": "postgres", "path": "postgresql:///${NAME}"}, "postgresql:///runs"),
    ],
)
def test_the_store_is_a_location_for_a_runtime(written, monkeypatch, store, location):
    monkeypatch.setenv("HOME", "/home/ana")
    monkeypatch.setenv("NAME", "runs")
    assert load_config(written({"store": store})).store == location


def test_an_unset_variable_in_the_store_is_an_error_on_first_use(written):
    config = load_config(written({"store": {"kind": "postgres", "path": "${NEVER_SET}"}}))
    with pytest.raises(StoreError, match="NEVER_SET"):
        _ = config.store
