"""A step's call of a tool, as a request."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

from waystate.definition.actor import Actor
from waystate.definition.codec import is_model
from waystate.definition.tools.signature import Signature, given_signature
from waystate.definition.work import Work
from waystate.engine.step import call_requests
from waystate.engine.step.call_requests import Request, wrong
from waystate.machine.commands import ToolAsk
from waystate.machine.node import Node
from waystate.values.errors import WorkError
from waystate.values.size import leaves_room, too_large
from waystate.values.strict import Json

_SIGNATURES: WeakKeyDictionary[Any, Signature] = WeakKeyDictionary()


def of_tool(
    function: Any, arguments: Any, name: str | None, output: Any, view: Any, policy: Mapping[str, Any], actor: Actor
) -> Request:
    """The request for a tool call. A model wrote its arguments, so invalid ones are a stored refusal, not an error."""
    name = call_requests.checked_call(function, name, policy)
    if view is not None and not callable(view):
        raise wrong(f"view is a function of the result of {name!r}, not {view!r:.200}.")
    codec, signature = call_requests.result_codec(name, function, output), given_signature(function)
    signature = signature or _signature(name, function)
    given = accepted = problem = None
    try:
        if not (isinstance(arguments, Mapping) or is_model(type(arguments))):
            raise WorkError("INVALID_VALUE", f"Its arguments must be an object, not {type(arguments).__name__}.")
        given = call_requests.stored_arguments(name, dict(arguments), "arguments")
        accepted = signature.accept(given)
        if not leaves_room(accepted):
            raise too_large(("arguments",))
    except WorkError as error:
        problem, accepted = error.message, given if leaves_room(given) else None

    def bind(work: Work, task: Node) -> Work:
        """A person may have edited the arguments, and the rules may have made it unrepeatable."""
        return replace(work, function=partial(_run, function, signature, task.args[0]), repeatable=not task.fragile)

    call = {"name": name, "kind": "tool", "args": [accepted]}
    work = partial(call_requests.work_of, name, function, function, codec, policy, view)
    tool = ToolAsk(actor, signature, problem, policy.get("repeatable"))
    read = partial(codec.decode, path=("output",))
    return Request(call, call_requests.digest("tool", name, given), read, work, tool=tool, bind=bind)


def _run(function: Callable[..., Any], signature: Signature, arguments: Json, step: object) -> Any:
    return function(**signature.typed(arguments))


def _signature(name: str, function: Any) -> Signature:
    with suppress(KeyError, TypeError):
        return _SIGNATURES[function]
    try:
        signature = Signature(function)
    except Exception as error:
        reason = str(error).partition("\n")[0]
        raise wrong(f"The parameters of the tool {name!r} have no types that can be checked: {reason}") from None
    with suppress(TypeError):
        _SIGNATURES[function] = signature
    return signature
