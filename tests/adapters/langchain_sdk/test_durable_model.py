"""However a `durable` model is asked, the request is made and charged once."""

import asyncio
from inspect import isawaitable

import pytest
from langchain_core.output_parsers import StrOutputParser
from langchain_core.prompts import ChatPromptTemplate
from pydantic import BaseModel

from tests.adapters.flows import PRICES
from tests.adapters.frameworks.langchain import chat
from tests.adapters.model import plan
from tests.adapters.steps import flow_of, names, twice
from waystate.langchain import durable

HI, PROMPT, TEXT = plan(answer="Hi"), ChatPromptTemplate([("user", "{text}")]), StrOutputParser()


class Greeting(BaseModel):
    word: str


async def joined(pieces):
    return "".join([piece async for piece in pieces])


WAYS = {
    "stream": lambda llm: "".join(piece.text for piece in llm.stream(HI)),
    "astream": lambda llm: joined(piece.text async for piece in llm.astream(HI)),
    "batch": lambda llm: llm.batch([HI])[0].text,
    "pipe": lambda llm: llm.pipe(TEXT).invoke(HI),
    "before a function": lambda llm: (llm | (lambda reply: reply.text)).invoke(HI),
    "after a function": lambda llm: ((lambda _: HI) | llm).invoke("").text,
    "a chain's stream": lambda llm: "".join((PROMPT | llm | TEXT).stream({"text": HI})),
    "a chain's astream": lambda llm: joined((PROMPT | llm | TEXT).astream({"text": HI})),
    "a chain's batch": lambda llm: (PROMPT | llm | TEXT).batch([{"text": HI}])[0],
    "with listeners": lambda llm: llm.with_listeners().invoke(HI).text,
    "structured in a chain": lambda llm: (
        (PROMPT | llm.with_structured_output(Greeting)).invoke({"text": plan(answer={"word": "Hi"})}).word
    ),
}


@pytest.fixture
def llm(model):
    return durable(chat(model.url), prices=PRICES)


@pytest.mark.parametrize("way", WAYS)
def test_each_way_of_asking_is_recorded(llm, model, way):
    async def ask():
        reply = await asyncio.to_thread(WAYS[way], llm)
        return await reply if isawaitable(reply) else reply

    first, second, run = twice(ask)
    assert (first, second, names(run), len(model.requests), run.spent) == ("Hi", "Hi", ["model"], 1, pytest.approx(1))


@pytest.mark.parametrize("use", [lambda llm: llm, lambda llm: llm | (lambda reply: reply)], ids=["alone", "in a chain"])
def test_a_durable_fallback_is_charged_once_at_its_own_price(llm, model, use):
    dearer, model.errors = durable(chat(model.url), prices=(1500, 15000)), {1: 500}
    _, second, run = twice(lambda: use(llm.with_fallbacks([dearer])).ainvoke(HI))
    assert (second.text, len(model.requests), run.spent) == ("Hi", 2, pytest.approx(3))


def test_outside_a_step_it_streams_in_pieces(llm):
    assert [piece for piece in (PROMPT | llm | TEXT).stream({"text": HI}) if piece] == ["H", "i"]


@pytest.mark.parametrize("method", ["generate", "astream_events"])
def test_a_way_that_cannot_be_recorded_is_refused(llm, model, plain, method):
    run = plain(flow_of(lambda step: getattr(llm, method)(HI))).start("flow")
    assert f"{method}() cannot be recorded" in run.error.message and model.requests == []
