"""Indexes of a history by tool and arguments, so that the cost of a decision does not grow with the past."""

from collections import defaultdict
from collections.abc import Sequence

from waystate.definition.compiled import Definition
from waystate.definition.tools.marks import when_mark
from waystate.definition.tools.patterns import matches
from waystate.definition.tools.rule import Clause
from waystate.machine.tool_history import History, Use
from waystate.values.strict import Json, dumps


def same_value(value: Json) -> str:
    """Equal for equal JSON: 1 is 1.0, but not true or "1", and the order of keys does not matter."""
    return dumps(_canonical(value))


def _canonical(value: Json) -> Json:
    if type(value) is dict:
        return {key: _canonical(value[key]) for key in sorted(value)}
    if type(value) is list:
        return [*map(_canonical, value)]
    return int(value) if type(value) is float and value.is_integer() else value


def key_of(arguments: Json, names: Sequence[str]) -> str | None:
    """The values of those arguments, or None if one is missing."""
    return same_value([arguments[name] for name in names]) if all(name in arguments for name in names) else None


class Index:
    """The uses of some tools, by the values of some arguments: as they began, as they ended, and those still open.

    Its one reader may drop from a list what will never matter to it again.
    """

    def __init__(self, tools: Sequence[str], names: Sequence[str]) -> None:
        self._tools, self._names, self._seen = tools, names, 0
        self.began: defaultdict[str | None, list[Use]] = defaultdict(list)
        self.ended: defaultdict[str | None, list[Use]] = defaultdict(list)
        self.open: dict[str | None, dict[Use, None]] = {}

    def catch_up(self, history: History) -> None:
        """Take in what is new."""
        for use, is_end in history.events[self._seen :]:
            if matches(self._tools, use.tool):
                key = key_of(use.arguments, self._names)
                (self.ended if is_end else self.began)[key].append(use)
                if not is_end:
                    self.open.setdefault(key, {})[use] = None
                elif key in self.open:
                    self.open[key].pop(use, None)
                    if not self.open[key]:
                        del self.open[key]
        self._seen = len(history.events)


class Tally:
    """What one definition's rules have worked out from one history."""

    def __init__(self, history: History, workflow: Definition) -> None:
        self._history, self.workflow = history, workflow
        self._indexes: dict[object, Index] = {}
        self.marks = {clause: when_mark(clause) for clause in workflow.tool_rules if clause.when is not None}
        # Conditions are asked once about each past call.
        self.applies: dict[tuple[Clause, Use], bool] = {}
        self.faults: dict[Use, tuple[bool, str] | None] = {}
        self._naming: dict[str, tuple[list[Clause], list[Clause]]] = {}

    def index(self, reader: object, tools: Sequence[str], names: Sequence[str]) -> Index:
        """That reader's own, up to date."""
        index = self._indexes.get(reader) or self._indexes.setdefault(reader, Index(tools, names))
        index.catch_up(self._history)
        return index

    def rules(self, tool: str) -> tuple[list[Clause], list[Clause]]:
        """The rules that are about a tool, and those that have it in `since`."""
        if tool not in self._naming:
            rules = self.workflow.tool_rules
            self._naming[tool] = (
                [each for each in rules if each.names(tool)],
                [each for each in rules if matches(each.since, tool)],
            )
        return self._naming[tool]


def tally_of(history: History, workflow: Definition) -> Tally:
    """It is begun anew when the rules change."""
    tally: Tally | None = history.tally
    if tally is None or tally.workflow is not workflow:
        tally = history.tally = Tally(history, workflow)
    return tally
