"""Workflows that make calls, for tests with real processes."""

import os
import signal

from tests.engine.flows import one_step
from waystate import current_step


def marked(line):
    """A call that leaves a line in the ledger, and returns it."""
    current_step().deps.mark(line)
    return line


def _dying_once(line):
    ledger = current_step().deps
    ledger.mark(f"{line} {current_step().key}")
    if not ledger.count(f"died in {line}"):
        ledger.mark(f"died in {line}")
        os.kill(os.getpid(), signal.SIGKILL)
    return line


def _agent(step):
    said = [step.call(marked, "think"), step.call(_dying_once, "refund", repeatable=step.context["repeatable"])]
    step.context["said"] = [*said, step.call(marked, "reply")]


def _dying_in_each(step):
    step.context["said"] = [step.call(_dying_once, f"turn{number}") for number in range(5)]


def _killer(step):
    step.call(marked, "before")
    step.call(lambda: os.kill(os.getpid(), signal.SIGKILL))


CALLING = [
    one_step(_agent, name="agent"),
    one_step(_dying_in_each, name="dying in each"),
    one_step(_killer, name="killing call"),
]
