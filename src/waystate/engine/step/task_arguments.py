"""Decoding what a task is called with."""

from collections.abc import Callable, Mapping
from typing import Any

from waystate.definition.codec import Codec
from waystate.definition.codec.records import mark_unset
from waystate.definition.compiled import Definition
from waystate.definition.work import Work
from waystate.machine.node import Node
from waystate.machine.task_view import output_codec
from waystate.values.errors import WorkError
from waystate.values.strict import Json, Path


def task_arguments(
    work: Work,
    task: Node,
    inputs: list[Json],
    tasks: Mapping[str, Node],
    definition: Definition,
    workflows: Mapping[str, Definition],
) -> list[Any]:
    """Its `inputs`, typed. One that holds the outputs of other tasks has yet to be checked against its parameter."""

    def output_of(source: Node) -> Codec:
        return output_codec(source, definition, workflows)

    def argument(index: int, stored: Json) -> Any:
        name, codec = work.parameter(index)
        sources = [(path[1:], tasks[id]) for path, id in task.refs if path[0] == index and id in tasks]
        is_checked = all(_takes(codec, place, output_of(source)) for place, source in sources)
        earlier = [(output_of(source), source.output) for _, source in sources]

        def read(codec: Codec, stored: Json) -> Any:
            return codec.decode(stored, (name,)) if is_checked else codec.convert(stored, (name,), earlier)

        try:
            return read(codec, stored)
        except WorkError:
            # An optional task that failed arrives as None, whatever the annotation says.
            if all(source.status == "completed" for _, source in sources):
                raise
            return _around_none(codec, stored, read)

    try:
        arguments = [argument(index, stored) for index, stored in enumerate(inputs)]
    except WorkError as error:
        raise WorkError(error.code, f"In the arguments of {work.name!r}, {error.message}") from None
    mark_unset(arguments, task.unset)
    return arguments


def _takes(codec: Codec, place: Path, output: Codec) -> bool:
    """Whether an output that stands at that place in an argument has passed all that is asked of it there."""
    for key in place:
        if codec.container not in (list, dict):
            return False
        codec = codec.part(key)
    return codec.is_type_of(output)


def _around_none(codec: Codec, stored: Json, read: Callable[[Codec, Json], Any]) -> Any:
    if stored is None:
        return None
    if codec.container is list and isinstance(stored, list):
        return [_around_none(codec.part(0), item, read) for item in stored]
    if codec.container is dict and isinstance(stored, dict):
        return {key: _around_none(codec.part(key), item, read) for key, item in stored.items()}
    return read(codec, stored)
