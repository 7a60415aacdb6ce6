"""Faults that the engine once had or could have, to show that the simulation finds them.

Each is put back by editing the text of some functions, compiling that, and giving them the new code for a while.
"""

import inspect
import textwrap
from contextlib import ExitStack, contextmanager
from functools import cache
from types import CodeType
from typing import NamedTuple

from waystate.engine.call import Call
from waystate.engine.following import Follower
from waystate.engine.heartbeat import Heartbeat
from waystate.engine.runner import Runner
from waystate.engine.takeover import Takeovers
from waystate.machine import apply, failures, family, operators, progress, reports, results, tasks, timers
from waystate.machine.state import RunState


class Regression(NamedTuple):
    """`seed` has found it, and saves the tests a search. An edit is a function, some of its text, and a replacement."""

    seed: int
    edits: tuple


def regression(seed, *edits):
    return Regression(seed, edits)


# A fault that the engine had is named after the commit that mended it.
REGRESSIONS = {
    "85a89dd-call-leaves-children-of-a-failed-run": regression(
        172,
        (Call._pause, "self._has_work(root)", "root.status == 'running'"),
    ),
    "85a89dd-halted-run-is-busy": regression(
        72,
        (RunState.busy.fget, "self.graph.running > 0 or not self.halted", "True"),
    ),
    "85a89dd-halted-run-is-due": regression(
        101,
        (timers.due, " or run.halted:", ":"),
    ),
    "013c8dc-open-runs-below-a-dropped-child": regression(
        1725,
        (family._drop, "list(child.run.graph.children.values())", "()"),
    ),
    "013c8dc-limit-hides-an-unknown-outcome": regression(
        46,
        (failures.supersedes, "rank(later) > rank(told) > Rank.ORDINARY", "False"),
    ),
    "013c8dc-action-begins-under-a-stop": regression(
        1,
        (tasks.must_wait, "() if task.attempts else lineage[1:]", "()"),
    ),
    "89d22f3-task-revives-its-child-as-it-begins": regression(
        6,
        (family.revive, "for task in failed:", "for task in ():"),
        (
            family._begin_child,
            "_report(family, child)",
            "child.run.error and record(family, child, operators.revive(child, Revive(task.child, SYSTEM))); "
            "_report(family, child)",
        ),
        (reports.report, ' and standing["status"] != "failed"', ""),
    ),
    "89d22f3-limit-goes-first-after-a-resolve": regression(
        408,
        (apply._retried, "worst(errors)", "next(errors, None)"),
    ),
    "89d22f3-new-limits-before-an-unknown-outcome": regression(
        16,
        (operators.revive, "_is_about_to_fail_unknown(run)", "False"),
    ),
    "24a3dbc-new-child-after-a-resolve": regression(
        178,
        (reports.report, "child.cancelled and run.graph.has_open_child(task)", "False"),
    ),
    "no-heartbeat": regression(47, (Heartbeat._beat, "self._renew(roots)", "pass")),
    "ended-lease-is-taken-at-once": regression(
        371, (Takeovers._judge, "is_busy = ", "return Verdict(seen.clock, True); ")
    ),
    "slow-takeover": regression(35, (Takeovers._deadline, "+ patience", "+ patience + 10")),
    "lost-answer-is-taken-for-a-failure": regression(41, (Runner._settle, "not turn.has_landed()", "True")),
    "interrupted-work-is-always-repeated": regression(0, (results._interrupt, "not work.repeatable", "False")),
    "no-crash-loop": regression(225, (results._interrupt, "command.crash and not task.shared", "False")),
    "permit-for-a-task-that-a-stop-holds-up": regression(
        9271, (tasks._suspects, " and not must_wait(member, task)", "")
    ),
    "timer-fires-early": regression(0, (progress.next_entries, "timer[0] <= now", "timer[0] <= now + 0.05")),
    "follower-skips-an-entry": regression(
        41, (Follower.take, "each.seq > self._seen[self._id]", "each.seq > sealed[0].seq")
    ),
}


@cache
def _edited(function, old, new):
    source = textwrap.dedent(inspect.getsource(function))
    if source.count(old) != 1:
        raise LookupError(f"{function.__qualname__} does not have {old!r} once. Bring its regression up to date.")
    module = compile(source.replace(old, new), f"<{function.__qualname__}, edited>", "exec")
    return next(each for each in module.co_consts if isinstance(each, CodeType) and each.co_name == function.__name__)


@contextmanager
def put_back(name):
    """With None, the engine stays as it is."""
    with ExitStack() as stack:
        for function, old, new in REGRESSIONS[name].edits if name else ():
            stack.callback(setattr, function, "__code__", function.__code__)
            function.__code__ = _edited(function, old, new)
        yield
