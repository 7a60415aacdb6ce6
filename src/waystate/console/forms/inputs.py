"""The kinds of form input: which one a schema gets, and converting between its text and a JSON value."""

import math
import re
from collections.abc import Mapping
from datetime import date, datetime, time
from decimal import Decimal
from typing import Literal, NamedTuple

from waystate.console.display import legible_json
from waystate.console.forms.schemas import bound, plain
from waystate.values.strict import Json, dumps, loads

Kind = Literal[
    "line",
    "text",
    "integer",
    "number",
    "decimal",
    "number-or-text",
    "date",
    "time",
    "date-time",
    "choice",
    "checks",
    "lines",
    "json",
]

_NUMBER = re.compile(r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?")
_CLOCKS: Mapping[str, type[date | time]] = {"date": date, "time": time, "date-time": datetime}
_CLOCK_WORDS = {"date": "a date, such as 2030-01-31", "time": "a time, such as 09:00", "date-time": "a date and a time"}
_MOST_CHECKS = 20


class Input(NamedTuple):
    """A kind of input. `choices` maps each caption to its value."""

    kind: Kind
    choices: Mapping[str, Json] = {}

    def text(self, value: Json) -> str | None:
        """A value as the text of this input, or None if this input cannot show it."""
        match self.kind:
            case "json":
                return legible_json(_indented(value))
            case "choice":
                return next((caption for caption, each in self.choices.items() if dumps(each) == dumps(value)), None)
            case "checks" if isinstance(value, list):
                chosen = {Input("choice", self.choices).text(each) for each in value}
                return None if None in chosen else "\n".join(each for each in self.choices if each in chosen)
            case "lines" if isinstance(value, list) and all(map(_is_line, value)):
                return "\n".join(value)
            case "integer" | "number" | "decimal" | "number-or-text" if type(value) in (int, float):
                return dumps(value).removesuffix(".0")
            case "date" | "time" | "date-time" if isinstance(value, str):
                return _clock_text(self.kind, value)
            case "number-or-text" if isinstance(value, str) and _is_line(value) and not _NUMBER.fullmatch(value):
                return value
            case "text" if isinstance(value, str):
                return value
            case "line" | "decimal" if isinstance(value, str) and not re.search("[\r\n]", value):
                return value
        return None

    def value(self, typed: str) -> Json:
        """Parse what was typed. Raises `ValueError`, with a message for the person, if it is invalid."""
        text = typed.strip()
        match self.kind:
            case "line" | "text":
                return typed
            case "number-or-text":
                return _number(text) if _is_exact_number(text) else typed
            case "lines":
                return [line.strip() for line in text.split("\n") if line.strip()]
            case "choice" | "checks":
                if not set(captions := typed.split("\n")) <= self.choices.keys():
                    raise ValueError("Choose one of these.")
                values = [self.choices[caption] for caption in captions]
                return values if self.kind == "checks" else values[0]
            case "integer" if not re.fullmatch(r"[+-]?[0-9]{1,4000}", text):
                raise ValueError("Enter a whole number.")
            case "integer" | "number" | "decimal":
                number = _number(text)
                return text if self.kind == "decimal" else number  # As text, it keeps every digit.
            case "date" | "time" | "date-time":
                try:
                    return _CLOCKS[self.kind].fromisoformat(text).isoformat()
                except ValueError:
                    raise ValueError(f"Enter {_CLOCK_WORDS[self.kind]}.") from None
        try:
            return loads(text)
        except (ValueError, RecursionError) as error:
            raise ValueError(f"This is not JSON: {error}. Text goes in double quotes.") from None


def inputs_for(schema: dict[str, Json], root: Json) -> list[Input]:
    """The inputs that fit a schema, the best first. The JSON input, which fits any, is not listed."""
    kind, items = schema.get("type"), plain(schema.get("items"), root).schema
    if (choices := _choices(schema)) is not None:
        return [Input("choice", choices)]
    if kind == "string":
        longest, format = bound(schema, "maxLength"), schema.get("format")
        is_short = bool(schema.keys() & {"format", "pattern"}) or (longest is not None and longest <= 120)
        clock = [Input(format)] if format in ("date", "time", "date-time") else []
        return [*clock, *[Input("line")] * is_short, Input("text")]
    if kind in ("integer", "number"):
        return [Input(kind)]
    options = schema.get("anyOf")
    kinds = [isinstance(each, dict) and each.get("type") for each in options] if isinstance(options, list) else []
    if kinds in (["number", "string"], ["string", "number"]):
        # Only its model tells a Decimal from this union. Without that, what began as a number in text stays text.
        return [Input("decimal")] if schema.get("format") == "decimal" else [Input("number-or-text"), Input("line")]
    if kind == "array" and "enum" in items and 0 < len(checks := _choices(items) or {}) <= _MOST_CHECKS:
        return [Input("checks", checks)]
    if kind == "array" and items.get("type") == "string" and not items.keys() & {"format", "enum"}:
        return [Input("lines")]
    return []


def _choices(schema: dict[str, Json]) -> dict[str, Json] | None:
    options = [schema["const"]] if "const" in schema else schema.get("enum")
    options = [True, False] if options is None and schema.get("type") == "boolean" else options
    if not isinstance(options, list):
        return None
    caption = _caption if len({_caption(each) for each in options}) == len(options) else ascii
    return {caption(each): each for each in options}


def _caption(option: Json) -> str:
    if isinstance(option, bool):
        return "Yes" if option else "No"
    return option if isinstance(option, str) and option.strip() and option.isprintable() else ascii(option)


def _is_line(item: Json) -> bool:
    return isinstance(item, str) and item == item.strip() and item.isprintable() and bool(item)


def _number(text: str) -> float:
    if not _NUMBER.fullmatch(text):
        raise ValueError("Enter a number, such as 12.5.")
    if text.lstrip("+-").isdigit() and len(text) <= 4000:
        return int(text)
    if not math.isfinite(float(text)):
        raise ValueError("Enter a smaller number.")
    return float(text)


def _is_exact_number(text: str) -> bool:
    """Whether the text is a number that JSON can store without losing a digit."""
    try:
        return Decimal(repr(_number(text))) == Decimal(text)
    except (ValueError, ArithmeticError):
        return False


def _clock_text(kind: str, value: str) -> str | None:
    """A date or time as a browser posts it, without seconds if they are zero. None if an input cannot show it."""
    try:
        read = _CLOCKS[kind].fromisoformat(value)
    except ValueError:
        return None
    if not isinstance(read, datetime | time):
        return read.isoformat()
    if isinstance(read, time) and read.tzinfo is not None:
        return None
    return read.isoformat(timespec="seconds" if read.second else "minutes")


def _indented(value: Json) -> str:
    """An object's fields and a list's items each get a line."""
    if isinstance(value, dict) and value:
        return "{\n" + ",\n".join(f"  {dumps(key)}: {dumps(item)}" for key, item in value.items()) + "\n}"
    if isinstance(value, list) and value:
        return "[\n" + ",\n".join(f"  {dumps(item)}" for item in value) + "\n]"
    return dumps(value)
