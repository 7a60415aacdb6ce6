"""Finding the models, defaults and annotations in a definition whose values could not be stored."""

import inspect
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

from waystate.definition.codec import Codec
from waystate.definition.compiled import Definition
from waystate.definition.work import Work
from waystate.values.strict import spell


class Finding(NamedTuple):
    """One problem. "fatal" makes the definition unusable, "error" fails the work that meets it, and "warning" may."""

    severity: Literal["fatal", "error", "warning"]
    message: str


def model_findings(workflow: Definition, thorough: bool) -> Iterator[Finding]:
    """Yield each problem once. `thorough` also checks defaults, which calls their factories, and the input's types."""
    starting = [("The context", workflow.context), ("The input", workflow.input)]
    others: list[tuple[str, object]] = []
    for state in workflow.states.values():
        others.append((f"The memory of {state.name!r}", state.memory))
        others += [(f"The input of '{state.name}.{name}'", edge.input) for name, edge in state.edges.items()]
    for subject, codec in (*starting, *others):
        if not isinstance(codec, Codec) or codec.model is None:
            continue
        named = f"{subject}, {codec.model.__name__},"
        found = list(_type_findings(named, codec, "fatal" if (subject, codec) in starting else "error"))
        yield from found
        if thorough and all(each.severity == "warning" for each in found):
            yield from _default_findings(codec)
    if thorough and workflow.input is not None and workflow.input.model and workflow.context.model:
        from waystate.definition.misfits import misfits

        wanted = workflow.context.model.model_fields
        for name, field in workflow.input.model.model_fields.items():
            for why in misfits(field.annotation, wanted[name].annotation, name) if name in wanted else ():
                yield Finding("warning", f"The input allows what the context may refuse: {why}")
    for task in workflow.tasks.values():
        yield from _task_findings(task)


def _type_findings(subject: str, codec: Codec, if_certain: Literal["fatal", "error"]) -> Iterator[Finding]:
    if codec.is_plain:
        return
    try:
        schema = codec.storage.schema
    except Exception as error:
        yield Finding("fatal", f"{subject} cannot be used: {_unusable(codec, error)}")
        return
    from waystate.definition.codec.faults import faults_in

    for path, reason, certain in dict.fromkeys(faults_in(schema)):
        place = f"has the field '{spell(path)}', which" if path else "can hold a value that"
        yield Finding(if_certain if certain else "warning", f"{subject} {place} {reason}")


def _unusable(codec: Codec | None, error: Exception) -> str:
    name = getattr(error, "name", None)
    if not isinstance(error, NameError) or name is None:
        return str(error).splitlines()[0]
    fields = codec.model.model_fields if codec is not None and codec.model is not None else {}
    holder = next((f" of its field {key!r}" for key, field in fields.items() if name in str(field.annotation)), "")
    advice = "Define or import it where the annotation is written, and not only under TYPE_CHECKING."
    return f"the type {name!r}{holder} is not defined. {advice}"


def _default_findings(codec: Codec) -> Iterator[Finding]:
    model = codec.model
    assert model is not None
    may_be_replaced = model.__pydantic_decorators__.model_validators or model.__pydantic_post_init__
    for name, field in model.model_fields.items():
        is_validated = field.validate_default or model.model_config.get("validate_default")
        if field.is_required() or is_validated or field.default_factory_takes_validated_data:
            continue
        try:
            problem = codec.default_problem(name, field.get_default(call_default_factory=True))
        except Exception as error:
            yield Finding(
                "warning", f"The default of {model.__name__}.{name} could not be built for this check: {error!r}."
            )
            continue
        if problem:
            yield Finding("warning" if may_be_replaced else "error", problem)


def _task_findings(task: Work) -> Iterator[Finding]:
    try:
        signature = task.signature
    except (TypeError, ValueError) as error:
        yield Finding("fatal", f"The annotations of task {task.name!r} cannot be used: {error}")
        return
    by_name = (inspect.Parameter.KEYWORD_ONLY, inspect.Parameter.VAR_KEYWORD)
    parameters = [each for each in signature.parameters.values() if each.kind not in by_name]
    if parameters and parameters[0].kind is not inspect.Parameter.VAR_POSITIONAL:
        del parameters[0]
    annotations: list[tuple[str, Any]] = [(f"The parameter {each.name!r}", each.annotation) for each in parameters]
    for what, annotation in (*annotations, ("The return type", signature.return_annotation)):
        subject = f"{what} of task {task.name!r}"
        try:
            codec = task.codec(annotation)
        except Exception as error:
            yield Finding("fatal", f"{subject} cannot be used: {_unusable(None, error)}")
        else:
            yield from _type_findings(subject, codec, "error")
