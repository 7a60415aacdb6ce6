"""Race waystate against other libraries and its own release. Exits 1 if a group fails or misses a bound."""

import argparse
import sys

from benchmarks import settings
from benchmarks.figures import conclude, show
from benchmarks.peers import duels, race
from benchmarks.process import Failed
from benchmarks.rounds import if_finished

GROUPS = {
    "libraries": race.against_all,
    "release": race.against_the_release,
    "awaited": duels.awaited_runs,
    "chat": duels.long_chat,
    "calls": duels.calls_in_a_step,
    "agent": duels.an_agents_calls,
}
DEFAULT = ["libraries", "awaited", "chat", "calls", "agent"]
EPILOG = f"""groups:
  libraries  counter, appends, parallel tasks and imports, against the libraries and the release;
             at full size it draws the chart
  release    the same against the release alone, which installs nothing
  awaited    2,000 awaited runs, against LangGraph
  chat       one more turn of a chat of 2,000, against LangGraph with DeltaChannel
  calls      2,000 calls in one step, against the steps of a DBOS workflow
  agent      a pydantic-ai agent that calls 50 tools, against the same on DBOS

{settings.HELP}"""


def main() -> int:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.peers",
        description=__doc__,
        epilog=EPILOG,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("names", nargs="*", metavar="GROUP", help=f"default: {' '.join(DEFAULT)}")
    parser.add_argument("--rounds", type=int, default=5, help="default: 5")
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.names if name not in GROUPS]:
        parser.error(f"there is no group named {unknown[0]!r}. Choose from: {', '.join(GROUPS)}")
    if arguments.rounds < 1:
        parser.error("--rounds must be at least 1")
    missed, failed = 0, []
    for name in arguments.names or DEFAULT:
        print(name, flush=True)
        try:
            missed += show(if_finished(name, GROUPS[name](arguments.rounds)))
        except Failed as error:
            print(error, file=sys.stderr)
            failed.append(name)
    return conclude(missed, failed)


if __name__ == "__main__":
    sys.exit(main())
