"""All that can be asked of `decide`, and the answers that a submit can get."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, TypeAlias

from waystate.definition.actor import Actor
from waystate.definition.codec import OBJECT, Codec
from waystate.definition.compiled import Definition
from waystate.definition.policy import Limits
from waystate.definition.tools.signature import UNKNOWN, Signature
from waystate.definition.work import Work
from waystate.machine.entries import Entry, Kind
from waystate.values.patch import Patch
from waystate.values.strict import Json

Place: TypeAlias = tuple[str, str]
"""The ids of a run and of one of its tasks."""


class Start(NamedTuple):
    """Create a run, or find it if it exists with this input. `is_new` says that its id was just made up."""

    run: str
    code: Definition
    input: Any
    actor: Actor
    nonce: str
    labels: Mapping[str, str]
    limits: Limits | None = None
    trace: str | None = None
    is_new: bool = False
    # Whether the input is JSON that was checked when the child was spawned.
    checked: bool = False


class Submit(NamedTuple):
    """A caller asks for a transition."""

    run: str
    name: str
    arguments: Any
    actor: Actor
    expected_version: int | None = None
    key: str | None = None
    # Whether the caller can still wait for an action that is in its way, and for a notification too.
    may_wait: bool = True
    may_linger: bool = True


class Send(NamedTuple):
    """A caller leaves a message. If there is no such run, `start` creates it."""

    run: str
    name: str
    arguments: Any
    actor: Actor
    key: str | None = None
    start: Start | None = None


class AskPermit(NamedTuple):
    """An agent outside waystate asks whether it may call a tool.

    With `find`, for clients that keep no `call_id`, an open question is matched by its tool and arguments. `process`
    names who makes the call, so that a call which will never be recorded can be told from one that takes long.
    """

    run: str
    tool: Any
    arguments: Any
    call_id: str
    actor: Actor
    signature: Signature = UNKNOWN
    find: bool = False
    process: str | None = None


class Record(NamedTuple):
    """That agent reports how the call ended."""

    run: str
    call_id: str
    result: Any
    error: str | None
    unknown: bool = False


class Explain(NamedTuple):
    """Decide a submit as if the actions in its way had ended well. The decision is not to be committed."""

    submit: Submit


class Resume(NamedTuple):
    """Bring a run under the loaded code, and let it go if it is a fork."""

    run: str


class Migrate(NamedTuple):
    """Bring a run under this code."""

    run: str
    code: Definition


class Cancel(NamedTuple):
    """End a run and all below it."""

    run: str
    actor: Actor


class Revive(NamedTuple):
    """Run again what failed, or only `task`. `resolved` is the descendant whose resolve lets that task go on."""

    run: str
    actor: Actor
    limits: Limits | None = None
    task: str | None = None
    resolved: str | None = None


class Resolve(NamedTuple):
    """Record the output of a task that failed, and the keys of the context that it would have set."""

    run: str
    actor: Actor
    task: str
    output: Any
    context: Mapping[str, Any] | None = None


class Fork(NamedTuple):
    """Make the `past` of another run into a run of its own. `repeats` names unrepeatable work that it may redo."""

    run: str
    actor: Actor
    source: str
    past: Iterable[Entry]
    nonce: str
    repeats: Sequence[str] = ()
    # Each call of a tool that it counts although its past lacks it or its end: a `permitted` or a `recorded` entry.
    uses: Sequence[tuple[Kind[Json], Json, Actor]] = ()


@dataclass(slots=True, eq=False, repr=False)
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

    def with_patch(self, patch: Patch) -> "Finish":
        """A copy, since a turn that conflicts decides on the same result again."""
        rest = (self.memory, self.base, self.seq, self.spawns, self.cancels, self.extra)
        return Finish(self.task, self.attempt, self.output, patch, *rest)


class Fail(NamedTuple):
    """An attempt raised or ran out of time, or it `returned` what cannot be taken.

    Only a live attempt has the `work` of a call.
    """

    task: str
    attempt: int
    exception: BaseException
    traceback: str | None = None
    timed_out: bool = False
    returned: bool = False
    advice: str = ""
    work: Work | None = None


class Interrupt(NamedTuple):
    """Nobody is running this attempt any more: after a `crash`, or because it was handed back."""

    task: str
    crash: bool


@dataclass(slots=True, eq=False, repr=False)
class Outcome:
    """An attempt has ended. `code` is the definition that it ran under."""

    run: str
    code: Definition
    result: Finish | Fail | Interrupt


class ToolAsk(NamedTuple):
    """What the rules must know of a call of a tool. `repeatable` is None if the call does not say."""

    actor: Actor
    signature: Signature
    # What is wrong with its arguments.
    problem: str | None
    repeatable: bool | None


@dataclass(slots=True, eq=False, repr=False)
class Ask:
    """The attempt at `caller` waits for a call. `call` has the keys of its entry, and `saw` is the attempt's context.

    A call has `work`, is a child run, or is a sleep or a receive, which lasts `seconds` unless `call` has an `until`.
    """

    run: str
    code: Definition
    caller: str
    attempt: int
    call: Json
    saw: Json
    spends: int
    # Whether the attempt may be parked, which unrepeatable work may not.
    may_wait: bool
    work: Work | None = None
    seconds: float | None = None
    input: Codec = OBJECT
    # Why its result, which an operator gave, does not fit its type.
    misfit: str | None = None
    tool: ToolAsk | None = None
    # As for `Advance`.
    begin: bool = True


class Park(NamedTuple):
    """Attempts do nothing but wait: the task of each, its calls and how often it has spent, the innermost first."""

    run: str
    attempts: Sequence[tuple[str, list[str], int]]


class Note(NamedTuple):
    """Something was emitted or spent. A `nonce` says that it is not meant for a later run of the same id."""

    run: str
    kind: Kind[Json]
    data: Json
    nonce: str | None = None


class Running(Protocol):
    """An attempt that is running in this process."""

    number: int


@dataclass(slots=True, eq=False, repr=False)
class Advance:
    """Do all that needs no caller. Only the holder of the family's lease may ask this.

    An attempt that the journal has begun and that is not `running` was cut short, by a crash if `crashed`.
    """

    running: Mapping[Place, Running]
    # The tasks that have crashed twice and may start now, each with whether others of their kind run beside it.
    permits: Mapping[Place, bool]
    begin: bool = True
    crashed: bool = True
    # After a refresh: the runs to look at, beside those that have just changed.
    also: Sequence[str] = ()


Command: TypeAlias = (
    Start
    | Submit
    | Send
    | AskPermit
    | Record
    | Explain
    | Resume
    | Migrate
    | Cancel
    | Revive
    | Resolve
    | Fork
    | Outcome
    | Ask
    | Park
    | Note
    | Advance
)


class Taken:
    """The transition was taken, by this submit or by an earlier one with the same idempotency key."""


class Declined(NamedTuple):
    """The submit was refused. It may have `stirred` the run all the same, by firing timers that were due."""

    entry: Entry
    stirred: bool


class Pending(NamedTuple):
    """The transition was claimed in entry `claim`. It is taken or refused when its action has run."""

    claim: int
    beside_work: bool = False


class Obstructed(NamedTuple):
    """An action is in the way, so submit again when it has ended. A notification gets only a moment for that."""

    briefly: bool


Answer: TypeAlias = Taken | Declined | Pending | Obstructed
