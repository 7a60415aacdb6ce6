"""A research agent that answers a question from documents, with its sources, and survives a kill.

It needs no key and no network. Kill it halfway and run it again: it goes on where it stopped.
"""

import argparse
import os
import sys

from waystate import Actor, Refused, Run, Runtime

from ..terminal import command, show, typed_unless_moved, watch
from .report import Brief
from .workflow import research

workflows = [research]

QUESTION = "When are default parameter values evaluated?"


def main(argv: list[str], store: str) -> int:
    """Answer one question."""
    parser = argparse.ArgumentParser(prog="waystate demo research", description=__doc__)
    parser.add_argument("question", nargs="*", metavar="QUESTION", help=f"default: {QUESTION}")
    parser.add_argument("--docs", metavar="DIR", help="Markdown, text or reST files (default: Python's reference)")
    parser.add_argument("--words", type=int, default=300, metavar="N", help="ask about a longer report (default: 300)")
    parser.add_argument("--model", metavar="PROVIDER:NAME", help="a model to plan, summarise and answer")
    parser.add_argument("--delay", type=float, default=0.5, metavar="SECONDS", help="each step's pause (default: 0.5)")
    parser.add_argument("--run", metavar="ID", help="go on with this run, or show its report")
    options = parser.parse_intermixed_args(argv)
    if options.words < 1 or not 0 <= options.delay <= 3600:
        parser.error("--words is at least 1, and --delay is from 0 to 3600")
    if options.docs is not None and not options.question:
        parser.error("--docs needs a question about those documents")
    docs = None if options.docs is None else os.path.abspath(os.path.expanduser(options.docs))
    brief = Brief(question=" ".join(options.question) or QUESTION, docs=docs, words=options.words, model=options.model)

    with Runtime(store, workflows, deps=options.delay) as rt:
        run = rt.get(options.run) if options.run else unfinished(rt, brief, anything=not options.question)
        if run is None:
            run = rt.start(research, {"brief": brief}, wait=False)
            show(f"Run {run.id}. Kill it whenever you like, and run this again.\n")
        elif run.workflow != research.name or isinstance(run.context, dict):
            parser.error(f"run {run.id} is not one of this demo's")
        run = watch(rt, run)
        while run.status == "waiting":
            show("\n\n".join(["\nThe draft:", run.context.report, *run.context.doubts]))
            if not decide(rt, run):
                break
            run = watch(rt, rt.get(run.id))
    return conclude(run, command(store))


def unfinished(rt: Runtime, brief: Brief, anything: bool) -> Run | None:
    """The latest open run with this brief (or with `anything`, any killed run), if the user wants to resume it."""
    runs = [run for run in rt.list(research) if not isinstance(run.context, dict)]
    runs = [run for run in runs if run.context.brief == brief or (anything and run.status == "running")]
    if not runs or runs[-1].status in ("completed", "cancelled"):
        return None
    run = runs[-1]
    show(f"Run {run.id} stopped in {run.state!r}: {run.context.brief.question}")
    if (answer("Resume it? [Y/n] ") or "y").startswith("n"):
        return None
    show("Resuming. What was finished is not done again.\n")
    return run


def decide(rt: Runtime, run: Run) -> bool:
    """Submit the person's decision, or notice one that is made elsewhere. False if nobody is there to make one."""
    while sys.stdin and sys.stdin.isatty():
        try:
            said = typed_unless_moved(rt, run, "\naccept, shorten, or drop N? ")
        except EOFError:
            break
        if said is None:
            return True
        move, _, number = said.strip().lower().partition(" ")
        try:
            arguments = {"source": number.strip("[] ")} if move == "drop" else None
            rt.submit(
                run.id, move or "?", arguments, Actor.human(os.environ.get("USER") or "you"), run.version, wait=False
            )
        except Refused as refusal:
            show(refusal.message)
            if rt.get(run.id).transitions and refusal.code != "STALE_WORKFLOW_VERSION":  # Else it has moved meanwhile.
                continue
        return True
    return False


def answer(prompt: str) -> str | None:
    """A line from the terminal, if there is one."""
    try:
        return input(prompt).strip().lower() if sys.stdin and sys.stdin.isatty() else None
    except EOFError:
        return None


def conclude(run: Run, waystate: str) -> int:
    """Show how the run stands, and what to do next."""
    if run.status == "waiting":
        show("\nThe run waits for you. Answer with one of:")
        for move in ("accept", "shorten", """drop '{"source": 2}'"""):
            show(f"  {waystate} approve {run.id} {move}")
        show(f"Then run this demo with --run {run.id}, to read the report.")
        return 0
    if run.error is not None:
        show(f"\n{run.error.code}: {run.error.message}\nRun this again to go on from {run.state!r}.")
    elif run.status == "completed":
        question = run.context.brief.question
        show(f"\n{question}\n{'=' * min(len(question), 80)}\n\n{run.context.report}")
    show(f"\nEvery step is on record: {waystate} history {run.id}")
    return 0 if run.state == "answered" else 1
