"""The seven tools as clients see them: their names, their schemas, and the checking of their arguments."""

from collections.abc import Mapping
from typing import NamedTuple

from waystate.config.compiler import PROXY
from waystate.values.errors import Refused
from waystate.values.strict import Json

KINDS = ("workflow", "capability", "connection")
INSTRUCTIONS = (
    "Search for a workflow or a capability, start it, and then follow the links in each answer. "
    "They are the only moves that are legal now."
)

_REQUIRED = object()
_LONGEST_TEXT = 1000
_TYPES = {"string": (str, "text"), "integer": (int, "a whole number"), "object": (dict, "a JSON object")}


class _Parameter(NamedTuple):
    type: str
    description: str
    default: object = _REQUIRED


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
    """What `tools/list` gives, whatever stands behind."""
    return [
        {"name": names(name), "description": description, "inputSchema": _schema(parameters)}
        | ({} if name in ("workflow.start", "workflow.submit") else {"annotations": {"readOnlyHint": True}})
        for name, (description, parameters) in _TOOLS.items()
    ]


def _schema(parameters: Mapping[str, _Parameter]) -> Json:
    properties = {
        name: {"type": each.type, "description": each.description} | ({"enum": [*KINDS]} if name == "kind" else {})
        for name, each in parameters.items()
    }
    required = [name for name in parameters if name not in ("kind", "limit")]
    return {"type": "object", "properties": properties, "required": required, "additionalProperties": False}


def checked(tool: str, given: Mapping[str, Json]) -> list[Json]:
    """The arguments in order, with defaults for those that are absent or null. Others are ignored."""
    values = []
    for name, (kind, _, default) in _TOOLS[tool][1].items():
        value, (wanted, words) = given.get(name), _TYPES[kind]
        if value is None and default is _REQUIRED:
            raise Refused("INVALID_ARGUMENT", f"{name} is required.")
        if wanted is int and type(value) is float and value.is_integer():
            value = int(value)
        if value is not None and type(value) is not wanted:
            raise Refused("INVALID_ARGUMENT", f"{name} must be {words}, not {value!a:.200}.")
        if type(value) is int and not 0 <= value < 2**31:
            raise Refused("INVALID_ARGUMENT", f"{name} must be from 0 to {2**31 - 1}.")
        if type(value) is str and len(value) > _LONGEST_TEXT:
            raise Refused("TOO_LARGE", f"{name} holds at most {_LONGEST_TEXT} characters. Shorten it.")
        values.append(default if value is None else value)
    return values
