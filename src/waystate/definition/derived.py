"""Completing a patch of a model whose validators normalise or derive some of its fields."""

from waystate.definition.codec import Codec
from waystate.values.errors import WorkError
from waystate.values.patch import Op, Patch, diff, patched, value_at
from waystate.values.strict import Json, Path


def validated(model: Codec, base: Json, path: Path, patch: Patch) -> Patch:
    """Extend `patch`, which changes the model at `path` in `base`, with the changes that its validators make."""
    before, given = value_at(base, path), value_at(patched(base, patch), path)
    after = model.validated(given, path)
    # The other fields keep their own operations, which tell a move from an edit and so merge more safely.
    changed = {name: value for name, value in after.items() if diff(given.get(name), value)}
    kept = [op for op in patch if op[1][len(path)] not in changed]
    return kept + diff({name: before[name] for name in changed if name in before}, changed, path)


def is_derived(context: Codec, base: Json, patch: Patch, op: Op) -> bool:
    """Whether the validators would change the path of `op` anyway, given the rest of the patch."""
    try:
        rest = patched(base, [each for each in patch if each is not op])
        return bool(value_at(context.validated(rest, earlier=[(context, rest)]), op[1]) != value_at(rest, op[1]))
    except (WorkError, LookupError):
        return False
