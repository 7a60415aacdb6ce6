"""What is fuzzed. A target takes bytes, and may raise a `WaystateError` and nothing else. None runs an executor."""

import json
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from types import SimpleNamespace
from typing import NamedTuple
from unittest.mock import patch

from tests.fuzz import recordings, tool_rules
from tests.fuzz.damage import damaged
from tests.fuzz.files import folder, saved
from waystate import Runtime, StateBag, WaystateError, Workflow
from waystate.config import document, load_config
from waystate.config.expressions import guards, mappings
from waystate.config.expressions.paths import Scope, Site
from waystate.config.findings import Findings, Items, Map
from waystate.config.loader import checked
from waystate.engine.extension import Extension
from waystate.engine.host import Host
from waystate.journal.store import Commit
from waystate.values.patch import diff, differences, patched
from waystate.values.strict import dumps, loads, plain

EVERYTHING = Path(__file__).parents[1] / "config" / "everything.yaml"
PLACE = ("fuzzed", 1)
DATA = {"n": 1, "big": 10**5000, "x": 1e308, "s": "text", "no": None, "on": True, "l": [0, [1], {"a": "b"}], "m": {}}
STEP = SimpleNamespace(arguments=DATA, context=DATA, input=DATA)
SAMPLE = {"log": [1, 1.0, True, "a", "b", "c", [0, 1], {"a": 0.0, "b": []}], "map": {"a": 1, "b": {"c": None}}, "n": 0}
PATCH = '[["set",["map","z"],[1]],["del",["n"]],["append",["log"],[2]],["splice",["log"],1,2,[{"a":1}]]]'


def parsed(data):
    """The JSON in `data`, or else its text."""
    text = data.decode(errors="replace")
    try:
        return plain(loads(text))
    except (ValueError, RecursionError):
        return text


def placed(value):
    """A value as the YAML reader gives it."""
    if isinstance(value, dict):
        found = Map(PLACE)
        for key, item in value.items():
            found.put(key, placed(item), PLACE)
        return found
    return Items(PLACE, ((placed(item), PLACE) for item in value)) if isinstance(value, list) else value


def expressions(data):
    site, test = Site(Findings("fuzzed")), {"kind": "expr", "expr": data.decode(errors="replace")}
    guard = guards.guard(placed([{"kind": "not", "guard": test}]), site)
    if site.findings.errors:
        raise site.findings.refusal()
    with patch("waystate.config.expressions.paths.Extension", lambda step: step):
        guard(STEP)


def paths(data):
    site, spec, scope = Site(Findings("fuzzed")), placed({"value": parsed(data)}), Scope(DATA, DATA, DATA, DATA)
    mapping = mappings.mapping(spec, site, output=True)
    if site.findings.errors:
        raise site.findings.refusal()
    dumps(mapping(scope))
    dumps(mappings.template(spec, PLACE, site)(scope))


def _confined(path, mode):
    """An `include` that the fuzzer made up must not read this machine's files."""
    if not Path(path).resolve().is_relative_to(Path(folder().name).resolve()):
        raise FileNotFoundError(2, "It is outside the fuzzer's folder")
    return open(path, mode)


def yaml_text(data):
    saved(b"capabilities: {other: {executor: {kind: noop}}}", "other.yaml")
    with patch.object(document, "open", _confined, create=True):
        _prove(load_config(saved(data)))


@cache
def _everything():
    return plain(document.read_document(str(EVERYTHING), Findings("")))


def yaml_shape(data):
    _prove(checked(placed(damaged(_everything(), data)), Findings("fuzzed")))


def _prove(config):
    Runtime(":memory:", config.workflows).close()


def patches(data):
    old, new = (damaged(SAMPLE, half) for half in data.partition(b"\xff")[::2])
    before = dumps(old)
    assert dumps(patched(old, loads(dumps(diff(old, new))))) == dumps(new)
    assert dumps(old) == before
    assert old == new or differences(old, new)


@cache
def _journal():
    """The two commits of a run with one step."""
    flow = Workflow("flow")
    flow.step(to="done", name="open")(lambda step: Extension(step).write(loads(PATCH)))
    flow.state("done", terminal=True)
    with Runtime(":memory:", [flow]) as rt:
        store = Host(rt).store
        with patch.object(store, "commit", wraps=store.commit) as commit:
            rt.start(flow, SAMPLE, id="run")
    return [call.args[0].appends[0] for call in commit.call_args_list]


def replay(data):
    """`data` takes the place of a stored patch: as text, or after a NUL as edits to it. It must not pass for sound."""
    text = dumps(damaged(loads(PATCH), data[1:])) if data[:1] == b"\0" else data.decode(errors="replace")
    start, move = _journal()
    entry = move.entries[0]._replace(data=move.entries[0].data.replace(PATCH, text))
    with Runtime(":memory:") as rt:
        Host(rt).store.commit(Commit([start, move._replace(entries=[entry])]))
        for read in (rt.history, rt.verify, lambda id: rt.diff(id, 0, 1)):
            with suppress(WaystateError):
                read("run")
        assert rt.get("run").context == patched(SAMPLE, loads(PATCH))


def bag(data):
    """`data` is a bag's file, or after a NUL edits to a sound one. What loads must save and load again unchanged."""
    path = saved(dumps(damaged(loads(BAG), data[1:])).encode() if data[:1] == b"\0" else data)
    loaded = StateBag.load(path)
    try:
        for snapshot in loaded.history:
            loaded.diff(snapshot)
        loaded.push_turn()
        with patch("os.fsync"):
            loaded.save(path)
        again = StateBag.load(path)
    except WaystateError as error:
        raise AssertionError("A bag that loaded cannot be used.") from error
    assert dumps([again.snapshot(), *again.history]) == dumps([loaded.snapshot(), *loaded.history])


TURNS = [diff({}, SAMPLE), json.loads(PATCH)]
BAG = json.dumps({"format": "waystate.bag", "version": 1, "state": SAMPLE, "turns": TURNS})
EDITS = "".join(f"{chr(kind)}\1{chr(kind + 32)}\1\2a\n" for kind in (2, 5, 11))
SMALL_YAML = """%YAML 1.2
---
include: [other.yaml]
x-a: &a {to: !!str 0x1F, "q\\u00e9": [1e3, ~, 'it''s'], ? k : -0o7}
x-b:
  <<: *a
  text: |-
    line
workflows: {w: {initialState: a, states: {a: {terminal: true}}}}
"""


class Target(NamedTuple):
    """`seeds` are sound inputs to start from, and `words` are worth trying anywhere."""

    run: Callable[[bytes], None]
    seeds: Sequence[str]
    words: str = ""


ROOTS = "$.context. $.arguments. $.input. $.workflow.input. $.output [0] .big .x .l .s .m"
JSON = 'null true NaN 1e999 -1 [] {} \\ud800 \\u0000 "set" "del" "append" "splice" [[[[[[[[[[ ]]]]]]]]]]'
TARGETS = {
    "expressions": Target(
        expressions,
        ["$.context.l[1].0 >= 1.5e3", "$.input.s contains 'z'", '$.arguments.big == "a"', "null != $.context.no"],
        f"{ROOTS} == != <= > starts_with contains true null 1e999",
    ),
    "paths": Target(
        paths,
        ["$.context.l[2].a", '{"divide":["$.input.big",0.1]}', '{"concat":["$.context.l",{"add":[1,2]},{"set":1}]}'],
        f'{ROOTS} {JSON} "multiply" "subtract"',
    ),
    "yaml-text": Target(
        yaml_text,
        [SMALL_YAML, "x-a: [&b {c: d}, *b]\nproxy: {}"],
        "%YAML %TAG --- ... !! !< <<: &a *a |+ >9 \\U \\x \\ud800 .inf 0x include: !!binary !!set",
    ),
    "yaml-shape": Target(yaml_shape, ["", "\6\0\0\0\0two"], f"{ROOTS} {{ }} ${{ # $ref pattern"),
    "patches": Target(patches, [EDITS]),
    "replay": Target(replay, [PATCH, "\0"], JSON),
    "bag": Target(bag, [BAG, "\0", '{"a":[1]}'], JSON),
    "tool-rules": Target(tool_rules.tool_rules, tool_rules.SEEDS, tool_rules.WORDS),
    "recordings": Target(recordings.recordings, recordings.SEEDS, f"{JSON} {recordings.WORDS}"),
}
