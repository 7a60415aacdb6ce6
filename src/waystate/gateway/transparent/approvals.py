"""Holding a tool call until a person approves it, in the inbox or, if the operator allows that, in the client."""

import asyncio
from contextlib import suppress
from functools import partial
from typing import TypeAlias

import anyio
from mcp import MCPError

from waystate import Run
from waystate.definition.actor import Actor
from waystate.engine.host import Host
from waystate.gateway.front import stopping
from waystate.gateway.transparent import elicitation
from waystate.gateway.transparent.client import Request
from waystate.values.errors import Refused, WaystateError
from waystate.values.strict import Json

# How often a call that waits says so, for the clients that give up on silence.
PROGRESS_SECONDS = 5.0

# It ends with None for an answer, or else with why the call waits no longer.
_Wait: TypeAlias = "asyncio.Future[WaystateError | None]"


class InputRequired(Exception):
    """Asks for input in the 2026 protocol: the server returns `result`, and the client calls again with the answer."""

    def __init__(self, question: str, form: Json) -> None:
        asked = {question: {"method": "elicitation/create", "params": form}}
        self.result = {"resultType": "input_required", "inputRequests": asked}


class Approvals:
    """The calls that wait for approval. At most one call waits for each question."""

    def __init__(self, host: Host) -> None:
        self._host, self.is_draining = host, False
        self._waits: dict[str, _Wait] = {}

    def drain(self) -> None:
        """End the waiting calls with an error. Their questions stay open."""
        self.is_draining = True
        for wait in self._waits.values():
            _end(wait, stopping())

    async def wait(self, request: Request, tool: str, id: str) -> None:
        """Wait until the question is answered or has ended."""
        question = await self._read(id)
        person = elicitation.person_to_ask(request, question)
        if person is not None and request.is_modern:
            if not isinstance(reply := (request.params.get("inputResponses") or {}).get(id), dict):
                raise InputRequired(id, elicitation.form(question))
            await self._host.in_thread(partial(elicitation.answer, self._host, question, person, reply))
            question, person = await self._read(id), None
        if self.is_draining:
            raise stopping()
        # A client that gave up may not have said so. That call must not use the approval that this one waits for.
        if id in self._waits:
            _end(self._waits[id], Refused("BUSY", f"The same call of {tool} was made again, and waits in its place."))
        wait = self._waits[id] = asyncio.get_running_loop().create_future()
        try:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(self._watch, request, tool, question, wait)
                tasks.start_soon(_end_if_unheard, request, wait)
                if person is not None:
                    tasks.start_soon(self._elicit, request, question, person, wait)
                error = await wait
                tasks.cancel_scope.cancel()
        finally:
            if self._waits.get(id) is wait:
                del self._waits[id]
        if error is not None:
            raise error

    async def _watch(self, request: Request, tool: str, question: Run, wait: _Wait) -> None:
        try:
            while question.status == "waiting":
                await request.report_waiting(f"Waiting for a person to approve {tool}: question {question.id}")
                with anyio.move_on_after(PROGRESS_SECONDS):
                    await self._host.moved_on(question.id, question.seq)
                question = await self._read(question.id)
        except WaystateError as error:
            _end(wait, error)
        _end(wait, None)

    async def _elicit(self, request: Request, question: Run, person: Actor, wait: _Wait) -> None:
        form, context = elicitation.form(question), request.context
        with suppress(MCPError, ValueError):  # The inbox has the question all the same.
            reply = await context.session.elicit_form(form["message"], form["requestedSchema"], context.request_id)
            try:
                given = reply.model_dump()
                await self._host.in_thread(partial(elicitation.answer, self._host, question, person, given))
            except WaystateError as error:
                _end(wait, error)

    async def _read(self, id: str) -> Run:
        return await self._host.in_thread(partial(self._host.runtime.get, id))


async def _end_if_unheard(request: Request, wait: _Wait) -> None:
    """End the wait if the client disconnects, so that the approval is left for the client's retry."""
    await request.hung_up()
    _end(wait, Refused("BUSY", "The client closed its connection. The question is still open."))


def _end(wait: _Wait, error: WaystateError | None) -> None:
    if not wait.done():
        wait.set_result(error)
