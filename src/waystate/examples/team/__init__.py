"""A team: three analysts in parallel and a reporter. After an update, only those that it affects run again.

They review your text files, or else four pages of Python's reference.
"""

import argparse
import json
import re
from pathlib import Path

from waystate import Run, Runtime

from ..terminal import command, show
from .agents import Brief, team

workflows = [team]

TOPICS = ("for", "while", "with", "try")


def main(argv: list[str], store: str) -> int:
    """Write a report, and then change the brief twice."""
    parser = argparse.ArgumentParser(prog="waystate demo team", description=__doc__)
    parser.add_argument("files", nargs="*", metavar="FILE", help="Markdown or plain text")
    parser.add_argument("--focus", default="exception", metavar="WORD", help="what to look for (default: exception)")
    parser.add_argument("--then", default="loop", metavar="WORD", help="the focus after the update (default: loop)")
    parser.add_argument("--model", metavar="PROVIDER:NAME", help="a model for the findings and the conclusion")
    options = parser.parse_intermixed_args(argv)
    if not all(re.search(r"\w", word) for word in (options.focus, options.then)):
        parser.error("--focus and --then each take a word")
    try:
        brief = Brief(documents=read(options.files), focus=options.focus, model=options.model)
    except ValueError as error:
        parser.error(str(error))

    with Runtime(store, workflows) as rt:
        run = rt.start(team, brief, wait=False)
        show(f"Run {run.id}. The team reads: {', '.join(brief.documents)}.")
        if not report(rt.resume(run.id)):
            return 1

        show(f"\nNow the focus moves to {options.then!r}. Two of the analysts never asked for that field.")
        brief.focus = options.then
        if not report(rt.submit(run.id, "update", {"input": brief})):
            return 1

        show("\nNow each document gains an empty line. The reporter runs only if an analyst finds news.")
        brief.documents = {name: f"{text}\n" for name, text in brief.documents.items()}
        if not report(rt.submit(run.id, "update", {"input": brief})):
            return 1
    show(f"\nThe run waits for more updates: {command(store)} show {run.id}")
    return 0


def read(files: list[str]) -> dict[str, str]:
    """The files' text, in whichever of Unicode's encodings they were saved."""
    if not files:
        from pydoc_data.topics import topics

        return {name: topics[name] for name in TOPICS}
    documents = {}
    for name in files:
        try:
            data = Path(name).read_bytes()
            documents[name] = re.sub(r"\r\n?", "\n", data.decode(json.detect_encoding(data)))
        except (OSError, UnicodeDecodeError) as error:
            raise ValueError(f"cannot read {name}: {getattr(error, 'strerror', 'save it as UTF-8')}") from None
    return documents


def report(run: Run) -> bool:
    """Show who ran, and the page if it is new. False if an agent failed, which leaves it stale until the next time."""
    state = run.context
    idle = [name for name in state.agents if name not in state.agent_execution_order]
    show(f"  ran:          {', '.join(state.agent_execution_order) or 'nobody'}")
    if idle:
        show(f"  did not run:  {', '.join(idle)}")
    for name, reason in state.stale.items():
        show(f"  {name} is stale: {reason}")
    if "reporter" in state.agent_execution_order:
        show(f"\n{state.reporter}")
    return not state.stale
