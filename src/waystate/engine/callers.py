"""The invocations that wait for one family in this process."""

from collections.abc import Collection
from contextvars import copy_context

from waystate.engine.step.attempt import Attempt
from waystate.engine.waiting import Bell


class Caller:
    """An invocation, as its family's runner sees it."""

    __slots__ = (
        *("blocks_a_loop", "handed", "is_driving", "is_in_a_step", "lends_thread", "may_begin"),
        *("run", "saw_crash", "variables"),
    )

    def __init__(self, run: str, lends_thread: bool) -> None:
        self.run, self.variables = run, copy_context()
        # Whether its next turn takes the lease and goes on, and whether that may begin work.
        self.is_driving = self.may_begin = True
        # Whether it claimed the lease from a holder that crashed.
        self.saw_crash = False
        # Whether its thread can run a lone step, the step that it is to run, and whether it is at one.
        self.lends_thread, self.is_in_a_step = lends_thread, False
        self.handed: Attempt | None = None
        self.blocks_a_loop = False


class Callers:
    """The first to drive a family is its `lead`. Work runs with the lead's context variables, and it waits longest."""

    __slots__ = ("_bells", "lead")

    def __init__(self) -> None:
        self.lead: Caller | None = None
        # The bell of each who waits, and whether it wants to hear of each change to its run.
        self._bells: dict[Caller, tuple[Bell, bool]] = {}

    def wait(self, caller: Caller, for_changes: bool) -> Bell:
        """A bell that rings when the family has no more work or cannot be stored, or the caller is handed a step."""
        bell = Bell()
        self._bells[caller] = (bell, for_changes)
        return bell

    def stop_waiting(self, caller: Caller) -> None:
        """Forget its bell."""
        self._bells.pop(caller, None)

    def hand(self, attempt: Attempt) -> bool:
        """Give a lone step to the lead, if its thread is free for one."""
        lead = self.lead
        if lead is None or not lead.lends_thread or lead.is_in_a_step or lead.handed is not None:
            return False
        lead.handed = attempt
        if self._bells and (waiting := self._bells.get(lead)) is not None:
            waiting[0].ring()
        return True

    def wake(self, changed: Collection[str] | None = None) -> None:
        """Ring for all, or for those who want to hear that these runs have changed."""
        if self._bells:
            for caller, (bell, for_changes) in self._bells.copy().items():
                if changed is None or (for_changes and caller.run in changed):
                    bell.ring()
