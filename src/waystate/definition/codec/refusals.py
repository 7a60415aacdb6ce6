"""Saying which part of a value cannot be stored, and why."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from waystate.definition.codec.records import fields_of, is_record, with_lists
from waystate.values.errors import WorkError
from waystate.values.strict import MAX_DEPTH, Json, Path, invalid, plain, printable, spell, too_deep

if TYPE_CHECKING:
    from pydantic import ValidationError


def reasons(error: "ValidationError", path: Path) -> str:
    """Each failing place in a list of one value, and why. Values are left out, since they may be secret."""
    found = error.errors(include_url=False, include_input=False)
    lines = [f"'{spell((*path, *item['loc'][1:])) or 'the value'}': {item['msg']}" for item in found[:10]]
    return printable("; ".join(lines) + (f"; and {len(found) - 10} more." if len(found) > 10 else "."))


@contextmanager
def refusing(path: Path) -> Iterator[None]:
    """Turns whatever validation raises into `INVALID_VALUE`."""
    from pydantic import ValidationError

    try:
        yield
    except ValidationError as error:
        raise WorkError("INVALID_VALUE", reasons(error, path)) from None
    except Exception as error:
        raise invalid(path, printable(f"its validator raised {error!r}.")) from error


def spelled(value: object, path: Path) -> Json:
    """Convert a value that is not JSON with pydantic's default serialiser."""
    from pydantic_core import to_jsonable_python

    try:
        return to_jsonable_python(with_lists(value), by_alias=False, round_trip=True)
    except ValueError as error:
        raise invalid(path, f"{error}.") from None


def find_unstorable(value: Any, path: Path) -> None:
    """Raise for the part that pydantic tripped over, since its own error does not name it."""
    if len(path) >= MAX_DEPTH:
        raise too_deep(path)
    if isinstance(value, str | float):
        plain(value, path)
    elif is_record(value) or isinstance(value, Mapping):
        for key, item in (fields_of(value) if is_record(value) else value).items():
            find_unstorable(item, (*path, key if isinstance(key, str) else repr(key)))
    elif isinstance(value, list | tuple | set | frozenset):
        for index, item in enumerate(value):
            find_unstorable(item, (*path, index))
    elif not isinstance(value, bytes):
        spelled(value, path)
