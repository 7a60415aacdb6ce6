"""Checking that a stored value is valid for a type, which may have changed, and that no part would be lost."""

from collections.abc import Collection, Iterator

from waystate.definition.codec import Codec
from waystate.values.errors import WorkError
from waystate.values.strict import Json, Path, spell


def fitted(
    codec: Codec, given: Json, subject: str = "Its context", before: Json = None, passed: Collection[str] = ()
) -> Json:
    """Return `given` with the defaults of new fields, or raise if it is not valid or would lose a part.

    `passed` names the validators that accepted the value `before`. If one of them now refuses `before` too, that
    complaint is ignored: the passing of time caused it, and not this change.
    """
    try:
        now = codec.restored(codec.decode(codec.validated(given, earlier=[(codec, before)], excusable=passed)))
    except WorkError as error:
        raise WorkError(error.code, f"{subject} is not valid: {error.message}") from None
    return _kept(given, now, subject)


def intact(codec: Codec, stored: Json, subject: str = "Its context") -> Json:
    """As `fitted`, for a value that its validators have already seen."""
    return _kept(stored, codec.restored(codec.decode(stored)), subject)


def _kept(old: Json, new: Json, subject: str) -> Json:
    if lost := [f"'{spell(path)}'" for path in _dropped(old, new, ())]:
        raise WorkError("INVALID_VALUE", f"{subject} would lose {', '.join(lost[:10])}.")
    return new


def _dropped(old: Json, new: Json, path: Path) -> Iterator[Path]:
    if isinstance(old, dict) and isinstance(new, dict):
        for key, value in old.items():
            yield from _dropped(value, new[key], (*path, key)) if key in new else [(*path, key)]
    elif isinstance(old, list) and isinstance(new, list):
        for index, value in enumerate(old):
            yield from _dropped(value, new[index], (*path, index)) if index < len(new) else [(*path, index)]
