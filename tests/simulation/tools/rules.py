"""The rules of each workflow with tools. The engine and the checks read the same `ToolRule`s, each in its own way."""

from waystate import ToolRule

TOOLS = ("look", "edit", "push", "refund", "wire")
# What a tool returns when it has done nothing.
FAILURE = "Error"


def _is_within_the_total(call):
    """A look returns a number of its own, which stands for a total."""
    return call.earlier.result is not None and call.arguments["amount"] <= (300, 300, 100)[call.earlier.result % 3]


_FAILED = ToolRule(TOOLS, failed=lambda call: call.result == FAILURE)
_FRESH = ToolRule(["push"], after=["look"], since=["edit"], same=["order"])
_ONCE = ToolRule(["refund"], at_most=1, same=["order"])
_LARGE = ToolRule(["refund"], when=lambda call: call.arguments["amount"] > 100, by="human", edit=["amount", "order"])
RULES = {
    "shop": [
        _FAILED,
        _FRESH,
        _ONCE,
        _LARGE,
        ToolRule(["refund"], after=["look"], same=["order"], require=_is_within_the_total),
        ToolRule(["wire"], after=["look"], by="human"),
    ],
    "bank": [
        _FAILED,
        _ONCE,
        ToolRule(["refund", "wire"], when=lambda call: call.arguments["amount"] > 50, at_most=2),
        ToolRule(["wire"], by="human"),
        ToolRule(["wire"], by="human", role="boss", edit=["amount"]),
        ToolRule(["wire"], require=lambda call: call.arguments["amount"] <= 150),
    ],
    "kiosk": [_FAILED, _FRESH, _LARGE],
}
