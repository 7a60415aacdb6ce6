"""All that can be asked of `decide`, and what it may ask in return."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, TypeAlias

from waystate.definition.actor import Actor
from waystate.definition.compiled import Definition, Edge, Guard
from waystate.definition.policy import Limits
from waystate.machine.entry import Entry
from waystate.machine.state import RunState
from waystate.values.patch import Patch
from waystate.values.strict import Json


class Scope(Protocol):
    """The world around one decision."""

    @property
    def now(self) -> float:
        """The time of the decision."""

    @property
    def lineage(self) -> Sequence[tuple[Definition, RunState]]:
        """The run, its parent, and so on to the root."""

    def judge(self, guard: Guard, edge: Edge, facts: Json, actor: Actor, result: "Finish | None") -> str | None:
        """Why a guard refuses, or None if it passes, on the run as it would be after `result`.

        `facts` has the move's `arguments`, if any, and which fields of them are `unset`.
        """

    def past(self) -> Iterable[Entry]:
        """The run's start, transitions and migrations."""

    def may_risk(self) -> bool:
        """Whether a task that crashed twice may start now."""


class Start(NamedTuple):
    """Create the run. `parent` is the parent's state and the task there that waits for it."""

    input: Any
    actor: Actor
    nonce: str
    labels: Mapping[str, str]
    limits: Limits | None = None
    parent: tuple[RunState, str] | None = None
    # Seconds after which a child is cancelled.
    timeout: float | None = None
    trace: str | None = None
    # Whether the input is JSON that was checked when the child was spawned.
    checked: bool = False


class Submit(NamedTuple):
    """A caller asks for a transition."""

    name: str
    arguments: Any
    actor: Actor
    expected_version: int | None = None
    key: str | None = None


@dataclass(frozen=True, slots=True)
class Advance:
    """Do the next thing that needs no caller. Work starts only with `begin`."""

    begin: bool


@dataclass(slots=True)
class Finish:
    """An attempt returned. It saw the context `base`, as of entry `seq`.

    A spawn's `after` and `refs` name one of its siblings by index, and an earlier task by id. Each of `cancels` is a
    name, and how many of the spawns came before it. `extra` is stored with the result as it is.
    """

    task: str
    attempt: int
    output: Json
    patch: Patch
    memory: Patch
    base: Json
    seq: int
    spawns: Sequence[dict[str, Json]]
    cancels: Sequence[tuple[str, int]]
    extra: Json


class Fail(NamedTuple):
    """An attempt raised or ran out of time, or it `returned` what cannot be taken."""

    task: str
    attempt: int
    exception: BaseException
    traceback: str | None = None
    timed_out: bool = False
    returned: bool = False


class Interrupt(NamedTuple):
    """Nobody is running this attempt any more: after a `crash`, or because it was handed back."""

    task: str
    crash: bool


class Note(NamedTuple):
    """An attempt `emitted` or `spent`."""

    kind: str
    data: Json


class Report(NamedTuple):
    """A child changed."""

    definition: Definition
    child: RunState


class Cancel(NamedTuple):
    """End the run."""

    actor: Actor


class Revive(NamedTuple):
    """Run again what failed, or only `task`. `resolved` is the descendant whose resolve lets that task go on."""

    actor: Actor
    limits: Limits | None = None
    task: str | None = None
    resolved: str | None = None


class Resolve(NamedTuple):
    """Record the output of a task that failed, and the keys of the context that it would have set."""

    actor: Actor
    task: str
    output: Any
    context: Mapping[str, Any] | None = None


class Fork(NamedTuple):
    """Make a copy of another run's past into a run of its own. `repeats` names unrepeatable work that it may redo."""

    actor: Actor
    source: str
    nonce: str
    repeats: Sequence[str] = ()


class Refit(NamedTuple):
    """Bring the run under the loaded definition."""


class Resume(NamedTuple):
    """Let a fork go."""


Command: TypeAlias = (
    Start
    | Submit
    | Advance
    | Finish
    | Fail
    | Interrupt
    | Note
    | Report
    | Cancel
    | Revive
    | Resolve
    | Fork
    | Refit
    | Resume
)
