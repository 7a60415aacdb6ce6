"""What a guard means by what it returns."""

import inspect
from collections.abc import Iterator

from waystate.machine.answers import Explanation
from waystate.values.errors import WaystateError


def objection(verdict: object) -> str | None:
    """Why it refuses, which may be no words at all, or None if it allows.

    Some values are true to Python though they say no, or nothing yet. None of them allows.
    """
    if verdict is True:
        return None
    if inspect.isawaitable(verdict):
        getattr(verdict, "close", bool)()
        return "A guard is a plain function, and this one returned something to await."
    if isinstance(verdict, Iterator):
        return "It returned an iterator, which is always true. Use all() or any()."
    if inspect.isroutine(verdict):
        return "It returned a function, which is always true. Call that."
    if isinstance(verdict, BaseException):
        return verdict.message if isinstance(verdict, WaystateError) else f"It returned {verdict!r}."
    if isinstance(verdict, Explanation):
        return None if verdict.allowed else verdict.message
    match verdict:
        case tuple((False | None, *why)) | list((False, str() as why)):
            return why if isinstance(why, str) else " ".join(str(each) for each in why if each is not None)
        case tuple((allowed, str() as why)) if not allowed:
            return why
        case tuple((str() as why, False)):
            return why
    return None if verdict else ""
