"""Nothing public changes unseen, and the reference tells all of it."""

import ast
import inspect
import re
from pathlib import Path
from typing import get_args

import pytest

from tests.release import shapes, surface
from tests.release.history import extract
from waystate import cli

REFERENCE = (Path(__file__).resolve().parents[2] / "docs/reference.md").read_text("utf-8")


@pytest.fixture(scope="module")
def sections():
    return surface.sections()


def section(title):
    return REFERENCE.partition(f"\n## {title}\n")[2].partition("\n## ")[0]


def quoted(text):
    """The words of a page's `code`."""
    return {word for code in re.findall("`([^`]+)`", text) for word in re.findall(r"[\w-]+", code)}


def promises(pin):
    return {line for line in pin.read_text("utf-8").splitlines() if line and not line.startswith("#")}


def parameters(line):
    """A line without its parameters, then those that may be positional, and the default of each by its name."""
    name, listed, rest = re.fullmatch(r"([^(]*)\((.*)\)(.*)", line).groups()
    given = ast.parse(f"def f({listed.replace('<factory>', '...')}): ...").body[0].args
    positional = [(each.arg, each in given.args) for each in (*given.posonlyargs, *given.args)]
    defaults = [None] * (len(positional) - len(given.defaults)) + given.defaults + given.kw_defaults
    names = [each.arg for each in (*given.posonlyargs, *given.args, *given.kwonlyargs)]
    spelled = {name: default and ast.unparse(default) for name, default in zip(names, defaults, strict=True)}
    return (name, rest, bool(given.vararg), bool(given.kwarg)), positional, spelled


def keeps(new, old):
    """Whether the line `new` makes the promise `old`. A signature may have gained parameters that have defaults."""
    if new == old or not (old.startswith("waystate.") and "(" in old and new.startswith(old[: old.index("(") + 1])):
        return new == old
    (frame, positional, defaults), (old_frame, old_positional, old_defaults) = parameters(new), parameters(old)
    return (
        (frame, positional[: len(old_positional)]) == (old_frame, old_positional)
        and old_defaults.items() <= defaults.items()
        and all(defaults[name] for name in defaults.keys() - old_defaults.keys())
    )


def test_every_promise_of_the_first_release_still_holds(sections, tmp_path):
    path = "tests/release/surface.txt"
    promised = promises(extract(tmp_path, path) / path)
    found = {line for lines in sections.values() for line in lines}
    assert "waystate.Runtime.resume(id)" in promised
    assert [old for old in sorted(promised - found) if not any(keeps(new, old) for new in found)] == []


@pytest.mark.parametrize(
    ("new", "is_kept"),
    [
        ("(a, b=1, d=2, *, c=None, e=3)", True),
        ("(a, b=1, c=None)", True),
        ("(a, d=2, b=1, *, c=None)", False),
        ("(a, b=2, *, c=None)", False),
        ("(a, b=1)", False),
        ("(a, b=1, *, c=None, d)", False),
        ("(a, /, b=1, *, c=None)", False),
        ("(a, b=1, *, c=None) async", False),
    ],
)
def test_a_signature_may_only_gain_optional_parameters(new, is_kept):
    assert keeps(f"waystate.f{new}", "waystate.f(a, b=1, *, c=None)") is is_kept


def test_every_public_module_is_pinned():
    modules = {f"waystate.{file.stem}" for file in surface.SOURCE.glob("[!_]*.py")}
    assert modules - set(surface.MODULES) == set()


def test_the_json_of_every_command_is_pinned(sections):
    # `serve` speaks MCP on its standard output, with or without --json.
    assert set(cli._MODULES) - {line.split()[1] for line in sections["JSON output"]} == {"serve"}


def test_a_shape_has_each_key_and_type_but_not_the_users_own_names():
    value = {"id": "a", "labels": {"desk": "b"}, "context": {"n": 1}, "tasks": [{"error": None}, {"attempts": 1}]}
    assert dict(shapes.walk(value)) == {
        "": "object",
        ".id": "string",
        ".labels": "object",
        ".labels.*": "string",
        ".context": "any",
        ".tasks": "array",
        ".tasks[]": "object",
        ".tasks[].error": "null",
        ".tasks[].attempts": "number",
    }


def test_the_public_surface_is_the_pinned_one(sections):
    pinned = promises(surface.PIN)
    found = {line for lines in sections.values() for line in lines}
    changes = [f"- {line}" for line in sorted(pinned - found)] + [f"+ {line}" for line in sorted(found - pinned)]
    advice = "If no program can break by this, run: python -m tests.release.surface"
    assert not changes, "\n".join([advice, *changes])


def test_the_reference_lists_exactly_the_codes_of_the_source(sections):
    first_cells = re.findall(r"^\| (`[^|]+) \|", section("Error codes"), re.MULTILINE)
    assert sorted(re.findall("`([A-Z_]+)`", " ".join(first_cells))) == sections["Error codes"]


def test_a_new_code_is_found_however_it_is_raised(tmp_path):
    file = tmp_path / "new.py"
    file.write_text('raise Refused("ONE", "x")\ny = {"code": "TWO"}\nz = [("THE_THIRD", 1)]\nrun("COMMIT")')
    assert surface.codes(file) == ["ONE", "THE_THIRD", "TWO"]


def test_the_reference_has_every_name_and_parameter(sections):
    names = (re.findall(r"(?<![=\w'])[a-zA-Z]\w*(?=[=,()]|$| <)", line) for line in sections["Names"])
    assert {word for words in names for word in words} - quoted(REFERENCE) - {"async"} == set()


def test_the_reference_has_each_commands_flags_in_its_row(sections):
    page = section("Commands")
    for line in sections["Commands"]:
        _, command, *rest = line.split()
        rows = re.findall(rf"^\| `{command}\b.*", page, re.MULTILINE)
        wanted = {command} if command.startswith("-") else {command, *(word.strip("[].") for word in rest[:1])}
        assert wanted <= quoted(rows[0] if rows else page), line


def test_the_reference_has_every_variable_tool_and_route(sections):
    assert set(sections["Environment variables"]) <= quoted(section("Environment variables"))
    page = section("Tools and routes")
    for tool in sections["MCP tools"]:
        assert f"`{re.sub(r': [a-z]+', '', tool)}`" in page
    for route in sections["Routes"]:
        assert f"`{route.split()[-1]}`" in page


def test_whatever_the_api_hands_out_can_be_imported_to_annotate_it():
    def classes(hint):
        for each in hint if isinstance(hint, list) else get_args(hint):
            yield from classes(each)
        if inspect.isclass(hint) and hint.__module__.startswith("waystate"):
            yield hint

    exported = surface.exported().values()
    handed = {cls for value in exported for hint in surface.annotations(value) for cls in classes(hint)}
    assert {cls.__name__ for cls in handed if cls not in exported} == set()
