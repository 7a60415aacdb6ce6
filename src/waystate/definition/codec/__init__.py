"""Typed values to JSON and back, checked to come back equal.

pydantic is imported only once a type needs it, so a workflow on plain dicts never pays for it.
"""

from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from dataclasses import replace
from functools import cache, cached_property
from types import NoneType
from typing import TYPE_CHECKING, Annotated, Any, Literal, TypeAlias, get_args, get_origin

from waystate.definition.codec.declarations import judges_field, stands_in_parts, unwrapped
from waystate.definition.codec.records import AsJson, fields_of, is_model, is_same, unset_fields
from waystate.definition.codec.refusals import find_unstorable, reasons, refusing, spelled
from waystate.definition.codec.tidying import Versions, covers, tidied
from waystate.definition.codec.writer import WRITER, stored_before, warn
from waystate.values.cautions import flattened
from waystate.values.errors import WorkError
from waystate.values.merge import Adds
from waystate.values.patch import alike, diff
from waystate.values.size import check_size, is_too_large, too_large
from waystate.values.strict import Json, Path, clone, invalid, plain, printable

if TYPE_CHECKING:
    from pydantic import BaseModel

    from waystate.definition.codec.round_trip import RoundTrip
    from waystate.definition.codec.storage import Storage
    from waystate.definition.codec.validators import Complaint

__all__ = ["ANY", "OBJECT", "AsJson", "Codec", "is_model", "jsonable", "warn_of_subclass"]

Excuse: TypeAlias = "Callable[[Complaint], bool]"


def jsonable(value: object, path: Path = ()) -> Json:
    """Convert `value` to JSON with no promise of a round trip. Models, dates and the like go through pydantic.

    With a `path`, the value is that part of an entry and must fit in one. A whole context has no path, and no limit.
    """
    if not path:
        return plain(value, path, spelled)
    check_size(value, path)
    stored = plain(value, path, spelled)
    check_size(stored, path)  # What a serialiser makes of a part is known only now. Its texts are still shared.
    return stored


def warn_of_subclass(value: object, path: Path) -> None:
    """Warn that an instance of a subclass of a JSON type will be read back as the base type."""
    warn(path, f"{flattened(value)} Declare its type in a model, or convert it yourself.")


class Codec:
    """Converts values of one type to JSON and back.

    Some lists, dicts and models are valid whenever their parts are. `opens` tells which, and `part` returns the codecs
    of their parts, so that only what changed has to be validated.

    `config` is the pydantic configuration of the enclosing model. A `loose` value is marked `AsJson`. A `judged` value
    is seen by the enclosing model's validators after it is encoded. They may shorten it, so its size is not checked.
    """

    def __init__(self, annotation: Any = Any, config: Any = None, loose: bool = False, judged: bool = False) -> None:
        self.annotation, self._config, self._is_judged = annotation, config, judged
        bare, marks = unwrapped(annotation)
        self.adds = Adds in marks
        self.loose = loose or AsJson in marks
        self.constrained = any(mark is not Adds and mark is not AsJson for mark in marks)
        self.bare = bare
        simple = not self.constrained and not any(key.startswith(("str_", "strict")) for key in config or ())
        self.untyped = simple and bare in (Any, object)
        self.exact: type | None = bare if simple and bare in (str, int, bool, float, NoneType) else None
        self.container: type | None = None
        self._parts: dict[object, Codec] = {}
        origin = get_origin(bare) or bare
        self.is_set = origin in (set, frozenset)
        if self.constrained:
            return
        has_text_keys = origin is dict and (get_args(bare) or (Any,))[0] in (str, Any) and simple
        if origin is list or has_text_keys or (is_model(bare) and stands_in_parts(bare)):
            self.container = origin

    def opens(self, value: object) -> bool:
        """Whether `value` may be handled part by part."""
        return type(value) is self.container or (self.untyped and type(value) in (list, dict))

    def part(self, key: str | int) -> "Codec":
        """The codec of an item or a field."""
        if self.untyped:
            return self
        name = key if self.model else None
        if name not in self._parts:
            self._parts[name] = self._part(key)
        return self._parts[name]

    def _part(self, key: str | int) -> "Codec":
        if self.model is None:
            item = (get_args(self.bare) or (Any,))[-1]
            known = (get_origin(self.bare) or self.bare) in (list, dict)
            return Codec(item if known else Any, self._config, self.loose, self._is_judged)
        field = self.model.model_fields.get(str(key))
        if field is None:
            return ANY
        marks = list(field.metadata)
        if field.discriminator is not None:
            from pydantic import Field

            marks.append(Field(discriminator=field.discriminator))
        annotation = Annotated[(field.annotation, *marks)] if marks else field.annotation
        return Codec(annotation, self.model.model_config, self.loose, self._is_judged or judges_field(self.model, key))

    @cached_property
    def model(self) -> "type[BaseModel] | None":
        """The model class, if the type is one."""
        return self.bare if is_model(self.bare) else None

    @cached_property
    def validates(self) -> bool:
        """Whether the model has validators of its own, which must see it whole after a change to a part."""
        found = None if self.model is None else self.model.__pydantic_decorators__
        return bool(found and (found.field_validators or found.model_validators))

    def _is_json(self, value: object) -> bool:
        """Whether the type asks no more of `value` than that it is JSON."""
        if type(value) is self.container and self.model is None:
            return self.part(0).untyped
        return self.untyped or type(value) is self.exact

    @cached_property
    def storage(self) -> "Storage":
        """The pydantic validator and serialiser for the type. This raises if pydantic cannot use the type."""
        from waystate.definition.codec.storage import Storage

        return Storage(self.annotation, self._config, self.loose)

    @cached_property
    def is_plain(self) -> bool:
        """Whether it needs no pydantic."""
        return bool(self.untyped or self.exact or (self.container in (list, dict) and self.part(0).untyped))

    @cached_property
    def keeps_parts(self) -> bool:
        """Whether the type is made of lists, dicts and scalars alone."""
        return bool(self.untyped or self.exact or (self.container in (list, dict) and self.part(0).keeps_parts))

    @cached_property
    def validators(self) -> frozenset[str]:
        """A digest of each user's validator in the type. It changes when the validator's code does."""
        return frozenset() if self.is_plain else self.storage.validators

    def encode(self, value: Any, path: Path = (), lenient: bool = False, over: Iterable[Json] = ()) -> Json:
        """Validate `value` and return its JSON, as the validators leave it. `lenient` accepts a dict for a model.

        It must fit in an entry, except for what it may share with the JSON in `over` or the writer's stored values.
        """
        if self._is_json(value):
            if is_too_large(value):
                self._refuse_growth(value, path, over)
            return plain(value, path, spelled) if self.loose else plain(value, path, None, warn_of_subclass)
        value = self.storage.readable(value)
        stored = given = plain(self._dump_within_limit(value, path, over), path)
        converted: Collection[Path] = ()
        try:
            back = self._parse(given, path, _excuse(path, None, None) if self.validators else None)
            if self.validators and self.storage.dump(back) != given:
                stored = self._tidied(given, back, path)
                # What JSON would lose must not pass for the validators' work, so compare the value untidied.
                with refusing(path):
                    back = self.storage.parse_as_stored(given)
                if stored != given:
                    converted = {tuple(op[1]) for op in diff(given, self.dump(back), path) if op[0] == "set"}
        except WorkError:
            find_unstorable(value, path)
            raise
        trip = _round_trip("content" if self.loose else "equal", lenient)
        (replace(trip, converted=converted) if converted else trip).check(value, back, tuple(path))
        return stored

    def dump(self, value: Any, path: Path = ()) -> Json:
        """The JSON of `value`, unchecked."""
        return plain(self._dump(value, path), path)

    def _dump(self, value: Any, path: Path) -> Any:
        try:
            return self.storage.dump(value)
        except Exception as error:
            find_unstorable(value, path)
            raise invalid(path, printable(f"{error}.")) from None

    def _dump_within_limit(self, value: Any, path: Path, over: Iterable[Json]) -> Any:
        """Dump a value, or raise `TOO_LARGE`. Serialisers and validators may shorten it, so they run first.

        That is affordable because they copy its containers but not its strings.
        """
        if not (self.storage.respells or self.validators):
            if is_too_large(value):
                self._refuse_growth(value, path, over)
            return self._dump(value, path)
        dumped = self._dump(value, path)
        if is_too_large(dumped) and not self._is_judged:
            tidy = dumped
            with suppress(Exception):  # Validators that refuse it have not shortened it.
                tidy = self.storage.dump(self.storage.parse_uncopied(self.storage.dump(value)))
            self._refuse_growth(tidy, path, over)
        return dumped

    def check_together(self, values: list[Any], path: Path) -> None:
        """Raise `TOO_LARGE` if these values of its type, each of which is to be encoded, cannot share an entry."""
        if not self._is_judged and (self.is_plain or not (self.storage.respells or self.validators)):
            check_size(values, path)

    def _refuse_growth(self, value: Any, path: Path, over: Iterable[Json]) -> None:
        if not self._is_judged:
            check_size(value, path, [*over, *stored_before()])

    def validated(
        self,
        given: Json,
        path: Path = (),
        *,
        earlier: Iterable[tuple["Codec", Json]] | None = None,
        excusable: Collection[str] | None = None,
    ) -> Json:
        """Run the validators on JSON that is about to be stored. Return their result, or raise `INVALID_VALUE`.

        A complaint is ignored if the validator now makes it about the `earlier` stored values too (by default the
        writer's): the passing of time caused it, and not this write. `excusable` limits that to the named validators.
        """
        if self._is_json(given):
            return given
        value = self._parse(given, path, _excuse(path, earlier, excusable))
        return self._tidied(given, value, path) if self.validators else given

    def _tidied(self, given: Json, validated: Any, path: Path) -> Json:
        if not diff(given, once := self.dump(validated, path)):
            return given
        twice, anew = (self.dump(self._parse(each, path, lambda _: True), path) for each in (once, given))
        typed = given
        with suppress(Exception):  # It may fit its type only once a validator has changed it.
            typed = self.dump(self.storage.parse_by_type(given))
        return tidied(Versions(given, typed, once, twice, anew), tuple(path))

    def decode(self, stored: Json, path: Path = ()) -> Any:
        """A fresh value from its JSON, just as it is stored."""
        if type(stored) is self.exact:
            return stored
        if self._is_json(stored):
            return clone(stored)
        if not self.validators:
            return self._parse(stored, path)
        with suppress(Exception):
            value = self.storage.parse(stored)
            if covers(self.storage.dump(value), stored):
                return value
        with refusing(path):
            return self.storage.parse_as_stored(stored)

    def convert(self, given: Json, path: Path, earlier: Iterable[tuple["Codec", Json]]) -> Any:
        """Validate and decode JSON that was stored `earlier` under other types, so these validators never saw it."""
        return clone(given) if self._is_json(given) else self._parse(given, path, _excuse(path, earlier, None))

    def is_type_of(self, other: "Codec") -> bool:
        """Whether anything that `other` stored is valid for this codec without being validated again."""
        is_same = self.annotation == other.annotation or (self.bare == other.bare and not self.constrained)
        return is_same and self.validators <= other.validators

    def _parse(self, stored: Json, path: Path, excuse: "Excuse | None" = None) -> Any:
        try:
            return self.storage.parse(stored)
        except Exception:
            with refusing(path):
                if excuse is None or not self.validators:
                    raise
                return self.storage.parse(stored, excuse)

    @cached_property
    def _own_validators(self) -> Any:
        return self.storage.own_validators(self.model)

    def is_settled(self, value: Any) -> bool:
        """Whether a model's own validators pass it and replace no field. This serialises nothing, so it is quick."""
        given = fields_of(value)
        try:
            back = fields_of(self._own_validators[0].validate_python(dict(given), by_alias=False, by_name=True))
        except Exception:  # `validated` says why.
            return False
        return all(is_same(part, back.get(name)) for name, part in given.items())

    def finished_field(self, value: Any, name: str) -> Any:
        """Return a field that was decoded alone, in the form that decoding the whole model would give it.

        The model's validators may give the same JSON another form, such as a time in a zone.
        """
        part, codec = getattr(value, name), self.part(name)
        with suppress(Exception):
            new = self._own_validators[1].validate_python(fields_of(value), by_alias=False, by_name=True)[0][name]
            if new is part or codec.storage.dump(new) == codec.storage.dump(part):
                return new
        return part

    def accept(self, given: Any) -> Json:
        """The JSON of a caller's input, after the coercions and defaults that its type allows."""
        return self.receive(given)[0]

    def coerce(self, given: Json) -> Json:
        """What JSON becomes by the coercions that the type allows, whether or not that is a model."""
        return given if self._is_json(given) else self.restored(self._coerced(given))

    def receive(self, given: Any) -> tuple[Json, Json]:
        """As `accept`, but also return the paths of the fields that the caller left unset."""
        if self.model is None:
            if is_model(type(given)):
                check_size(given)
                given = jsonable(given)
            return self.encode(given), []
        if isinstance(given, self.model):
            return self.encode(given), unset_fields(given)
        if isinstance(given, dict) and is_too_large([*map(given.get, self._whole_fields)], only_parts=True):
            raise too_large(())
        value = self._coerced(given)  # That copies containers, and may drop keys or shorten values.
        measured = value
        if self.storage.respells:
            with suppress(Exception):  # `restored` says what cannot be stored.
                measured = self.storage.dump(value)
        check_size(measured)
        try:
            return self.restored(value), unset_fields(value)
        except WorkError:
            for name in self.model.model_fields:
                if name not in value.model_fields_set and (problem := self.default_problem(name, getattr(value, name))):
                    raise WorkError("INVALID_VALUE", problem) from None
            find_unstorable(value, ())
            raise

    @cached_property
    def _whole_fields(self) -> list[str]:
        """The model's fields that store all that a caller gives for them, so their size is known up front."""
        if self.model is None or self.container is None or self.validators or self.storage.respells:
            return []
        fields = self.model.model_fields
        return [name for name in fields if not fields[name].validation_alias and self.part(name).keeps_parts]

    def restored(self, value: Any) -> Json:
        """The JSON of a value that has just been validated or decoded, so that no validator need see it again."""
        if self._is_json(value):
            return plain(value)
        stored = self.dump(value)
        _round_trip().check(value, self.decode(stored), ())
        return stored

    def default_problem(self, name: str, default: Any) -> str | None:
        """Why the default of a model's field cannot be stored. pydantic does not check defaults."""
        assert self.model is not None
        part = self.part(name)
        try:
            _round_trip().check(default, part.decode(part.dump(default, (name,)), (name,)), (name,))
        except WorkError as error:
            return f"The default of {self.model.__name__}.{name} does not fit its type. {error.message}"
        return None

    def _coerced(self, given: Any) -> Any:
        from pydantic import ValidationError

        try:
            try:
                return self.storage.take(given)
            except ValidationError as error:
                if isinstance(given, dict) and is_too_large([*map(given.get, self._whole_fields)]):
                    raise
                try:  # A strict model takes dates and the like as text only from JSON.
                    return self.storage.parse(plain(given), by_alias=None)
                except (ValidationError, WorkError):
                    raise error from None
        except ValidationError as error:
            raise WorkError("INPUT_SCHEMA_VIOLATION", reasons(error, ())) from None
        except Exception as error:
            raise WorkError("INPUT_SCHEMA_VIOLATION", printable(f"A validator raised {error!r}.")) from error

    @cached_property
    def schema(self) -> Json:
        """The JSON Schema of a model, or None."""
        if self.model is None:
            return None
        try:
            return jsonable(self.model.model_json_schema())
        except Exception:  # Some valid types have no schema; their fields can still be named.
            return {"type": "object", "properties": {name: {} for name in self.model.model_fields}}


@cache
def _round_trip(demand: Literal["equal", "content"] = "equal", lenient: bool = False) -> "RoundTrip":
    """A shared `RoundTrip`. Its module is imported on first use, since plain JSON never needs it."""
    from waystate.definition.codec.round_trip import RoundTrip

    return RoundTrip(demand, lenient)


def _excuse(path: Path, earlier: Iterable[tuple[Codec, Json]] | None, excusable: Collection[str] | None) -> Excuse:
    """Build the test for which complaints of validators to ignore. See `Codec.validated`."""

    @cache
    def standing() -> "list[Complaint]":
        writer = WRITER.get()
        stored = earlier if earlier is not None else writer.stored() if writer is not None else ()
        return [each for codec, value in stored if codec.validators for each in codec.storage.complaints(value)]

    def excuse(complaint: "Complaint") -> bool:
        if excusable is not None and complaint.validator not in excusable:
            return False
        repeated = [each for each in standing() if complaint.repeats(each)]
        if repeated and not any(alike(complaint.value, each.value) for each in repeated):
            warn(path, "a validator now refuses the model as it was stored, so this change skips that validator.")
        return bool(repeated)

    return excuse


ANY = Codec()
OBJECT = Codec(dict[str, Any])
