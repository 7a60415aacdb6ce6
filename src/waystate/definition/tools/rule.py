"""A rule about tools: `ToolRule` as it is written, and `Clause` as it is enforced."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cached_property
from inspect import currentframe
from typing import Literal, TypeAlias

from waystate.definition.actor import is_name
from waystate.definition.tools.conditions import CelCondition, Condition, PythonCondition, StoredCondition, one_line
from waystate.definition.tools.facts import ToolCall
from waystate.definition.tools.patterns import listed, matches
from waystate.values.strict import Json, fingerprint, printable

Names: TypeAlias = str | Sequence[str]
Test: TypeAlias = str | Callable[[ToolCall], bool]

LISTS = ("tool", "after", "since", "same", "edit")
CONDITIONS = ("when", "require", "failed")


@dataclass(frozen=True)
class ToolRule:
    """A policy that is enforced on each call of a tool. Put it in `Workflow(rules=...)`.

    Tools are named by a name, an `fnmatch` pattern such as "update_*", or a list of those. A condition is a CEL
    expression, or a function that takes a `ToolCall` and returns a bool.

    Args:
        tool: The tools that the rule is about.
        when: A condition. The rule applies only to the calls for which it is true.
        after: Tools that must be called first. The latest call of any of them must have succeeded.
        since: Tools that void that earlier call, as an edit voids a test run.
        same: Names of arguments. Only calls with the same values count for `after`, `since` and `at_most`.
        at_most: How many calls are allowed. A list of tools shares the count, and 0 bans them.
        require: A condition that must be true of the call.
        by: With "human", a person must approve each call.
        role: A person with this role must approve each call.
        edit: Names of the arguments that the approver may change.
        failed: A condition on a call's outcome. If it is true, the call counts as having failed without effect.
        reason: What the model is told when the rule refuses a call, in place of the default explanation.
    """

    tool: Names
    _: KW_ONLY
    when: Test | None = None
    after: Names | None = None
    since: Names | None = None
    same: Names | None = None
    at_most: int | None = None
    require: Test | None = None
    by: Literal["human"] | None = None
    role: str | None = None
    edit: Names | None = None
    failed: Test | None = None
    reason: str | None = None

    def __post_init__(self) -> None:
        for key in LISTS:
            if isinstance(names := getattr(self, key), list):
                object.__setattr__(self, key, tuple(names))
        frame = currentframe()
        while frame and (frame.f_locals.get("self") is self or frame.f_globals.get("__name__") == "dataclasses"):
            frame = frame.f_back
        object.__setattr__(self, "_origin", frame and f"{frame.f_code.co_filename}:{frame.f_lineno}")


def origin(rule: ToolRule) -> str | None:
    """The file and line where the rule was created, for error messages."""
    return vars(rule).get("_origin")


@dataclass(frozen=True, eq=False)
class Clause:
    """A compiled `ToolRule`. If it was read from the store, `declared` is None and its conditions refuse."""

    tools: tuple[str, ...]
    after: tuple[str, ...] = ()
    since: tuple[str, ...] = ()
    same: tuple[str, ...] = ()
    edit: tuple[str, ...] = ()
    when: Condition | None = None
    require: Condition | None = None
    failed: Condition | None = None
    at_most: int | None = None
    asks_human: bool = False
    role: str | None = None
    reason: str | None = None
    # How many earlier rules have the same shape. All lambdas have one name, and their rules must not share a digest.
    twins: int = 0
    declared: ToolRule | None = field(default=None, repr=False)

    def names(self, tool: str) -> bool:
        """Whether it is about that tool."""
        return matches(self.tools, tool)

    @cached_property
    def shape(self) -> dict[str, Json]:
        """What is set, as JSON. `clause_from` reads it."""
        lists = {key: list(getattr(self, key)) for key in _STORED_LISTS if getattr(self, key)}
        tests = {key: getattr(self, key).shape for key in CONDITIONS if getattr(self, key)}
        rest = {key: getattr(self, key) for key in ("asks_human", "role", "reason", "twins") if getattr(self, key)}
        return lists | tests | rest | ({} if self.at_most is None else {"at_most": self.at_most})

    @cached_property
    def digest(self) -> str:
        """A short hash of the rule, unique within its workflow."""
        return fingerprint(self.shape)[:12]

    @cached_property
    def label(self) -> str:
        """Which rule it is, on one line: "refund after lookup_order, same order_id"."""
        parts = {
            f"when {_short(self.when)}": self.when,
            f"after {' or '.join(self.after)}": self.after,
            f"with no {' or '.join(self.since)} since": self.since,
            "never" if self.at_most == 0 else f"at most {self.at_most}": self.at_most is not None,
            f"same {' and '.join(self.same)}": self.same,
            f"requires {_short(self.require)}": self.require,
            "approved by a human" + (f" with the role {self.role}" if self.role else ""): self.asks_human,
            f"failed if {_short(self.failed)}": self.failed,
        }
        said = ", ".join(part for part, applies in parts.items() if applies)
        return f"{' or '.join(self.tools)} {said}".strip() + (f" ({self.twins + 1})" if self.twins else "")


_STORED_LISTS = ("tools", "after", "since", "same", "edit")


def clauses(rules: Iterable[object]) -> tuple[Clause, ...]:
    """The tool rules among `rules`, compiled. A value of the wrong type is left out, for the checks to report."""
    seen: Counter[str] = Counter()
    compiled = []
    for clause in (_clause(rule) for rule in rules if isinstance(rule, ToolRule)):
        compiled.append(replace(clause, twins=seen[clause.digest]))
        seen[clause.digest] += 1
    return tuple(compiled)


def clause_from(shape: Json) -> Clause:
    """The clause of a stored shape."""
    lists = {key: tuple(shape.get(key, ())) for key in _STORED_LISTS}
    tests = {key: StoredCondition(shape[key]) for key in CONDITIONS if key in shape}
    return Clause(**(shape | lists | tests))


def _clause(rule: ToolRule) -> Clause:
    return Clause(
        tools=listed(rule.tool) or (),
        after=listed(rule.after) or (),
        since=listed(rule.since) or (),
        same=listed(rule.same) or (),
        edit=listed(rule.edit) or (),
        when=_condition(rule.when),
        require=_condition(rule.require),
        failed=_condition(rule.failed),
        at_most=rule.at_most if type(rule.at_most) is int and abs(rule.at_most) < 2**63 else None,
        asks_human=rule.by is not None or rule.role is not None,
        role=rule.role if is_name(rule.role) else None,
        reason=printable(rule.reason) if isinstance(rule.reason, str) else None,
        declared=rule,
    )


def _condition(test: object) -> Condition | None:
    if isinstance(test, str):
        return CelCondition(printable(test))
    return PythonCondition(test) if callable(test) else None


def _short(condition: Condition | None) -> str:
    return "" if condition is None else one_line(condition.text.rpartition("<locals>.")[2], 80)
