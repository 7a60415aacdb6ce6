"""Validating and encoding a step's calls and waits, so that an error points at the line that made them."""

from collections.abc import Callable, Container, Iterator, Mapping
from copy import deepcopy
from datetime import datetime
from functools import lru_cache, partial
from itertools import starmap
from typing import Any, NamedTuple

from waystate.definition.actor import is_name
from waystate.definition.builder import Workflow
from waystate.definition.codec import ANY, OBJECT, Codec, is_model
from waystate.definition.codec.records import fields_of, is_record
from waystate.definition.codec.refusals import spelled
from waystate.definition.policy import CallPolicy, seconds
from waystate.definition.work import ONCE, CallWork, Work, is_async, policy_problems
from waystate.engine.catalog import Catalog
from waystate.engine.step.spawning import child_input
from waystate.machine.commands import ToolAsk
from waystate.machine.node import Node
from waystate.values.errors import Refused, WorkError
from waystate.values.size import check_size
from waystate.values.strict import SCALARS, Json, Path, dumps, fingerprint, invalid, plain, printable

# So that a time can still be shown as a datetime.
_LONGEST_WAIT = 1e10


class Request(NamedTuple):
    """`call` has the keys of its entry. `digest` is that of all that makes it the same call on replay."""

    call: dict[str, Json]
    digest: str
    read: Callable[[Json], Any]
    # It is made only if the call is to run.
    work: Callable[[], Work] | None = None
    seconds: float | None = None
    input: Codec = OBJECT
    # Of a tool: what the rules must know, and what makes its work once they have let it through.
    tool: ToolAsk | None = None
    bind: Callable[[Work, Node], Work] | None = None


def wrong(message: str) -> WorkError:
    """The error for a call that cannot be made."""
    return WorkError("INVALID_CALL", printable(message))


def checked(what: str, name: object) -> str:
    """Validate a name or an id."""
    if not (isinstance(name, str) and is_name(name)):
        raise wrong(f"{what} is a short line of text, not {name!r:.200}.")
    return str.__str__(name)


def digest(*parts: Json) -> str:
    """The hash of what identifies a call on replay."""
    return fingerprint(parts)[:20]


def of_function(
    function: Any, args: tuple[Any, ...], name: str | None, output: Any, policy: Mapping[str, Any]
) -> Request:
    """A call of a plain or an async function."""
    name = checked_call(function, name, policy)
    stored, codec = stored_arguments(name, list(args)), result_codec(name, function, output)
    bound = _bound(name, function)

    def work() -> Work:
        # A replay does not run the function, so what it did to the step's own objects would then be missing.
        own = args if SCALARS.issuperset(map(type, args)) else _copied(name, args)
        run = _with_copies(name, function, bound[0]) if bound else function
        return work_of(name, function, lambda _: run(*own), codec, policy, None)

    call = {"name": name, "args": stored + bound} if stored or bound else {"name": name}
    return Request(call, digest(name, stored, bound), partial(codec.decode, path=("output",)), work)


def checked_call(function: Any, name: str | None, policy: Mapping[str, Any]) -> str:
    """Validate a call's function and policy, and return its name."""
    if isinstance(function, Work):
        raise wrong(f"{function.name!r} is a task, which takes a step. Spawn it, or call a plain function.")
    name = _name_of(function) if name is None else checked("A call's name", name)
    if problems := policy_problems(function, policy, CallPolicy.__annotations__):
        advice = " Give the function's own keywords with functools.partial." if "not one of" in problems[0] else ""
        raise wrong(f"In the call {name!r}: {'; '.join(problems)}.{advice}")
    return name


def work_of(name: str, function: Any, run: Any, codec: Codec, policy: Mapping[str, Any], view: Any) -> Work:
    """`run` takes the step, and calls the user's `function`."""
    retry, timeout, cost = policy.get("retry") or ONCE, seconds(policy.get("timeout")), seconds(policy.get("cost"))
    settings = (retry, timeout, None, cost or 0.0, policy.get("repeatable") is None or bool(policy["repeatable"]))
    return CallWork(name, run, *settings, returns=codec, awaits=is_async(function), view=view)


def _name_of(function: Any) -> str:
    while isinstance(function, partial):
        function = function.func
    return printable(str(getattr(function, "__name__", None) or type(function).__name__))[:255]


def _bound(name: str, function: Any) -> list[Json]:
    """What a `partial` adds to the arguments. As with a closure, a client or the like in it is left unrecorded."""
    if not isinstance(function, partial):
        return []
    bound = {}
    for key, value in (*enumerate(function.args), *function.keywords.items()):
        try:
            bound[str(key)] = stored_arguments(name, value)
        except WorkError as error:
            if error.code == "TOO_LARGE":
                raise
    return [bound] if bound else []


def _with_copies(name: str, function: partial[Any], recorded: Container[str]) -> partial[Any]:
    def own(key: object, value: Any) -> Any:
        return _copied(name, (value,))[0] if str(key) in recorded else value

    keywords = {key: own(key, value) for key, value in function.keywords.items()}
    return partial(function.func, *starmap(own, enumerate(function.args)), **keywords)


def stored_arguments(name: str, given: Any, label: str = "args") -> Json:
    """The JSON of what a call is given, the same in every process."""
    try:
        check_size(given, (label,))
        return plain(given, (label,), _steady)
    except WorkError as error:
        raise WorkError(error.code, f"In the call {name!r}, {error.message}") from None


def _steady(value: Any, path: Path) -> Any:
    """A set is sorted, since its order differs between processes. So what may hold one is taken apart here."""
    if isinstance(value, set | frozenset):
        return sorted(plain(list(value), path, _steady), key=dumps)
    if isinstance(value, Iterator):
        raise invalid(path, "an iterator can be read only once. Make it a list.")
    if isinstance(value, tuple):
        return list(value)
    stored = spelled(value, path)
    if is_record(value) and type(stored) is dict:
        parts = fields_of(value)
        stored |= {key: parts[key] for key in stored.keys() & parts.keys() if _has_set(parts[key])}
    return stored


def _has_set(value: Any) -> bool:
    if is_record(value) or isinstance(value, dict):
        return any(map(_has_set, (fields_of(value) if is_record(value) else value).values()))
    return isinstance(value, set | frozenset) or (isinstance(value, list | tuple) and any(map(_has_set, value)))


def _copied(name: str, args: tuple[Any, ...]) -> tuple[Any, ...]:
    try:
        return deepcopy(args)
    except Exception as error:
        raise wrong(f"The arguments of the call {name!r} cannot be copied: {error!r}.") from None


def result_codec(name: str, function: Any, output: Any) -> Codec:
    """The codec of a call's result. It is found before the function runs, since a later error would lose the result."""
    try:
        return _codec(_returns(function) if output is None else output)
    except Exception as error:
        reason = str(error).partition("\n")[0].rstrip(".")
        raise wrong(f"The result of the call {name!r} has no storable type: {reason}. Give output=.") from None


def _returns(function: Any) -> Any:
    if isinstance(function, type):
        return function if is_model(function) else Any
    work = Work("", function)
    try:
        annotation = work.signature.return_annotation
    except (TypeError, ValueError):  # A built-in without a signature.
        return Any
    if annotation is work.signature.empty:
        return Any
    return annotation if type(annotation) is type else work.resolve(annotation)


def _codec(kind: Any) -> Codec:
    try:
        hash(kind)
    except TypeError:
        return _known_codec.__wrapped__(kind)
    return _known_codec(kind)


@lru_cache(maxsize=512)
def _known_codec(kind: Any) -> Codec:
    codec = Codec(kind)
    codec.validators  # noqa: B018  (It raises now, if pydantic cannot use the type.)
    return codec


def of_workflow(
    catalog: Catalog, workflow: Workflow | str, args: tuple[Any, ...], name: str | None, options: Mapping[str, Any]
) -> Request:
    """The request for a child run."""
    try:
        child = catalog.definition(workflow)
    except Refused as error:
        raise wrong(f"{error.message} To call a function, give the function itself, then its arguments.") from None
    if options:
        raise wrong(f"A child run has its own policy and context, so its call takes no {next(iter(options))}=.")
    if len(args) > 1:
        raise wrong(f"A child run takes one input, and {child.name!r} was given {len(args)}.")
    given, name = args[0] if args else {}, child.name if name is None else checked("A call's name", name)
    call = {"name": name, "workflow": child.name, "args": [child_input(child, given)]}
    # By what was given, since a default may differ each time.
    return Request(call, digest("child", child.name, name, stored_arguments(name, given)), child.context.decode)


def of_sleep(until: object) -> Request:
    """The request for a sleep."""
    call: dict[str, Json] = {"name": "sleep", "kind": "sleep"}
    if not isinstance(until, datetime):
        length = span("sleep", until)
        if length is None:
            raise wrong("sleep takes seconds, a timedelta or a datetime, not None.")
        return Request(call | {"args": [length]}, digest("sleep", length), ANY.decode, seconds=length)
    if until.utcoffset() is None:
        raise wrong(f"sleep takes a datetime with a time zone, and {until} has none. Give it a tzinfo.")
    call |= {"args": [until.isoformat()], "until": until.timestamp()}
    return Request(call, digest("until", call["until"]), ANY.decode)


def of_message(name: object, input: Any, timeout: object) -> Request:
    """The request for the next message of a name."""
    wanted, codec = checked("A message's name", name), OBJECT if input is None else model_codec("input", input)

    def read(stored: Json) -> Any:
        return None if stored is None else codec.decode(stored)

    call = {"name": "receive", "kind": "receive", "args": [wanted]}
    return Request(call, digest("receive", wanted), read, seconds=span("timeout", timeout), input=codec)


def model_codec(what: str, model: object) -> Codec:
    """The codec of an option that must be a pydantic model."""
    if not is_model(model):
        raise wrong(f"{what} must be a pydantic model class, not {model!r:.200}.")
    return _codec(model)


def span(what: str, given: object) -> float | None:
    """How long to wait, in seconds."""
    length = seconds(given)
    if given is not None and (length is None or length > _LONGEST_WAIT):
        raise wrong(f"{what} takes seconds or a timedelta, from 0 to 300 years, not {given!r:.200}.")
    return length
