import pytest

from tests.agents.website import on_disk
from tests.gateway.harness import Site

APP = """
from pydantic import BaseModel
from waystate import Team, Workspace

class Brief(BaseModel):
    text: str

team = Team("report", input=Brief)

@team.agent
def counter(step, input: Brief) -> int:
    return len(input.text.split())

@team.agent
def reporter(step, counter: int) -> str:
    return f"{12 // counter} each"

site = Workspace("site", root="www")

@site.owner("*", links=lambda item, content: content.split()[1:])
def owner(step, change):
    if change.message:
        change.reply(f"Done, {change.sender.kind}.")
        return change.message
    return change.content.replace(*change.upstream["a.css"])
"""


@pytest.fixture(scope="module")
def owners(tmp_path_factory):
    folder = tmp_path_factory.mktemp("owners")
    (folder / "owners.py").write_text(APP)
    with Site(folder, folder / "owners.py") as site:
        yield site.open("stdio"), folder / "www"


def test_a_team_is_found_started_updated_and_finished(owners):
    call, _ = owners
    assert call("gateway.search", query="report")["items"][0]["item"]["id"] == "report"
    assert call.start("report", txet="typo").code == "INPUT_SCHEMA_VIOLATION"
    run = call.start("report", text="two words")
    assert (run["context"]["reporter"], run.rels) == ("6 each", ["update", "recompile", "finish"])
    assert "text" in str(run["links"][0]["inputSchema"])
    run = call.submit(run, "update", input={"text": "two more"})
    assert run["context"]["agent_execution_order"] == ["counter"]
    run = call.submit(run, "update", input={"text": ""})
    assert run["context"]["stale"]["reporter"].startswith("STEP_FAILED") and "Traceback" not in str(run)
    assert call.submit(run, "finish").status == "completed"


def test_an_owner_is_told_and_its_dependents_follow(owners):
    call, root = owners
    run = call.submit(call.start("site"), "add", item="a.css", content="red")
    run = call.submit(run, "add", item="a.html", content="red a.css")
    refused = call.submit(run, "add", item="../out.css", content="x")
    assert (refused.code, refused.status, refused.place) == ("OUTSIDE_ROOT", "rejected", run.place)
    run = call.submit(run, "tell", item="a.css", message="blue")
    assert run["context"]["items"]["a.css"]["conversation"][-1]["text"] == "Done, agent."
    assert on_disk(root) == {"a.css": "blue", "a.html": "blue a.css"}
