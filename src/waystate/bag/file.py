"""The file format of a `StateBag`: the current state in full, and each turn as a patch of the turn before.

{"format": "waystate.bag", "version": 1, "state": {...}, "turns": [[operation, ...], ...]}
"""

import json
from collections.abc import Sequence

from waystate.values.errors import WaystateError
from waystate.values.patch import Document, Op, Patch
from waystate.values.strict import Json, dumps, loads, plain, printable
from waystate.values.text import FilePath, named, read_text, write_atomically

FORMAT = "waystate.bag"
VERSION = 1

_KINDS = {list: "a list", str: "text", bool: "true or false", type(None): "null"}


def write(path: FilePath, state: Json, turns: Sequence[Patch]) -> None:
    """Replace the file at `path`. The state and each turn have a line of their own."""
    lines = ",".join(f"\n{dumps(turn)}" for turn in turns)
    text = f'{{"format":"{FORMAT}","version":{VERSION},\n"state":{dumps(state)},\n"turns":[{lines}\n]}}\n'
    write_atomically(path, text.encode())


def read(path: FilePath) -> tuple[Json, list[Patch]]:
    """The state and the turns in a bag's file. Any other JSON object is a state with no turns."""
    text = read_text(path)
    try:
        return _contents(_parse(text))
    except WaystateError as error:
        raise WaystateError(error.code, f"Cannot load {named(path)}: {error.message}") from None


def _parse(text: str) -> Json:
    if not text.strip():
        raise _damaged("it is empty")
    try:
        return loads(text)
    except RecursionError:
        raise WaystateError("TOO_LARGE", "it nests too deeply.") from None
    except json.JSONDecodeError as error:
        cut = error.pos >= len(text.rstrip()) or error.msg.startswith("Unterminated")
        problem = "it is truncated" if cut else f"it is not JSON ({error.msg.removesuffix(' at')})"
        raise _damaged(f"{problem} at line {error.lineno}, column {error.colno}") from None


def _contents(value: Json) -> tuple[Json, list[Patch]]:
    if type(value) is not dict:
        kind = _KINDS.get(type(value), "a number")
        raise WaystateError("INVALID_BAG", f'it holds {kind}, not a JSON object. Put it under a key: {{"items": ...}}.')
    if value.get("format") != FORMAT:
        return plain(value), []
    version, state, turns = value.get("version"), value.get("state"), value.get("turns")
    if type(version) is int and version > VERSION:
        raise WaystateError("STORE_TOO_NEW", "a newer waystate saved it. Upgrade waystate.")
    if type(version) is not int or version < 1:
        raise _damaged("its 'version' is not a positive integer")
    if type(state) is not dict:
        raise _damaged("its 'state' is not an object")
    if type(turns) is not list:
        raise _damaged("its 'turns' is not a list")
    if extra := sorted(value.keys() - {"format", "version", "state", "turns"}):
        raise WaystateError(
            "INVALID_BAG", f"{extra[0]!r} is outside 'state', where the next save would lose it. Move it."
        )
    past = Document({})
    for number, turn in enumerate(turns):
        if type(turn) is not list:
            raise _damaged(f"'turns[{number}]' is not a list")
        for index, op in enumerate(turn):
            if not _fits(op, past.root):
                raise _damaged(f"'turns[{number}][{index}]' is not a change that fits the turns before it")
            past.apply([op])
    return plain(state), turns


def _fits(op: Op, root: Json) -> bool:
    """Whether `op` is well formed and applies to `root`. Raises if its value cannot be stored."""
    match op:
        case ["set", [*parent, key] as path, value]:
            holder = _find(root, parent)
            fits = _has(holder, key) or (type(holder) is dict and type(key) is str and printable(key) == key)
        case ["del", [*parent, key]]:
            return _has(_find(root, parent), key)
        case ["append", [*path], [*value]]:
            fits = type(_find(root, path)) is list
        case ["splice", [*path], int(start), int(count), [*value]]:
            holder = _find(root, path)
            fits = type(holder) is list and 0 <= start <= start + count <= len(holder)
        case _:
            return False
    if fits:
        plain(value, path)
    return fits


def _find(value: Json, path: list[Json]) -> Json:
    for key in path:
        value = value[key] if _has(value, key) else None
    return value


def _has(holder: Json, key: Json) -> bool:
    if type(holder) is dict:
        return type(key) is str and key in holder
    return type(holder) is list and type(key) is int and 0 <= key < len(holder)


def _damaged(problem: str) -> WaystateError:
    return WaystateError("INVALID_BAG", f"{problem}. Fix the file, or restore it from a backup.")
