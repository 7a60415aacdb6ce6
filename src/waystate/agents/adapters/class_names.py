"""Naming a class in the journal, and finding it again on replay."""

import sys
from functools import reduce
from typing import Any


def name_of(kind: type) -> str:
    """The class's name in the journal, as `module:qualified.name`."""
    return f"{kind.__module__}:{kind.__qualname__}"


def class_named(name: str) -> Any:
    """The class with that name, or None. Only loaded modules are searched, so a journal never causes an import."""
    module, _, path = name.partition(":")
    found = reduce(lambda owner, part: getattr(owner, part, None), path.split("."), sys.modules.get(module))
    return found if isinstance(found, type) else None


def error_classes(error: Exception) -> list[str]:
    """The names of an exception's class and its base classes, nearest first."""
    return [name_of(kind) for kind in type(error).__mro__ if issubclass(kind, Exception)]
