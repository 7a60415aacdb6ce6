"""A transition's JSON Schema as fields, and what was typed in them as arguments. The engine does the validating."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from waystate.console.display import legible
from waystate.values.strict import Json, dumps, loads

_HINTS = {"date": "As 2030-01-31.", "date-time": "As 2030-01-31T09:00:00Z.", "time": "As 09:00."}


@dataclass
class Field:
    """One input. A `name` of None stands for all the arguments. `choices` maps each caption to its value."""

    name: str | None
    kind: Literal["line", "text", "integer", "number", "choice", "lines", "json"]
    label: str
    help: str = ""
    required: bool = False
    nullable: bool = False
    choices: Mapping[str, Json] = field(default_factory=dict)
    default: str = ""
    typed: str = ""
    error: str = ""
    # The text that it starts with in place of its default, and the value that this text stands for.
    starting: tuple[str, Json] | None = None

    def is_untouched(self) -> bool:
        """Whether it came back with its starting text, as a page shows that and a browser posts it."""
        if self.starting is None:
            return False
        shown = str(legible(self.starting[0]))
        breaks = "" if self.kind in ("line", "integer", "number") else "\n"
        return self.typed == re.sub(r"\r\n?|\n", breaks, shown)

    def value(self) -> Json:
        """What was typed, as JSON. A `ValueError` says why it is not."""
        text = self.typed.strip()
        match self.kind:
            case "line" | "text":
                return self.typed
            case "lines":
                return [line.strip() for line in text.split("\n") if line.strip()]
            case "choice" if self.typed not in self.choices:
                raise ValueError("Choose one of these.")
            case "choice":
                return self.choices[self.typed]
            case "integer" if not re.fullmatch(r"[+-]?[0-9]{1,4000}", text):
                raise ValueError("Enter a whole number.")
            case "integer" | "number":
                if not re.fullmatch(r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?", text):
                    raise ValueError("Enter a number, such as 12.5.")
                if text.lstrip("+-").isdigit() and len(text) <= 4000:
                    return int(text)
                if not math.isfinite(float(text)):
                    raise ValueError("Enter a smaller number.")
                return float(text)
        try:
            return loads(text)
        except (ValueError, RecursionError) as error:
            raise ValueError(f"This is not JSON: {error}.") from None


class Form:
    """The fields of a schema, which hold `starting` at first. `error` is what is wrong and belongs to no field."""

    def __init__(self, schema: Json, starting: Mapping[str, Json] = {}) -> None:
        top, _ = _plain(schema, schema)
        properties, required = top.get("properties"), top.get("required")
        required = [name for name in required if isinstance(name, str)] if isinstance(required, list) else []
        self.error = ""
        if isinstance(properties, dict) and not top.keys() & {"oneOf", "anyOf", "allOf"}:
            named = {**properties, **{name: {} for name in required if name not in properties}}
            self.fields = [_field(name, part, schema, name in required) for name, part in named.items()]
            for each in self.fields:
                if each.name is not None and each.name in starting:
                    typed = _field(each.name, named[each.name] | {"default": starting[each.name]}, schema, False).typed
                    if not (typed and each.choices and typed not in each.choices):
                        each.typed, each.starting = typed, (typed, starting[each.name])
        elif top.keys() - {"type", "title", "description"}:
            self.fields = [
                Field(None, "json", "Arguments", "As a JSON object.", typed=dumps(starting) if starting else "")
            ]
        else:
            self.fields = []

    def fill(self, posted: Mapping[str, str]) -> Json:
        """The arguments in a posted form. A field that cannot be read gets its error."""
        arguments: Json = {}
        for each in self.fields:
            each.typed = posted.get(f".{each.name or ''}", "")
            try:
                if each.name is None:
                    return each.value() if each.typed.strip() else {}
                had_value = bool(each.default or each.starting)
                if each.starting and each.is_untouched() and (each.typed or not each.required):
                    arguments[each.name] = each.starting[1]
                elif each.typed.strip():
                    arguments[each.name] = each.value()
                elif each.nullable and (each.required or had_value):
                    arguments[each.name] = None
                elif each.kind == "lines" and (each.required or had_value):
                    arguments[each.name] = []
                elif had_value and not each.required and each.kind in ("line", "text"):
                    arguments[each.name] = ""
                elif each.required or (each.starting and not each.default):
                    raise ValueError("This is required.")
            except ValueError as error:
                each.error = str(error)
        return arguments

    @property
    def faulty(self) -> bool:
        """Whether it has any error."""
        return bool(self.error) or any(each.error for each in self.fields)

    def blame(self, message: str) -> None:
        """Share out the reasons of an `INPUT_SCHEMA_VIOLATION`, each of which starts with the path that it is about."""
        for reason in re.split(r"; (?='[^\n]*?': )", message.removesuffix(".")):
            for each in self.fields:
                if found := re.fullmatch(rf"'({re.escape(each.name or '')}([.\[].*?)?)': (.*)", reason, re.DOTALL):
                    said = found[3].removeprefix("Value error, ").removesuffix(".")
                    said = f"{found[1]}: {said}" if found[2] else said[:1].upper() + said[1:]
                    each.error = f"{each.error} {said}.".strip()
                    break
            else:
                said = reason.removeprefix("'the value': ").removeprefix("Value error, ").removesuffix(".")
                self.error = f"{self.error} {said}.".strip()


def _plain(schema: Json, root: Json) -> tuple[dict[str, Json], bool]:
    """A schema without its references and its null, and whether it had a null."""
    nullable = False
    for _ in range(20):
        if not isinstance(schema, dict):
            break
        schema = dict(schema)
        options, kinds = schema.get("anyOf"), schema.get("type")
        if isinstance(reference := schema.pop("$ref", None), str):
            target = root
            for key in reference.split("/")[1:]:
                target = target.get(key) if isinstance(target, dict) else None
            schema = {**target, "title": None, **schema} if isinstance(target, dict) else schema
        elif isinstance(options, list) and {"type": "null"} in options:
            schema["anyOf"], nullable = [each for each in options if each != {"type": "null"}], True
        elif isinstance(options, list) and len(options) == 1:
            del schema["anyOf"]
            schema = options[0] | schema if isinstance(options[0], dict) else schema
        elif isinstance(kinds, list) and len(kinds) == 2 and "null" in kinds:
            schema["type"], nullable = kinds[1] if kinds[0] == "null" else kinds[0], True
        else:
            return schema, nullable
    return {}, nullable


def _field(name: str, given: Json, root: Json, required: bool) -> Field:
    schema, nullable = _plain(given, root)
    label = str(schema.get("title") or name.replace("_", " ").capitalize())
    made = Field(name, "json", label, str(schema.get("description") or ""), required, nullable)
    kind, default, hint = schema.get("type"), schema.get("default"), ""
    options = [True, False] if kind == "boolean" else [schema["const"]] if "const" in schema else schema.get("enum")
    items, _ = _plain(schema.get("items"), root)
    made.default = "" if default is None else dumps(default)
    if isinstance(options, list):
        caption = _caption if len({_caption(each) for each in options}) == len(options) else dumps
        made.kind, made.choices = "choice", {caption(each): each for each in options}
        made.default = made.default and caption(default)
    elif kind == "string":
        short = schema.keys() & {"format", "pattern"} or _at_most(schema.get("maxLength"), 120)
        made.kind, made.default = "line" if short else "text", default if isinstance(default, str) else ""
        hint = _HINTS.get(str(schema.get("format")), "")
    elif _is_decimal(schema.get("anyOf")):  # As text, it keeps every digit.
        made.kind, made.default = "line", "" if default is None else str(default)
    elif kind in ("integer", "number"):
        made.kind = kind
    elif kind == "array" and items.get("type") == "string":
        made.kind, hint = "lines", "One on each line."
        made.default = "\n".join(map(str, default)) if isinstance(default, list) else ""
    else:
        inner = schema.get("properties")
        hint = f"As JSON, with {', '.join(inner)}." if isinstance(inner, dict) and inner else "As JSON."
    made.help, made.typed = f"{made.help} {hint}".strip(), made.default
    return made


def _is_decimal(options: Json) -> bool:
    kinds = [isinstance(each, dict) and each.get("type") for each in options] if isinstance(options, list) else []
    return kinds == ["number", "string"]


def _at_most(limit: Json, most: int) -> bool:
    return isinstance(limit, int) and limit <= most


def _caption(option: Json) -> str:
    if isinstance(option, bool):
        return "Yes" if option else "No"
    return option if isinstance(option, str) and option.strip() and option.isprintable() else dumps(option)
