"""Faults that the engine once had or could have, to show that the simulation finds them.

Each is put back by editing the text of some functions, compiling that, and giving them the new code for a while.
"""

import inspect
import textwrap
from collections.abc import Callable
from contextlib import ExitStack, contextmanager
from functools import cache
from types import CodeType
from typing import NamedTuple

from tests.simulation.checks import calls as of_calls
from tests.simulation.checks import tools as of_tools
from waystate.engine.following import Follower
from waystate.engine.heartbeat import Heartbeat
from waystate.engine.invocation import Invocation
from waystate.engine.open_calls import OpenCalls
from waystate.engine.runner import Runner
from waystate.engine.step.calls import Calls
from waystate.engine.takeover import Takeovers
from waystate.engine.turn import Turn
from waystate.machine import (
    apply,
    call_effects,
    calls,
    failures,
    family,
    messages,
    operators,
    parking,
    progress,
    reports,
    requests,
    results,
    snapshot,
    tasks,
    timers,
    tool_effects,
)
from waystate.machine.state import RunState
from waystate.machine.tools import admission, permits
from waystate.machine.tools.verdict import _Judge


class Regression(NamedTuple):
    """`seed` has found it, and saves the tests a search. An edit is a function, some of its text, and a replacement.

    If it names a `check`, that one must find it by itself.
    """

    seed: int
    edits: tuple
    check: Callable | None


def regression(seed, *edits, check=None):
    return Regression(seed, edits, check)


# A fault that the engine had is named after the commit that mended it.
REGRESSIONS = {
    "85a89dd-call-leaves-children-of-a-failed-run": regression(
        177,
        (Invocation._pause, "self._has_work(root)", "root.status == 'running'"),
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
    "lost-answer-is-taken-for-a-failure": regression(41, (Runner._settle, "not turn.was_committed()", "True")),
    "interrupted-work-is-always-repeated": regression(0, (results._interrupt, "not work.repeatable", "False")),
    "no-crash-loop": regression(225, (results._interrupt, "command.crash and not task.shared", "False")),
    "timer-fires-early": regression(0, (progress.next_entries, "timer[0] <= now", "timer[0] <= now + 0.05")),
    "follower-skips-an-entry": regression(
        41, (Follower.take, "each.seq > self._seen[self._id]", "each.seq > sealed[0].seq")
    ),
}

_FORGET_CALLS = (call_effects.caller_failed, "task.awaited = ()", "task.awaited, task.calls = (), {}")
REGRESSIONS |= {
    "retry-forgets-finished-calls": regression(1_000_000, _FORGET_CALLS, check=of_calls.no_finished_call_runs_again),
    "retry-hears-other-results": regression(
        1_000_000, _FORGET_CALLS, check=of_calls.a_replay_gets_what_the_first_attempt_got
    ),
    "retry-gives-calls-other-keys": regression(1_000_001, _FORGET_CALLS, check=of_calls.a_key_names_one_call),
    "second-call-gets-the-first-ones-result": regression(
        1_000_000, (Calls.key, "[same] += 1", "[same] = 1"), check=of_calls.each_call_gets_its_own_stored_result
    ),
    "replay-is-owed-after-a-conflict": regression(
        1_000_005,
        (call_effects.caller_failed, ' or "unmerged" in data', ""),
        check=of_calls.a_deterministic_step_never_strays,
    ),
    "engine-s-own-error-fails-the-step": regression(
        1_000_000,
        (Calls.heard, "key not in self.results", "not self.results[key]"),
        check=of_calls.work_fails_only_as_its_script_says,
    ),
    "woken-step-emits-again": regression(
        1_000_000,
        (Calls.is_catching_up.fget, "self._is_woken and", "False and"),
        check=of_calls.a_replay_neither_spends_nor_emits_again,
    ),
    "parked-run-keeps-its-lease": regression(
        1_000_000,
        (Turn._make_commit, "decision.start or self.family", "decision.start or decision.stop or self.family"),
        check=of_calls.a_parked_run_holds_no_lease,
    ),
    "parked-function-is-not-unwound": regression(
        1_000_003,
        (Turn._make_commit, "self._closed += [", "["),
        (OpenCalls._forget, "attempt.cancel()", "pass"),
        check=of_calls.no_function_is_left_waiting,
    ),
    "snapshot-loses-the-context-that-a-step-saw": regression(
        1_000_000,
        (snapshot.restore, "in saw.items()", "in ()"),
        check=of_calls.a_snapshot_of_waiting_work_agrees_with_the_journal,
    ),
    "sleep-ends-early": regression(
        1_000_009, (calls._ending, "<= member.now", "<= member.now + 0.1"), check=of_calls.no_wait_ends_early
    ),
    "message-wakes-nobody": regression(
        1_000_001,
        (call_effects.sent, "parking.review_all(run)", "pass"),
        check=of_calls.no_message_waits_that_could_be_taken,
    ),
    "message-key-is-ignored": regression(
        1_000_028, (messages.send, "command.key is not None", "False"), check=of_calls.each_message_is_stored_once
    ),
    "newest-message-is-received-first": regression(
        1_000_102,
        (parking.message_for, "named[0]", "named[-1]"),
        check=of_calls.each_message_is_taken_once_and_in_order,
    ),
    "received-message-stays": regression(
        1_000_001,
        (call_effects.returned, 'take_message(run, data["sent"])', "pass"),
        check=of_calls.each_message_is_taken_once_and_in_order,
    ),
}
REGRESSIONS |= {
    "missing-argument-passes": regression(
        2_000_020,
        (_Judge._breach, 'return f"{call.tool} needs', 'return None and f"{call.tool} needs'),
        check=of_tools.a_tool_has_the_arguments_that_its_rules_go_by,
    ),
    "failure-satisfies-after": regression(
        2_000_009,
        (_Judge._breach, "if doubt is not None:", "if False:"),
        check=of_tools.a_tool_runs_only_after_a_success,
    ),
    "since-sees-only-open-calls": regression(
        2_000_001, (_Judge._between, "if ended and (", "if False and ("), check=of_tools.nothing_of_since_comes_between
    ),
    "since-call-starts-beside-an-open-one": regression(
        2_000_043,
        (_Judge.verdict, "in guarding:", "in ():"),
        check=of_tools.nothing_of_since_starts_beside_an_open_call,
    ),
    "child-escapes-its-ancestors-rules": regression(
        2_000_024,
        (admission.admit, "not (workflow.tool_rules or workflow.listed_tools)", "owner is not member"),
        check=of_tools.no_tool_runs_more_often_than_at_most,
    ),
    "fork-forgets-calls": regression(
        2_000_023, (requests.fork, "in command.uses:", "in ():"), check=of_tools.no_tool_runs_more_often_than_at_most
    ),
    "only-the-last-attempt-has-an-effect": regression(
        2_000_253,
        (_Judge._judged_outcome, "in use.setbacks", "in ()"),
        check=of_tools.no_tool_runs_more_often_than_at_most,
    ),
    "edited-arguments-are-not-judged": regression(
        2_000_152,
        (admission.admit, "_replace(arguments=arguments, ", "_replace("),
        check=of_tools.a_tool_meets_what_is_required,
    ),
    "edit-leaves-other-approvals": regression(
        2_000_061,
        (admission.admit, "(mark, same_value(arguments)) not in given", "mark not in dict(given)"),
        check=of_tools.each_approval_lets_one_call_through,
    ),
    "approval-serves-a-retry": regression(
        2_000_042,
        (tool_effects.began, "_void_approvals(map(run.graph.task, task.below))", "pass"),
        check=of_tools.each_approval_lets_one_call_through,
    ),
    "call-id-is-allowed-again": regression(
        2_000_001, (permits._decide, "run.tools is not None and", "False and"), check=of_tools.a_call_id_is_allowed_once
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
    """Gives the check that is to find it, if it names one. With None, the engine stays as it is."""
    with ExitStack() as stack:
        for function, old, new in REGRESSIONS[name].edits if name else ():
            stack.callback(setattr, function, "__code__", function.__code__)
            function.__code__ = _edited(function, old, new)
        yield name and REGRESSIONS[name].check
