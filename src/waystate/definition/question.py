"""The built-in workflow of a question to a person. Its input has the role, the timeout and the answer's schema."""

from collections.abc import Iterator
from datetime import datetime, timedelta
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, Any

from waystate.definition.codec import OBJECT, Codec
from waystate.definition.compiled import Definition, Edge, State
from waystate.definition.json_schema import check_fit, validator_of
from waystate.values.strict import Json, clone, dumps, loads

if TYPE_CHECKING:
    from pydantic import BaseModel

QUESTION = "waystate.question"
# The question about a tool call, with the tool's name. Views recognise an approval by this text.
ALLOW_TOOL = "Allow this call of {}?"
# Stored in place of an answer's unset fields when only its schema checked it, because its model was not loaded.
UNCHECKED = [["*"]]

_REASON = {"type": "object", "properties": {"reason": {"type": "string"}}, "additionalProperties": False}
_NOTHING = {"type": "object", "properties": {}, "additionalProperties": False}


def question_input(shown: Json, role: str | None, timeout: float | None, schema: Json, model: str | None) -> Json:
    """The input that starts a question. `shown` becomes its context, and `model` names the answer's class."""
    return {"shown": shown, "role": role, "timeout": timeout, "schema": schema, "model": model}


def question(input: Json) -> Definition:
    """The definition for a question with this input. Any process can make it, with or without the asker's code."""
    return _definition(input["role"], input["timeout"], dumps(input["schema"] or _NOTHING), input["model"])


@lru_cache(maxsize=256)
def _definition(role: str | None, timeout: float | None, schema: str, model: str | None) -> Definition:
    def deadline(step: Any) -> datetime | None:
        return None if timeout is None else step.now + timedelta(seconds=timeout)

    edges = [
        Edge("approve", "approved", human=True, role=role, input=_Form(loads(schema), model)),
        Edge("reject", "rejected", human=True, role=role, input=_Form(_REASON, None)),
        *([] if timeout is None else [Edge("time_out", "timed_out", "timer", at=deadline)]),
    ]
    ends = {str(edge.target): State(str(edge.target), terminal=True) for edge in edges}
    return Definition(
        QUESTION,
        "asked",
        {"asked": State("asked", {edge.name: edge for edge in edges}), **ends},
        internal=True,
        opening=lambda given: (given["shown"], {key: value for key, value in given.items() if key != "shown"}),
        forkable=False,
    )


class _Form:
    """Checks an answer by its model, if this process has that, and otherwise by its schema."""

    def __init__(self, schema: Json, model: str | None) -> None:
        self.schema, self._model = schema, model

    @property
    def model(self) -> "type[BaseModel] | None":
        codec = self._codec()
        return None if codec is None else codec.model

    def _codec(self) -> Codec | None:
        return next((codec for codec in map(Codec, _models_named(self._model)) if codec.schema == self.schema), None)

    def receive(self, given: Any) -> tuple[Json, Json]:
        if (codec := self._codec()) is not None:
            return codec.receive(given)
        value = OBJECT.accept(given)
        check_fit(self._validator, value)
        return value, [] if self._model is None else UNCHECKED

    def decode(self, stored: Json) -> Json:
        return clone(stored)

    @cached_property
    def _validator(self) -> Any:
        return validator_of(self.schema)


def _models_named(name: str | None) -> "Iterator[type[BaseModel]]":
    """The loaded pydantic models with this name, newest first. A name from the store never causes an import."""
    if name is not None:
        from pydantic import BaseModel

        models = [BaseModel]
        for model in models:
            models += model.__subclasses__()
        yield from (model for model in reversed(models) if model.__qualname__ == name)
