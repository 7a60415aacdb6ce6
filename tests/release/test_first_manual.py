"""The examples in the manual of the first release still run on today's code."""

import pytest

from tests.release.history import RELEASE, extract
from tests.test_docs import run_page, script

# Listed here so that each page is a test of its own, even in a checkout that has no history to read them from.
TOPICS = """
    cli console demos deploys gateway guarantees journal langgraph models rules
    statebag stores tasks teams temporal tracing workflows workspaces yaml
"""
PAGES = ["README.md", *(f"docs/{topic}.md" for topic in TOPICS.split())]


@pytest.fixture(scope="module")
def manual(tmp_path_factory):
    folder = extract(tmp_path_factory.mktemp("manual"), "README.md", "docs")
    return {page.relative_to(folder).as_posix(): page.read_text("utf-8") for page in folder.rglob("*.md")}


def test_every_page_with_an_example_is_listed(manual):
    assert {page for page, text in manual.items() if script(text, "variables").strip()} == set(PAGES)


@pytest.mark.parametrize("page", PAGES)
def test_its_examples_run(page, manual, tmp_path, request):
    if failure := run_page(manual[page], tmp_path, request.getfixturevalue):
        pytest.fail(f"git show {RELEASE}:{page}\n{failure}", pytrace=False)
