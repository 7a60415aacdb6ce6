"""Running a person's command in a thread, so that the page need not wait for all the work that follows."""

from collections.abc import Callable
from concurrent.futures import Future, wait
from threading import Thread

from waystate import Run
from waystate.console.visit import Visit
from waystate.values.log import log

_PATIENCE = 1.0


def carry_out(visit: Visit, run: Run, call: Callable[[], Run], is_stored: Callable[[], object]) -> Run | None:
    """Run `call` in a thread, and return its result.

    If it takes more than a second, return None as soon as `is_stored()` says that the command is in the journal.
    """
    outcome: Future[Run] = Future()

    def work() -> None:
        try:
            outcome.set_result(call())
        except BaseException as error:
            outcome.set_exception(error)

    def report(late: Future[Run]) -> None:
        if (error := late.exception()) is not None and not visit.host.is_closing:
            log().error("Run %s: %s", run.id, error)

    Thread(target=work, name="waystate console", daemon=True).start()
    while not wait([outcome], _PATIENCE).done:
        if is_stored():
            outcome.add_done_callback(report)
            return None
    return outcome.result()
