"""Showing an agent a smaller model than the one that another agent returned."""

from types import NoneType
from typing import Any, get_args

from waystate.definition.codec import is_model
from waystate.definition.misfits import choices
from waystate.values.strict import Json


def projected(stored: Json, target: Any) -> Json:
    """`stored` with only the fields that `target` names, at every depth."""
    kinds = [each for each in choices(target) if each is not NoneType]
    if len(kinds) != 1:
        return stored
    kind = kinds[0]
    if is_model(kind) and type(stored) is dict and not kind.__pydantic_root_model__:
        fields = kind.model_fields
        kept = (name for name in stored if name in fields or kind.model_config.get("extra") == "allow")
        return {name: projected(stored[name], fields[name].annotation if name in fields else Any) for name in kept}
    inner = get_args(kind)
    if type(stored) is list and (len(inner) == 1 or ... in inner):
        return [projected(each, inner[0]) for each in stored]
    if type(stored) is list and len(inner) == len(stored):
        return list(map(projected, stored, inner))
    if type(stored) is dict and len(inner) == 2:
        return {key: projected(each, inner[1]) for key, each in stored.items()}
    return stored
