"""Merging a result with what was committed while it ran, by what the context's types allow."""

from waystate.definition.codec import Codec
from waystate.definition.derived import is_derived
from waystate.machine.commands import Finish
from waystate.machine.node import Node
from waystate.machine.state import RunState
from waystate.values.errors import WorkError
from waystate.values.merge import Place, Writes, is_number
from waystate.values.patch import Op, Patch, diff, patched, value_at
from waystate.values.strict import Json


def merged(context: Codec, run: RunState, writes: Writes, task: Node, result: Finish) -> Patch:
    """The result's patch as it applies now, or `WRITE_CONFLICT`."""
    sums: dict[Place, Json] = {}
    patch, writer = [], f"{task.name!r} (task {task.id})"
    # Two changes that are each valid may not be so together, where a type has a say about more than one part.
    doubtful = False
    for op in result.patch:
        if context.validators and _conflicts(writes, op, result) and is_derived(context, result.base, result.patch, op):
            doubtful = True  # It is derived again from all the changes.
            continue
        codec = context
        for depth, key in enumerate(op[1], 1):
            if type(key) is int and depth < len(op[1]) and not (codec.container or codec.untyped):
                # Such a list is compared by value, where a move looks like an edit. So its items conflict as wholes.
                writes.merge([["set", op[1][:depth], None]], result.seq, writer, {}, None)
            doubtful = doubtful or codec.validates or not (codec.container or codec.untyped)
            codec = codec.part(key)
        doubtful = doubtful or (op[0] != "set" and not (codec.container or codec.untyped))
        now = value_at(run.context.root, op[1]) if codec.adds or codec.is_set else None
        if codec.adds and op[0] == "set" and is_number(op[2]) and is_number(now):
            before = value_at(result.base, op[1])
            sums[tuple(op[1])] = before if is_number(before) else 0
            doubtful = doubtful or codec.constrained or type(now) is str
        if codec.is_set and op[0] == "append" and type(now) is list:
            op = ["append", op[1], [member for member in op[2] if member not in now]]
        patch.append(op)
    patch = writes.merge(patch, result.seq, writer, sums, run.context.root)
    if not doubtful:
        return patch
    together = patched(run.context.root, patch)
    try:
        return patch + diff(together, context.validated(together, earlier=[(context, run.context.root)]))
    except WorkError as error:
        message = f"The changes of {writer} are not valid together with those made in parallel: {error.message}"
        raise WorkError("WRITE_CONFLICT", message) from None


def _conflicts(writes: Writes, op: Op, result: Finish) -> bool:
    try:
        writes.merge([op], result.seq, "", {}, None)
    except WorkError:
        return True
    return False
