"""The parts of a form: an input, an object's fields, and a list's items."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import ClassVar

from waystate.console.display import UNSAFE, anchor, legible_json
from waystate.console.forms.exact import as_posted, restored
from waystate.console.forms.inputs import Input
from waystate.console.forms.schemas import bound, unknown_keys
from waystate.console.forms.wording import REQUIRED, out_of_bounds
from waystate.values.strict import Json, Path, dumps, loads

ABSENT: Json = object()
"""In place of a value, where a field has none."""

MOST_ITEMS = 100
_LONG = 200
_OFFSETS = [f"{hour:+03}:00" for hour in range(-12, 15)]


@dataclass(eq=False, kw_only=True)
class Field(ABC):
    """A part of a form. `key` is its name in a posted form, and `starting` is its initial value.

    A `kept` field keeps a value if it is left out of the arguments, so emptying it cannot mean leaving it out.
    """

    shape: ClassVar[str]
    key: str
    label: str
    help: str = ""
    schema: dict[str, Json] = field(default_factory=dict)
    required: bool = False
    nullable: bool = False
    kept: bool = False
    starting: Json = ABSENT
    error: str = ""

    @property
    def id(self) -> str:
        """The id of the field's HTML element."""
        return anchor(self.key)

    @property
    def is_optional(self) -> bool:
        """Whether it is empty at first, and may stay so."""
        return (not self.required or self.nullable) and self.starting in (ABSENT, None)

    @abstractmethod
    def take(self, posted: Mapping[str, str]) -> None:
        """Load the field from a posted form. If it was not posted, it stays as it is."""

    @abstractmethod
    def read(self) -> Json:
        """The field's value, or `ABSENT`. If the input is invalid, this sets `error`."""

    @property
    @abstractmethod
    def is_changed(self) -> bool:
        """Whether the person changed what they were shown."""

    def posted(self) -> dict[str, str]:
        """What a browser would post for this field, without its nested fields."""
        return {}

    def parts(self) -> "Iterator[tuple[str | int, Field]]":
        """The directly nested fields, with their names or indexes."""
        return iter(())

    def walk(self, path: Path = ()) -> "Iterator[tuple[Path, Field]]":
        """This field and all that are nested in it, with their paths."""
        yield path, self
        for name, part in self.parts():
            yield from part.walk((*path, name))

    def _emptied(self, empty: Json = ABSENT) -> Json:
        """What an empty field stands for. `empty` is its type's own empty value, if it has one."""
        had_value = self.starting is not ABSENT
        if self.nullable and (self.required or had_value):
            return None
        if empty is not ABSENT and (self.required or had_value):
            return self._bounded(empty)
        if self.required or (had_value and self.kept):
            self.error = REQUIRED
        return ABSENT

    def _bounded(self, value: Json) -> Json:
        self.error = " ".join(out_of_bounds(value, self.schema))
        return value


@dataclass(eq=False, kw_only=True)
class Entry(Field):
    """One input. `shown` is the text of its starting value, and `seen` is a hash of the text that the person was shown.

    A date with a time has a `zone` even while it is empty. `follows_reader` means that nobody has chosen the zone, so
    the page's script fills in the browser's.
    """

    shape = "entry"
    input: Input
    root: Json
    shown: str = ""
    typed: str = ""
    seen: str = ""
    zone: str = "+00:00"
    follows_reader: bool = False

    def __post_init__(self) -> None:
        self.typed, self.seen, self.follows_reader = self.shown, anchor(as_posted(self.shown)), not self.shown

    def take(self, posted: Mapping[str, str]) -> None:
        if self.key not in posted and f"{self.key}~" not in posted:
            return
        self.seen, self.typed = posted.get(f"{self.key}~", self.seen), posted.get(self.key, "")
        if self.input.kind == "checks":
            ticked = (caption for index, caption in enumerate(self.input.choices) if f"{self.key}~{index}" in posted)
            self.typed = "\n".join(ticked)
        elif self.input.kind == "date-time":
            self.zone = posted.get(f"{self.key}~zone", self.zone)
            self.follows_reader = bool(posted.get(f"{self.key}~local", not self.typed))
            self.typed += posted.get(f"{self.key}~zone", "") if self.typed else ""
        elif exact := posted.get(f"{self.key}~exact"):
            with suppress(ValueError, RecursionError):
                self.typed = restored(self.typed, str(loads(exact)))

    @property
    def exact(self) -> str:
        """Its text as JSON, if a browser would alter it. The form carries this, so that what is not edited is kept."""
        return "" if as_posted(self.typed) == self.typed else legible_json(dumps(self.typed))

    @property
    def has_unseen(self) -> bool:
        """Whether the text has invisible characters, which are shown escaped."""
        return UNSAFE.search(self.typed) is not None

    def posted(self) -> dict[str, str]:
        chosen = self.typed.split("\n") if self.input.kind == "checks" else []
        ticked = (index for index, caption in enumerate(self.input.choices) if caption in chosen)
        return {self.key: self.typed} | {f"{self.key}~{index}": "on" for index in ticked}

    @property
    def is_changed(self) -> bool:
        return anchor(as_posted(self.typed)) != self.seen

    @property
    def is_untouched(self) -> bool:
        """Whether the text is that of the starting value, which may have changed since the person was shown it."""
        return as_posted(self.typed) == as_posted(self.shown)

    @property
    def is_long(self) -> bool:
        """Whether it is a text to read and edit at full width."""
        return self.input.kind == "text" and any(
            len(each) > _LONG or each.count("\n") > 2 for each in (self.shown, self.typed)
        )

    @property
    def may_be_negative(self) -> bool:
        """Whether a number may need a minus sign."""
        return not any(
            (bound(self.schema, word) or 0) >= 0 for word in ("minimum", "exclusiveMinimum") if word in self.schema
        )

    @property
    def clock(self) -> tuple[str, str, list[str]]:
        """For a date with a time: the local part, the offset from UTC, and the offsets to choose from."""
        local, *found = re.split(r"(?<=:\d\d)(?=[+-])", self.typed, maxsplit=1)
        zone = found[0] if found else "" if local else self.zone
        return local, zone, _OFFSETS + [zone] * (zone not in ("", *_OFFSETS))

    def read(self) -> Json:
        kind = self.input.kind
        if (
            self.starting is not ABSENT
            and self.is_untouched
            and (self.typed or self.starting != "" or not self.required)
        ):
            return self.starting
        if not self.typed.strip():
            may_be_blank = kind in ("line", "text") and not self.required
            return self._emptied([] if kind in ("lines", "checks") else "" if may_be_blank else ABSENT)
        try:
            value = self._bounded(self.input.value(self.typed))
            self.error = " ".join([self.error, *list(unknown_keys(value, self.schema, self.root))[:5]]).strip()
        except ValueError as error:
            self.error = str(error)
            return ABSENT
        except RecursionError:
            self.error = "This is nested too deeply."
            return ABSENT
        return value


@dataclass(eq=False, kw_only=True)
class Group(Field):
    """An object's fields. If it is optional, a checkbox sets `is_present`, and `seen` is that box's initial state."""

    shape = "group"
    fields: dict[str, Field]
    is_present: bool = True
    seen: str = ""

    def __post_init__(self) -> None:
        self.is_present = not self.may_be_absent or isinstance(self.starting, dict)
        self.seen = self._presence

    @property
    def may_be_absent(self) -> bool:
        """Whether it can be null, or be left out without keeping its starting value."""
        return self.nullable or not (self.required or (self.kept and self.starting is not ABSENT))

    @property
    def _presence(self) -> str:
        return "present" if self.is_present else "absent"

    def parts(self) -> Iterator[tuple[str | int, Field]]:
        return iter(self.fields.items())

    def posted(self) -> dict[str, str]:
        return {self.key: "on" if self.is_present else ""}

    def take(self, posted: Mapping[str, str]) -> None:
        for part in self.fields.values():
            part.take(posted)
        if self.key in posted or f"{self.key}~" in posted:
            self.is_present = bool(posted.get(self.key)) or not self.may_be_absent
            self.seen = posted.get(f"{self.key}~", self.seen)
        elif any(part.is_changed for part in self.fields.values()):
            self.is_present = True

    @property
    def is_changed(self) -> bool:
        is_edited = self.is_present and any(part.is_changed for part in self.fields.values())
        return is_edited or self._presence != self.seen

    def read(self) -> Json:
        if not self.is_present:
            return self._emptied()
        return {name: value for name, part in self.fields.items() if (value := part.read()) is not ABSENT}


@dataclass(eq=False, kw_only=True)
class Items(Field):
    """A list.

    Each item keeps its number, so that removing one renames no other. `item` makes the field for a number.
    """

    shape = "items"
    item: Callable[[int], Field]
    items: dict[int, Field] = field(default_factory=dict)
    seen: str = ""

    def __post_init__(self) -> None:
        self.items = {number: self.item(number) for number in range(self._first_new)}
        self.seen = self.numbers

    @property
    def _first_new(self) -> int:
        return len(self.starting) if isinstance(self.starting, list) else 0

    @property
    def numbers(self) -> str:
        """The numbers of the items, as they are posted."""
        return " ".join(map(str, self.items))

    @property
    def is_full(self) -> bool:
        """Whether no item can be added."""
        return len(self.items) >= MOST_ITEMS

    def parts(self) -> Iterator[tuple[str | int, Field]]:
        return enumerate(self.items.values())

    def posted(self) -> dict[str, str]:
        return {self.key: self.numbers}

    def take(self, posted: Mapping[str, str]) -> None:
        if self.key not in posted:
            return
        numbers = [int(each) for each in re.findall(r"[0-9]{1,6}", posted[self.key])]
        if len(numbers) > MOST_ITEMS:
            self.error = f"A form holds at most {MOST_ITEMS} items of a list."
        change = posted.get("redraw")
        if change == f"add {self.key}" and len(numbers) < MOST_ITEMS:
            numbers.append(max([self._first_new - 1, *numbers]) + 1)
        self.seen = posted.get(f"{self.key}~", self.seen)
        kept = (number for number in numbers[:MOST_ITEMS] if change != f"remove {self.key}.{number}")
        self.items = {number: self.item(number) for number in kept}
        for part in self.items.values():
            part.take(posted)

    @property
    def is_changed(self) -> bool:
        return self.numbers != self.seen or any(part.is_changed for part in self.items.values())

    def read(self) -> Json:
        if self.error:
            return ABSENT
        if not self.items:
            return self.starting if self.starting in (None, []) else self._emptied([])
        return self._bounded([None if (value := part.read()) is ABSENT else value for part in self.items.values()])
