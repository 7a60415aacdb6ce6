"""mcp-flowgate's own examples, with their programs and servers replaced by local ones."""

import json
import sys

import pytest

from tests.needs import SHARED
from waystate import Actor, Refused
from waystate.config import load_config

EXAMPLES = SHARED / "flowgate" / "examples"
pytestmark = pytest.mark.skipif(not EXAMPLES.is_dir(), reason="mcp-flowgate's examples are not here")

ANA = Actor.human("ana", ["workflow.approve"])

# An MCP server over stdio that gives each tool's answers in turn.
UPSTREAM = """
for line in sys.stdin:
    request = json.loads(line)
    if "id" not in request:
        continue
    method, params = request["method"], request.get("params", {})
    reply = {"error": {"code": -32601, "message": "Method not found"}}
    if method == "initialize":
        info = {"capabilities": {"tools": {}}, "serverInfo": {"name": "stub", "version": "1"}}
        reply = {"result": {"protocolVersion": params["protocolVersion"], **info}}
    elif method == "tools/list":
        reply = {"result": {"tools": [{"name": name, "inputSchema": {"type": "object"}} for name in ANSWERS]}}
    elif method == "tools/call":
        record(params["name"], params.get("arguments") or {})
        reply = {"result": {"content": [], "structuredContent": ANSWERS[params["name"]].pop(0)}}
    print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply}), flush=True)
"""


class Programs:
    """Stand-ins, in a folder that is all of PATH, which record how they were called."""

    def __init__(self, folder):
        self.folder, self.log = folder, folder / "calls"

    def add(self, name, body):
        record = f"def record(*call): print(json.dumps(call), file=open({str(self.log)!r}, 'a'), flush=True)"
        (self.folder / name).write_text(f"#!{sys.executable} -IS\nimport json, sys\n{record}\n{body}")
        (self.folder / name).chmod(0o755)

    def command(self, name, **printed):
        self.add(name, f"record({name!r}, *sys.argv[1:]); print({json.dumps(printed)!r})")

    def server(self, name, **answers):
        self.add(name, f"ANSWERS = {answers!r}{UPSTREAM}")

    def calls(self):
        return [json.loads(line) for line in self.log.read_text().splitlines()]


@pytest.fixture
def programs(tmp_path, monkeypatch):
    (folder := tmp_path / "bin").mkdir()
    monkeypatch.setenv("PATH", str(folder))
    return Programs(folder)


def including(name, **overrides):
    return {"include": [str(EXAMPLES / f"{name}.yaml")], **overrides}


def refusal(rt, run, *args, **options):
    with pytest.raises(Refused) as caught:
        rt.submit(run.id, *args, **options)
    return caught.value.code


WARNINGS = {
    "content-publish": [
        "prefilled 'outline'",
        "$.output.body.id?",
        "$.output.body.url?",
        "stuck in 'brand_reviewed'",
        "prefilled 'brandNotes'",
        "human executor",
    ],
    "governed-change": ["human executor", "'create_cpm_plan' gets no", "'tests_passed'", "'acceptance_criteria_met'"],
}


@pytest.mark.parametrize("path", sorted(EXAMPLES.glob("*.yaml")), ids=lambda path: path.stem)
def test_each_example_loads_with_a_warning_for_each_of_its_mistakes(path):
    config = load_config(path)
    assert len(config.workflows) == 1
    for warning, expected in zip(config.warnings, WARNINGS.get(path.stem, []), strict=True):
        assert expected in warning.message


def test_the_deploy_pipeline_chains_to_its_decision_and_deploys(running, programs):
    programs.command("lint-check", passed=True, report="clean")
    programs.command("test-runner", passed=True, count=12, coverage=0.9)
    programs.command("build-artifact", artifactId="art-1", imageTag="v1")
    programs.command("deploy", deploymentId="dep-1")
    rt = running(including("deploy-pipeline"))
    run = rt.start("deploy_pipeline", {"service": "shop"})
    assert (run.state, run.version, list(run.transitions)) == ("ready_to_deploy", 3, ["abort", "deploy"])
    run = rt.submit(run.id, "deploy")
    assert (run.state, run.context["testCount"], run.context["deploymentId"]) == ("deployed", 12, "dep-1")
    assert programs.calls() == [
        ["lint-check", "shop"],
        ["test-runner", "shop"],
        ["build-artifact", "shop", "staging"],
        ["deploy", "art-1", "staging"],
    ]


def test_content_is_revised_approved_by_a_human_and_published(running, programs, api, monkeypatch):
    monkeypatch.setenv("DOCS_TOKEN", "docs-token")
    monkeypatch.setenv("CMS_TOKEN", "cms-token")
    reviews = [{"passed": False, "notes": "flat"}, {"passed": True, "notes": ""}]
    programs.server("brand-checker-mcp", create_outline=[{"outline": "1. Otters"}], brand_review=reviews)
    local = {name: {"baseUrl": api.url} for name in ("docs", "cms")}
    rt = running(including("content-publish", connections=local))
    run = rt.submit(rt.start("content_publish", {"topic": "otters", "audience": "all"}).id, "create_outline")
    assert programs.calls() == [["create_outline", {"topic": "otters", "audience": "all"}]]
    rt.submit(run.id, "write_draft", {"draft": "First"})
    rt.submit(run.id, "run_brand_review")
    assert refusal(rt, run, "request_approval") == "GUARD_REJECTED"
    rt.submit(run.id, "revise_draft", {"revisedDraft": "Second"})
    rt.submit(run.id, "run_brand_review")
    rt.submit(run.id, "request_approval")
    assert refusal(rt, run, "approve") == "ACTOR_MISMATCH"
    rt.submit(run.id, "approve", actor=ANA)
    api.answers.append((503, b""))
    assert rt.submit(run.id, "publish").state == "published"
    assert [(seen.method, seen.path, seen.headers["Authorization"]) for seen in api.seen] == [
        ("POST", "/documents", "Bearer docs-token"),
        ("PUT", "/documents/null", "Bearer docs-token"),  # The file maps the id from the wrong place.
        ("POST", "/publish", "Bearer cms-token"),
        ("POST", "/publish", "Bearer cms-token"),
    ]


def test_the_governed_change_goes_as_far_as_its_missing_evidence(running, programs):
    programs.server("planner-mcp", normalize_plan=[{"plan": "bold"}], remediate_plan=[{"plan": "safe"}])
    programs.server("risk-mcp", fmeca_analyze=[{"maxResidualRpn": 120}, {"maxResidualRpn": 40}])
    programs.server("scheduler-mcp", create_cpm_plan=[{"solution": "shop.sln"}])
    programs.command("dotnet")
    rt = running(including("governed-change"))
    run = rt.submit(rt.start("engineering_change", {"goal": "speed"}).id, "submit_plan", {"plan": "go"})
    assert refusal(rt, run, "request_approval") == "GUARD_REJECTED"
    rt.submit(run.id, "remediate", {"remediation": "test"})
    rt.submit(run.id, "request_approval")
    assert refusal(rt, run, "approve", actor=Actor.human("bo")) == "GUARD_REJECTED"
    rt.submit(run.id, "approve", actor=ANA)
    assert rt.submit(run.id, "run_tests").state == "tested"
    assert refusal(rt, run, "verify") == "GUARD_REJECTED"
    assert programs.calls() == [
        ["normalize_plan", {"goal": "speed", "plan": "go"}],
        ["fmeca_analyze", {"plan": "bold"}],
        ["remediate_plan", {"remediation": "test"}],
        ["fmeca_analyze", {"plan": "safe"}],
        ["create_cpm_plan", {}],
        ["dotnet", "test", "shop.sln"],
    ]


def test_each_tenant_s_tool_gets_its_own_database_and_guards(running, programs):
    programs.command("psql")
    rt = running(including("multi-tenant"))
    run, admin = rt.start("proxy_default"), Actor.agent(roles=["tenant_admin", "tenant.write"])
    assert refusal(rt, run, "tenant_a.read", {"query": "q"}) == "GUARD_REJECTED"
    assert refusal(rt, run, "tenant_b.write", {"query": "q"}, actor=admin) == "GUARD_REJECTED"
    for name in ("tenant_a.write", "tenant_b.read"):
        rt.submit(run.id, name, {"query": "q"}, actor=admin)
    assert programs.calls() == [["psql", "-h", f"db-{x}.internal", "-d", f"app_{x}", "-c", "q"] for x in "ab"]


def test_the_simple_proxy_calls_both_of_its_tools(running, programs):
    programs.server("github-mcp-server", list_issues=[{"issues": [1]}])
    programs.command("dotnet", passed=3)
    rt = running(including("simple-proxy"))
    run = rt.submit(rt.start("proxy_default").id, "github.list_issues", {"repo": "a/b"})
    assert run.context == {"lastResult": {"issues": [1]}}
    assert rt.submit(run.id, "dotnet.test", {"project": "p"}).context["lastResult"]["json"] == {"passed": 3}


def test_declared_tools_work_before_anything_is_imported(running, programs):
    rt = running(including("import-and-discovery"))
    assert rt.submit(rt.start("proxy_default").id, "hello.echo", {"msg": "hi"}).context == {"lastResult": {}}
