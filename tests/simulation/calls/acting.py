"""Following a script, in a `def` or an `async def`, and telling the ledger what ran and what each call gave.

The logic is written once, as generators. They yield whatever a call gave, which a coroutine must still await.
"""

import asyncio
from contextvars import copy_context
from functools import partial
from typing import Any, NamedTuple

from pydantic import BaseModel

from tests.simulation.calls.scripts import CALLS, TIMEOUT, start_of
from tests.simulation.tools.rules import FAILURE
from waystate import CallFailed, Refused, current_step
from waystate.values.errors import WorkError


class Ticket(BaseModel):
    ticket: int


class Heard(NamedTuple):
    """What the line `tag` gave to the function that ran as `effect`, when `landed` entries had been stored."""

    effect: Any
    tag: str
    verb: str
    value: Any
    landed: int

    def __str__(self):
        return f"{self.effect} got {self.value!r} from its {self.verb} at {self.tag}"


def function(work, is_async):
    """A `def` or an `async def` that runs the generator `work(is_async, ...)`."""

    def blocking(*args, **named):
        return _block(work(False, *args, **named))

    async def awaited(*args, **named):
        return await _await(work(True, *args, **named))

    return awaited if is_async else blocking


def _block(lines):
    try:
        given = None
        while True:
            given = lines.send(given)
    except StopIteration as end:
        return end.value


async def _await(lines):
    go_on = partial(lines.send, None)
    while True:
        try:
            pending = go_on()
        except StopIteration as end:
            return end.value
        try:
            go_on = partial(lines.send, await pending)
        except BaseException as error:
            go_on = partial(lines.throw, error)


def perform(is_async, step, kind, plan, tag, script, arguments=None):
    """The body of any function: the script, and then what its kind does. It gives its effect."""
    effect = step.deps.world.ledger.called(step, kind, tag, CALLS[kind])
    effect.is_inside, effect.tool, effect.arguments = True, plan.get("tool"), arguments
    try:
        # All that a replay is promised to see again goes into the arguments of its calls.
        given = [len(step.context["marks"]), step.now.timestamp()]
        actor = Performer(step, effect, is_async)
        yield from actor.follow(script, tag, given)
        yield actor.pause(plan["pause"])
        yield from _behave(actor, kind, plan["failures"])
        effect.has_returned = True
        return effect
    finally:
        effect.is_inside = False


def _behave(actor, kind, failures):
    step, effect, is_first = actor.step, actor.effect, actor.step.attempt == 1
    if (
        kind == "hopeless"
        or (kind in ("broken", "declined") and is_first)
        or (kind == "flaky" and step.attempt <= failures)
    ):
        effect.has_raised = True
        raise ValueError("Nothing was done.")
    if kind == "killer" and step.attempt <= failures:
        step.deps.end(has_crashed=True)
    effect.has_paid = not CALLS[kind].get("repeatable", True)
    effect.is_lost = kind in ("lose", "garble") and is_first
    if kind == "lose" and is_first:
        raise WorkError("OUTCOME_UNKNOWN", "The line went dead.")
    if (kind == "slow" and step.attempt <= failures) or (kind == "stall" and is_first):
        yield actor.pause(TIMEOUT * 1.5)


_UNDO = {"kind": "plain", "is_async": False, "pause": 0, "failures": 0, "catches": False, "has_id": False, "script": []}


class Performer(NamedTuple):
    """Each verb is a method. It takes its line, its tag and what the line before gave, and gives a result."""

    step: Any
    effect: Any
    is_async: bool

    def pause(self, seconds):
        return asyncio.sleep(seconds) if self.is_async else self.step.deps.sleep(seconds)

    def follow(self, script, tag, given):
        for index, line in enumerate(script):
            given = yield from getattr(self, line["verb"])(line, f"{tag}.{index}", given)
        return given

    def _hear(self, tag, verb, value):
        ledger = self.step.deps.world.ledger
        ledger.heard.append(Heard(self.effect, tag, verb, value, len(ledger.landed)))
        ledger.tell(ledger.heard[-1])
        return value

    def call(self, line, tag, given):
        """One that is made twice has the same name, id and arguments both times."""
        results = []
        for count in range(line["times"]):
            results.append((yield from self._call(line, tag, f"{tag}#{count}", given)))
        return results

    def _call(self, line, name, tag, given):
        def work(is_async, *_):
            effect = yield from perform(is_async, current_step(), line["kind"], line, tag, line["script"])
            return float("nan") if effect.is_lost else effect.mark

        options = {"name": line["kind"], "id": name if line["has_id"] else None, **CALLS[line["kind"]]}
        try:
            result = yield self.step.call(function(work, line["is_async"]), name, given, **options)
        except CallFailed:
            if not line["catches"]:
                raise
            return (yield from self._undo(tag, given))
        return self._hear(tag, "call", result)

    def _undo(self, tag, given):
        return self._call(_UNDO, f"{tag} undo", f"{tag} undo", given)

    def tool(self, line, tag, given):
        for index, use in enumerate(line["uses"]):
            for count in range(use["times"]):
                yield from self._use(use, f"{tag}:{index}", f"{tag}:{index}#{count}", given)
        return given

    def _use(self, use, name, tag, given):
        """Only its id tells it from the same call in another branch."""

        def work(is_async, **arguments):
            step = current_step()
            effect = yield from perform(is_async, step, use["kind"], use, tag, [], arguments)
            effect.result = FAILURE if step.attempt in use["fails_at"] and not effect.is_lost else effect.mark
            return float("nan") if effect.is_lost else effect.result

        options = {"name": use["tool"], "id": name, **CALLS[use["kind"]]}
        try:
            result = yield self.step.tool(function(work, use["is_async"]), use["arguments"], **options)
        except Refused as refusal:
            result = refusal.message
        except CallFailed:
            if not use["catches"]:
                raise
            return (yield from self._undo(tag, given))
        return self._hear(tag, "tool" if isinstance(result, str) else "call", result)

    def child(self, line, tag, given):
        try:
            context = yield self.step.call(line["job"]["workflow"], start_of(line["job"], tag))
        except CallFailed:
            if not line["catches"]:
                raise
            return (yield from self._undo(tag, given))
        return self._hear(tag, "child", context.get("tag"))

    def sleep(self, line, tag, given):
        yield self.step.sleep(line["seconds"])
        return given

    def receive(self, line, tag, given):
        message = yield self.step.receive(line["name"], Ticket, line["timeout"])
        return self._hear(tag, "receive", message and message.ticket)

    def ask(self, line, tag, given):
        answer = yield self.step.ask_human(tag, Ticket, details=given, timeout=line["timeout"])
        return self._hear(tag, "ask", answer.value.ticket if answer else answer.reason)

    def chatter(self, line, tag, given):
        if line["is_loud"]:
            self.step.emit(tag)
            self.step.spend(0.25 + int(tag.rpartition(".")[2]) / 64)  # No two of one function are alike.
        yield self.pause(line["pause"])
        return given

    def together(self, line, tag, given):
        """A coroutine has a task group or gathers. A `def` has threads, or runs a loop as `run_sync` does."""
        actor = self._replace(is_async=self.is_async or not line["is_strict"])
        branches = [actor.follow(each, f"{tag}/{index}", given) for index, each in enumerate(line["branches"])]
        if self.is_async:
            return (yield (_grouped if line["is_strict"] else _gathered)(branches))
        if line["is_strict"]:
            return _threaded(self.step.deps, branches)
        with asyncio.Runner(loop_factory=self.step.deps.new_loop) as runner:
            runner.get_loop().set_exception_handler(lambda *_: None)  # Branches that `gather` leaves behind may raise.
            return runner.get_loop().run_until_complete(_gathered(branches))


async def _gathered(branches):
    return await asyncio.gather(*map(_await, branches))


async def _grouped(branches):
    async with asyncio.TaskGroup() as group:
        tasks = [group.create_task(_await(each)) for each in branches]
    return [task.result() for task in tasks]


def _threaded(process, branches):
    results, errors, locks = [None] * len(branches), [], [process.lock() for _ in branches]

    def run(index):
        try:
            results[index] = _block(branches[index])
        except BaseException as error:
            errors.append(error)
        locks[index].release()

    for index, lock in enumerate(locks):
        lock.acquire()
        process.start_thread(partial(copy_context().run, run, index))
    for lock in locks:
        lock.acquire()
    if errors:
        raise errors[0]
    return results
