"""An ordinary pydantic-ai agent for a shop, with rules, a manager's approval and a kill.

It needs the llm extra, but no key: without --model, a script stands in for the model.
"""

import argparse
import json
import multiprocessing
import os
import sqlite3
import sys
from concurrent.futures import ThreadPoolExecutor

import waystate.pydantic_ai  # noqa: F401  (Before pydantic-ai itself, so that a missing extra is named.)
from waystate import Actor, Entry, Refused, Run, Runtime

from ..terminal import command, show, typed_unless_moved
from .models import Fatal, model_named
from .shop import Shop
from .workflow import support

workflows = [support]
deps = model_named

BASKET = {"teapot": 45, "six cups": 60, "green tea": 15}
COMPLAINT = "The teapot arrived cracked. I want my money back."


def main(argv: list[str], store: str) -> int:
    """Sell one order, and answer the complaint about it."""
    parser = argparse.ArgumentParser(prog="waystate demo support", description=__doc__)
    parser.add_argument("--model", metavar="PROVIDER:NAME", help="a real model, in place of the script")
    parser.add_argument("--say", metavar="TEXT", help=f"the customer's message to a real model (default: {COMPLAINT})")
    parser.add_argument("--shop", metavar="FILE", help="the shop's database (default: demo-shop.db)")
    parser.add_argument("--wait", action="store_true", help="stop at the approval, and leave it to `waystate approve`")
    parser.add_argument("--run", metavar="ID", help="go on with this run")
    options = parser.parse_args(argv)
    if options.run and (options.model or options.say or options.shop):
        parser.error("a run keeps the model, the message and the shop that it began with")
    if options.say and not options.model:
        parser.error("--say needs --model, since the script knows only one complaint")
    if store == ":memory:":
        parser.error("a store in memory would not outlive the kill")
    try:
        model_named(options.model)
    except Exception as error:  # Each provider's library has errors of its own.
        parser.error(f"cannot use the model {options.model!r}: {error}")

    with Runtime(store, workflows, deps) as rt:
        if options.run:
            run = rt.get(options.run)
            if run.workflow != support.name or isinstance(run.context, dict):
                parser.error(f"run {run.id} is not one of this demo's")
        else:
            shop = Shop(os.path.abspath(os.path.expanduser(options.shop or "demo-shop.db")))
            try:
                order = shop.sell("sam@example.com", BASKET)
            except sqlite3.Error as error:
                parser.error(f"cannot keep the shop in {shop.path}: {error}")
            ticket = {"shop": shop.path, "order": order, "message": options.say or COMPLAINT, "model": options.model}
            run = rt.start(support, ticket, wait=False)
        show(f"Run {run.id}, with {run.context.model or 'a script in place of a model'}.")
        show(f"\ncustomer, about order {run.context.order}: {run.context.message}\n")
        if run.error is not None and run.error.code != "OUTCOME_UNKNOWN":
            rt.retry(run.id, wait=False)
        run = watch(rt, run.id, after=None)
        while run.status == "waiting" and not options.wait and decide(rt, rt.get(run.pending[0])):
            run = watch(rt, run.id, after=kill(rt, run, store))
    return conclude(run, command(store))


def decide(rt: Runtime, question: Run) -> bool:
    """Submit the manager's answer: yours on a terminal, and otherwise a lower amount. False if you leave."""
    asked = question.context["details"]["arguments"]["amount"]
    show(f"\nThe refund of ${asked} waits for a manager. No process has to stay alive for that.")
    typing = sys.stdin is not None and sys.stdin.isatty()
    manager = Actor.human((os.environ.get("USER") or "you") if typing else "ana", roles=["manager"])
    prompt, fair = f"The teapot cost ${BASKET['teapot']}. Type an amount, or no: ", str(BASKET["teapot"])
    while True:
        try:
            said = typed_unless_moved(rt, question, prompt) if typing else fair
        except (EOFError, KeyboardInterrupt):
            return False
        if said is None:
            return True
        said = said.strip().removeprefix("$")
        try:
            if said.lower() in ("n", "no"):
                rt.submit(question.id, "reject", actor=manager, wait=False)
            elif said.isdecimal() and len(said) < 10:
                rt.submit(question.id, "approve", {"amount": int(said)}, actor=manager, wait=False)
            else:
                continue
        except Refused as refusal:  # It was answered from elsewhere meanwhile.
            show(refusal.message)
        if not typing:
            show(f"The script plays the manager too. Only the teapot is broken, so she lowers it to ${fair}.")
        return True


def kill(rt: Runtime, run: Run, store: str) -> int:
    """Let another process continue the run and be killed. Returns the seq of the last entry shown."""
    show("\nAnother process takes the run over.")
    victim = multiprocessing.get_context("spawn").Process(target=drive_and_die, args=(store, run.id))
    victim.start()
    victim.join()
    entries = rt.history(run.id, after=run.seq)
    for entry in entries:
        narrate(entry)
    if victim.exitcode:
        show(f"\nThat process was killed (exit code {victim.exitcode}) before the model had read this.")
        show("This one runs the agent again from its start. Finished calls are replayed, and these are new:")
    return entries[-1].seq if entries else run.seq


def drive_and_die(store: str, id: str) -> None:
    """Continue the run until the model kills this process. On PostgreSQL the next one waits out the short lease."""
    with Runtime(store, workflows, lambda name: Fatal(model_named(name)), lease=3) as rt:
        rt.resume(id)


def watch(rt: Runtime, id: str, after: int | None) -> Run:
    """Resume the run until it waits or ends, and print the journal's entries as they are committed."""
    with ThreadPoolExecutor(1) as driver:
        driven = driver.submit(rt.resume, id)
        for entry in rt.follow(id, after):
            narrate(entry)
        return driven.result()


def narrate(entry: Entry) -> None:
    """Print an entry if it tells of a tool."""
    data = entry.data
    if data.get("name") not in ("look_up_order", "refund", "send_email"):
        return
    if entry.kind == "called":
        show(f"  model calls {data['name']}({keywords(data['args'][0])})")
    elif entry.kind == "began" and "arguments" in data:
        show(f"  approved as {data['name']}({keywords(data['arguments'])})")
    elif entry.kind == "returned":
        show(f"    -> {json.dumps(data.get('result', data['output']), ensure_ascii=False)}")
    elif entry.kind == "attempt_failed":
        show(f"    {data['error']['code']}: {data['error']['message']}")


def keywords(arguments: object) -> str:
    """A model's arguments, which need not be an object."""
    if not isinstance(arguments, dict):
        return repr(arguments)
    return ", ".join(f"{name}={value!r}" for name, value in arguments.items())


def conclude(run: Run, waystate: str) -> int:
    """Show how the run stands, what the shop's own database says, and what to do next."""
    if run.status == "waiting":
        show("\nThe run waits for a manager. Answer with one of:")
        show(f"""  {waystate} approve {run.pending[0]} approve '{{"amount": {BASKET["teapot"]}}}' --role manager""")
        show(f"  {waystate} approve {run.pending[0]} reject --role manager")
        show(f"Then run this demo with --run {run.id}, to read how it ended.")
        return 0
    if run.error is not None:
        show(f"\n{run.error.code}: {run.error.message}\nThen go on with --run {run.id}.")
    elif run.status == "completed":
        show(f"\nassistant: {run.context.note}")
    shop, order = Shop(run.context.shop), run.context.order
    refunds = ", ".join(f"${amount}" for amount in shop.refunds(order)) or "none"
    show(f"\nIn the shop's database, for order {order}. Refunds: {refunds}. Emails: {len(shop.emails(order))}.")
    show(f"Every call is on record: {waystate} history {run.id}")
    return 0 if run.status == "completed" else 1
