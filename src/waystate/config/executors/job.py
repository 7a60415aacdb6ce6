"""Compiling an executor, with its `reliability` and `output` mapping, into the `Work` that the engine runs."""

import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import quote
from uuid import uuid4

from waystate.config.connections import Connection
from waystate.config.executors.children import UNREPEATABLE, refuse_to_repeat
from waystate.config.executors.repeats import Repeats, calling, storing
from waystate.config.expressions.branches import Branches
from waystate.config.expressions.guards import Case
from waystate.config.expressions.mappings import Value, mapping, template
from waystate.config.expressions.paths import MISSING, Scope, Site, as_text, is_path
from waystate.config.failures import CLASSES, failure
from waystate.config.findings import Findings, where
from waystate.config.literals import check_executor
from waystate.config.outcomes import Outcome
from waystate.definition.compiled import Guard
from waystate.definition.policy import Retry
from waystate.definition.work import ONCE, Work
from waystate.engine.extension import Extension
from waystate.values.errors import WorkError
from waystate.values.patch import Patch, diff
from waystate.values.size import check_size
from waystate.values.strict import MAX_BYTES, Json, dumps
from waystate.values.suggestions import suggest

EVIDENCE = {"cli": "cli_output", "mcp": "mcp_tool_result", "rest": "rest_call", "human": "human_request"}

_PLACEHOLDER = re.compile(r"\{([^{}]+)\}")
_KEY_TOKENS = ("workflowId", "transition", "correlationId")
_METHODS = ("GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS")
_SAFE_METHODS = ("GET", "HEAD", "OPTIONS")
_NOWHERE = Connection("", {})
# Room for the names, ids and timers that the journal adds to a result.
_REST_OF_ENTRY = 2**14


@dataclass
class Surroundings:
    """What a file's executors can refer to.

    `repeatable` has the (connection, tool) pairs that their MCP servers declare read-only or idempotent.
    """

    findings: Findings
    connections: Mapping[str, Connection]
    workflows: Collection[str]
    repeatable: Collection[tuple[str, str]]
    # Each job adds itself, if a new child run must not repeat it under another key.
    keyed: set[tuple[str, str]] = field(default_factory=set)

    def connection(self, spec: Json, kind: str) -> Connection:
        """The connection that `spec` names, which must be of that kind."""
        name, place = spec.get("connection"), where(spec, "connection")
        found = self.connections.get(name, _NOWHERE)
        if name is not None and found is _NOWHERE:
            advice = suggest(name, self.connections) or " Declare it under 'connections'."
            self.findings.error(place, f"There is no connection {name!r}.{advice}")
        elif found.kind not in ("", kind):
            self.findings.error(place, f"Connection {name!r} is of kind {found.kind}. Name one of kind {kind}.")
        return found


@dataclass
class Job:
    """The work of one transition or `onEnter`. Tasks that it will spawn are added to `tasks`. `guard` runs first."""

    workflow: str
    name: str
    transition: str
    owner: Json
    site: Site
    around: Surroundings
    tasks: dict[str, Work]
    guard: Guard | None = None
    branches: Branches | None = None
    _output: Value = field(init=False)

    def work(self) -> Work:
        """The `Work` for the executor, with its fallbacks chained behind it."""
        primary, reliability = self.owner.get("executor", {}), self.owner.get("reliability", {})
        self._output = mapping(self.owner.get("output", {}), self.site, output=True)
        self._key = self._key_template(primary)
        self._timeout = reliability["timeoutMs"] / 1000 if "timeoutMs" in reliability else None
        retry = _retry(reliability["retry"]) if "retry" in reliability else ONCE
        invited = "retry" in reliability or "fallback" in reliability
        # Only the server that saw a key knows it, and a fallback may call another.
        deduplicated = bool(self._key) and not reliability.get("fallback", {}).get("executors")
        self.site.executors += [primary, *reliability.get("fallback", {}).get("executors", ())]
        work = None
        for spec in reversed(self.site.executors):
            check_executor(spec, self.site.findings)
            kind = spec.get("kind", "noop")
            harmless = (
                kind in ("noop", "human", "workflow")  # All that these do is committed with the move.
                or (kind == "rest" and spec.get("method", "GET").upper() in _SAFE_METHODS)
                or (spec.get("connection"), spec.get("tool")) in self.around.repeatable
            )
            repeats = Repeats(
                in_doubt=spec.get("repeatable", harmless or bool(self._key) or invited),
                after_success=spec.get("repeatable", harmless or deduplicated),
                in_another_run=spec.get("repeatable", harmless),
            )
            if self._key and not repeats.in_another_run:
                # The journal names a transition's task after it, and that of an onEnter after its state.
                self.around.keyed.add((self.workflow, self.transition if self.site.given else self.name))
            function = getattr(self, f"_{kind}")(spec, repeats)
            work = Work(self.name, function, retry, self._timeout, work, repeatable=repeats.in_doubt)
        assert work is not None
        return work

    def _noop(self, spec: Json, repeats: Repeats) -> Callable[[Any], object]:
        def noop(step: Any) -> None:
            self._begin(step)
            self._finish(step, {})

        return noop

    def _human(self, spec: Json, repeats: Repeats) -> Callable[[Any], object]:
        queue = spec.get("queue", "default")

        def ask(step: Any) -> None:
            self._begin(step)
            request = {"queue": queue, "requestId": f"hr_{uuid4().hex}"}
            self._record(step, "human", f"Queued in {queue!r}", request)
            self._finish(step, request | {"status": "queued"}, EVIDENCE["human"])

        return ask

    def _cli(self, spec: Json, repeats: Repeats) -> Callable[[Any], object]:
        connection = self.around.connection(spec, "cli")
        if "command" not in spec and "connection" not in spec:
            self.site.findings.error(where(spec), "A cli executor needs a 'command' or a 'connection'. Add one.")
        arguments = template(spec.get("args", []), where(spec, "args"), self.site)
        name = spec.get("command") or connection.declared.get("command")

        async def cli(step: Any) -> None:
            from waystate.config.executors.cli import run

            given = arguments(self._begin(step))
            with calling(connection, repeats):
                output = await run(connection, spec, given, self._key_of(step), repeatable=repeats.in_doubt)
            summary = f"{name!r} exited with {output['exitCode']}"
            self._succeeded(step, "cli", summary, output, connection, repeats)

        return cli

    def _rest(self, spec: Json, repeats: Repeats) -> Callable[[Any], object]:
        connection, method = self.around.connection(spec, "rest"), spec.get("method", "GET").upper()
        if method not in _METHODS:
            advice = suggest(method, _METHODS) or f" Use one of: {', '.join(_METHODS)}."
            self.site.findings.error(where(spec, "method"), f"{method!r} is not an HTTP method.{advice}")
        path = spec.get("path", "/")
        self.site.placeholders += [(name, where(spec, "path")) for name in _PLACEHOLDER.findall(path)]
        query = template(spec.get("query", {}), where(spec, "query"), self.site)
        body = template(spec.get("body", MISSING), where(spec, "body"), self.site)

        def rest(step: Any) -> None:
            from waystate.config.executors.rest import request

            scope = self._begin(step)
            parts = _filled(path, scope), query(scope), body(scope)
            with calling(connection, repeats):
                output = request(connection, spec, *parts, self._key_of(step), self._timeout)
            summary = f"{method} {path} on {connection.name!r} answered {output['status']}"
            self._succeeded(step, "rest", summary, output, connection, repeats)

        return rest

    def _mcp(self, spec: Json, repeats: Repeats) -> Callable[[Any], object]:
        connection, tool, paths = self.around.connection(spec, "mcp"), spec.get("tool"), {}
        for name, text in spec.get("map", {}).items():
            place = where(spec["map"], name)
            if is_path(text):
                paths[name] = self.site.path(text, place)
            else:
                self.site.findings.warn(place, f"{name!r} is not sent: 'map' takes only paths. Put it in the context.")

        def mcp(step: Any) -> None:
            from waystate.config.executors.mcp import call

            scope, key = self._begin(step), self._key_of(step)
            mapped = {name: value for name, path in paths.items() if (value := path.read(scope)) is not MISSING}
            given = (mapped if "map" in spec else scope.arguments) | ({"_idempotencyKey": key} if key else {})
            with calling(connection, repeats):
                output = call(connection, tool, given, step)
            summary = f"{tool!r} on {connection.name!r} answered"
            self._succeeded(step, "mcp", summary, output, connection, repeats)

        return mcp

    def _workflow(self, spec: Json, repeats: Repeats) -> Callable[[Any], object]:
        child = spec.get("definitionId")
        if child is not None and child not in self.around.workflows:
            advice = suggest(child, self.around.workflows) or " The Runtime must be given one of that name."
            self.site.findings.warn(where(spec, "definitionId"), f"This file has no workflow {child!r}.{advice}")
        given = template(spec.get("input", {}), where(spec, "input"), self.site)
        timeout = spec["timeoutMs"] / 1000 if "timeoutMs" in spec else self._timeout
        # Starting a child is harmless, but what an earlier child has done is not.
        again = spec.get("repeatable", False)

        def use_output(step: Any, output: Any) -> None:
            with storing(f"The child run of {child!r} completed", repeats._replace(after_success=again)):
                _check_size([self._finish(step, output), self.site.arguments(step)])

        finish = self.tasks.setdefault(f"{self.name}.output", Work(f"{self.name}.output", use_output))

        def start(step: Any) -> None:
            input = given(self._begin(step))
            if not again:
                refuse_to_repeat(step, child, self.around.keyed)
            handle = step.spawn(child, input)
            if timeout is not None:
                Extension(step).expire(handle, timeout)
            step.spawn(finish, handle)

        return start

    def _begin(self, step: Any) -> Scope:
        if self.guard is not None:
            self.guard(step)
        return self.site.scope(step, Extension(step).context)

    def _succeeded(
        self, step: Any, kind: str, summary: str, output: Json, connection: Connection, repeats: Repeats
    ) -> None:
        with storing(summary, repeats):
            self._record(step, kind, summary)
            if not repeats.in_another_run and step.parent is not None:
                Extension(step).notes[UNREPEATABLE] = summary
            patch = self._finish(step, connection.hide(output), EVIDENCE[kind])
            _check_size([patch, summary, Extension(step).notes, self.site.arguments(step)])

    def _finish(self, step: Any, output: Json, *evidence: str) -> Patch:
        """Write the output mapping. `evidence` is the kind of the record that the work leaves, if any."""
        # The keys that change are known, so no draft of the whole context is needed to find them.
        old, patch = Extension(step).context, Patch()
        changed = self._output(self.site.scope(step, old, output))
        if self.branches is not None:
            self.branches.check(Case(step, old | changed, evidence))
        for key, value in changed.items():
            patch += diff(old[key], value, (key,)) if key in old else [["set", [key], value]]
        Extension(step).write(patch)
        return patch

    def _record(self, step: Any, kind: str, summary: str, request: Mapping[str, str] | None = None) -> None:
        name = request["requestId"] if request else f"ev_{uuid4().hex}"
        Extension(step).add_evidence({"kind": EVIDENCE[kind], "id": name, "summary": summary})
        Extension(step).notes["executor"] = {"kind": kind, **(request or {})}

    def _key_template(self, spec: Json) -> str:
        written = spec.get("idempotencyKey") or ""
        text: str = "{workflowId}.{transition}.{correlationId}" if written is True else written
        for token in _PLACEHOLDER.findall(text):
            if token not in _KEY_TOKENS:
                advice = suggest(token, _KEY_TOKENS) or f" Use one of: {', '.join(_KEY_TOKENS)}."
                self.site.findings.error(
                    where(spec, "idempotencyKey"), f"{{{token}}} is not a placeholder of a key.{advice}"
                )
        return text

    def _key_of(self, step: Any) -> str | None:
        if not self._key:
            return None
        tokens = dict(zip(_KEY_TOKENS, (step.run_id, self.transition, step.key), strict=True))
        return _PLACEHOLDER.sub(lambda match: tokens[match[1]], self._key)


def _check_size(stored: Json) -> None:
    """Check a result's size within the attempt. The journal checks it later, and its refusal would start a fallback."""
    check_size(stored)
    if (size := len(dumps(stored).encode())) > MAX_BYTES - _REST_OF_ENTRY:
        message = f"It would take {size / 2**20:.1f} MB, and an entry holds at most {MAX_BYTES // 2**20} MB."
        raise WorkError("TOO_LARGE", f"{message} Store large data elsewhere, and its name here.")


def _retry(spec: Json) -> Retry:
    backoff, names = spec.get("backoff", "none"), spec.get("retryOn", ("timeout", "transient_error", "rate_limited"))
    return Retry(
        attempts=spec.get("maxAttempts", 1),
        delay=0 if backoff == "none" else spec.get("initialDelayMs", 0) / 1000,
        backoff=2 if backoff == "exponential" else 1,
        max_delay=spec.get("maxDelayMs", 1e12) / 1000,
        on=(*(CLASSES[name] for name in names), *([TimeoutError] if "timeout" in names else [])),
    )


def _filled(path: str, scope: Scope) -> str:
    """A URL's path with each `{name}` replaced by a value that cannot reach any other part of the URL."""

    def value(match: re.Match[str]) -> str:
        for source in (scope.arguments, scope.context, scope.input):
            if isinstance(source, dict) and match[1] in source:
                return quote(as_text(source[match[1]]), safe="")
        raise failure(Outcome.NOT_SENDABLE, f"{match[0]} is in no argument, context or input, so nothing was sent.")

    route, mark, query = path.partition("?")
    segments = []
    for segment in route.removeprefix("/").split("/"):
        segments.append(_PLACEHOLDER.sub(value, segment))
        # No escape helps here: servers read these as the same folder, or the one above.
        if segments[-1] != segment and segments[-1] in ("", ".", ".."):
            raise failure(Outcome.NOT_SENDABLE, f"{segment} cannot be {segments[-1]!r} in a URL, so nothing was sent.")
    return "/" * bool(route) + "/".join(segments) + mark + _PLACEHOLDER.sub(value, query)
