"""Comparing a value with its JSON round trip: an error if it is not equal, a warning if it behaves differently."""

from collections import defaultdict, deque
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from datetime import UTC, datetime, time, timezone
from functools import cached_property, lru_cache
from typing import Any, Literal, NamedTuple

from waystate.definition.codec.messages import is_from_sdk
from waystate.definition.codec.records import AsJson, fields_of, is_model, is_record, is_same
from waystate.definition.codec.writer import warn
from waystate.values.patch import alike
from waystate.values.strict import Path, invalid, plain

# A declared type may make more of these, as when 1 becomes a float or a dict a Counter.
_PLAIN = (str, int, float, dict, list, tuple)
_REMEDY = "Declare its type, or convert it yourself."


@dataclass(frozen=True, slots=True)
class RoundTrip:
    """Compares a value with what was read back from its JSON. `demand` says how strictly.

    With "equal", a difference is an error. With "alike", for an SDK's messages, it is a warning. With "content", for
    `AsJson`, only lost data is a warning. `lenient` accepts a dict for a model and a tuple for a list. The paths in
    `converted` fit their types only after a validator has run, and are not compared.
    """

    demand: Literal["equal", "alike", "content"] = "equal"
    lenient: bool = False
    converted: Collection[Path] = ()

    def check(self, value: Any, back: Any, path: Path) -> None:
        """Raise or warn for the innermost parts of `value` that differ in `back`."""
        if value is back or (self.converted and path in self.converted):
            return
        if type(value) is list and type(back) is list and len(value) == len(back):
            self._items(value, back, path)
        elif type(value) is type(back) and _has_only_fields(value, back):
            self.check_keys(value.__dict__, back.__dict__, path)
        elif is_record(value):
            is_message = self.demand == "equal" and _traits(value.__class__).is_from_sdk
            (replace(self, demand="alike") if is_message else self).check_record(value, back, path)
        elif isinstance(value, dict) and is_record(back) and (self.lenient or self.demand != "equal"):
            self.check_keys(value, fields_of(back), path)
        elif type(value) is dict and is_record(back) and is_from_sdk(type(back)):  # The JSON of a declared message.
            if is_model(type(back)):  # Where a reply may stand, a dict usually may too, so this is a surprise.
                warn(
                    path,
                    f"this dict will come back as a {type(back).__name__}. Store that, or leave out the dict's nulls.",
                )
        elif isinstance(value, dict) and isinstance(back, dict):
            self.check_keys(value, back, path)
            self._members(value, back, path)
            if len(value) != len(back):
                self._differs(path, f"this {type(value).__name__} would come back with more keys.")
            self._behaviour(value, back, path)
        elif self._are_sequences(value, back):
            self._items(value, back, path)
            self._behaviour(value, back, path)
        else:
            self._whole(value, back, path)

    def _items(self, value: Any, back: Any, path: Path) -> None:
        for index, (item, returned) in enumerate(zip(value, back, strict=True)):
            if not is_same(item, returned):
                self.check(item, returned, (*path, index))

    def _are_sequences(self, value: Any, back: Any) -> bool:
        kinds = (list, tuple, deque)
        if not (isinstance(value, kinds) and isinstance(back, kinds) and len(value) == len(back)):
            return False
        interchangeable = self.lenient or self.demand != "equal"
        return interchangeable or any(isinstance(value, kind) and isinstance(back, kind) for kind in kinds)

    def check_record(self, value: Any, back: Any, path: Path) -> None:
        """`check`, for a model or a dataclass."""
        kind, parts = value.__class__, fields_of(value)
        # An SDK may read its message back as a narrower class, which does all that the other did.
        if kind is not type(back) and not (self.demand == "alike" and isinstance(back, kind)):
            self._other_class(value, back, path)
            return
        returned, traits = fields_of(back), _traits(kind)
        for name in traits.as_json:
            replace(self, demand="content").check(parts.pop(name), returned[name], (*path, name))
        if getattr(value, "__pydantic_private__", None):
            self._private(value, back, path)
        if traits.is_from_sdk:  # Its client keeps a field that has an alias under both names.
            self.check_keys({key: part for key, part in parts.items() if key not in traits.aliases}, returned, path)
            return
        self.check_keys(parts, returned, path)
        for name in getattr(value, "__dict__", {}).keys() - getattr(back, "__dict__", {}).keys():
            if not isinstance(getattr(kind, name, None), cached_property):
                warn((*path, name), f"this is not a field of {kind.__name__}, so it is not stored. Declare it.")

    def _other_class(self, value: Any, back: Any, path: Path) -> None:
        kind = type(value)
        advice = "Declare it." if self.demand == "equal" else "Convert it yourself, or mark the field AsJson."
        self._differs(path, f"a {kind.__name__} would come back as a {type(back).__name__}. {advice}")
        kept = fields_of(back) if is_record(back) else back
        if isinstance(kept, dict):  # An SDK leaves out what is null, and knows some fields by their aliases.
            named = kind.model_fields if is_model(kind) else {}
            aliases = {name: field.alias for name, field in named.items() if name not in kept and field.alias}
            parts = {aliases.get(key, key): part for key, part in fields_of(value).items() if part is not None}
            replace(self, demand="content").check_keys(parts, kept, path)

    def _private(self, value: Any, back: Any, path: Path) -> None:
        """Private attributes are not stored. Where a model has code that may derive them, that is only a warning."""
        kind, given, derived = type(value), value.__pydantic_private__ or {}, back.__pydantic_private__ or {}
        if not (kind.__pydantic_decorators__.model_validators or hasattr(kind.model_post_init, "__wrapped__")):
            self.check_keys(given, derived, path)
            return
        for name in (name for name, part in given.items() if not alike(part, derived.get(name))):
            warn((*path, name), "a private attribute is not stored, and comes back as the model's own code sets it.")

    def check_keys(self, value: Mapping[Any, Any], back: Mapping[Any, Any], path: Path) -> None:
        """`check` each item of `value` against the one of the same key."""
        for key, item in value.items():
            if key in back:
                if not is_same(item, back[key]):
                    self.check(item, back[key], (*path, key if isinstance(key, str) else repr(key)))
            elif self.demand == "equal":
                raise invalid(path, f"its key {key!r} would not come back. Keys of an untyped dict are strings.")
            elif isinstance(key, str):
                warn((*path, key), "its type does not declare this, so it will not come back. Declare it.")

    def _members(self, value: Collection[Any], back: Collection[Any], path: Path) -> None:
        """Check the keys of a dict or the members of a set, which have no paths of their own."""
        if others := [each for each in value if type(each) not in (str, int)]:
            returned = {each: each for each in back}
            for each in others:
                self.check(each, returned.get(each, each), path)

    def _whole(self, value: Any, back: Any, path: Path) -> None:
        if type(value).__name__.startswith("Secret"):
            raise invalid(path, "secrets are never stored. Pass it in `deps`.")
        if isinstance(value, float) and self.demand != "content":
            plain(value, path)
        if _moment(value) != _moment(back):
            was, now = type(value).__name__, type(back).__name__
            how = "with another value" if was == now else f"as {now}"
            self._differs(path, f"this {was} would come back {how}. Give it the declared type, or mark it AsJson.")
            return
        if isinstance(value, set | frozenset):
            self._members(value, back, path)
        self._behaviour(value, back, path)

    def _differs(self, path: Path, problem: str) -> None:
        if self.demand == "equal":
            raise invalid(path, problem)
        if self.demand == "alike":
            warn(path, problem.replace("would", "will", 1))

    def _behaviour(self, value: Any, back: Any, path: Path) -> None:
        if self.demand != "content" and (problem := _difference(value, back)):
            warn(path, problem)


class _Traits(NamedTuple):
    """Cached facts about a model or dataclass. `as_json` names its fields that are marked `AsJson`."""

    is_from_sdk: bool
    as_json: list[str]
    aliases: set[str]


@lru_cache(maxsize=1024)
def _traits(kind: Any) -> _Traits:
    fields = kind.model_fields if is_model(kind) else {}
    as_json = [name for name, field in fields.items() if AsJson in field.metadata]
    return _Traits(is_from_sdk(kind), as_json, {each.alias for each in fields.values() if each.alias} - fields.keys())


@lru_cache(maxsize=1024)
def _ordinary_fields(kind: Any) -> frozenset[str] | None:
    """The names of a model's fields, unless it is an SDK's or has one that is marked `AsJson`."""
    if not is_model(kind) or _traits(kind).is_from_sdk or _traits(kind).as_json:
        return None
    return frozenset(kind.model_fields)


def _has_only_fields(value: Any, back: Any) -> bool:
    """Whether two values of one class are ordinary models, with nothing to compare but their fields."""
    names = _ordinary_fields(value.__class__)
    return (
        names is not None
        and value.__dict__.keys() == names == back.__dict__.keys()
        and not (value.__pydantic_private__ or value.__pydantic_extra__)
    )


def _moment(value: Any) -> Any:
    """An aware datetime as its distance from a fixed instant, and any other value unchanged.

    In the hour that daylight saving time repeats or skips, `==` is false between datetimes with different `tzinfo`.
    """
    if isinstance(value, datetime) and (offset := value.utcoffset()) is not None:
        return value.replace(tzinfo=UTC) - datetime.min.replace(tzinfo=UTC) - offset
    return value


def _difference(value: Any, back: Any) -> str | None:
    """How two equal values behave differently, if they do."""
    was = type(value).__name__
    if type(value) is not type(back):
        return None if type(value) in _PLAIN else f"this {was} will come back as a {type(back).__name__}. {_REMEDY}"
    if isinstance(value, datetime | time):
        return _time_difference(value)
    if isinstance(value, deque) and value.maxlen != back.maxlen:
        return f"this deque will come back with maxlen={back.maxlen}. Trim it yourself."
    if isinstance(value, defaultdict) and _default(value) != _default(back):
        advice = "Declare it: defaultdict[K, Annotated[V, Field(default_factory=...)]]."
        return f"this defaultdict will come back with another default. {advice}"
    return None


def _time_difference(value: datetime | time) -> str | None:
    zone = value.tzinfo
    if zone is None:
        return "this time will come back without its fold. Give it an offset." if value.fold else None
    offset = zone.utcoffset(None)
    if offset is None:
        advice = "Keep the zone in a field of type ZoneInfo, and convert with astimezone() before you calculate."
        return f"its time zone {zone} will come back as a fixed offset, which ignores daylight saving time. {advice}"
    if type(zone) is timezone and zone.tzname(None) != timezone(offset).tzname(None):
        return f"its offset will come back without the name {zone.tzname(None)}. Keep that in a field of its own."
    return None


def _default(mapping: defaultdict[Any, Any]) -> str:
    return repr(mapping.default_factory and mapping.default_factory())
