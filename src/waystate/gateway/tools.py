"""The seven tools as clients see them: their names, their schemas, and the checking of their arguments."""

from collections.abc import Mapping
from functools import cache
from typing import Annotated, Any, NamedTuple

from pydantic import BaseModel, BeforeValidator, Field, InstanceOf, ValidationError, create_model

from waystate.config.compiler import PROXY
from waystate.config.executors.outputs import parsed
from waystate.values.errors import Refused
from waystate.values.strict import Json

KINDS = ("workflow", "capability", "connection")
INSTRUCTIONS = (
    "Search for a workflow or a capability, start it, and then follow the links in each answer. "
    "They are the only moves that are legal now."
)

_LONGEST_TEXT = 1000
_LARGEST_NUMBER = 2**31 - 1


def _whole(value: object) -> object:
    """JSON does not tell 3.0 from 3."""
    return int(value) if type(value) is float and value.is_integer() else value


def _unquoted(value: object) -> object:
    """Parse an object that was sent as JSON text, as some clients do if its schema names no keys."""
    found = parsed(value, None) if isinstance(value, str) else None
    return found if isinstance(found, dict) else value


# For each type of JSON Schema: what checks it, and what an error calls it.
_TYPES: dict[str, tuple[Any, str]] = {
    "string": (Annotated[str, Field(strict=True, max_length=_LONGEST_TEXT)], "text"),
    "integer": (
        Annotated[int, Field(strict=True, ge=0, le=_LARGEST_NUMBER), BeforeValidator(_whole)],
        "a whole number",
    ),
    "object": (Annotated[InstanceOf[dict[str, Json]], BeforeValidator(_unquoted)], "a JSON object"),
}


class _Parameter(NamedTuple):
    type: str
    description: str
    default: object = ...  # Which is how pydantic spells a required one.


_RUN = _Parameter("string", "The run's id: workflow.id in any answer about it.")
_TRANSITION = _Parameter("string", "A transition's name: the rel of its link.")

_TOOLS: dict[str, tuple[str, dict[str, _Parameter]]] = {
    "gateway.home": ("Begin here. Gives links for finding the workflows and capabilities on offer.", {}),
    "gateway.search": (
        "Find workflows and capabilities by keywords, best first. Each comes with the link that starts it.",
        {
            "query": _Parameter("string", "Keywords. Leave it empty to list everything.", ""),
            "kind": _Parameter("string", "Only items of this kind.", None),
            "limit": _Parameter("integer", "How many items at most; 10 if not given.", 10),
        },
    ),
    "gateway.describe": (
        "Show one workflow or capability, with the schema of its input.",
        {"id": _Parameter("string", "An item's id, from a search.")},
    ),
    "workflow.start": (
        f"Start a run. Its links are the legal moves. To call capabilities, start {PROXY}, where each is a transition.",
        {
            "definitionId": _Parameter("string", "The workflow's id.", PROXY),
            "input": _Parameter("object", "What the workflow's input schema asks for, or {}.", {}),
        },
    ),
    "workflow.get": ("Read a run: its state, its context and the moves that are legal now.", {"workflowId": _RUN}),
    "workflow.submit": (
        "Take a transition, by sending the args of its link. Links whose actor is human are for a person to take.",
        {
            "workflowId": _RUN,
            "expectedVersion": _Parameter("integer", "The run's version, as in the link."),
            "transition": _TRANSITION,
            "arguments": _Parameter("object", "What the link's inputSchema asks for, or {}.", {}),
        },
    ),
    "workflow.explain": (
        "Ask whether the run's state has a transition, and whose it is. Nothing changes.",
        {"workflowId": _RUN, "transition": _TRANSITION},
    ),
}
_SPELLINGS = {spelling: name for name in _TOOLS for spelling in (name, name.replace(".", "_"))}


class Names(NamedTuple):
    """How tools are spelled to clients. Some refuse a dot in a name."""

    underscores: bool

    def __call__(self, tool: str) -> str:
        return tool.replace(".", "_") if self.underscores else tool

    def link(self, rel: str, tool: str, args: Json = None, **more: Json) -> Json:
        """A call that the client can make next."""
        return {"rel": rel, **more, "method": self(tool), "args": args or {}}


def canonical(spelling: str) -> str | None:
    """The tool of that name, in either spelling."""
    return _SPELLINGS.get(spelling)


def listing(names: Names) -> list[Json]:
    """The result of `tools/list`. It is the same whatever workflows are served."""
    return [
        {"name": names(name), "description": description, "inputSchema": _schema(parameters)}
        | ({} if name in ("workflow.start", "workflow.submit") else {"annotations": {"readOnlyHint": True}})
        for name, (description, parameters) in _TOOLS.items()
    ]


def _schema(parameters: Mapping[str, _Parameter]) -> Json:
    properties: Json = {name: {"type": each.type, "description": each.description} for name, each in parameters.items()}
    for name, each in properties.items():
        if name == "kind":
            each["enum"] = [*KINDS]
        elif each["type"] == "object":  # Some clients would tell the model that it must be empty.
            each["additionalProperties"] = True
    required = [name for name in parameters if name not in ("kind", "limit")]
    return {"type": "object", "properties": properties, "required": required, "additionalProperties": False}


def checked(tool: str, given: Mapping[str, Json]) -> list[Json]:
    """The arguments in order, with defaults for those that are absent or null. Others are ignored."""
    try:
        arguments = _model(tool).model_validate({name: value for name, value in given.items() if value is not None})
    except ValidationError as error:
        raise _refusal(tool, error) from None
    return [value for _, value in arguments]


@cache
def _model(tool: str) -> type[BaseModel]:
    fields: dict[str, Any] = {name: (_TYPES[each.type][0], each.default) for name, each in _TOOLS[tool][1].items()}
    return create_model("Arguments", **fields)


def _refusal(tool: str, error: ValidationError) -> Refused:
    """The first mistake, in the words of the tool's schema."""
    mistake = error.errors()[0]
    name = str(mistake["loc"][0])
    match mistake["type"]:
        case "missing":
            return Refused("INVALID_ARGUMENT", f"{name} is required.")
        case "greater_than_equal" | "less_than_equal":
            return Refused("INVALID_ARGUMENT", f"{name} must be from 0 to {_LARGEST_NUMBER}.")
        case "string_too_long":
            return Refused("TOO_LARGE", f"{name} holds at most {_LONGEST_TEXT} characters. Shorten it.")
    wanted = _TYPES[_TOOLS[tool][1][name].type][1]
    return Refused("INVALID_ARGUMENT", f"{name} must be {wanted}, not {mistake['input']!a:.200}.")
