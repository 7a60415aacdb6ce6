"""A framework's tool, as `step.tool` takes it, and what the model is to read of a person's edit."""

from waystate.definition.tools.signature import SchemaSignature, with_signature
from waystate.engine.extension import Extension
from waystate.engine.step.step import Step
from waystate.values.strict import Json, dumps

__all__ = ["SchemaSignature", "described_edit", "edit_note", "with_signature"]


def edit_note(step: Step) -> str | None:
    """Inside the call of a tool: which arguments a person changed, if any. Store it with the tool's result."""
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
