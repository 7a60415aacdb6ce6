"""One CEL expression: parsed once, checked for unknown names, and run on the values that it mentions."""

import logging
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from functools import cache, partial
from types import ModuleType
from typing import Any

from waystate.definition.cel.functions import duration, size, under
from waystate.definition.cel.scan import MACROS, Mention, Unreadable, mentions, tokens_of, wide_numbers
from waystate.definition.cel.values import Intake, Undecided, Wanted
from waystate.values.errors import WaystateError, install_advice
from waystate.values.suggestions import suggest

MAX_ROUNDS = 100_000
# Any round of a loop may go through all that the expression reads, so the more it reads, the fewer rounds it gets.
_MAX_WORK = 5_000_000
_TOO_MANY_ROUNDS = "its loops need too many iterations for values this large"

_TYPES = frozenset({"bool", "bytes", "double", "int", "list", "map", "null_type", "string", "type", "uint"})
_PARTS_OF_TIME = ("FullYear", "Month", "Date", "DayOfMonth", "DayOfWeek", "DayOfYear", "Hours", "Minutes", "Seconds")
# How many arguments each takes, written as `f(x)` and as `x.f()`.
_FUNCTIONS: Mapping[str, Collection[int]] = {
    **dict.fromkeys(("bytes", "double", "duration", "dyn", "has", "int", "size", "string", "timestamp"), (1,)),
    "type": (1,),
    "uint": (1,),
    "under": (2,),
}
_METHODS: Mapping[str, Collection[int]] = {
    **dict.fromkeys(("contains", "endsWith", "matches", "startsWith", "under"), (1,)),
    **dict.fromkeys(("size", "getMilliseconds", *(f"get{part}" for part in _PARTS_OF_TIME)), (0,)),
    **dict.fromkeys(MACROS, (2,)),
    "map": (2, 3),
}
_OURS: Mapping[str, Callable[..., object]] = {"duration": duration, "size": size, "under": under}


class Expression:
    """A parsed expression. Making one raises `Unreadable`, or `MISSING_EXTRA`."""

    def __init__(self, text: str) -> None:
        tokens = tokens_of(text)
        _compile(text)
        self.mentions = list(mentions(tokens))
        self._wide = wide_numbers(tokens)
        self._wanted: dict[str, Wanted] = {}
        # Each call of a Python function gets a name of its own, so that it returns only what is read at that place.
        self._calls: dict[str, tuple[str, Wanted]] = {}
        self._loops = False
        for each in self.mentions:
            if each.arguments is None:
                _want(self._wanted, each)
            elif each.is_method and each.name in MACROS and each.arguments > 1:
                # After the comma. The conditional binds least of all, so the body needs no brackets.
                tokens[each.at + 3] += " !_round() ? false :"
                self._loops = True
            elif each.name in _OURS or not (each.is_method or each.name in _FUNCTIONS):
                tokens[each.at] = f"_{each.name}_{each.at}"
                self._calls[tokens[each.at]] = each.name, _want({}, each)[each.name]
        self._program = _compile(" ".join(tokens))

    def problems(self, variables: Collection[str], functions: Mapping[str, Collection[int]]) -> Iterator[str]:
        """Yield a message for each unknown name or wrong call. `functions` maps names to argument counts."""
        functions = {**_FUNCTIONS, **functions}
        for each in self.mentions:
            name, known = each.name, _METHODS if each.is_method else functions
            if each.arguments is None:
                if name not in variables and name not in _TYPES:
                    advice = suggest(name, variables) or f" It can read {', '.join(variables)}; text needs quotes."
                    yield f"reads {name!r}, which is not known here.{advice}"
            elif name in known:
                if each.arguments not in known[name]:
                    counts = " or ".join(map(str, known[name]))
                    yield f"gives {name} {each.arguments} argument{'s' * (each.arguments != 1)}, and it takes {counts}."
            elif name in _METHODS or name in functions:
                yield f"calls {name} in the wrong way. Write {'' if each.is_method else 'value.'}{name}(...)."
            else:
                yield f"calls {name!r}, which is not a function.{suggest(name, {*functions, *_METHODS})}"

    def holds(self, variables: Mapping[str, Any], functions: Mapping[str, Callable[..., object]]) -> bool:
        """Evaluate it. Raises `Undecided` if the result is neither true nor false."""
        evaluation = _Evaluation(Intake(self._wide))
        values = evaluation.intake.take(variables, self._wanted)
        calls: dict[str, Callable[..., object]] = {"_round": evaluation.count_round} if self._loops else {}
        for alias, (name, wanted) in self._calls.items():
            if function := _OURS.get(name) or functions.get(name):
                calls[alias] = partial(evaluation.call, function, wanted)
        try:
            verdict = self._program.execute(_cel().Context(values, calls))
        except BaseException as error:
            if not _is_the_evaluators(error):
                raise
            verdict = evaluation.explained(error)
        if evaluation.was_stopped:
            raise Undecided(_TOO_MANY_ROUNDS)
        if isinstance(verdict, Undecided):
            raise verdict
        if type(verdict) is not bool:
            raise Undecided("its value is neither true nor false")
        return verdict


class _Evaluation:
    """What the Python functions share while an expression runs."""

    def __init__(self, intake: Intake) -> None:
        self.intake = intake
        self.was_stopped = False
        self._rounds = 0
        self._fault: Exception | None = None

    def count_round(self) -> bool:
        """Count one loop iteration, and raise past the limit. Only an error ends a CEL loop at once."""
        self._rounds += 1
        self.was_stopped = self._rounds > MAX_ROUNDS or self._rounds * self.intake.weight > _MAX_WORK
        if self.was_stopped:
            raise Undecided(_TOO_MANY_ROUNDS)
        return True

    def call(self, function: Callable[..., object], wanted: Wanted, *arguments: object) -> object:
        try:
            return self.intake.take(function(*arguments), wanted)
        except Exception as error:
            self._fault = error  # The evaluator passes on only its own wording of it.
            raise

    def explained(self, error: BaseException) -> Undecided:
        said = str(error)
        if isinstance(error, KeyError):
            return Undecided(f"there is no {said:.100}", missing=True)
        if isinstance(error, IndexError):
            return Undecided("a list has no item at that index", missing=True)
        if self._fault is not None and said.startswith("Function '_"):
            return Undecided(str(self._fault).rstrip("."))
        if said.startswith("Unsupported operation"):
            return Undecided(f"{said.partition('.')[0].partition(': ')[2]} mixes types, which double() can convert")
        if isinstance(error, TypeError) or said.startswith("Undefined variable or function"):
            return Undecided("a value is null or has the wrong type")
        return Undecided(" ".join(said[:200].split()).partition(". Check")[0].rstrip("."))


def _want(wanted: dict[str, Wanted], mention: Mention) -> dict[str, Wanted]:
    """`wanted`, with what the mention reads added to it."""
    *way, last = mention.name, *mention.keys
    here: Wanted = wanted
    for key in way:
        here = None if here is None else here.setdefault(key, {})
    if here is not None:
        here[last] = here.get(last, {}) if mention.is_shallow else None
    return wanted


def _is_the_evaluators(error: BaseException) -> bool:
    """Whether the evaluator raised it. A Rust panic is a `BaseException` whose class cannot be imported."""
    return isinstance(error, Exception) or type(error).__name__ == "PanicException"


def _compile(text: str) -> Any:
    parse = _cel().compile
    try:
        return parse(text)
    except BaseException as error:
        if not _is_the_evaluators(error):
            raise
        found = re.search(
            r"ERROR: <input>:([0-9]+):([0-9]+): (?:Syntax error: )?(.*?)(?: expecting .*)?$", str(error), re.M
        )
        if found is None:
            raise Unreadable("is not valid CEL") from None
        place = f"column {found[2]}" if found[1] == "1" else f"its line {found[1]}, column {found[2]}"
        said = "".join(each if each.isprintable() else repr(each)[1:-1] for each in found[3][:100])
        raise Unreadable(f"is not valid CEL at {place}: {said}") from None


@cache
def _cel() -> ModuleType:
    try:
        import cel
    except ImportError as error:
        advice = f"A condition written in CEL needs a CEL interpreter. {install_advice('cel')}"
        raise WaystateError("MISSING_EXTRA", advice) from error
    # It logs each error of a Python function, which would reach stderr though the refusal already says it.
    logging.getLogger("cel").addHandler(logging.NullHandler())
    return cel
