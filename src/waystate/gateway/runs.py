"""`workflow.start`, `get`, `submit` and `explain`, and the shape of their answers.

They block, so they run in threads.
"""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import NamedTuple
from uuid import uuid4

from waystate import Entry, Run
from waystate.config.compiler import PROXY
from waystate.config.expressions.mappings import prefill
from waystate.definition.compiled import Edge
from waystate.engine.host import Host
from waystate.gateway.agents import Agent, reached, unreachable
from waystate.gateway.imports import Imports, input_schema
from waystate.gateway.moves import blocks_of, latest_moves, own_moves
from waystate.gateway.tools import Names
from waystate.journal.replay import unseal
from waystate.machine.state import ENDED_STATUSES
from waystate.values.errors import Refused, recorded
from waystate.values.strict import Json
from waystate.values.suggestions import suggest
from waystate.views.facts import facts, stored_context
from waystate.views.offers import is_shown_to_agent
from waystate.views.waits import waits

# The workflow's own verdicts on a move. They are ordinary results, where any other error is a tool's.
_REJECTIONS = (
    "STALE_WORKFLOW_VERSION",
    "INVALID_TRANSITION",
    "BUSY",
    "ACTOR_MISMATCH",
    "INPUT_SCHEMA_VIOLATION",
    "GUARD_REJECTED",
)
_FAILURES = ("EXECUTOR_FAILED", "CHAIN_FAILED")
_AWAITED = {"question": "a person's answer", "receive": "a message", "sleep": "a set time"}


class Answer(NamedTuple):
    """A tool's result: its JSON, the content blocks that upstreams sent, and whether it is a tool error."""

    value: Json
    blocks: Sequence[Json] = ()
    is_error: bool = False


class Runs:
    """What one agent can do with the runs of a runtime. A `crowded` proxy links only the tool that was called."""

    def __init__(self, host: Host, names: Names, agent: Agent, imports: Imports | None, crowded: bool) -> None:
        self._runtime, self._host, self._names, self._agent = host.runtime, host, names, agent
        self._imports, self._crowded = imports, crowded

    def start(self, workflow: str, input: Json) -> Answer:
        """`workflow.start`."""
        offered = [name for name, each in self._host.workflows.items() if not each.internal]
        if workflow not in offered:
            advice = suggest(workflow, offered) or " Search for the ones that there are."
            raise Refused("UNKNOWN_WORKFLOW", f"There is no workflow {workflow!r}.{advice}")
        run = self._runtime.start(workflow, input, f"wf_{uuid4().hex}", self._agent.actor, self._agent.labels)
        return self._moved(run, "started", latest_moves(self._host, run, run.version))

    def get(self, id: str) -> Answer:
        """`workflow.get`."""
        self._reach(id)
        run, hidden = self._look(id)
        status = {"waiting": "timed_out" if self._timed_out(run) else "waiting_for_action"}.get(run.status, run.status)
        return Answer(self._shown(run, hidden, status, _error_of(run) or self._unknown_outcome(run)))

    def submit(self, id: str, version: int, transition: str, arguments: Json) -> Answer:
        """`workflow.submit`."""
        self._reach(id)
        try:
            run = self._runtime.submit(id, transition, arguments, self._agent.actor, version)
        except Refused as refused:
            run, hidden = self._look(id)
            error = _error(refused.code, refused.message, transition, recorded(refused).get("details"))
            status = "failed" if "claim" in recorded(refused) else "rejected"
            if refused.code == "STALE_WORKFLOW_VERSION" and self._timed_out(run):
                status = "timed_out"
            return Answer(self._shown(run, hidden, status, error, transition), is_error=_is_tool_error(error))
        return self._moved(run, "executed", own_moves(self._host, run, version), transition)

    def explain(self, id: str, transition: str) -> Answer:
        """`workflow.explain`. It goes by the state's declared transitions, and runs no guard."""
        self._reach(id)
        run, _ = self._look(id)
        state = facts(run).definition.states.get(run.state)
        edges = state.edges if state is not None else {}
        is_idle = run.status == "waiting" and not run.pending and not waits(run) and facts(run).edges
        usable = [edge for edge in edges.values() if edge.by in ("caller", "chain")] if is_idle else facts(run).edges
        legal = [each.name for each in usable if is_shown_to_agent(each, self._agent.actor)]
        edge = edges.get(transition)
        return Answer(
            {
                "workflowId": id,
                "currentState": run.state,
                "transition": transition,
                "allowedFromCurrentState": transition in legal,
                "actor": "agent" if edge is None else _actor(edge),
                "deterministic": edge is not None and edge.by != "caller",
                "legalTransitionsNow": legal,
            }
        )

    def _reaches(self, id: str) -> bool:
        return reached(self._host, self._agent, id) is not None

    def _reach(self, id: str) -> None:
        if not self._reaches(id):
            raise unreachable(id, "Check the id, or start one.")

    def _look(self, id: str) -> tuple[Run, Collection[str]]:
        """The run as it stands, and the transitions that its link filter hides."""

        def judged(run: Run) -> list[Edge]:
            # A branch may read arguments, and a link has none yet.
            return [replace(edge, precheck=None) for edge in facts(run).edges] if _filters(run) else []

        return self._host.look(id, self._agent.actor, judged)

    def _timed_out(self, run: Run) -> bool:
        latest = latest_moves(self._host, run, 1) if facts(run).definition.deadline else ()
        return any(each.data["via"] == "deadline" for each in latest)

    def _unknown_outcome(self, run: Run) -> Json:
        """The error of a proxy call that a crash interrupted. The run survives that, so the next read reports it."""
        if run.status != "waiting" or not facts(run).definition.survives_unknown:
            return None
        stored = self._host.store.entries(run.id, 0, 100, ("refused", "transition"), run.seq + 1)
        endings = (unseal(run.id, each).data for each in reversed(stored) if each.version == run.version)
        last: Json = next((data for data in endings if "claim" in data), {})
        if last.get("code") != "OUTCOME_UNKNOWN":
            return None
        return _error(last["code"], last["message"], last["name"], last.get("details"))

    def _moved(self, run: Run, status: str, moves: list[Entry], called: str = "") -> Answer:
        """The answer to an accepted call, with all the transitions that it caused."""
        run, hidden = self._look(run.id) if _filters(run) else (run, ())
        error = _error_of(run, "" if moves else called)
        if any(each.data["via"] == "deadline" for each in moves):
            status = "timed_out"
        value = self._shown(run, hidden, "failed" if error else status, error, called)
        value["evidence"] = [record for each in moves for record in each.data.get("evidence", ())]
        if chain := [_chain_step(each) for each in moves if each.data["via"] not in ("caller", "deadline")]:
            value["chain"] = chain
        return Answer(value, blocks_of(moves), _is_tool_error(error))

    def _shown(self, run: Run, hidden: Collection[str], status: str, error: Json, called: str = "") -> Json:
        definition = facts(run).definition
        state = definition.states.get(run.state)
        shown = (edge for edge in facts(run).edges if is_shown_to_agent(edge, self._agent.actor))
        edges = [edge for edge in shown if edge.name not in hidden]
        guidance = {"goal": run.goal, "instructions": state and state.about.get("guidance")}
        if self._crowded and run.workflow == PROXY and edges:
            links = [self._link(run, edge) for edge in edges if edge.name == called]
            links.append(self._names.link("search", "gateway.search", {"query": "", "kind": "capability"}))
            guidance["instructions"] = (
                f"There are {len(edges)} tools, too many to link. Search for one, and call "
                f"{self._names('workflow.submit')} on this run with the tool's id as the transition, and the "
                "arguments that its input_schema asks for."
            )
        else:
            links = [self._link(run, edge) for edge in edges]
        links += [
            self._names.link("child", "workflow.get", {"workflowId": id}) for id in run.pending if self._reaches(id)
        ]
        if awaited := dict.fromkeys(_AWAITED[task.kind] for task in waits(run)):
            told = f"Its step waits for {' and '.join(awaited)}, and goes on without you. Read the run again later."
            guidance["instructions"] = f"{guidance['instructions'] or ''} {told}".lstrip()
        if run.status == "running" or run.pending or awaited:
            links.append(self._names.link("self", "workflow.get", {"workflowId": run.id}))
        value = {
            "workflow": {
                "id": run.id,
                "definitionId": run.workflow,
                "definitionVersion": definition.about.get("version", str(definition.version)),
                "state": run.state,
                "version": run.version,
            },
            "result": {"status": run.status if run.status in ENDED_STATUSES else status},
            "context": stored_context(run),
            "links": links,
            "evidence": [],
        }
        extras = {"error": error, "guidance": {key: text for key, text in guidance.items() if text}}
        return value | {key: extra for key, extra in extras.items() if extra}

    def _link(self, run: Run, edge: Edge) -> Json:
        args = {"workflowId": run.id, "expectedVersion": run.version, "transition": edge.name}
        if "prefill" in edge.about:
            args["arguments"] = prefill(edge.about["prefill"], stored_context(run), facts(run).input)
        return {
            "rel": edge.name,
            "title": edge.about.get("title", edge.name),
            "description": edge.about.get("description"),
            "method": self._names("workflow.submit"),
            "actor": _actor(edge),
            "args": args,
            "inputSchema": input_schema(self._imports, run.workflow, run.state, edge),
        }


def _filters(run: Run) -> bool:
    definition = facts(run).definition
    state = definition.states.get(run.state)
    return state is not None and state.about.get("linkFilter", definition.about.get("linkFilter")) == "byGuards"


def _actor(edge: Edge) -> str:
    return str(edge.about.get("actor", "human" if edge.human else "agent" if edge.by == "caller" else "deterministic"))


def _chain_step(entry: Entry) -> Json:
    name, source, target = entry.data["name"], entry.data["from"], entry.data["to"]
    return {"fromState": source, "transition": name, "toState": target or source, "version": entry.version}


def _error(code: str, message: str, attempted: str, details: Json) -> Json:
    error_class = (details or {}).get("errorClass", "permanent_error" if code in _FAILURES else None)
    error = {"code": code, "message": message, "attemptedTransition": attempted}
    told = {key: details[key] for key in ("retryAfter", "effect") if key in (details or {})}
    return error | ({} if error_class is None else {"errorClass": error_class}) | told


def _error_of(run: Run, attempted: str = "") -> Json:
    """Why the run failed or its chain stopped. The traceback is for operators."""
    if (error := run.error) is None:
        return None
    if error.code == "CHAIN_FAILED" and (error.details or {}).get("errorClass") != "selection_error":
        attempted = next((edge.name for edge in facts(run).edges), "")
    return _error(error.code, error.message, attempted, error.details)


def _is_tool_error(error: Json) -> bool:
    return error is not None and error["code"] not in (*_REJECTIONS, *_FAILURES)
