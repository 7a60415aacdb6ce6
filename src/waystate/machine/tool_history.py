"""The tool calls that were allowed in a run or its descendants. It knows no rules, so a new rule can count them all."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from waystate.definition.actor import SYSTEM, Actor, actor_from, actor_json
from waystate.values.strict import Json

# So many results stay in memory. A rule that needs another reads it from its entry.
_RESULTS_KEPT = 64
UNREAD: Any = object()


@dataclass(slots=True, eq=False)
class Use:
    """One tool call that was allowed. `began` and `ended` are the `seq`s of its entries."""

    id: str
    tool: str
    arguments: Json
    began: int
    time: float
    actor: Actor = SYSTEM
    # What each rule's `when` said of it then, by `when_mark`.
    when: dict[str, bool] = field(default_factory=dict)
    # Its task, if a step of this very run made it.
    task: str | None = None
    ended: int | None = None
    outcome: Literal["returned", "raised", "unknown"] | None = None
    error: str | None = None
    # The first use of the same call, if a retry has had it let through again. They count once under `at_most`.
    first: str | None = None
    # The errors of its attempts before the last, with None for one that was cut short.
    setbacks: Sequence[str | None] = ()
    result: Json = UNREAD


def permit_id(call_id: str) -> str:
    """The `id` of a call that `permit` allowed. That of any other starts with "#" or ">"."""
    return f"={call_id}"


def id_above(run: str, id: str) -> str:
    """The `id` that a use of that run has in each of its ancestors."""
    return id if id.startswith(">") else f">{run}{id}"


class History:
    """`events` has each use as it began and again as it ended, for indexes to catch up with."""

    def __init__(self, results_kept: int | None = _RESULTS_KEPT) -> None:
        self.uses: dict[str, Use] = {}
        self.open: dict[str, Use] = {}
        # Those of the open ones that have a `task`. Permits that nobody records may be any number.
        self.in_steps: dict[str, Use] = {}
        self.events: list[tuple[Use, bool]] = []
        self._with_results: deque[Use] = deque()
        self._results_kept = results_kept
        # What the rules have worked out from it. No snapshot holds that.
        self.tally: Any = None

    def begin(self, use: Use, repeats: str | None = None) -> None:
        """A call is let through."""
        use.first = self.first_of(repeats)
        self.uses[use.id] = self.open[use.id] = use
        if use.task is not None:
            self.in_steps[use.id] = use
        self.events.append((use, False))

    def first_of(self, id: str | None) -> str | None:
        """The `id` under which that call was first let through."""
        return self.uses[id].first or id if id in self.uses else None

    def end(self, use: Use, seq: int, ending: Json) -> None:
        """`ending` has its `result` or its `error`, or says that it is `unknown`."""
        if self.open.pop(use.id, None) is None:  # An operator has found out what happened.
            self.tally = None
        self.in_steps.pop(use.id, None)
        use.ended, use.error, use.result = seq, ending.get("error"), ending.get("result")
        use.setbacks = ending.get("setbacks", use.setbacks)
        use.outcome = "unknown" if "unknown" in ending else "returned" if use.error is None else "raised"
        self.events.append((use, True))
        self._with_results.append(use)
        if self._results_kept is not None and len(self._with_results) > self._results_kept:
            self._with_results.popleft().result = UNREAD

    def stored(self) -> Json:
        """For a snapshot: a row for each use, less its result."""
        return [
            [
                *(use.id, use.tool, use.arguments, use.began, use.time, _stored_actor(use.actor), use.when, use.task),
                *(use.ended, use.outcome, use.error, use.first, [*use.setbacks]),
            ]
            for use in self.uses.values()
        ]


def _stored_actor(actor: Actor) -> Json:
    return list(actor_json(actor).values())


def history_from(rows: Json) -> History:
    """The history that a snapshot holds."""
    history = History()
    actors: dict[tuple[str, ...], Actor] = {}
    for id, tool, arguments, began, time, (kind, name, roles), *rest in rows:
        if (who := (kind, name, *roles)) not in actors:
            actors[who] = actor_from({"kind": kind, "name": name, "roles": roles})
        history.uses[id] = Use(id, tool, arguments, began, time, actors[who], *rest)
    uses = history.uses.values()
    history.open = {use.id: use for use in uses if use.ended is None}
    history.in_steps = {id: use for id, use in history.open.items() if use.task is not None}
    history.events = [*((use, False) for use in uses), *((use, True) for use in uses if use.ended is not None)]
    history.events.sort(key=lambda event: (event[0].ended or 0) if event[1] else event[0].began)
    return history


def ending_of(use: Use) -> Json:
    """What `History.end` was given, while the result is in memory."""
    if use.outcome == "unknown":
        return {"unknown": True}
    facts = {"result": use.result, "error": use.error, "setbacks": [*use.setbacks] or None}
    return {key: value for key, value in facts.items() if value is not None}
