"""Asking for an approval in the client, with an MCP elicitation form."""

import json

from waystate import Run
from waystate.definition.actor import Actor
from waystate.definition.question import ALLOW_TOOL
from waystate.engine.host import Host
from waystate.gateway.transparent.client import Request
from waystate.values.errors import Refused
from waystate.values.strict import Json
from waystate.views.offers import has_role
from waystate.views.questions import approval_of, only_edits, starting_values

_FIELD_KEYS = ("type", "title", "description", "minimum", "maximum", "minLength", "maxLength")
_VALUES: dict[str, tuple[type, ...]] = {
    "string": (str,),
    "number": (int, float),
    "integer": (int,),
    "boolean": (bool,),
}


def person_to_ask(request: Request, question: Run) -> Actor | None:
    """The person that the operator has named, if they may answer it and their client can show a form."""
    person, offer = request.conversation.agent.speaks_for, question.transitions.get("approve")
    modes = getattr(request.context.session.client_capabilities, "elicitation", None)
    shows_forms = modes is not None and (modes.form is not None or modes.url is None)
    return person if shows_forms and offer is not None and has_role(person, offer.role) else None


def form(question: Run) -> Json:
    """The params of an `elicitation/create`. Of the arguments that may be edited, it has those that a form can hold."""
    call = approval_of(question)
    assert call is not None
    lines = [ALLOW_TOOL.format(call.tool), _shown(call.arguments), f"Rule: {call.rule}"]
    lines += [] if call.earlier is None else [f"Earlier: {_shown(call.earlier)}"]
    values, editable = starting_values(question, "approve"), (question.transitions["approve"].schema or {})
    fields = {name: _field(schema, values.get(name)) for name, schema in editable.get("properties", {}).items()}
    schema = {"type": "object", "properties": {name: field for name, field in fields.items() if field}}
    return {"mode": "form", "message": "\n".join(lines), "requestedSchema": schema}


def _shown(value: Json) -> str:
    """A value as JSON, with invisible characters and those that reorder text escaped."""
    text = json.dumps(value, ensure_ascii=False, indent=2)
    return "".join(each if each.isprintable() or each == "\n" else json.dumps(each)[1:-1] for each in text)


def _field(schema: Json, value: Json) -> Json:
    if not isinstance(schema, dict):
        return None
    kinds = [each for each in schema.get("anyOf", ()) if isinstance(each, dict) and each.get("type") != "null"]
    schema = schema | kinds[0] if len(kinds) == 1 else schema
    if not isinstance(kind := schema.get("type"), str) or kind not in _VALUES:
        return None
    keys = (*_FIELD_KEYS, "enum") if kind == "string" else _FIELD_KEYS
    default = {"default": value} if type(value) in _VALUES[kind] else {}
    return {key: schema[key] for key in keys if key in schema} | default


def answer(host: Host, question: Run, person: Actor, reply: Json) -> None:
    """Submit the client's reply to the question.

    If the form was only dismissed, the question stays open. This blocks.
    """
    transition = {"accept": "approve", "decline": "reject"}.get(str(reply.get("action")))
    if transition is None:
        return
    edits = only_edits(question, transition, reply.get("content") or {}) if transition == "approve" else {}
    try:
        host.runtime.submit(question.id, transition, edits, person)
    except Refused as error:
        if host.runtime.get(question.id).status == "waiting":  # Otherwise the inbox was quicker.
            said = f"The answer of {person.name} was not taken, so the question is still open."
            raise Refused(error.code, f"{said} {error.message}") from None
