import asyncio
import subprocess
import sys

import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.sdk.trace.sampling import Decision, StaticSampler
from opentelemetry.trace import StatusCode
from pydantic_ai.models.test import TestModel

from tests.llm.flows import asked, blog
from tests.llm.provider import KEY, MODEL, refuses, says
from waystate import Actor, AsyncRuntime, Refused, Retry, Runtime, ToolRule, WaystateError, Workflow, otel
from waystate.llm import ask, drive
from waystate.testing import Clock


class Traces:
    def __init__(self):
        self.exporter, self.provider = InMemorySpanExporter(), TracerProvider(shutdown_on_exit=False)
        self.provider.add_span_processor(SimpleSpanProcessor(self.exporter))

    def named(self, start=""):
        return [span for span in self.exporter.get_finished_spans() if span.name.startswith(start)]

    def above(self, span):
        """The names from the root down to this span."""
        parent = next(
            (each for each in self.named() if span.parent and each.context.span_id == span.parent.span_id), None
        )
        return [*(self.above(parent) if parent else ()), span.name]

    def text(self):
        return "".join(span.to_json() for span in self.named())


@pytest.fixture
def traces():
    found = Traces()
    otel.instrument(found.provider)
    yield found
    otel.uninstrument()


child = Workflow("child", internal=True)
child.state("waiting", to="finish")
child.step(name="finish", to="done")(lambda step: None)
child.state("done", terminal=True)
parent = Workflow("parent")


@parent.task
def plain(step) -> str:
    return ask(step, "test", "Hi")


@parent.task
async def awaiting(step) -> str:
    return await ask(step, "test", "Hi")


@parent.step(to="done")
def fan(step):
    step.spawn(plain)
    step.spawn(awaiting)
    step.spawn(child, {})


parent.state("done", terminal=True)


@pytest.mark.parametrize("awaited", [False, True])
def test_a_run_is_one_trace_across_children_and_restarts(traces, tmp_path, awaited):
    async def start():
        async with AsyncRuntime(tmp_path / "runs.db", [parent, child]) as rt:
            return await rt.start(parent)

    with Runtime(tmp_path / "runs.db", [parent, child]) as rt:
        run = asyncio.run(start()) if awaited else rt.start(parent)
    otel.instrument(traces.provider)  # A new process would remember nothing.
    with Runtime(tmp_path / "runs.db", [parent, child]) as rt:
        rt.submit(run.pending[0], "finish", wait=False)
        rt.work(until_idle=True)
        assert rt.get(run.id).status == "completed"
    assert len({span.context.trace_id for span in traces.named()}) == 1
    assert sorted(traces.above(span) for span in traces.named("chat")) == [
        ["invoke_workflow parent", f"task {name}", "invoke_agent ask", "chat test"] for name in ("awaiting", "plain")
    ]
    (spawner,), (last,) = traces.named("step fan"), traces.named("step finish")
    assert [span.links[0].context.span_id for span in traces.named("task")] == [spawner.context.span_id] * 2
    assert (last.attributes["waystate.run.parent"], traces.above(last)[0]) == (run.id, "invoke_workflow parent")


def test_a_run_joins_the_trace_that_started_it_and_links_to_later_callers(traces):
    tracer = traces.provider.get_tracer("app")
    with Runtime(":memory:", [blog]) as rt:
        with tracer.start_as_current_span("first request"):
            run = rt.start(blog)
        with tracer.start_as_current_span("second request"):
            rt.submit(run.id, "write", {"text": "Hi"})
    (second,), (_, visit) = traces.named("second"), traces.named("invoke_workflow")
    assert traces.above(*traces.named("action"))[0] == "first request"
    assert visit.links[0].context.span_id == second.context.span_id
    assert second.links[0].context.span_id == visit.context.span_id
    assert (visit.attributes["waystate.run.state"], visit.attributes["waystate.run.status"]) == ("review", "waiting")


def test_a_model_call_follows_the_genai_conventions(traces, provider):
    provider.script += [says("Hello")]
    with asked(lambda step: ask(step, MODEL, "Hi")):
        (span,) = traces.named("chat")
    wanted = {"operation.name": "chat", "request.model": "gpt-4o-mini", "usage.input_tokens": 1000}
    assert {name: span.attributes[f"gen_ai.{name}"] for name in wanted} == wanted


@pytest.mark.parametrize("content", [False, True])
def test_content_is_there_only_if_asked_for(traces, content):
    otel.instrument(traces.provider, content=content)

    def think(step):
        ask(step, TestModel(custom_output_text="private-reply"), "private-prompt", instructions="private-orders")
        raise ValueError("private-error")

    with asked(think):
        found = [f"private-{kind}" in traces.text() for kind in ("reply", "prompt", "orders", "error")]
    assert found == [content] * 4


@pytest.mark.parametrize("content", [False, True])
def test_a_key_that_a_provider_quotes_is_in_no_span(traces, provider, content):
    otel.instrument(traces.provider, content=content)
    provider.script += [refuses(401, f"Incorrect API key provided: {KEY}")]
    with asked(lambda step: ask(step, MODEL, "Hi")):
        assert traces.named("chat") and KEY not in traces.text()


@pytest.mark.parametrize("options", [{"tracer_provider": True}, {"content": "false"}])
def test_a_wrong_argument_is_named(traces, options):
    with pytest.raises(WaystateError, match=f"{min(options)} must be"):
        otel.instrument(**options)


def test_each_failed_attempt_is_marked(traces):
    with asked(lambda step: 1 / 0, retry=Retry(2)):
        spans = traces.named("step")
    attempts = [(span.attributes["waystate.task.attempt"], span.attributes["error.type"]) for span in spans]
    assert attempts == [(1, "ZeroDivisionError"), (2, "ZeroDivisionError")]
    assert {span.status.status_code for span in traces.named()} == {StatusCode.ERROR}


@pytest.mark.parametrize("awaited", [False, True])
def test_calls_waits_refusals_and_messages_each_have_one_span(traces, awaited, tmp_path):
    def pay(amount: int) -> int:
        return amount

    desk = Workflow("desk", rules=[ToolRule("pay", at_most=1), ToolRule("pay", by="human")])

    @desk.step(to="done")
    def work(step):
        step.call(len, "private")
        step.ask_human("Private?")
        step.tool(pay, {"amount": 1})
        with pytest.raises(Refused):
            step.tool(pay, {"amount": 2})
        step.sleep(3600)
        step.receive("go")

    async def send_awaited():
        async with AsyncRuntime(store, [desk], clock=clock) as rt:
            await rt.send("r", "go")

    desk.state("done", terminal=True)
    clock, store = Clock(), tmp_path / "runs.db"
    with Runtime(store, [desk], clock=clock) as rt:
        rt.start(desk, id="r")
        asyncio.run(send_awaited()) if awaited else rt.send("r", "go")
        for answer in ("reject", "approve"):
            rt.submit(rt.get("r").pending[0], answer, actor=Actor.human("ana"))
        clock.advance(3600)
        assert rt.resume("r").status == "completed"
    spans = [span for span in traces.named() if not span.name.startswith(("step", "invoke"))]
    assert [(span.name, span.attributes.get("waystate.wait.outcome")) for span in spans] == [
        ("call len", None),
        ("question", "rejected"),
        ("execute_tool pay", None),
        ("approval", "approved"),
        ("execute_tool pay", None),
        ("sleep", None),
        ("receive go", "received"),
    ]
    assert spans[4].attributes["error.type"] == "TOOL_REFUSED"
    conventional = {"operation.name": "execute_tool", "tool.name": "pay", "tool.type": "function"}
    conventional |= {"workflow.name": "desk", "conversation.id": "r"}
    for tool in (spans[2], spans[4]):
        found = {key.removeprefix("gen_ai."): value for key, value in tool.attributes.items() if "gen_ai" in key}
        assert found == conventional
    assert spans[5].end_time - spans[5].start_time == 3600 * 10**9
    assert all(traces.above(span)[-2] == "step work" for span in spans)
    (sent,) = [span.attributes for span in traces.named() if "waystate.message.name" in span.attributes]
    assert (sent["waystate.message.name"], sent["waystate.run.messages"]) == ("go", 1)
    assert "rivate" not in traces.text()


def test_a_sampler_sees_the_workflow_and_a_failed_run_has_its_error_type():
    seen = []

    class Sampler(StaticSampler):
        def should_sample(self, parent_context, trace_id, name, kind=None, attributes=None, *rest, **more):
            seen.append((name, attributes["gen_ai.workflow.name"], attributes["gen_ai.conversation.id"]))
            return super().should_sample(parent_context, trace_id, name, kind, attributes, *rest, **more)

    desk = Workflow("desk")
    desk.state("open", to="work")
    desk.step(name="work", to="done")(lambda step: step.tool(lambda amount: 1 / amount, {"amount": 0}, name="pay"))
    desk.state("done", terminal=True)
    traces = Traces()
    traces.provider.sampler = Sampler(Decision.RECORD_AND_SAMPLE)
    otel.instrument(traces.provider, content=True)
    try:
        with Runtime(":memory:", [desk]) as rt:
            rt.submit(rt.start(desk, id="a").id, "work")
            rt.send("b", "work", workflow=desk)
    finally:
        otel.uninstrument()
    invoked = [each for each in seen if each[0].startswith("invoke")]
    assert invoked == [("invoke_workflow desk", "desk", id) for id in "aab"]
    assert [span.attributes.get("error.type") for span in traces.named("invoke")] == [None, "STEP_FAILED", None]
    assert traces.named("execute_tool")[0].attributes["gen_ai.tool.call.arguments"] == '{"amount":0}'


def test_a_walk_is_in_its_runs_trace(traces):
    with Runtime(":memory:", [blog]) as rt:
        drive(rt, rt.start(blog).id, "test")
    assert traces.above(*traces.named("chat"))[:2] == ["invoke_workflow blog", "drive blog"]


def test_a_run_from_before_tracing_began_is_traced_too(traces):
    otel.uninstrument()
    with Runtime(":memory:", [blog]) as rt:
        run = rt.submit(rt.start(blog).id, "write", {"text": "Hi"})
        assert (traces.named(), "trace" in rt.history(run.id)[0].data) == ([], False)
        otel.instrument(traces.provider)
        rt.submit(run.id, "approve", actor=Actor.human("ana"))
    assert [span.name for span in traces.named()] == ["invoke_workflow blog"]


def test_it_is_not_imported_until_it_is_on_and_then_names_its_extra():
    program = """
import sys
sys.modules["opentelemetry"] = None
from waystate import Runtime, WaystateError, Workflow, otel
workflow = Workflow("w")
workflow.step(to="done", name="work")(lambda step: None)
workflow.state("done", terminal=True)
print(Runtime(":memory:", [workflow]).start(workflow).status)
try:
    otel.instrument()
except WaystateError as error:
    print(error)
"""
    printed = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout
    assert printed.startswith("completed") and "its extra 'otel'" in printed
