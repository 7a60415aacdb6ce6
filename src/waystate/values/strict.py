"""Strict JSON: copying, encoding and hashing values that must be read back exactly as they were written."""

import json
import math
from collections.abc import Callable, Sequence
from itertools import chain
from json import encoder
from typing import Any, TypeAlias

from waystate.values.errors import WorkError

Json: TypeAlias = Any
Path: TypeAlias = Sequence[str | int]

MAX_DEPTH = 100
MAX_BYTES = 16 * 1024 * 1024
SCALARS = frozenset({str, int, float, bool, type(None)})
_JSON = SCALARS | {list, dict}
_ALWAYS_STORABLE = frozenset({int, bool, type(None)})


def spell(path: Path) -> str:
    """A path as people write it: `messages[3].content`."""
    text = ""
    for key in path:
        if isinstance(key, str) and key and not any(mark in key for mark in '.[]"'):
            text += f".{key}" if text else key
        else:
            text += f"[{json.dumps(key, ensure_ascii=False)}]"
    return printable(text)


def invalid(path: Path, reason: str) -> WorkError:
    """The error for a value that cannot be stored."""
    place = f"'{spell(path)}'" if path else "The value"
    return WorkError("INVALID_VALUE", f"{place} cannot be stored: {reason}")


def too_deep(path: Path) -> WorkError:
    """The error for a value that nests past the limit."""
    return WorkError("TOO_LARGE", f"'{spell(path[:6])}…' nests more than {MAX_DEPTH} levels deep, or contains itself.")


def printable(text: str) -> str:
    """`text` with its lone surrogates escaped, so that it can be encoded as UTF-8."""
    return text if text.isascii() else text.encode("utf-8", "backslashreplace").decode()


def plain(
    value: object,
    path: Path = (),
    convert: Callable[[Any, Path], Any] | None = None,
    flattens: Callable[[Any, Path], None] | None = None,
) -> Json:
    """Deep-copy `value` into JSON's own types, or raise an error that names the part that JSON cannot hold.

    `convert` is called for such a part, and may return a replacement. `flattens` is called for each instance of a
    subclass of a JSON type, which the copy turns into the base type.
    """
    kind = type(value)
    if (kind is dict or kind is list) and len(path) < MAX_DEPTH:
        return _plain_parts(value, path, convert, flattens)
    if flattens is not None and kind not in _JSON and isinstance(value, str | int | float | list | dict):
        flattens(value, path)
    if isinstance(value, str):
        if not value.isascii():
            try:
                value.encode()
            except UnicodeEncodeError:
                raise invalid(path, "it holds a lone surrogate. Decode the text with errors='replace'.") from None
        return value if kind is str else str.__str__(value)
    if value is None or value is True or value is False:
        return value
    if isinstance(value, int):
        return int(value)
    if isinstance(value, float):
        if not math.isfinite(value):
            raise invalid(path, f"JSON has no {value}. Use None.")
        return float(value)
    if len(path) >= MAX_DEPTH:
        raise too_deep(path)
    if isinstance(value, list | dict):
        return _plain_parts(value, path, convert, flattens)
    if convert is not None:
        return plain(convert(value, path), path, convert)
    raise invalid(path, f"JSON has no {type(value).__name__}. Use a list, a dict or text, or declare its type.")


def _plain_parts(
    value: Any, path: Path, convert: Callable[[Any, Path], Any] | None, flattens: Callable[[Any, Path], None] | None
) -> Json:
    """`plain` for a list or a dict. Most parts are ASCII text or whole numbers, which need no call and no path."""
    if isinstance(value, list):
        return [
            item
            if type(item) in _ALWAYS_STORABLE or (type(item) is str and item.isascii())
            else plain(item, (*path, index), convert, flattens)
            for index, item in enumerate(value)
        ]
    copy = {}
    for key, item in value.items():
        text = key if type(key) is str and key.isascii() else plain_key(key, path, flattens)
        is_ready = type(item) in _ALWAYS_STORABLE or (type(item) is str and item.isascii())
        copy[text] = item if is_ready else plain(item, (*path, key), convert, flattens)
    return copy


def plain_key(key: object, path: Path, flattens: Callable[[Any, Path], None] | None = None) -> str:
    """`key` as the key of a JSON object."""
    if type(key) is str and key.isascii():
        return key
    if not isinstance(key, str):
        raise invalid(path, f"its key {key!r} is not a string, and would come back as one.")
    text: str = plain(key, path, None, flattens)
    return text


_MANY = 32


def clone(value: Json) -> Json:
    """A deep copy of what is known to be JSON."""
    if type(value) is dict:
        copy = value.copy()
        for key, item in value.items():
            if type(item) not in SCALARS:
                copy[key] = clone(item)
        return copy
    if type(value) is list:
        if len(value) > _MANY and _are_flat_dicts(value):
            return list(map(dict.copy, value))
        return [item if type(item) in SCALARS else clone(item) for item in value]
    return value


def _are_flat_dicts(items: list[Json]) -> bool:
    """Whether every item is a dict of scalars, as chat messages often are. The loops here run in C."""
    values = chain.from_iterable(map(dict.values, items))
    return set(map(type, items)) == {dict} and SCALARS.issuperset(map(type, values))


def _compact() -> Callable[[Json], str]:
    """The standard encoder, built once: building it for each call costs more than a small entry does."""
    public = json.JSONEncoder(ensure_ascii=False, check_circular=False, allow_nan=False, separators=(",", ":"))
    make = getattr(encoder, "c_make_encoder", None)
    if make is None:
        return public.encode
    chunks = make(None, public.default, encoder.encode_basestring, None, ":", ",", False, False, False)
    return lambda value: "".join(chunks(value, 0))


_encode = _compact()


def dumps(value: Json) -> str:
    """Compact JSON text, with integers of any size."""
    try:
        return _encode(value)
    except ValueError:
        return _with_huge_integers(value)


def _with_huge_integers(value: Json) -> str:
    # Python refuses to convert between text and integers of over 4,300 digits; Decimal does not.
    from decimal import Decimal

    if type(value) is int:
        return str(Decimal(value))
    if isinstance(value, dict):
        return "{" + ",".join(f"{_encode(key)}:{dumps(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list | tuple):
        return "[" + ",".join(map(dumps, value)) + "]"
    return _encode(value)


def loads(text: str) -> Json:
    """The value of JSON text, with integers of any size."""
    try:
        return json.loads(text)
    except json.JSONDecodeError:
        raise
    except ValueError:
        from decimal import Decimal

        return json.loads(text, parse_int=lambda digits: int(Decimal(digits)))


def fingerprint(value: Json) -> str:
    """A digest that ignores the order of keys."""
    from hashlib import sha256

    def ordered(item: Json) -> Json:
        if isinstance(item, dict):
            return {key: ordered(item[key]) for key in sorted(item)}
        return [ordered(part) for part in item] if isinstance(item, list | tuple) else item

    return sha256(dumps(ordered(value)).encode()).hexdigest()[:32]
