"""Nothing public changes unseen, and the reference tells all of it."""

import inspect
import re
from pathlib import Path
from typing import get_args

import pytest

from tests.release import surface

REFERENCE = (Path(__file__).resolve().parents[2] / "docs/reference.md").read_text("utf-8")


@pytest.fixture(scope="module")
def sections():
    return surface.sections()


def section(title):
    return REFERENCE.partition(f"\n## {title}\n")[2].partition("\n## ")[0]


def quoted(text):
    """The words of a page's `code`."""
    return {word for code in re.findall("`([^`]+)`", text) for word in re.findall(r"[\w-]+", code)}


def test_the_public_surface_is_the_pinned_one(sections):
    pinned = {line for line in surface.PIN.read_text("utf-8").splitlines() if line and not line.startswith("#")}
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
    # What `@wf.task` gives is promised only to be a callable.
    assert {cls.__name__ for cls in handed if cls not in exported} == {"Work"}
