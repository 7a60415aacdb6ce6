"""The forms in which an operator resolves a failed task, by giving its result."""

from itertools import islice
from typing import NamedTuple

from waystate import Task
from waystate.console.forms.fields import ABSENT
from waystate.console.forms.flat import FlatForm
from waystate.console.forms.form import Form
from waystate.console.forms.models import stored_schema
from waystate.values.strict import Json, dumps
from waystate.views.detail import Detail
from waystate.views.facts import facts, stored_context
from waystate.views.remedies import is_call

_KEYS = 30
_SMALL = 5000


class Resolution(NamedTuple):
    """The forms that resolve one task. `task` is None for a step or an action.

    `context` has a field for each small key of the context, and `rest` takes any other keys as JSON.
    """

    id: str
    name: str | None
    task: Task | None
    output: Form
    context: Form
    rest: Form

    @property
    def forms(self) -> list[Form]:
        """The output, context and rest forms."""
        return [self.output, self.context, self.rest]

    def read(self) -> tuple[Json, dict[str, Json] | None]:
        """The output, and those keys of the context that the operator changed."""
        changed = {name: each.read() for name, each in self.context.fields.items() if each.is_changed}
        rest = self.rest.read().get("rest", {})
        if not isinstance(rest, dict):
            self.rest.fields["rest"].error, rest = 'This takes an object, such as {"key": 1}.', {}
        for name in changed.keys() & rest.keys():
            self.rest.fields["rest"].error = f"{name!r} is also changed above. Give it once."
        for name, each in self.context.fields.items():
            if name in changed and changed[name] is ABSENT:
                each.error = each.error or "A key can be changed, but not removed."
        return self.output.read().get("output"), (changed | rest) or None

    def blame(self, message: str) -> bool:
        """Show an error at the output's fields, if it is about them."""
        if is_about_output := bool(self.output.fields) and message.startswith("'output"):
            self.output.blame(message)
        return is_about_output


def resolution(key: str, detail: Detail, id: str, *, is_flat: bool) -> Resolution:
    """The forms for the task `id`. In a flat form, any output but a step's is given as JSON."""
    task = next((each for each in detail.run.tasks if each.id == id), None)
    has_context = task is None or not is_call(task)
    about = 'Keys that the context lacks, or that are not shown above, such as {"receipt": 7}.'
    rest = {"rest": {"title": "Other keys", "description": about, "type": "object"}} if has_context else {}
    context = _context(detail) if has_context and "kind" not in detail.definition.about else (None, {})
    output = {"properties": {"output": {}}} if is_flat and id != detail.step else _output(detail, id, task)
    return Resolution(
        id,
        detail.resolvable.get(id),
        task,
        (FlatForm if is_flat else Form)(f"{key}.output", output),
        Form(f"{key}.context", *context, edits=True),
        Form(f"{key}.rest", {"properties": rest}),
    )


def _output(detail: Detail, id: str, task: Task | None) -> Json:
    if id == detail.step:
        state = detail.definition.states.get(detail.run.state)
        choice = {"title": "The transition that the step would have taken", "enum": list(state.own if state else ())}
        return {"properties": {"output": choice}, "required": ["output"]} if len(choice["enum"]) > 1 else None
    if task is None:
        return None
    node = next(each for each in facts(detail.run).nodes if each.id == id)
    work = detail.definition.tasks.get(node.work or "")
    schema = {} if work is None else stored_schema(work.output.annotation)
    if schema.get("type") == "null":
        return None
    about = "What the call would have returned." if is_call(task) else "What the task would have returned."
    definitions = {"$defs": schema.pop("$defs", {})}
    output = schema | {"title": "Output", "description": about}
    return {"properties": {"output": output}, "required": ["output"] * bool(schema), **definitions}


def _context(detail: Detail) -> tuple[Json, dict[str, Json]]:
    """The schema and the current values of the context's small keys. A large value would be too hard to edit."""
    model, context = detail.definition.context.model, stored_context(detail.run)
    declared = {} if model is None else stored_schema(model)
    small = {name: value for name, value in islice(context.items(), _KEYS) if len(dumps(value)) <= _SMALL}
    properties = {name: declared.get("properties", {}).get(name, {}) for name in small}
    return {"properties": properties, "$defs": declared.get("$defs", {})}, small
