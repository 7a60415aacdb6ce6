"""What a workspace's code declares: its owners, and the names that they own."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase

from waystate.agents.workspace.folder import Folder
from waystate.definition.actor import is_name
from waystate.definition.codec import Codec
from waystate.definition.work import Work
from waystate.values.errors import WaystateError
from waystate.values.strict import printable

READERS = ("list_items", "read_item")
"""The gateway's tools for a workspace, which stay on offer beside whatever `tools` lists for the owners."""


@dataclass(frozen=True)
class Kind:
    """One `@owner` declaration."""

    patterns: tuple[str, ...]
    work: Work
    memory: Codec | None
    links: Callable[[str, str], Iterable[str]] | None


@dataclass(frozen=True)
class Layout:
    """Who owns what, where the files are, and whether dependencies may form cycles."""

    workspace: str
    kinds: Mapping[str, Kind]
    folder: Folder | None
    cyclic: bool

    def name(self, given: str) -> str:
        """The normalized name of an item."""
        if not is_name(given):
            raise WaystateError("INVALID_ARGUMENT", f"An item's name is a short line of text, not {given!r:.300}.")
        return given if self.folder is None else self.folder.name(given)

    def owner(self, name: str) -> str | None:
        """The first owner whose pattern matches. As in a shell, a hidden name needs a pattern that spells its dot."""
        hidden = [part for part in name.split("/") if part.startswith(".")] if self.folder else []
        for owner, kind in self.kinds.items():
            for pattern in kind.patterns:
                dotted = [part for part in pattern.split("/") if part.startswith(".")]
                if name == pattern or (
                    fnmatchcase(name, pattern) and all(any(fnmatchcase(it, dot) for dot in dotted) for it in hidden)
                ):
                    return owner
        return None

    def links(self, owner: str, name: str, text: str) -> list[str]:
        """The names that the content links to and that have an owner. URLs and unowned files are left out."""
        links = self.kinds[owner].links
        try:
            given = () if links is None else links(name, text)
            found = [given] if isinstance(given, str) else sorted(given) if isinstance(given, set) else list(given)
            if not all(isinstance(each, str) for each in found):
                raise TypeError("it must return the names of items")
        except Exception as error:
            raise WaystateError("STEP_FAILED", printable(f"links failed on {name!r} with {error!r:.2000}.")) from error
        names = {}
        for each in found:
            with suppress(WaystateError):
                names[self.name(each)] = "://" not in each
        return [other for other, local in names.items() if local and other != name and self.owner(other)]

    def closing(self, loop: str) -> WaystateError:
        """The error for a cycle. The remedy comes first, since a long message is truncated where it is shown."""
        remedy = f"Workspace({self.workspace!r}, ..., rounds=3)"
        message = f"Items may depend on each other only with {remedy}, and that would close the cycle {loop}."
        return WaystateError("CYCLE", message)
