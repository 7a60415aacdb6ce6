"""Declaring a workspace: one long-lived owner for each file, ticket or asset."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache, partial, reduce
from operator import or_
from typing import Annotated, Any, Literal, Unpack

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, create_model

from waystate.agents.owners.graph import owning
from waystate.agents.owners.propagation import propagating
from waystate.agents.workspace.folder import Folder
from waystate.agents.workspace.items import SAVE, Items
from waystate.agents.workspace.layout import READERS, Kind, Layout
from waystate.agents.workspace.renaming import rename
from waystate.agents.workspace.state import Item, WorkspaceState
from waystate.definition.actor import is_name
from waystate.definition.builder import Function, Policy, Transition, Workflow
from waystate.definition.checks import memory_problems, work_problems
from waystate.definition.codec import Codec
from waystate.definition.compiled import Definition, Migration, Rule
from waystate.definition.policy import Limits
from waystate.definition.tools.rule import ToolRule
from waystate.definition.work import Work
from waystate.engine.step.step import Step
from waystate.values.errors import DefinitionError, Objection, WaystateError, WorkError
from waystate.values.strict import Json
from waystate.values.suggestions import suggest
from waystate.values.text import FilePath

_GOAL = "Tell an item's owner what to do, or add, link, rename, remove or report a change to an item."
_Names = Annotated[list[str], BeforeValidator(lambda given: [given] if isinstance(given, str) else given)]


class _About(BaseModel):
    model_config = ConfigDict(extra="forbid")
    item: str


class Add(_About):
    """Give an item an owner. Without content, a file is taken as it is."""

    content: str | None = None
    depends_on: _Names = []


class Remove(_About):
    """Forget an item and its owner. A file stays where it is."""


class Link(_About):
    """Replace the dependencies that were given for an item."""

    depends_on: _Names


class Tell(_About):
    """Say something to an item's owner."""

    message: str = Field(min_length=1)


class Changed(_About):
    """Report an edit from outside. Without content, it is read from the file."""

    content: str | None = None


class Rename(_About):
    """Give an item another name. Its memory, its conversation and its file go with it."""

    to: str


_VERBS: dict[type[BaseModel], Callable[..., None]] = {
    Tell: Items.tell,
    Add: Items.add,
    Remove: Items.remove,
    Link: Items.link,
    Changed: Items.changed,
    Rename: rename,
}
_TRANSITIONS = [*(model.__name__.lower() for model in _VERBS), "finish"]


class Workspace(Workflow[WorkspaceState]):
    """Items that each have an owner, with its own memory and conversation. Dependents hear of every real change.

    With a `root` the items are the files under it. With `rounds` they may depend on each other in cycles.
    Only a person may take the transitions that `human` names.
    """

    def __init__(
        self,
        name: str,
        root: FilePath | None = None,
        rounds: int | None = None,
        limits: Limits = Limits(),  # noqa: B008
        version: int = 1,
        migrations: Mapping[int, Migration] | None = None,
        internal: bool = False,
        *,
        human: str | Sequence[str] = (),
        rules: Iterable[Rule | ToolRule] = (),
        tools: str | Sequence[str] = (),
    ) -> None:
        super().__init__(name, None, rules, limits, version, migrations, internal, tools=tools)
        self._human: list[Any] = list(human) if isinstance(human, list | tuple | set | frozenset) else [human]
        self.root = root
        self.rounds = rounds
        self._kinds: dict[str, Kind] = {}

    def owner(
        self,
        pattern: str | Sequence[str],
        *,
        name: str | None = None,
        memory: type[BaseModel] | None = None,
        links: Callable[[str, str], Iterable[str]] | None = None,
        **policy: Unpack[Policy],
    ) -> Callable[[Function], Function]:
        """Declare the owner of each item that matches `pattern`: `function(step, change)` gives its content, or None.

        `links(item, content)` names the items that it depends on.
        """
        if callable(pattern):
            raise DefinitionError(['Write @workspace.owner("*.txt"), with a pattern.'], f"Workspace {self.name!r}")

        def declare(function: Function) -> Function:
            work = self._work(function, name, policy)
            patterns = tuple(pattern) if isinstance(pattern, list | tuple) else (pattern,)
            wrong = {
                "is declared twice. Give it a list of patterns, or another name=": work.name in self._kinds,
                f"needs a pattern such as '*.txt', not {pattern!r}": not patterns or not all(map(is_name, patterns)),
                f"needs a function for links, not {links!r}": links is not None and not callable(links),
            }
            self._problems += [f"Owner {work.name!r} {problem}." for problem, found in wrong.items() if found]
            kept = self._model(memory, f"The memory of {work.name!r}")
            self._kinds[work.name] = Kind(tuple(map(str, patterns)), work, kept, links)
            return function

        return declare

    def _layout(self) -> Layout:
        folder = None if self.root is None else Folder(self.root)
        return Layout(self.name, dict(self._kinds), folder, self.rounds is not None)

    def _compile(self) -> Definition:
        governance = self._governance()
        if problems := [*self._problems, *self._mistakes()]:
            raise DefinitionError(problems, f"Workspace {self.name!r}")
        if governance["tools"]:
            governance["tools"] += READERS
        layout = self._layout()
        graph = partial(Items, layout)
        offers = {model.__name__.lower(): _offer(model, graph) for model in _VERBS}
        tasks = {name: owning(kind.work, str | None, graph) for name, kind in layout.kinds.items()}
        tasks[SAVE] = Work(SAVE, lambda step, name: graph(step).save_early(name))
        memories = tuple((name, kind.memory and kind.memory.model) for name, kind in layout.kinds.items())
        patterns = {name: list(kind.patterns) for name, kind in layout.kinds.items()}
        return replace(
            propagating(self, graph, offers, _GOAL, tasks, self.rounds or 1, human=self._human),
            context=Codec(_state_model(memories)),
            about={"kind": "workspace", "owners": patterns, "rounds": self.rounds},
            opening=_opening,
            refit=partial(_refitted, layout),
            forkable=self.root is None,
            **governance,
        )

    def _mistakes(self) -> Iterable[str]:
        if not self._kinds:
            yield "It has no owners. Declare one with @workspace.owner(pattern)."
        if self.rounds is not None and (type(self.rounds) is not int or self.rounds < 1):
            yield f"rounds must be a whole number of at least 1, not {self.rounds!r}."
        if self.root is not None and not (isinstance(self.root, str | os.PathLike) and os.fspath(self.root)):
            yield f"root must be the path of a folder, not {self.root!r}."
        elif self.root is not None and os.path.isfile(self.root):
            yield f"root must be a folder, and {os.fspath(self.root)!r} is a file."
        for name in (each for each in self._human if each not in _TRANSITIONS):
            known = suggest(name, _TRANSITIONS) or f" They are: {', '.join(_TRANSITIONS)}."
            yield f"human names {name!r:.200}, which is none of its transitions.{known}"
        for name, kind in self._kinds.items():
            yield from work_problems(kind.work, 2, "the step and a change")
            yield from memory_problems(name, kind.memory)
            if name in self._tasks:
                yield f"{name!r} is both an owner and a task. Rename one of them with name=."


def layout_of(workspace: Workspace) -> Layout:
    """Its owners and its folder, as declared so far."""
    return workspace._layout()  # noqa: SLF001


def _offer(model: type[BaseModel], graph: Callable[[Step], Items]) -> Transition:
    """The guard rehearses what the action does, so that `explain` and a submit that does not wait know the answer."""

    def attempt(step: Step, refusal: type[WorkError]) -> bool:
        try:
            _VERBS[model](graph(step), **dict(step.arguments))
        except WaystateError as error:
            raise refusal(error.code, error.message) from None
        return True

    guard, action = partial(attempt, refusal=Objection), partial(attempt, refusal=WorkError)
    return Transition("working", input=model, guard=guard, action=action)


def _opening(given: Any) -> tuple[Json, Json]:
    if given:
        raise WorkError("INPUT_SCHEMA_VIOLATION", "A workspace starts empty and takes no input. Then submit 'add'.")
    return WorkspaceState().model_dump(), None


def _refitted(layout: Layout, context: Json) -> Json:
    """Each item goes to the owner that the code now has for it, with its memory."""
    items = {}
    for name, record in context["items"].items():
        owner = layout.owner(name) or record["owner"]
        codec = layout.kinds[owner].memory if owner in layout.kinds else None
        memory = codec.accept({}) if codec is not None and record["memory"] is None else record["memory"]
        items[name] = record | {"owner": owner, "memory": memory}
    return context | {"items": items}


# One class for as long as the owners are the same, so that contexts from two runtimes compare equal.
@lru_cache(maxsize=64)
def _state_model(memories: tuple[tuple[str, Any], ...]) -> type[WorkspaceState]:
    fields: list[Any] = [{"owner": (Literal[name], ...), "memory": (memory, ...)} for name, memory in memories]
    kinds = [create_model("Item", __base__=Item, **each) for each in fields]
    item: Any = Annotated[reduce(or_, kinds), Field(discriminator="owner")] if len(kinds) > 1 else kinds[0]
    return create_model("WorkspaceState", __base__=WorkspaceState, items=(dict[str, item], {}))
