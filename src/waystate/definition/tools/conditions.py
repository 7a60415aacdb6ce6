"""The conditions of tool rules, in CEL or Python. One that cannot give true or false refuses the call."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from datetime import UTC, datetime
from functools import cached_property, partial
from typing import TYPE_CHECKING, ClassVar

from waystate.definition.cel.scan import Unreadable
from waystate.definition.cel.values import Deferred, Undecided
from waystate.definition.tools.facts import Facts, Past, ToolCall, find_latest, parsed
from waystate.values.errors import Deny, WorkError
from waystate.values.strict import Json, printable

if TYPE_CHECKING:
    from waystate.definition.cel.expression import Expression


class Condition(ABC):
    """A test of one call. `text` is the CEL source, or the function's name."""

    language: ClassVar[str]

    def __init__(self, text: str) -> None:
        self.text = text

    @property
    def shape(self) -> Json:
        """The stored form."""
        return {self.language: self.text}

    @abstractmethod
    def holds(self, facts: Facts) -> bool:
        """Evaluate it. Raises `TOOL_REFUSED` if it is neither true nor false, or the `Deny` that a function raised."""

    def _refusal(self, why: str) -> WorkError:
        return WorkError("TOOL_REFUSED", printable(f"The condition {one_line(self.text, 200)} {why}."))


class CelCondition(Condition):
    """A CEL expression."""

    language = "cel"

    @cached_property
    def expression(self) -> "Expression":
        """The parsed text. Raises `Unreadable` or `MISSING_EXTRA`."""
        # Imported here, so that a program without such conditions starts faster.
        from waystate.definition.cel.expression import Expression

        return Expression(self.text)

    def holds(self, facts: Facts) -> bool:
        def latest(pattern: object, *arguments: object) -> Json:
            return _call(find_latest(facts, pattern, *(arguments or [{}])))

        variables = {
            "tool": facts.tool,
            "arguments": facts.arguments,
            "earlier": _call(facts.earlier),
            "context": facts.context,
            "now": Deferred(partial(datetime.fromtimestamp, facts.now, UTC)),
            "result": Deferred(partial(parsed, facts.result)),
            "error": facts.error,
        }
        try:
            return self.expression.holds(variables, {"latest": latest})
        except Undecided as error:
            raise self._refusal(f"cannot be decided: {error}") from None
        except Unreadable as error:
            raise self._refusal(str(error)) from None


class PythonCondition(Condition):
    """A function of one `ToolCall`."""

    language = "python"

    def __init__(self, function: Callable[[ToolCall], object]) -> None:
        named = function.func if isinstance(function, partial) else function
        super().__init__(getattr(named, "__qualname__", type(named).__qualname__))
        self.function = function

    def holds(self, facts: Facts) -> bool:
        try:
            verdict = self.function(ToolCall(facts))
        except Deny:
            raise
        except (Exception, SystemExit) as error:
            raise self._refusal(f"raised {type(error).__name__}: {one_line(str(error), 300)}") from error
        if type(verdict) is not bool:
            raise self._refusal(f"returned {type(verdict).__name__}, not True or False")
        return verdict


class StoredCondition(Condition):
    """A condition of a stored shape, which can be shown but not run."""

    def __init__(self, shape: Json) -> None:
        super().__init__(*shape.values())
        self._shape = shape

    @property
    def shape(self) -> Json:
        return self._shape

    def holds(self, facts: Facts) -> bool:
        raise self._refusal("cannot be decided: its workflow is not loaded")


def one_line(text: str, longest: int) -> str:
    """`text` on one line, and cut off if it is too long."""
    line = " ".join(text[: 20 * longest].split())
    return line if len(line) <= longest else f"{line[: longest - 3]}..."


def _call(past: Past | None) -> Json:
    if past is None:
        return None
    return {"tool": past.tool, "arguments": past.arguments, "result": Deferred(partial(parsed, past.result))}
