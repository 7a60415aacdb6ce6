"""Stopping a `workflow` executor from starting a new child run that would repeat the effects of a failed one."""

from collections.abc import Collection, Iterator
from typing import Any, NamedTuple, TypeAlias

from waystate.config.outcomes import Effect
from waystate.engine.extension import Extension
from waystate.journal.replay import history, unseal
from waystate.journal.store import Store
from waystate.values.errors import WorkError

# The key of the note that an executor stores with its result, if another run must not repeat the call.
UNREPEATABLE = "unrepeatable"

# The (workflow, task name) of each executor that only its idempotency key makes repeatable.
Keyed: TypeAlias = Collection[tuple[str, str]]

_PAGE = 20
_KINDS = ("began", "completed", "transition", "attempt_failed", "interrupted", "cancelled")


class _Done(NamedTuple):
    summary: str
    effect: Effect


def refuse_to_repeat(step: Any, workflow: str, keyed: Keyed) -> None:
    """Raise `OUTCOME_UNKNOWN` if an earlier child run of that workflow may have done work that is not repeatable.

    Only children since the run's last transition count. It raises once for them: after that the caller has been told.
    """
    attempt = Extension(step)
    store = attempt.store
    for failed in _failures(store, step.run_id, *attempt.position):
        if failed["error"].get("details", {}).get("repeats") == workflow:
            return
        if "child" not in failed or failed["name"] != workflow:
            continue
        if done := dict(_done(store, failed["child"], workflow, keyed)):
            effect = "happened" if "happened" in done.values() else "unknown"
            message = (
                f"Child run {failed['child']} did not complete, but had begun work that is not repeatable: "
                f"{'; '.join(done)}. A new child would do that again, so none was started."
            )
            details = {"errorClass": "permanent_error", "effect": effect, "repeats": workflow}
            raise WorkError("OUTCOME_UNKNOWN", message, details)


def _failures(store: Store, id: str, version: int, seq: int) -> Iterator[dict[str, Any]]:
    """The run's failed attempts at that version, the latest first."""
    while page := store.entries(id, 0, _PAGE, ("attempt_failed",), seq + 1):
        for sealed in reversed(page):
            if sealed.version != version:
                return
            yield unseal(id, sealed).data
        seq = page[0].seq - 1


def _done(store: Store, id: str, workflow: str, keyed: Keyed) -> Iterator[_Done]:
    """The work that is not repeatable and that succeeded, or may have, in a run and its child runs."""
    for entry in history(store, id, kinds=_KINDS):
        data = entry.data
        if summary := data.get("notes", {}).get(UNREPEATABLE):
            yield _Done(summary, "happened")
        elif entry.kind == "began" and "child" in data:
            yield from _done(store, data["child"], data["name"], keyed)
        elif entry.kind == "cancelled":
            yield from (_Done(f"{name!r} was cancelled as it ran", "unknown") for name in data.get("unknown", ()))
        elif (workflow, data.get("name")) in keyed and _ended_in_doubt(entry.kind, data):
            yield _Done(f"{data['name']!r} may have run, under that child's key", "unknown")


def _ended_in_doubt(kind: str, data: dict[str, Any]) -> bool:
    """Whether the entry ends an attempt that may have had its effect."""
    if kind == "attempt_failed":
        error = data["error"]
        return error["code"] != "EXECUTOR_FAILED" or "effect" in error.get("details", {})
    return kind == "interrupted"
