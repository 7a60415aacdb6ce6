"""What a user's function is given: the run as it stood, with private drafts of the context and the memory."""

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any, TypeAlias

from waystate.definition.codec import OBJECT, Codec
from waystate.definition.codec.records import mark_unset
from waystate.definition.compiled import Arguments
from waystate.engine.draft.copy import Draft
from waystate.engine.draft.lending import Drafts
from waystate.engine.services import Services
from waystate.machine.members import Member
from waystate.machine.task_view import Task, task_views
from waystate.values.patch import Patch
from waystate.values.strict import Json, Path

DraftsOf: TypeAlias = Callable[[Member, str | None], Drafts]
"""Gives the drafts of a run's context, or of a state's memory."""


class Given:
    """The run as it stood when an attempt began. It is created under the family's lock."""

    _previews: tuple[Patch | None, Patch | None] = (None, None)

    def __init__(self, services: Services, member: Member, drafts: DraftsOf, name: str) -> None:
        run = self.run = member.run
        if run.graph.dormant is not None:  # Its thread may read any task.
            run.graph.wake()
        self.services, self.definition, self.name, self.nonce = services, member.definition, name, run.nonce
        self.state = member.definition.states[run.state]
        self.caught, self.actor, self._seq = run.caught, run.actor, run.seq
        self.input, self.evidence, self.now = run.input, run.evidence, member.now
        # The state and name of the transition whose arguments it has, those arguments, and their unset fields.
        self._way, self._arguments, self._unset = run.entered_by, run.arguments, run.unset
        self.document = run.context.freeze()
        self._drafts = drafts(member, None)
        self._mark = self._drafts.latest
        self._draft: Draft | None = None
        self._memory: Any = None
        self._memory_draft: Draft | None = None

    def _take_arguments(self, transition: str, facts: Json) -> None:
        self._way, self._arguments, self._unset = (
            (self.run.state, transition),
            facts.get("arguments"),
            facts.get("unset", ()),
        )

    def _keep_memory(self, drafts: Drafts) -> None:
        kept = self.run.memory.get(self.state.name)
        self._memory = (drafts, drafts.latest, kept and kept.freeze())

    def context(self) -> Draft:
        """The draft of the context as it stood when the attempt began."""
        if self._draft is None:
            self._draft = self._drafts.borrow(self._mark, self.document, self._previews[0])
        return self._draft

    def memory(self) -> Draft | None:
        """The draft of the step's memory, if it has one."""
        if self._memory_draft is None and self._memory is not None:
            drafts, mark, kept = self._memory
            # The first visit that changes it stores all of it, with the defaults that it saw.
            if (kept is None or drafts is None) and (codec := self.state.memory) is not None:
                kept = kept or codec.accept({})
                self._memory = (None, mark, kept)
                self._memory_draft = Draft(codec, kept)
                self._memory_draft.absorb(self._previews[1] or [])
                self._memory_draft.previewed = self._previews[1]
                self._memory_draft.settle()
            else:
                self._memory_draft = drafts.borrow(mark, kept, self._previews[1])
        return self._memory_draft

    @cached_property
    def arguments(self) -> Any:
        """The transition's arguments, decoded as its `input`."""
        codec, stored = self._stored_arguments()
        return mark_unset(codec.decode(stored), self._unset)

    def _stored_arguments(self) -> tuple[Arguments, Json]:
        way, stored = self._way, self._arguments
        state = self.definition.states.get(way[0]) if way else None
        edge = state.edges.get(way[1]) if state is not None else None
        return OBJECT if edge is None else edge.input, {} if stored is None else stored

    def warn(self, path: Path, problem: str) -> None:
        """A value that it stores will not behave the same when it is read back."""
        self.services.cautions.warn(f"workflow {self.definition.name!r}", path, problem)

    def tasks(self) -> list[Task]:
        """The run's shown tasks, as they stand now."""
        return task_views(self.run.id, list(self.run.shown), self.definition, self.services.catalog.workflows)

    def changes(self) -> tuple[Patch, Patch]:
        """What it did to the context and to the memory. Its drafts go back."""
        patch = [] if self._draft is None else self._drafts.give_back(self._draft)
        memory: Patch = []
        if self._memory_draft is not None:
            drafts, _, kept = self._memory
            if drafts is not None:
                memory = drafts.give_back(self._memory_draft)
            elif changes := self._memory_draft.changes():
                memory = [["set", [], kept], *changes]
        self._draft = self._memory_draft = self._memory = None
        return patch, memory

    def stored(self) -> Iterator[tuple[Codec, Json]]:
        """All that it was given from the store, with the codec of each."""
        yield self.definition.context, self.document
        codec, arguments = self._stored_arguments()
        if isinstance(codec, Codec):
            yield codec, arguments
        if self.state.memory is not None and self._memory is not None and self._memory[2] is not None:
            yield self.state.memory, self._memory[2]
