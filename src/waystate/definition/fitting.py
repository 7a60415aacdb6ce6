"""Whether a stored value is valid for a type, with nothing of it dropped."""

from collections.abc import Collection, Iterator

from waystate.definition.codec import Codec
from waystate.values.errors import WorkError
from waystate.values.strict import Json, Path, spell


def fitted(
    codec: Codec, given: Json, subject: str = "Its context", before: Json = None, passed: Collection[str] = ()
) -> Json:
    """`given` with the defaults of added fields, if it is valid and nothing of it would be dropped.

    What the validators that it has `passed` now have against it as it was `before` does not count.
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
