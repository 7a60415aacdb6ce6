"""What Temporal keeps of a family: its root's id, and when to advance it next. The journal has all the rest.

Temporal replays this code against the histories of open workflows, so a release that changes what it asks for, or in
which order, must give it another name and keep this one.
"""

from contextlib import suppress
from datetime import timedelta

from temporalio import workflow
from temporalio.common import RetryPolicy

WORKFLOW, ACTIVITY, SIGNAL = "waystate", "advance", "wake"

# The history starts afresh once it is this long, which is far inside Temporal's limits and quick to replay.
HISTORY_EVENTS = 200

_RETRY = RetryPolicy(timedelta(seconds=0.2), backoff_coefficient=1.3, maximum_interval=timedelta(seconds=30))
# Temporal wants a limit. It is the heartbeats that tell a lost worker from a slow step.
_AS_LONG_AS_IT_TAKES = timedelta(days=3650)


@workflow.defn(name=WORKFLOW, sandboxed=False)
class FamilyWorkflow:
    """The Temporal workflow of one family. It is open only while the family has work or a timer."""

    woken = False

    @workflow.signal(name=SIGNAL)
    def wake(self) -> None:
        self.woken = True

    @workflow.run
    async def run(self, root: str, lease: float) -> None:
        while workflow.info().get_current_history_length() < HISTORY_EVENTS:
            self.woken = False
            pause = await workflow.execute_activity(
                ACTIVITY,
                root,
                start_to_close_timeout=_AS_LONG_AS_IT_TAKES,
                heartbeat_timeout=timedelta(seconds=lease),
                retry_policy=_RETRY,
            )
            if pause is None and not self.woken:
                return
            if pause and not self.woken:
                with suppress(TimeoutError):
                    await workflow.wait_condition(lambda: self.woken, timeout=pause)
        # The next one begins by advancing, so a signal that came just now is not lost.
        workflow.continue_as_new(args=[root, lease])
