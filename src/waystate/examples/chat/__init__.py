"""A chat agent with durable model and tool calls, an approval, a Stop button and a budget.

On a terminal you talk to it: Ctrl-C stops a reply, and Ctrl-D leaves. Kill it at any time, and resume with --run ID.
"""

import argparse
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from waystate import Actor, Entry, Limits, Refused, Run, Runtime

from ..terminal import typed_unless_moved
from .workflow import Shop, chat

workflows = [chat]
deps = Shop()

CUSTOMER, MANAGER = Actor.human("customer"), Actor.human("manager")
TOUR = ["Where is my order A-17?", "Please refund order A-17.", "What else can you do?", *["And order B-42?"] * 3]
STOPPED = TOUR[2]


def main(argv: list[str], store: str) -> int:
    """Hold one conversation."""
    parser = argparse.ArgumentParser(prog="waystate demo chat", description=__doc__)
    parser.add_argument("--model", metavar="PROVIDER:NAME", help="a real model, in place of the script")
    parser.add_argument("--budget", type=float, help="what the conversation may cost (default: 0.05)")
    parser.add_argument("--run", metavar="ID", help="go on with this conversation")
    parser.add_argument("--delay", type=float, default=deps.delay, metavar="SECONDS", help="how long a tool takes")
    parser.add_argument(
        "--talk",
        action=argparse.BooleanOptionalAction,
        default=sys.stdin is not None and sys.stdin.isatty(),
        help="read your messages, or else play a short conversation (default: talk on a terminal)",
    )
    options = parser.parse_args(argv)
    if options.run and options.model:
        parser.error("a conversation keeps the model that it began with")
    if not 0 <= options.delay <= 3600:
        parser.error("--delay is from 0 to 3600 seconds")
    limits = None if options.budget is None else Limits(cost=options.budget)

    with Runtime(store, workflows, Shop(options.delay)) as rt:
        run = rt.get(options.run) if options.run else rt.start(chat, {"model": options.model}, limits=limits)
        if run.workflow != chat.name:
            parser.error(f"run {run.id} is not a chat")
        print(f"Run {run.id}, with {run.context.model or 'a script in place of a model'}.", flush=True)
        before = run.seq
        if options.run and (run.status == "failed" or limits):
            run = rt.retry(run.id, limits)
            for entry in rt.history(run.id, before):
                show(entry)
        run = converse(rt, watch(rt, run), options.talk)
    if run.error is not None and run.error.code == "LIMIT_REACHED":
        print(f"\nThe budget is used up: {run.spent:g} spent. Go on with --run {run.id} --budget MORE.")
    elif run.error is not None:
        print(f"\n{run.error.code}: {plain(run.error.message)}")
        if run.error.code != "UNKNOWN_MODEL":
            print(f"Then go on with --run {run.id}.")
        return 1
    elif run.status == "waiting":
        print(f"\n{run.spent:g} spent. Go on with --run {run.id}.")
    return 0


def converse(rt: Runtime, run: Run, talk: bool) -> Run:
    """Take the people's turns, from the keyboard or from the tour, until they leave or the run cannot go on."""
    tour = iter(TOUR)
    with suppress(EOFError, KeyboardInterrupt, StopIteration):
        while run.status == "waiting":
            text = None
            if run.state == "approval":
                prompt = f"  manager, refund order {plain(run.context.order)}? [y/N] "
                if (answer := read(rt, run, prompt, None if talk else "y")) is not None:
                    submit(rt, run, "approve" if answer.lower() in ("y", "yes") else "decline", {}, MANAGER)
            elif text := read(rt, run, "\nyou: ", None if talk else next(tour)):
                submit(rt, run, "say", {"text": text}, CUSTOMER)
            run = watch(rt, run, impatient=not talk and text == STOPPED)
    return run


def submit(rt: Runtime, run: Run, move: str, arguments: dict[str, str], actor: Actor) -> None:
    """Take a turn, unless somebody else has moved the run first."""
    try:
        rt.submit(run.id, move, arguments, actor, run.version, wait=False)
    except Refused as refusal:
        if refusal.code not in ("STALE_WORKFLOW_VERSION", "BUSY", "INVALID_TRANSITION"):
            raise
        print("  [answered elsewhere, so this was not taken]")


def read(rt: Runtime, run: Run, prompt: str, scripted: str | None) -> str | None:
    """A line from the keyboard, unless the tour has one. None if the run has moved meanwhile."""
    if scripted is None:
        line = typed_unless_moved(rt, run, prompt)
        return line and plain(line).strip()
    print(prompt + scripted)
    return scripted


def watch(rt: Runtime, run: Run, impatient: bool = False) -> Run:
    """Resume the run on another thread, and print what has happened since `run` was read. Ctrl-C stops a reply."""
    seen = run.seq
    with ThreadPoolExecutor(1) as driver:
        driven = driver.submit(rt.resume, run.id)
        while True:
            try:
                for entry in rt.follow(run.id, after=seen):
                    seen = entry.seq
                    show(entry)
                    if impatient and entry.kind == "emitted":
                        impatient = False
                        stop(rt, run.id)
                return driven.result()
            except KeyboardInterrupt:
                stop(rt, run.id)


def stop(rt: Runtime, id: str) -> None:
    """Press the Stop button. It is refused during a refund, or if the reply has just ended."""
    with suppress(Refused):
        rt.submit(id, "stop", actor=CUSTOMER, wait=False)


def show(entry: Entry) -> None:
    """Print what the customer would see of one entry."""
    data = entry.data
    if entry.kind == "emitted":
        print(plain("".join(data["items"])), end="", flush=True)
    elif entry.kind == "attempt_failed" and "final" not in data:
        print(f"\n  [{data['error']['code']}, trying again]")
    elif entry.kind == "transition" and data["to"] == "reply":
        print("assistant: ", end="", flush=True)
    elif entry.kind == "transition" and data["to"] in ("look_up", "refund"):
        print(f"  [tool: {data['to']}]", flush=True)
    elif entry.kind == "transition" and data["to"] == "listening":
        print(" [stopped]" if data["name"] == "stop" else "", flush=True)


def plain(text: str) -> str:
    """Text without control characters or anything else that a terminal cannot print."""
    return "".join(each if each.isprintable() or each == "\n" else " " for each in text)
