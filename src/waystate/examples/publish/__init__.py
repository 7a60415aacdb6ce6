"""A governed publishing workflow in YAML: an agent drafts, and only a person can approve.

The workflow is `publish.yaml`, and its executors run `desk.py`. The page goes to ./site, or to `PUBLISH_SITE`.
"""

import argparse
import os
import sys
from pathlib import Path

from waystate import Actor, Refused, Run, Runtime, load

from ..terminal import command

HERE = Path(__file__).resolve().parent

# The file's connection names its program by these variables, so that it runs wherever it is installed.
os.environ["PUBLISH_PYTHON"] = sys.executable
os.environ["PUBLISH_DESK"] = str(HERE / "desk.py")

workflows = load(HERE / "publish.yaml")


def main(argv: list[str], store: str) -> int:
    """Walk one article from its first draft to the site."""
    parser = argparse.ArgumentParser(prog="waystate demo publish", description=__doc__)
    parser.add_argument("--wait", action="store_true", help="stop at the review, and leave the approval to you")
    options = parser.parse_args(argv)
    writer, editor = Actor.agent("writer"), Actor.human("ana")

    with Runtime(store, workflows) as rt:
        id = rt.start("publish", {"slug": "otters"}, actor=writer).id
        print(f"Run {id} starts in 'drafting'.")

        def attempt(story: str, actor: Actor, transition: str, **arguments: str) -> Run:
            print(f"\n{story}\n  {actor}: {transition}")
            try:
                run = rt.submit(id, transition, arguments, actor=actor)
            except Refused as refusal:
                print(f"  refused, {refusal.code}: {refusal.message}")
                return rt.get(id)
            print(f"  now in {run.state!r}. {run.context.get('notes', '')}".rstrip())
            return run

        attempt("The style check sends a first draft back.", writer, "write", text="Otters are amazing!")
        attempt("The second one passes.", writer, "write", text="Sea otters sleep wrapped in kelp, so as not to drift.")
        attempt("The agent tries to skip the review.", writer, "publish")
        run = attempt("It tries to approve its own draft, claiming to be a person.", writer, "approve", role="human")
        if options.wait:
            print(f"\nThe run waits for you: {command(store)} approve {id} approve")
            return 0 if run.state == "review" else 1
        attempt("A person approves.", editor, "approve")
        run = attempt("Now the agent may publish.", writer, "publish")
    if run.status != "completed":
        return 1
    print(f"\nThe page is at {run.context['page']}.")
    return 0
