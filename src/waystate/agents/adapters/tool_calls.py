"""Shared by the adapters' tool calls: signatures for `step.tool`, and the note on arguments that a person edited."""

from waystate.definition.tools.signature import SchemaSignature, with_signature
from waystate.engine.extension import Extension
from waystate.engine.step.step import Step
from waystate.values.strict import Json, dumps

__all__ = ["SchemaSignature", "described_edit", "edit_note", "with_signature"]


def edit_note(step: Step) -> str | None:
    """Inside a tool's call: a note on the arguments that a person changed, or None. Store it with the result."""
    edit = Extension(step).edit
    if edit is None:
        return None
    who, asked, approved = edit
    return described_edit(who.name, asked, approved)


def described_edit(who: str, asked: Json, approved: Json) -> str | None:
    """The sentence for the model, or None if nothing was changed."""
    changes = [
        f"{name} from {dumps(asked.get(name))} to {dumps(value)}"
        for name, value in approved.items()
        if name not in asked or asked[name] != value
    ]
    return f"{who} approved this call after changing {', '.join(changes)}." if changes else None
