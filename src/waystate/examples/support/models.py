"""A script that stands in for a model, and a model that kills its process."""

import json
import os
import re
from collections.abc import AsyncIterator
from typing import Any, NoReturn

from pydantic_ai.messages import ModelMessage, RetryPromptPart, ToolReturnPart, UserPromptPart
from pydantic_ai.models import Model, infer_model
from pydantic_ai.models.function import AgentInfo, DeltaToolCall, DeltaToolCalls, FunctionModel
from pydantic_ai.models.wrapper import WrapperModel

SIGKILL = 9


def model_named(name: str | None) -> Model:
    """A real model, or without a name the script."""
    return FunctionModel(stream_function=script, model_name="script") if name is None else infer_model(name)


async def script(messages: list[ModelMessage], _: AgentInfo) -> AsyncIterator[str | DeltaToolCalls]:
    """A scripted model that refunds too early and too much, but corrects itself from its tools' answers."""
    parts = [part for message in messages for part in message.parts]
    prompt = next(str(part.content) for part in parts if isinstance(part, UserPromptPart))
    order = int(re.findall(r"order (\d+)", prompt)[0])
    answers: dict[str | None, Any] = {
        part.tool_name: part.content for part in parts if isinstance(part, ToolReturnPart | RetryPromptPart)
    }
    paid = re.search(r"Refunded (\$\d+)", str(answers.get("refund")))
    outcome = f"We have refunded {paid[1]}." if paid else "We could not give a refund."
    if not answers:
        yield call("refund", order=order, amount=100)
    elif "look_up_order" not in answers:
        yield call("look_up_order", order=order)
    elif getattr(parts[-1], "tool_name", None) == "look_up_order":
        yield call("refund", order=order, amount=answers["look_up_order"]["total"])
    elif "send_email" not in answers:
        yield call("send_email", order=order, text=f"We are sorry. {outcome}")
    else:
        yield f"{outcome} The customer has been told."


def call(tool: str, **arguments: object) -> DeltaToolCalls:
    return {0: DeltaToolCall(tool, json.dumps(arguments))}


class Fatal(WrapperModel):
    """A model that kills the process on its first real request. Replayed requests do not reach it."""

    def request_stream(self, *_: Any, **__: Any) -> NoReturn:
        os.kill(os.getpid(), SIGKILL)
        raise AssertionError("The process outlived SIGKILL.")
