"""What an annotation or a model's class declares, read without building a schema."""

from types import NoneType, UnionType
from typing import TYPE_CHECKING, Annotated, Any, Union, get_args, get_origin

if TYPE_CHECKING:
    from pydantic import BaseModel


def unwrapped(annotation: Any) -> tuple[Any, list[Any]]:
    """The type inside `Annotated` and `Optional`, and its marks."""
    marks: list[Any] = []
    while True:
        origin, arguments = get_origin(annotation), get_args(annotation)
        if origin is Annotated:
            annotation, marks = arguments[0], [*marks, *arguments[1:]]
        elif origin in (Union, UnionType) and len(arguments) == 2 and NoneType in arguments:
            annotation = arguments[1] if arguments[0] is NoneType else arguments[0]
        else:
            return NoneType if annotation is None else annotation, marks


def stands_in_parts(model: "type[BaseModel]") -> bool:
    """Whether a model's fields can be validated and stored one at a time."""
    found = model.__pydantic_decorators__
    checks = [*found.field_validators.values(), *found.model_validators.values()]
    return not (
        model.__pydantic_root_model__
        or model.__pydantic_post_init__
        or model.__pydantic_custom_init__
        or model.model_config.get("extra") == "allow"
        or found.validators
        or found.root_validators
        or found.field_serializers
        or found.model_serializers
        or any(check.info.mode != "after" for check in checks)  # type: ignore[attr-defined]
        or any(field.exclude or getattr(field, "exclude_if", None) for field in model.model_fields.values())
    )


def judges_field(model: "type[BaseModel]", field: object) -> bool:
    """Whether one of the model's own validators sees that field."""
    found = model.__pydantic_decorators__
    named = {name for each in found.field_validators.values() for name in each.info.fields}
    return bool(found.model_validators or named & {field, "*"})
