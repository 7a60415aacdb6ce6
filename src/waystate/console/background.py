"""Carrying out what a person asked for, without making them wait for all the work that it sets off."""

from collections.abc import Callable
from concurrent.futures import Future, wait
from threading import Thread

from waystate import Run
from waystate.console.visit import Visit
from waystate.values.log import log

_PATIENCE = 1.0


def carry_out(visit: Visit, run: Run, call: Callable[[], Run], is_stored: Callable[[], object]) -> Run | None:
    """The run after a call, or None if the call is in the journal and its work goes on."""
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
