"""OpenTelemetry spans, by the GenAI conventions. Nothing imports this until tracing is turned on."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any
from weakref import WeakKeyDictionary

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.trace import Link, Span, SpanContext, StatusCode, TracerProvider
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from waystate.engine.step.attempt import Attempt
from waystate.journal.replay import unseal
from waystate.journal.store import Row, Store
from waystate.machine.members import Family
from waystate.machine.node import Node
from waystate.values.errors import StoreError, WaystateError
from waystate.values.strict import dumps, printable

_CARRIER = TraceContextTextMapPropagator()


class Spans:
    """A run stores the id of its first span, and every later span, in any process, goes under that one."""

    def __init__(self, provider: TracerProvider | None, content: bool) -> None:
        self.provider, self.content = provider, content
        self._tracer = trace.get_tracer("waystate", tracer_provider=provider)
        self._spawners: WeakKeyDictionary[Family, dict[tuple[str, str], SpanContext]] = WeakKeyDictionary()

    @contextmanager
    def invocation(self, store: Store, root: str, id: str, workflow: str | None) -> Iterator[str | None]:
        """Around a method of the runtime that acts on a run. Yields the `traceparent` for a new run to store."""
        attributes = {"gen_ai.operation.name": "invoke_workflow", "gen_ai.conversation.id": root, "waystate.run.id": id}
        # A sampler sees only what a span has when it starts.
        if name := workflow or ((row := _row(store, id)) and row.workflow):
            attributes["gen_ai.workflow.name"] = name
        with self._joined(f"invoke_workflow {name}" if name else "invoke_workflow", attributes, store, root) as span:
            carrier: dict[str, str] = {}
            _CARRIER.inject(carrier)
            try:
                yield carrier.get("traceparent")
            finally:
                if span.is_recording() and (row := _row(store, id)):
                    span.set_attribute("waystate.run.state", row.summary.state)
                    span.set_attribute("waystate.run.status", row.summary.status)
                    if row.summary.status == "failed":
                        span.set_attribute("error.type", row.summary.error or "_OTHER")
                        span.set_status(StatusCode.ERROR)

    @contextmanager
    def walk(self, store: Store, row: Row, model: str) -> Iterator[None]:
        """Around a model's walk, whose calls belong to no step."""
        attributes = {"waystate.run.id": row.id, "waystate.actor": model}
        with self._joined(f"drive {row.workflow}", attributes, store, row.root):
            yield

    @contextmanager
    def attempt(self, attempt: Attempt) -> Iterator[None]:
        """Linked to the attempt that spawned it or its run, if that ran in this process."""
        run, task = attempt.run, attempt.working("span")
        kind = (task.kind or "call") if task.call else "task" if task.parent else "action" if task.moving else "step"
        attributes = self._attributes(attempt, task) | {"waystate.task.attempt": attempt.number}
        spawners = self._spawners.setdefault(attempt.mailbox.family, {})
        spawner = spawners.get((run.id, task.parent or "")) or spawners.get(_origin(attempt))
        with self._span(_name(kind, attempt.work.name), attributes, None, spawner) as span:
            yield
            if attempt.spawned is not None:
                spawners[run.id, task.id] = span.get_span_context()

    def ended(self, attempt: Attempt, call: Node) -> None:
        """The attempt first sees how a call ended. A wait or a refusal ran no function, so it gets its span now."""
        below = (attempt.run.graph.task(id) for id in call.below)
        for each in (*(task for task in below if task.kind == "approval"), call):
            refused = each.error is not None and each.error["code"] == "TOOL_REFUSED"
            if each.ended is not None and (refused or each.workflow or each.kind in ("sleep", "receive")):
                self._past(attempt, each, each.ended)

    def _past(self, attempt: Attempt, call: Node, ended: float) -> None:
        kind, attributes = call.kind or "child", self._attributes(attempt, call)
        subject = {"receive": call.args and call.args[0], "child": call.workflow, "tool": call.name}.get(kind)
        if call.child is not None:
            attributes["waystate.run.child"] = call.child
        if call.error is not None:
            attributes["error.type"] = call.error["code"]
        elif kind in ("question", "approval"):
            attributes["waystate.wait.outcome"] = call.output["outcome"]
        elif kind == "receive":
            attributes["waystate.wait.outcome"] = "timed_out" if call.output is None else "received"
        began = int((call.began or ended) * 1e9)
        span = self._tracer.start_span(_name(kind, subject), attributes=attributes, start_time=began)
        if call.error is not None:
            span.set_status(StatusCode.ERROR, call.error["message"] if self.content else None)
        span.end(int(ended * 1e9))

    def _attributes(self, attempt: Attempt, task: Node) -> dict[str, Any]:
        run = attempt.run
        attributes = {
            "gen_ai.workflow.name": run.workflow,
            "gen_ai.conversation.id": run.root,
            "waystate.run.id": run.id,
            "waystate.run.state": attempt.state.name,
            "waystate.task.id": task.id,
        }
        if run.parent is not None:
            attributes["waystate.run.parent"] = run.parent
        if task.kind == "tool":
            attributes["gen_ai.operation.name"] = "execute_tool"
            attributes["gen_ai.tool.name"] = task.name
            attributes["gen_ai.tool.type"] = "function"
            if self.content and task.args[0] is not None:
                attributes["gen_ai.tool.call.arguments"] = dumps(task.args[0])
        return attributes

    def sent(self, name: str, waiting: int) -> None:
        """Mark the span of a `send`."""
        trace.get_current_span().set_attributes({"waystate.message.name": name, "waystate.run.messages": waiting})

    @contextmanager
    def _joined(self, name: str, attributes: Mapping[str, Any], store: Store, root: str) -> Iterator[Span]:
        """A span in the run's trace. If the caller is in another one, the two link to each other."""
        caller, home = trace.get_current_span(), _home(store, root)
        here = caller.get_span_context()
        if home is None or trace.get_current_span(home).get_span_context().trace_id == here.trace_id:
            home = None
        visiting = home is not None and here.is_valid
        with self._span(name, attributes, home, here if visiting else None) as span:
            if visiting and caller.is_recording():
                caller.add_link(span.get_span_context())
            yield span

    @contextmanager
    def _span(
        self, name: str, attributes: Mapping[str, Any], parent: Context | None, link: SpanContext | None
    ) -> Iterator[Span]:
        span = self._tracer.start_span(name, parent, attributes=attributes, links=[Link(link)] if link else None)
        with trace.use_span(span, end_on_exit=True, record_exception=False, set_status_on_exception=False):
            try:
                yield span
            except Exception as error:
                span.set_attribute(
                    "error.type", error.code if isinstance(error, WaystateError) else type(error).__name__
                )
                # A message may quote the run's data.
                span.set_status(StatusCode.ERROR, printable(repr(error)) if self.content else None)
                raise


def _name(kind: str, subject: object) -> str:
    operation = "execute_tool" if kind == "tool" else kind
    return f"{operation} {subject}" if subject else operation


def _row(store: Store, id: str) -> Row | None:
    with suppress(StoreError):
        return store.row(id)
    return None


def _home(store: Store, root: str) -> Context | None:
    with suppress(StoreError):
        for sealed in store.entries(root, 0, 1):
            if stored := unseal(root, sealed).data.get("trace"):
                return _CARRIER.extract({"traceparent": stored}, trace.set_span_in_context(trace.INVALID_SPAN))
    return None


def _origin(attempt: Attempt) -> tuple[str, str]:
    """The run and the task that spawned this attempt's run."""
    run = attempt.run
    above = attempt.mailbox.family.members.get(run.parent or "")
    waiting = above and above.run.graph.awake.get(run.parent_task or "")
    return run.parent or "", (waiting and waiting.parent) or ""
