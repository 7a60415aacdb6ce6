"""A debugging agent that fixes failing tests, by racing small edits against each other in a growing task graph.

It works on copies, and prints a patch. It finds slips within one line, such as a wrong operator or variable.
"""

import argparse
import os
from pathlib import Path

from waystate import Runtime

from ..terminal import command, show, watch
from .project import Project, failing
from .workflow import Session, debug

workflows = [debug]

SHOP = str(Path(__file__).with_name("shop"))


def main(argv: list[str], store: str) -> int:
    """Fix the failing tests of one project."""
    parser = argparse.ArgumentParser(prog="waystate demo debug", description=__doc__)
    parser.add_argument("--project", default=SHOP, metavar="DIR", help="code with unittest tests (default: a shop)")
    parser.add_argument("--tries", type=int, default=100, metavar="N", help="edits for each failure (default: 100)")
    parser.add_argument("--timeout", type=float, default=30, metavar="SECONDS", help="for all the tests (default: 30)")
    parser.add_argument("--patch", type=Path, metavar="FILE", help="save the patch here too")
    parser.add_argument("--model", metavar="PROVIDER:NAME", help="a model to suggest fixes, ahead of the search")
    parser.add_argument("--run", metavar="ID", help="go on with a run that was killed or has failed")
    options = parser.parse_args(argv)
    if not 1 <= options.tries <= 300 or not 0 < options.timeout <= 86400:
        parser.error("--tries is from 1 to 300, and --timeout is above 0 and at most a day")
    project = Project(folder=os.path.abspath(os.path.expanduser(options.project)), seconds=options.timeout)

    with Runtime(store, workflows) as rt:
        session = Session(project=project, tries=options.tries, model=options.model)
        run = rt.get(options.run) if options.run else rt.start(debug, session, wait=False)
        if not isinstance(run.context, Session):
            parser.error(f"run {run.id} is not one of this demo's")
        show(f"Run {run.id}, on a copy of {run.context.project.folder}.\n")
        run = watch(rt, run)
    if run.error is not None:
        show(f"\n{run.error.code}: {run.error.message}\nThen go on with --run {run.id}.")
        return 1

    if patch := run.context.project.patch():
        show(f"\n{patch}\nThe tests are its only judge, so read the patch before you use it.")
    for name in sorted(failing(run.context.outcomes)):
        show(f"\nNot mended: {name}. Edits tried: {len(run.context.candidates.get(name, []))}.")
    if run.tasks:
        show(f"\nSee the race, with its losers and cancelled rivals: {command(store)} show {run.id}")
    if options.patch:
        try:
            options.patch.write_bytes(patch.encode())
        except OSError as error:
            parser.error(f"cannot write {options.patch}: {error.strerror}. Try again with --run {run.id}")
        show(f"To apply it: patch -p1 -d {run.context.project.base} < {options.patch}")
    return 0 if run.state == "mended" else 1
