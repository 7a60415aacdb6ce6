"""Checking and encoding what an attempt spawns, at the line that spawns it."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

from waystate.definition.actor import is_name
from waystate.definition.builder import Workflow
from waystate.definition.codec import ANY, Codec
from waystate.definition.codec.records import unset_fields
from waystate.definition.compiled import Definition
from waystate.definition.inputs import opened
from waystate.definition.work import Work
from waystate.engine.catalog import Catalog
from waystate.machine.task_view import Task, run_of
from waystate.values.errors import Refused, WorkError
from waystate.values.size import check_size, too_large
from waystate.values.strict import MAX_BYTES, MAX_DEPTH, SCALARS, Json, Path, dumps, plain, plain_key
from waystate.values.suggestions import suggest


class Handle:
    """A task that `spawn` has scheduled. Pass it to another `spawn`, as an argument or in `after`, as a dependency."""

    __slots__ = ("_index", "_origin", "name")

    def __init__(self, origin: "Spawner", index: int, name: str) -> None:
        self._origin, self._index, self.name = origin, index, name

    def __repr__(self) -> str:
        return f"Handle({self.name!r})"


def _made(handle: Handle) -> "tuple[Spawner, int]":
    return handle._origin, handle._index  # noqa: SLF001


def _wrong(message: str) -> WorkError:
    return WorkError("INVALID_SPAWN", message)


class Spawner:
    """One attempt's spawns and cancels, in the form that `Finish` takes. `ids` is filled once they are committed."""

    def __init__(self, catalog: Catalog, definition: Definition, run: str) -> None:
        self._catalog, self._definition, self.run = catalog, definition, run
        self.spawns: list[dict[str, Json]] = []
        self.cancels: list[tuple[str, int]] = []
        self.ids: list[str] = []
        self._size = 0

    def amend(self, handle: Handle, **keys: Json) -> None:
        """Set more keys of a spawn."""
        self.spawns[_made(handle)[1]] |= keys

    def cancel(self, name: object) -> None:
        """Note a cancel, which covers the spawns made so far."""
        name = name.name if isinstance(name, Handle | Work | Workflow | Task) else name
        if not isinstance(name, str):
            raise _wrong(f"cancel takes the name of a task, not {name!r}.")
        self.cancels.append((name, len(self.spawns)))

    def spawn(
        self, what: object, args: tuple[Any, ...], after: Any, priority: Any, optional: Any, name: Any, description: Any
    ) -> Handle:
        """Note a spawn."""
        target = self._target(what)
        refs: list[tuple[Json, int | str]] = []
        spawn: dict[str, Json] = {"name": target.name if name is None else name}
        if isinstance(target, Work):
            spawn["work"] = target.name
            self._count(target, len(args))
            stored = [self._argument(target, index, value, refs) for index, value in enumerate(args)]
            typed = [None if target.parameter(index)[1].is_plain else value for index, value in enumerate(args)]
            if unset := unset_fields(typed):
                spawn["unset"] = unset
        else:
            spawn["workflow"] = target.name
            stored = [self._input(target, args, refs)]
        if stored:
            spawn["args"] = stored
            self._weigh(stored)
        needs = [other for _, other in refs]
        if after != ():
            many = isinstance(after, Iterable) and not isinstance(after, str)
            needs += [self._named(other) for other in (after if many else (after,))]
        if needs:
            spawn["after"] = list(dict.fromkeys(needs))
        if refs:
            spawn["refs"] = refs
        if name is not None and not is_name(name):
            raise _wrong(f"A task's name is a short line of text, not {name!r}.")
        if type(priority) not in (int, float) or not -math.inf < priority < math.inf:
            raise _wrong(f"priority must be a finite number, not {priority!r}.")
        if description is not None:
            if not isinstance(description, str):
                raise _wrong(f"description must be text, not {description!r}.")
            check_size(description, ("description",))
            spawn["description"] = plain(description, ("description",))
        if priority:
            spawn["priority"] = priority
        if optional:
            spawn["optional"] = True
        self.spawns.append(spawn)
        return Handle(self, len(self.spawns) - 1, spawn["name"])

    def _weigh(self, arguments: list[Json]) -> None:
        """Arguments that each fit may be too large together. They are counted as they come, and numbers not at all."""
        for argument in arguments:
            if type(argument) in (str, list, dict):
                self._size += len(argument) if type(argument) is str else len(dumps(argument))
        if self._size > MAX_BYTES:
            raise too_large(("spawns",))

    def _target(self, what: object) -> Work | Definition:
        tasks, owner = self._definition.tasks, self._definition.name
        if isinstance(what, Work) and what.name in tasks and tasks[what.name].function is what.function:
            return tasks[what.name]
        if isinstance(what, str) and what in tasks:
            return tasks[what]
        if isinstance(what, Workflow | str):
            try:
                return self._catalog.definition(what)
            except Refused as error:
                raise _wrong(error.message + (suggest(what, tasks) if isinstance(what, str) else "")) from None
        label = getattr(what, "name", None) or getattr(what, "__name__", what)
        raise _wrong(f"{label!r} is not a task of {owner!r}. Declare it with that workflow's @task.")

    @staticmethod
    def _count(work: Work, count: int) -> None:
        least, most = work.arity
        if not least <= count <= most:
            takes = f"{least}" if least == most else f"at least {least}" if count < least else f"at most {most}"
            raise _wrong(f"{work.name!r} takes {takes} arguments after the step, and was given {count}.")

    def _argument(self, work: Work, index: int, value: Any, refs: list[tuple[Json, int | str]]) -> Json:
        parameter, codec = work.parameter(index)
        try:
            return self._encode(codec, value, (parameter,), [index], refs)
        except WorkError as error:
            raise WorkError(error.code, f"In the arguments of {work.name!r}, {error.message}") from None

    def _input(self, child: Definition, args: tuple[Any, ...], refs: list[tuple[Json, int | str]]) -> Json:
        if len(args) > 1:
            raise _wrong(f"A child run takes one input, and {child.name!r} was given {len(args)}.")
        given = args[0] if args else {}
        if not _has_handle(given, 0):
            return child_input(child, given)
        try:
            return self._encode(_LOOSE, given, ("input",), [0], refs)
        except WorkError as error:
            raise WorkError(error.code, f"In the input of {child.name!r}, {error.message}") from None

    def _encode(self, codec: Codec, value: Any, path: Path, place: list[Json], refs: list[Any]) -> Json:
        """Its JSON, with None where an output will go. What holds a handle is checked whole once that is known."""
        if isinstance(value, Handle):
            refs.append((place, self._named(value)))
            return None
        if not _has_handle(value, len(path)):
            return codec.encode(value, path, lenient=True)

        def part(key: str | int, item: Any) -> Json:
            inner = codec.part(key) if codec.container or codec.untyped else _LOOSE
            return self._encode(inner, item, (*path, key), [*place, key], refs)

        if isinstance(value, Mapping):
            return {plain_key(key, path): part(key, item) for key, item in value.items()}
        return [part(index, item) for index, item in enumerate(value)]

    def _named(self, other: object) -> int | str:
        if not isinstance(other, Handle | Task):
            raise _wrong(f"A dependency is a handle that spawn returned, or one of step.tasks, not {other!r}.")
        if isinstance(other, Task):
            run, id = run_of(other), other.id
        else:
            origin, index = _made(other)
            if origin is self:
                return index
            run, id = origin.run, origin.ids[index] if origin.ids else ""
        if run != self.run:
            raise _wrong(f"{other.name!r} is a task of another run, so nothing here can depend on it.")
        if not id:
            raise _wrong(f"The attempt that spawned {other.name!r} has not committed, so that task does not exist.")
        return id


def child_input(child: Definition, given: Any) -> Json:
    """What a child run is to start with, checked."""
    try:
        context, kept = opened(child, given)
        if child.opening is None:
            return context if kept is None else kept
        return _LOOSE.encode(given if kept is None else kept)
    except WorkError as error:
        raise WorkError(error.code, f"In the input of {child.name!r}, {error.message}") from None


def _has_handle(value: Any, depth: int, seen: set[int] | None = None) -> bool:
    """A part that recurs is searched once."""
    if isinstance(value, Handle):
        return True
    if not isinstance(value, list | tuple | dict) or depth >= MAX_DEPTH or id(value) in (seen or ()):
        return False
    seen = seen or set()
    seen.add(id(value))
    items = value.values() if isinstance(value, dict) else value
    return any(_has_handle(item, depth + 1, seen) for item in items if type(item) not in SCALARS)


_LOOSE = Codec(ANY.annotation, loose=True)
