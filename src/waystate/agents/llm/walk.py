"""`drive`: a model chooses a run's transitions. Each goes through `submit` with an agent actor, like any caller's."""

import asyncio
from collections.abc import Callable, Coroutine, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, TypedDict, Unpack, overload

from waystate.agents.llm import walk_view
from waystate.agents.llm.ask import blocking, call_type, check_options
from waystate.agents.llm.charges import Prices, warn_unpriced
from waystate.agents.llm.errors import ModelError
from waystate.definition.actor import Actor, is_name
from waystate.definition.compiled import Edge
from waystate.engine.async_runtime import AsyncRuntime
from waystate.engine.host import Host
from waystate.engine.runtime import Runtime
from waystate.machine.callers import may_take
from waystate.machine.run import Run, facts
from waystate.machine.state import ENDED_STATUSES
from waystate.values.arguments import wrong
from waystate.values.errors import Refused
from waystate.values.strict import Json

Reason = Literal["ended", "failed", "human", "waiting", "turns", "limit"]

_REMEMBERED = 8
_BAD_REPLIES = 3


@dataclass(frozen=True, slots=True)
class Turn:
    """One reply of the model. `move` is the transition it chose, or None. `refusal` is an error code if that failed."""

    run_id: str
    state: str
    move: str | None
    arguments: Any
    refusal: str | None
    message: str


@dataclass(frozen=True, slots=True)
class Walk:
    """The result of `drive`: the run as it now stands, the `reason` that the model stopped, and its `turns`."""

    run: Run
    reason: Reason
    message: str
    turns: list[Turn]


class Options(TypedDict, total=False):
    """The keyword arguments of `drive`."""

    roles: Iterable[str]
    settings: Mapping[str, Any] | None
    prices: Prices | None
    max_requests: int | None


@overload
def drive(
    rt: Runtime, run_id: str, model: Any, goal: str | None = None, max_turns: int = 20, **options: Unpack[Options]
) -> Walk: ...
@overload
def drive(
    rt: AsyncRuntime, run_id: str, model: Any, goal: str | None = None, max_turns: int = 20, **options: Unpack[Options]
) -> Coroutine[Any, Any, Walk]: ...
def drive(
    rt: Runtime | AsyncRuntime,
    run_id: str,
    model: Any,
    goal: str | None = None,
    max_turns: int = 20,
    **options: Unpack[Options],
) -> Walk | Coroutine[Any, Any, Walk]:
    """Let a model take a run's transitions until the run ends, needs a person, or reaches a limit.

    The model acts as an agent with `roles`, and its cost is charged to the run. With an `AsyncRuntime`, await the
    result.
    """
    if not isinstance(rt, AsyncRuntime):
        return Walker(rt, run_id, model, goal, max_turns, options).walk()
    host = Host(rt)
    walker = Walker(host.runtime, run_id, model, goal, max_turns, options)

    async def awaited() -> Walk:
        try:
            return await host.in_thread(walker.walk)
        finally:
            walker.unwanted = True

    return awaited()


class _Position(NamedTuple):
    """A run that waits for a caller: the moves that are open to the model, and why others are not."""

    run: Run
    moves: list[Edge]
    closed: dict[str, str]

    @property
    def asks_human(self) -> bool:
        return not self.run.pending and any(edge.human for edge in facts(self.run).edges)


class Walker:
    """Carries out one `drive`. A later `drive` of the same run needs nothing from it."""

    unwanted = False

    def __init__(self, rt: Runtime, id: str, model: Any, goal: str | None, max_turns: int, options: Options) -> None:
        if not isinstance(rt, Runtime):
            raise wrong("rt", "a Runtime", rt)
        if type(max_turns) is not int or max_turns < 1:
            raise wrong("max_turns", "a whole number of at least 1", max_turns)
        if not isinstance(goal, str | None):
            raise wrong("goal", "text", goal)
        check_options("drive", options, Options)
        name = getattr(model, "model", model)
        name = getattr(name, "model_name", name)
        self.actor = Actor.agent(name if is_name(name) else "model", options.get("roles", ()))
        self.rt, self.id, self.model, self.goal, self.max_turns = rt, id, model, goal, max_turns
        self.options = options
        self._host = Host(rt)
        self.turns: list[Turn] = []
        self._left_to_people: set[tuple[str, int]] = set()
        self._bad_replies = 0

    def walk(self, show: Callable[[Turn], None] = lambda turn: None) -> Walk:
        """Take turns until there is a reason to stop."""
        if self._host.is_on_own_loop:
            raise Refused("INVALID_ARGUMENT", "In an async step, drive would wait for itself. Use asyncio.to_thread.")
        with self._host.traced_walk(self.id, self.actor.name):
            while not isinstance(outcome := self._next(), Walk):
                self.turns.append(outcome)
                show(outcome)
        return outcome

    def _next(self) -> Turn | Walk:
        run = self.rt.resume(self.id)

        def stop(reason: Reason, message: str) -> Walk:
            return Walk(run, reason, message, self.turns)

        if run.status == "failed" and run.error is not None:
            return stop("limit" if run.error.code == "LIMIT_REACHED" else "failed", run.error.message)
        if run.status in ENDED_STATUSES:
            return stop("ended", f"The run is {run.status}, in {run.state!r}.")
        positions = list(self._positions(run))
        position = next((each for each in positions if each.moves), None)
        if position is None:
            if asking := next((each.run for each in positions if each.asks_human), None):
                return stop("human", f"Run {asking.id} waits for a person in {asking.state!r}.")
            reasons = "".join(f" {reason}" for each in positions for reason in each.closed.values())
            return stop("waiting", f"No move in {run.state!r} is open to the model.{reasons}")
        if self.turns and self.turns[-1].refusal == "LIMIT_REACHED":
            return stop("limit", self.turns[-1].message)
        for each in self._lineage(position.run):
            if each.limits.cost is not None and each.spent >= each.limits.cost:
                return stop("limit", f"Run {each.id} has spent {each.spent:g} of its cost={each.limits.cost:g}.")
        if len(self.turns) >= self.max_turns:
            return stop("turns", f"The model has had its turns ({self.max_turns}). The run waits in {run.state!r}.")
        return self._turn(position)

    def _lineage(self, run: Run) -> list[Run]:
        return [run] if run.parent is None else [run, *self._lineage(self.rt.get(run.parent))]

    def _positions(self, run: Run) -> Iterator[_Position]:
        """The positions of a run and its descendants.

        A run that waits for children offers the model only their moves.
        """
        for child in run.pending:
            yield from self._positions(self.rt.get(child))
        position = _Position(run, [], {})
        idle = run.status == "waiting" and not run.pending and (run.id, run.version) not in self._left_to_people
        for edge in facts(run).edges if idle else ():
            if not may_take(self.actor, edge):
                if not edge.human:
                    position.closed[edge.name] = f"{edge.name!r} needs the role {edge.role!r}."
                continue
            # A guard that has no arguments to judge can be asked beforehand.
            foreseen = edge.guard is not None and not walk_view.takes_arguments(edge)
            verdict = self.rt.explain(run.id, edge.name, actor=self.actor) if foreseen else None
            if verdict is None or verdict.code != "GUARD_REJECTED":
                position.moves.append(edge)
            else:
                position.closed[edge.name] = verdict.message
        yield position

    def _turn(self, position: _Position) -> Turn:
        run = position.run
        try:
            answer = blocking(self._ask(position), self._host.loop, lambda: self.unwanted)
            move, arguments = _choice(answer, position.asks_human)
        except ModelError as error:
            if error.code == "LIMIT_REACHED":
                return Turn(run.id, run.state, None, None, error.code, error.message)
            self._bad_replies += 1
            if error.code not in ("INVALID_REPLY", "REPLY_CUT_OFF") or self._bad_replies == _BAD_REPLIES:
                raise
            return Turn(run.id, run.state, None, None, error.code, error.message)
        self._bad_replies = 0
        if self.unwanted:
            raise asyncio.CancelledError
        if move is None:
            self._left_to_people.add((run.id, run.version))
            return Turn(run.id, run.state, None, None, None, "Left to a person.")
        try:
            after = self.rt.submit(run.id, move, arguments, self.actor, expected_version=run.version)
        except Refused as refusal:
            return Turn(run.id, run.state, move, arguments, refusal.code, refusal.message)
        return Turn(run.id, run.state, move, arguments, None, f"Now in {after.state!r}.")

    async def _ask(self, position: _Position) -> Any:
        call, run = await call_type(), position.run
        from pydantic_ai import StructuredDict

        def record(cost: float | None, details: dict[str, Json]) -> None:
            if cost is None and run.limits.cost is not None:
                warn_unpriced(details["model"])
            self._host.charge(run.id, "drive", cost or 0.0, details)

        past = [_recalled(turn) for turn in self.turns if turn.run_id == run.id][-_REMEMBERED:]
        return await call(
            self.model,
            walk_view.prompt(run, self.goal, position.moves, position.closed, position.asks_human, past),
            lambda cost, details: asyncio.to_thread(record, cost, details),
            StructuredDict(walk_view.answer_schema(position.moves, position.asks_human), "move"),
            walk_view.INSTRUCTIONS,
            # No step's `Retry` surrounds this call, so the SDK does the retrying.
            settings={"max_retries": 2, **(self.options.get("settings") or {})},
            prices=self.options.get("prices"),
            max_requests=self.options.get("max_requests", call.max_requests),
            deps=self._host.deps,
            tracer=self._host.tracer,
        ).run()


def _choice(answer: Any, may_wait: bool) -> tuple[str | None, Any]:
    """The transition and arguments in a reply, which may not fit the schema. `submit` decides whether it is legal."""
    match answer:
        case {"choice": {"move": str(move)} as choice}:
            return move, choice.get("arguments")
        case {"choice": {"move": None}} if may_wait:
            return None, None
    raise ModelError("INVALID_REPLY", "The model's reply names no move. Try again, or use a stronger model.")


def _recalled(turn: Turn) -> str:
    if turn.move is None and turn.refusal is not None:
        fault = "was too long, and was cut off" if turn.refusal == "REPLY_CUT_OFF" else "did not fit the schema"
        return f"In {turn.state}, your reply {fault}."
    outcome = "was taken" if turn.refusal is None else f"was refused, {turn.refusal}"
    return f"In {turn.state}, {turn.move or 'null'} {outcome}: {turn.message}"
