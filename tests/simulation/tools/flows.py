"""The workflows of `calls/flows.py`, under rules."""

from tests.simulation.calls.flows import scripted
from tests.simulation.tools.rules import RULES

WORKFLOWS = [
    scripted("shop", "plain", rules=RULES["shop"]),
    scripted("bank", "flaky", is_async=True, rules=RULES["bank"]),
    scripted("kiosk", "plain", is_hasty=True, on_error="review", rules=RULES["kiosk"]),
]
