"""The form for a JSON Schema. It checks what it can for better messages, and the engine validates the value again."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any
from urllib.parse import quote

from waystate.console.display import anchor
from waystate.console.forms.fields import ABSENT, MOST_ITEMS, Entry, Field, Group, Items
from waystate.console.forms.inputs import Input, inputs_for
from waystate.console.forms.schemas import is_open, like, plain, properties_of, required_of, takes_null
from waystate.console.forms.wording import bounds_hint, reworded
from waystate.values.strict import Json, Path, spell

_DEEPEST = 4
_MADE_LATER = " If it is left out, the workflow may give it a default."


def key_of(outer: str, name: str) -> str:
    """The key of the field `name` inside the field or form `outer`. Different names never get the same key."""
    return f"{outer}.{quote(name, safe='', errors='replace').replace('.', '%2E').replace('~', '%7E')}"


class Form:
    """The fields for a schema. Their initial values are in `starting`, and their keys all begin with `key`.

    With `edits`, a field that is left out keeps its starting value. With `hides_defaults`, such a field may get a
    default that the schema does not show. `error` is an error that belongs to no field, and `strays` has the starting
    values that have no field.
    """

    def __init__(
        self,
        key: str,
        schema: Json,
        starting: Mapping[str, Json] = {},
        *,
        edits: bool = False,
        hides_defaults: bool = False,
    ) -> None:
        self._hides_defaults = hides_defaults
        self.key, self.error, self._root, self._starting, self._edits = key, "", schema, starting, edits
        top = plain(schema, schema).schema
        properties = properties_of(top)
        if properties is None and not top.keys() - {"type", "title", "description"}:
            properties = {name: {} for name in starting}
        self._whole, self._top, self._properties = properties is None, top, properties or {}
        self.strays = {} if self._whole else {name: starting[name] for name in starting if name not in self._properties}
        self.fields = self._fresh()

    def _fresh(self) -> dict[str, Field]:
        if self._whole:
            whole = {**self._top, "title": "Arguments", "description": None}
            return {"": self._field(key_of(self.key, ""), "", whole, dict(self._starting) or ABSENT, False, None)}
        return self._fields(self.key, self._top | {"properties": self._properties}, self._starting, frozenset())

    def take(self, posted: Mapping[str, str]) -> None:
        """Load the fields from a posted form."""
        for each in self.fields.values():
            each.take(posted)

    def hold(self, arguments: Json) -> None:
        """Fill in these arguments, as if the person had typed them."""
        posted: dict[str, str] = {}
        for _, each in Form(self.key, self._root, arguments).walk():
            posted |= each.posted()
        self.take(posted)

    def renew(self) -> None:
        """After the run has moved, give the fields that the person did not change their new starting values."""
        self.fields = {
            name: old if (old := self.fields[name]).is_changed else new for name, new in self._fresh().items()
        }

    def read(self) -> Json:
        """The arguments that were entered. Each field that cannot be read gets an error."""
        values = {name: value for name, each in self.fields.items() if (value := each.read()) is not ABSENT}
        return values.get("", {}) if self._whole else values

    def walk(self) -> Iterator[tuple[Path, Field]]:
        """Every field, with its path in the arguments."""
        for name, each in self.fields.items():
            yield from each.walk(() if self._whole else (name,))

    def keys(self) -> set[str]:
        """The keys of the form and of all its fields.

        A posted form may also have each with a suffix that starts with `~`.
        """
        return {self.key, *(each.key for _, each in self.walk())}

    @property
    def layout(self) -> str:
        """A hash of the form's fields and their kinds, which also depend on the starting values."""
        return anchor(
            *((each.key, each.input.kind if isinstance(each, Entry) else each.shape) for _, each in self.walk())
        )

    def entries(self) -> list[Entry]:
        """All its inputs."""
        return [each for _, each in self.walk() if isinstance(each, Entry)]

    @property
    def changed(self) -> list[Field]:
        """The fields that the person changed."""
        return [each for each in self.fields.values() if each.is_changed]

    @property
    def faults(self) -> list[Field]:
        """The fields that have an error."""
        return [each for _, each in self.walk() if each.error]

    @property
    def faulty(self) -> bool:
        """Whether it has any error."""
        return bool(self.error or self.faults)

    def blame(self, message: str) -> None:
        """Show each reason in a validator's message at the field whose path it starts with.

        A field that already has an error keeps it. Reasons for no field are then dropped, as they may follow from it.
        """
        fields = sorted(((spell(path), each) for path, each in self.walk()), key=lambda pair: -len(pair[0]))
        had_errors = [name for name, each in fields if each.error]
        for reason in re.split(r"; (?='[^\n]*?': )", message):
            found = re.fullmatch(r"'([^\n]*?)': (.*)", reason, re.DOTALL)
            place, said = (found[1], reworded(found[2])) if found else ("", reworded(reason))
            name, field = next(((name, each) for name, each in fields if _is_within(place, name)), ("", None))
            if field is None:
                self.error = self.error if had_errors else f"{self.error} {said}".strip()
            elif not any(_is_within(other, name) for other in had_errors):
                is_inside = place != name and isinstance(field, Entry) and field.input.kind in ("json", "lines")
                field.error = f"{field.error} {f'{place}: ' * is_inside}{said}".strip()

    def _fields(self, key: str, schema: Json, starting: Json, above: frozenset[str]) -> dict[str, Field]:
        required = required_of(schema)
        return {
            name: self._field(key_of(key, name), name, part, starting.get(name, ABSENT), name in required, above)
            for name, part in (properties_of(schema) or {}).items()
        }

    def _field(
        self, key: str, name: str, given: Json, starting: Json, required: bool, above: frozenset[str] | None
    ) -> Field:
        """Build one field.

        `above` has the `$ref`s that led here. If it is None, or they recur, the field takes JSON.
        """
        schema, nullable, followed = plain(given, self._root)
        default = schema.get("default")
        if starting is None and not (nullable or takes_null(schema) or self._edits):
            starting = ABSENT  # A prefill found nothing for it.
        starting = default if starting is ABSENT and default is not None else starting
        schema |= like(starting) if is_open(schema) else {}
        label = str(schema.get("title") or name).replace("_", " ")
        about = schema.get("description")
        common: dict[str, Any] = {
            "key": key,
            "label": label[:1].upper() + label[1:],
            "help": about if isinstance(about, str) and about else bounds_hint(schema),
            "schema": schema,
            "required": required,
            "nullable": nullable,
            "kept": self._edits or default is not None,
            "starting": starting,
        }
        if self._hides_defaults and name and not required and "default" not in schema and starting is ABSENT:
            common["help"] += _MADE_LATER
        is_empty = starting is ABSENT or starting is None
        for input in inputs_for(schema, self._root):
            if (shown := "" if is_empty else input.text(starting)) is not None:
                common["help"] += " One on each line." * (input.kind == "lines")
                return Entry(**common, input=input, root=self._root, shown=shown)
        may_nest = above is not None and not above & followed and key.count(".") <= self.key.count(".") + _DEEPEST
        if may_nest and (nested := self._nested(common, {} if is_empty else starting, followed.union(above or ()))):
            return nested
        names = ", ".join(properties_of(schema) or ())
        common["help"] += f" As JSON, with {names}." if names else " As JSON."
        shown = "" if is_empty else Input("json").text(starting) or ""
        return Entry(**common, input=Input("json"), root=self._root, shown=shown)

    def _nested(self, common: dict[str, Any], starting: Json, above: frozenset[str]) -> Field | None:
        """The fields of an object or a list, if they can show all of its starting value."""
        key, schema = common["key"], common["schema"]
        properties, items = properties_of(schema), schema.get("items")
        if properties and isinstance(starting, dict) and starting.keys() <= properties.keys():
            return Group(**common, fields=self._fields(key, schema, starting, above))
        values = [] if starting == {} else starting
        if schema.get("type") != "array" or not isinstance(values, list) or len(values) > MOST_ITEMS // 2:
            return None
        if not isinstance(items, dict) or is_open(items) or "prefixItems" in schema:
            return None

        def item(number: int) -> Field:
            made = self._field(
                f"{key}.{number}", "", items, values[number] if number < len(values) else ABSENT, True, above
            )
            made.label, made.help = common["label"], "" if isinstance(made, Group) else made.help
            return made

        return Items(**common, item=item)


def misfit(forms: Sequence[Form], posted: Mapping[str, str]) -> str | None:
    """Why the posted data does not match these forms, or None if it does. Call it after `Form.take`.

    A mismatch would drop a part of the input, or add a part that the person never saw.
    """
    if any(posted.get(f"{form.key}~", form.layout) != form.layout for form in forms):
        return "This form's fields have changed since you opened it, so nothing was done. Check it, and send it again."
    known = set().union(*(form.keys() for form in forms))
    stray = next((key for key in posted if "." in key and known.isdisjoint((key, key.partition("~")[0]))), None)
    return stray and f"This run's form has no field {stray[:255]!r}, so nothing was done."


def _is_within(place: str, name: str) -> bool:
    return place == name or not name or place.startswith((f"{name}.", f"{name}["))
