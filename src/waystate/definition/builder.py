"""`Workflow` and `Transition`: declaring a workflow in Python, and compiling it to a `Definition`."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from datetime import datetime, timedelta
from inspect import currentframe
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypeAlias, TypedDict, Unpack, overload

from waystate.definition.actor import is_name
from waystate.definition.checks import problems
from waystate.definition.codec import OBJECT, Codec, is_model
from waystate.definition.compiled import Definition, Edge, Migration, Rule, State
from waystate.definition.policy import Limits, Retry, seconds
from waystate.definition.tools.patterns import listed
from waystate.definition.tools.rule import ToolRule, clauses
from waystate.definition.work import ONCE, Work, is_async, policy_problems
from waystate.values.errors import DefinitionError
from waystate.values.generics import Generic, TypeVar

if TYPE_CHECKING:
    from pydantic import BaseModel

    from waystate.definition.decorators import (
        AsyncStep,
        Output,
        Parameters,
        Step,
        StepDecorator,
        TaskDecorator,
        TaskFunction,
    )

Function = TypeVar("Function", bound=Callable[..., Any])
Context = TypeVar("Context", bound="BaseModel", default=Any, covariant=True)
Memory = TypeVar("Memory", bound="BaseModel | None", default=None)
# The context that the functions of a transition expect.
Expected = TypeVar("Expected", bound=Any, default=Any, contravariant=True)


@dataclass(frozen=True, slots=True)
class Transition(Generic[Expected]):
    """A move from one state to another, with who may take it and what runs on the way.

    In a state with a step, a transition that has none of `actor`, `role`, `after`, `at` and `interrupts` is the step's
    own: the step chooses it, and no caller can submit it.

    Args:
        target: The next state. None stays in the state, without running its step again or restarting its timers.
        actor: "agent" lets any caller submit it, and "human" only a human.
        role: A role that the caller must have.
        input: A pydantic model that validates the caller's arguments.
        guard: A function of a read-only step. It refuses the transition by returning false or raising `Deny`.
        action: A function of the step that runs before the move. If it fails, the run does not move.
        after: Makes it a timer that fires this long after the state is entered, in seconds or as a `timedelta`.
        interrupts: Lets a caller submit it while the state's step or tasks are running, which stops them.
        at: Makes it a timer. A function of a read-only step returns when it fires: an aware datetime, or None.
        prefill: A function of a read-only step that returns starting values for the arguments, as a dict or a model.
    """

    target: str | None
    _: KW_ONLY
    actor: Literal["agent", "human"] | None = None
    role: str | None = None
    input: "type[BaseModel] | None" = None
    guard: "Callable[[Step[Expected]], object] | None" = None
    action: "Callable[[Step[Expected]], object] | Callable[[AsyncStep[Expected]], object] | None" = None
    after: float | timedelta | None = None
    interrupts: bool = False
    at: "Callable[[Step[Expected]], datetime | None] | None" = None
    prefill: "Callable[[Step[Expected]], object] | None" = None


_Target: TypeAlias = str | Transition[Expected]
To: TypeAlias = _Target[Expected] | Sequence[_Target[Expected]] | Mapping[str, _Target[Expected] | None] | None


class Policy(TypedDict, total=False):
    """The options that steps, tasks and actions share. `Workflow.step` explains them."""

    retry: Retry | None
    timeout: float | timedelta | None
    fallback: Callable[..., Any] | None
    cost: float | None
    repeatable: bool


class Workflow(Generic[Context]):
    """A durable state machine. Declare its parts with `state`, `step` and `task`, then give it to a `Runtime`.

    The first state declared is the initial one. The `Runtime` checks the workflow, and raises one `DefinitionError`
    that lists every problem.

    Args:
        name: The name under which its runs are stored.
        context: A pydantic model for a run's data. Without one, the context is a dict of JSON values.
        rules: `Rule`s, which are proved over every path, and `ToolRule`s, which are enforced on every tool call.
        limits: The budgets of each run, together with its child runs.
        version: The version of this definition. Raise it when stored runs need a migration.
        migrations: `{old version: Migration}`, each of which carries a stored run to the next version.
        internal: Only another run can spawn it, and MCP callers see neither it nor its runs.
        input: A pydantic model for what `start` accepts. Without one, a caller can set every field of the context.
        tools: Names or patterns of the tools that every non-terminal state offers. If neither the workflow nor a
            state lists any, all tools are offered. Otherwise a tool that is not listed is refused.
    """

    def __init__(
        self,
        name: str,
        context: type[Context] | None = None,
        rules: Iterable[Rule | ToolRule] = (),
        limits: Limits = Limits(),  # noqa: B008
        version: int = 1,
        migrations: Mapping[int, Migration] | None = None,
        internal: bool = False,
        *,
        input: "type[BaseModel] | None" = None,
        tools: str | Sequence[str] = (),
    ) -> None:
        self.name = name
        self.context = context
        # Private, since a user's subclass may have attributes of those names.
        self._given_input, self._given_tools = input, tools
        self.rules = tuple(rules) if isinstance(rules, Iterable) else (rules,)
        self.limits = limits
        self.version = version
        self.migrations = dict(migrations) if isinstance(migrations, Mapping) else {}
        self.internal = internal
        self._states: dict[str, State] = {}
        self._tasks: dict[str, Work] = {}
        self._problems: list[str] = []
        if not isinstance(migrations, Mapping | None):
            self._problems.append(f"migrations must be {{old version: Migration}}, not {migrations!r}.")

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name!r})"

    def state(
        self,
        name: str,
        to: To[Context] = None,
        terminal: bool = False,
        goal: str | None = None,
        *,
        tools: str | Sequence[str] = (),
    ) -> None:
        """Declare a state that has no step. A run waits there for a caller or a timer, or ends there.

        Args:
            name: The state's name.
            to: Its transitions: a target, a list of targets, or `{name: target or Transition}`.
            terminal: Whether a run completes when it enters this state.
            goal: Text that tells a caller what to do in this state.
            tools: Names or patterns of the tools that it offers, besides the workflow's.
        """
        edges = self._edges(name, to, has_step=False)
        self._declare(State(name, edges, bool(terminal), goal, tools=self._patterns(tools, name)))

    def step(
        self,
        to: To[Context] = None,
        name: str | None = None,
        on_error: str | None = None,
        memory: type[Memory] | None = None,
        *,
        tools: str | Sequence[str] = (),
        **policy: Unpack[Policy],
    ) -> "StepDecorator[Context, Memory]":
        """Declare a state that runs the decorated function each time a run enters it.

        The function takes a `Step`, and may be async. It returns the name of the transition to take, or None if it
        has at most one.

        Args:
            to: The state's transitions: a target, a list of targets, or `{name: target or Transition}`.
            name: The state's name. The default is the function's name.
            on_error: The state to enter if the step fails. Without it, the run fails.
            memory: A pydantic model for `step.memory`, which is private to this step and kept between its visits.
            tools: Names or patterns of the tools that the state offers, besides the workflow's.
            retry: A `Retry`, which says when to try again after an exception.
            timeout: The time allowed for each attempt, in seconds or as a `timedelta`.
            fallback: A task to run with the same arguments after the last attempt has failed.
            cost: The amount to reserve from `Limits.cost` before each attempt.
            repeatable: False if it is not idempotent, and so must not run again after a crash or a timeout.
        """
        if callable(to):
            raise DefinitionError(["Write @workflow.step(to=...), with the parentheses."], f"Workflow {self.name!r}")

        def declare(function: Any) -> Any:
            work = self._work(function, name, policy)
            kept = self._model(memory, f"The memory of {work.name!r}")
            edges = self._edges(work.name, to, has_step=True)
            offered = self._patterns(tools, work.name)
            self._declare(State(work.name, edges, step=work, on_error=on_error, memory=kept, tools=offered))
            return function

        return declare

    @overload
    def task(self, function: "TaskFunction[Context, Parameters, Output]", /) -> "Work[Parameters, Output]": ...
    @overload
    def task(self, /, *, name: str | None = None, **policy: Unpack[Policy]) -> "TaskDecorator[Context]": ...
    def task(
        self, function: Callable[..., Any] | None = None, /, *, name: str | None = None, **policy: Unpack[Policy]
    ) -> Any:
        """Declare a function that steps and tasks can spawn, or that serves as an action or a fallback.

        Its first parameter is the `Step`. `name` defaults to the function's name. `retry`, `timeout`, `fallback`,
        `cost` and `repeatable` are as for `step`.
        """
        names = caller_names()

        def declare(function: Callable[..., Any]) -> Work:
            work = self._work(function, name, policy, names)
            if work.name in self._tasks:
                self._problems.append(f"Task {work.name!r} is declared twice. Rename one of them with name=.")
            self._tasks[work.name] = work
            return work

        return declare if function is None else declare(function)

    def _compile(self) -> Definition:
        """The definition as declared so far. Other ways to write a workflow override this."""
        input = self._model(self._given_input, "The input")
        return Definition(
            self.name,
            initial=next(iter(self._states), ""),
            states=dict(self._states),
            version=self.version,
            context=self._model(self.context, "The context") or OBJECT,
            input=input,
            tasks=dict(self._tasks),
            limits=self.limits,
            migrations=self.migrations,
            internal=bool(self.internal),
            about={} if input is None else {"inputSchema": input.schema},
            **self._governance(),
        )

    def _governance(self) -> dict[str, Any]:
        """The `Definition` fields that come from `rules` and `tools`."""
        return {
            "rules": tuple(rule for rule in self.rules if not isinstance(rule, ToolRule)),
            "tool_rules": clauses(self.rules),
            "tools": self._patterns(self._given_tools, self.name),
        }

    def _patterns(self, tools: object, owner: str) -> tuple[str, ...]:
        patterns = listed(tools)
        if patterns is None:
            self._problems.append(f"The tools of {owner!r} must be a list of names or patterns, not {tools!r:.200}.")
        return patterns or ()

    def _declare(self, state: State) -> None:
        if not is_name(state.name):
            self._problems.append(f"A state's name must be a short line of text, not {state.name!r}.")
        elif state.name in self._states:
            self._problems.append(f"State {state.name!r} is declared twice.")
        else:
            self._states[state.name] = state

    def _model(self, model: object, subject: str) -> Codec | None:
        if is_model(model):
            model.model_rebuild(raise_errors=False)
            return Codec(model)
        if model is not None:
            self._problems.append(f"{subject} must be a pydantic model class, not {model!r}.")
        return None

    def _work(
        self, function: Callable[..., Any], name: str | None, policy: Policy, names: Mapping[str, Any] | None = None
    ) -> Work:
        if isinstance(function, Work) and not policy and name is None:
            return function
        name = name or getattr(function, "__name__", None) or getattr(function, "name", type(function).__name__)
        wrong = policy_problems(function, policy, Policy.__annotations__)
        self._problems += [f"In {name!r}: {problem}." for problem in wrong]
        fallback = policy.get("fallback")
        return Work(
            str(name),
            function.function if isinstance(function, Work) else function,
            policy.get("retry") or ONCE,
            seconds(policy.get("timeout")),
            None if fallback is None else self._work(fallback, None, {}, names),
            seconds(policy.get("cost")) or 0.0,
            bool(policy.get("repeatable", True)),
            names or {},
        )

    def _edges(self, state: str, to: To, has_step: bool) -> dict[str, Edge]:
        pairs: Iterable[tuple[Any, Any]]
        if isinstance(to, Mapping):
            pairs = to.items()
        else:
            given = () if to is None else to if isinstance(to, list | tuple) else (to,)
            pairs = [(each.target if isinstance(each, Transition) else each, each) for each in given]
        edges: dict[str, Edge] = {}
        name: Any
        for name, each in pairs:
            move = each if isinstance(each, Transition) else Transition(each)
            if not is_name(name) or not (move.target is None or isinstance(move.target, str)):
                self._problems.append(f"State {state!r}: {each!r} needs a name and a target: to={{'name': 'state'}}.")
            elif name in edges:
                self._problems.append(f"State {state!r} has two transitions named {name!r}.")
            else:
                edges[name] = self._edge(f"{state}.{name}", name, move, has_step)
        return edges

    def _edge(self, place: str, name: str, move: Transition, has_step: bool) -> Edge:
        called = move.actor is not None or move.role is not None or move.interrupts
        by: Literal["caller", "step", "timer"]
        is_timer = move.after is not None or move.at is not None
        by = "timer" if is_timer else "step" if has_step and not called else "caller"
        wrong = {
            f"actor must be 'agent' or 'human', not {move.actor!r}": move.actor not in (None, "agent", "human"),
            f"role must be a name, not {move.role!r}": move.role is not None and not is_name(move.role),
            f"after must be a finite time of at least 0, not {move.after!r}": move.after is not None
            and seconds(move.after) is None,
            "a timer has no caller, so after= and at= cannot go with actor, role or interrupts": is_timer and called,
            "a timer takes either after= or at=, not both": move.after is not None and move.at is not None,
            "at must be a plain (not async) function of the step that returns a datetime or None": move.at is not None
            and (not callable(move.at) or is_async(move.at)),
            "only a transition that a caller submits has input; give it an actor": by != "caller" and move.input,
            "only a transition that a caller submits has prefill; give it an actor": by != "caller" and move.prefill,
            "prefill must be a plain (not async) function of the step that returns a dict or a model": move.prefill
            is not None
            and (not callable(move.prefill) or is_async(move.prefill)),
            "guard must be a plain function, not an async one": move.guard is not None
            and (not callable(move.guard) or is_async(move.guard)),
        }
        self._problems += [f"Transition {place!r}: {problem}." for problem, found in wrong.items() if found]
        return Edge(
            name,
            move.target,
            by,
            human=move.actor == "human",
            role=move.role,
            interrupts=bool(move.interrupts),
            after=seconds(move.after),
            input=self._model(move.input, f"The input of {place!r}") or OBJECT,
            guard=move.guard,
            action=None if move.action is None else self._work(move.action, None, {}),
            at=move.at,
            prefill=move.prefill,
        )


def caller_names() -> Mapping[str, Any]:
    """The local variables of the caller's caller. A task's annotations may name classes that are local there."""
    frame = currentframe()
    for _ in range(2):
        frame = frame.f_back if frame else None
    return {} if frame is None or frame.f_locals is frame.f_globals else dict(frame.f_locals)


class Declared(NamedTuple):
    """What a workflow's `state`, `step` and `task` were given, and the mistakes that were noticed on the way."""

    states: Mapping[str, State]
    tasks: Mapping[str, Work]
    problems: Sequence[str]


def declared(workflow: Workflow) -> Declared:
    """A workflow's declarations so far. `Team` and `Workspace` build on them."""
    return Declared(workflow._states, workflow._tasks, workflow._problems)  # noqa: SLF001


def unchecked(workflow: Workflow) -> Definition:
    """Compile a workflow without checking it."""
    return workflow._compile()  # noqa: SLF001


def compiled(workflow: Workflow, proved: bool = True) -> Definition:
    """Compile and check a workflow, or raise `DefinitionError`. With `proved=False` a broken rule is no error."""
    if not isinstance(workflow, Workflow):
        raise DefinitionError([f"{workflow!r:.200} is not a Workflow."])
    definition = unchecked(workflow)
    found = [*dict.fromkeys(declared(workflow).problems), *problems(definition, proved)]
    if found:
        raise DefinitionError(found, f"Workflow {workflow.name!r}")
    return definition
