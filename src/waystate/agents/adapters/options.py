"""The options that every adapter takes: tool policies and prices."""

from collections.abc import Mapping
from fnmatch import fnmatchcase
from typing import TypeAlias

from waystate.agents.llm.charges import Prices, check_prices
from waystate.definition.actor import is_name
from waystate.definition.policy import CallPolicy
from waystate.definition.work import policy_problems
from waystate.values.arguments import wrong
from waystate.values.errors import Refused

Policies: TypeAlias = Mapping[str, CallPolicy]


class Options:
    """An adapter's options. They are checked when the agent is built, long before a tool is called."""

    def __init__(self, tools: Policies | None, prices: Prices | None) -> None:
        check_prices(prices)
        if not isinstance(tools, Mapping | None):
            raise wrong("tools", 'a dict like {"refund": {"repeatable": False}}', tools)
        self.tools, self.prices = dict(tools or {}), prices
        for pattern, policy in self.tools.items():
            if not is_name(pattern) or not isinstance(policy, Mapping):
                raise wrong("Each item of tools", "a tool's name or a pattern, with a dict", {pattern: policy})
            if problems := policy_problems(callable, policy, CallPolicy.__annotations__):
                raise Refused("INVALID_ARGUMENT", f"In tools[{pattern!r}]: {'; '.join(problems)}.")

    def policy(self, tool: str) -> CallPolicy:
        """The merged policies of all patterns that match the tool. Where two set the same option, the later wins."""
        merged: CallPolicy = {}
        for pattern, policy in self.tools.items():
            if fnmatchcase(tool, pattern):
                merged |= policy
        return merged
