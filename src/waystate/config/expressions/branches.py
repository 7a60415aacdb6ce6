"""A transition's `branches`. A branch that compares values of the wrong types refuses the transition."""

from collections.abc import Sequence
from typing import Any

from waystate.config.expressions.guards import Case, Test, condition
from waystate.config.expressions.paths import Site
from waystate.config.findings import Place, where
from waystate.definition.compiled import Guard
from waystate.values.errors import WorkError
from waystate.values.log import log
from waystate.values.strict import Json


class Branches:
    """The `when` conditions of a transition's branches.

    The leading ones that do not depend on the executor's result are also checked before it runs.
    """

    def __init__(self, owner: Json, site: Site) -> None:
        self._tests: list[Test] = []
        self._early: list[Test] = []
        self._places: list[Place] = []
        for branch in owner.get("branches", ()):
            reads, evidence = len(site.reads), len(site.evidence)
            test = condition(branch.get("when", {}), site)
            read = [path for path, _ in site.reads[reads:] if path.root == "context"]
            keys = {key for path in read for key in path.keys[:1] or owner.get("output", ())}
            needs_executor = len(site.evidence) > evidence and owner.get("executor", {}).get("kind", "noop") != "noop"
            if self._early == self._tests and not needs_executor and keys.isdisjoint(owner.get("output", ())):
                self._early.append(test)
            self._tests.append(test)
            self._places.append(where(branch, "when"))

    def guards(self) -> list[Guard]:
        """A guard for each branch, which says whether it is taken."""
        return list(map(_taken, self._tests, self._places))

    def precheck(self) -> Guard | None:
        """A guard that checks the leading branches before any work runs, or None if none can be checked."""

        def decidable(step: Any) -> bool:
            _decide(self._early, Case(step))
            return True

        return decidable if self._early else None

    def check(self, case: Case) -> None:
        """Raise if the result of the work leaves it open which branch to take."""
        _decide(self._tests, case)


def _taken(test: Test, place: Place) -> Guard:
    warned = False

    def taken(step: Any) -> bool:
        nonlocal warned
        refusal = test(Case(step))
        if refusal is not None and refusal.undecidable and not warned:
            warned = True
            advice = "Require the value, or test it with != null first in an all_of."
            log().warning("%s:%d: This branch was not taken. %s. %s", *place, refusal.reason, advice)
        return refusal is None

    return taken


def _decide(tests: Sequence[Test], case: Case) -> None:
    for number, test in enumerate(tests, 1):
        if (refusal := test(case)) is None:
            return
        if refusal.mismatched:
            message = f"In branch {number}, {refusal.reason}."
            raise WorkError("GUARD_REJECTED", message, {"errorClass": "permanent_error"})
