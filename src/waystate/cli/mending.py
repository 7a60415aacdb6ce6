"""The commands that are suggested for a failed run."""

from waystate import Failure, Run
from waystate.cli.invocation import Invocation
from waystate.cli.terminal import line
from waystate.views.facts import had_its_effect, met_its_limits
from waystate.views.remedies import Remedies, is_call

_WITH_CONTEXT = "with --context JSON for what it would have changed, or it may be done again"
_AS_RESULT = "with the JSON that the call would have returned, and the step goes on from there"


def mending(cli: Invocation, run: Run, error: Failure, taken: Remedies) -> None:
    """The commands that get a failed run past its error, of those that would be taken."""
    retry = cli.command("retry", run.id, *(["--limit", "NAME=N"] if met_its_limits(run) else []))
    if not taken.retry:
        if taken.obstacle:
            cli.say(taken.obstacle)
    elif error.code == "REPLAY_DIVERGED":
        cli.say("Next: restore the code, or whatever else it read, so that it makes the calls that it made before.")
        cli.say(f"  Then:          {retry}")
        cli.say(f"  Or give it up: {cli.command('cancel', run.id)}")
    elif had_its_effect(error):
        _resolving(cli, run, error, taken, "Next: ")
    elif error.code == "OUTCOME_UNKNOWN":
        cli.say("Next: find out whether its effect happened.")
        _resolving(cli, run, error, taken, "  If it did: ")
        cli.say(f"  If not:    {retry}")
    else:
        cli.say(f"Next: {retry}")
        # To resolve the step in place of its call would skip the rest of that step.
        if calls := [task for task in run.tasks if is_call(task) and task.id in taken.resolve]:
            cli.say(f"Or give the result of {line(calls[-1].name)} yourself: {_resolve(cli, run, calls[-1].id)}")
        elif taken.resolve:
            cli.say(f"Or give its result yourself: {_resolve(cli, run, _at_fault(error, taken))}")


def _resolving(cli: Invocation, run: Run, error: Failure, taken: Remedies, lead: str) -> None:
    """How to record an effect. The work that had it may be a child's, and is then resolved there."""
    if error.task_id not in taken.resolve and any(task.child and task.status == "failed" for task in run.tasks):
        cli.say(lead + cli.command("list", "--parent", run.id, "--status", "failed"))
        cli.say(" " * len(lead) + "and resolve the task in the child run that has it")
    elif taken.resolve:
        id = _at_fault(error, taken)
        in_step = any(task.id == id and is_call(task) for task in run.tasks)
        cli.say(lead + _resolve(cli, run, id))
        cli.say(" " * len(lead) + (_AS_RESULT if in_step else _WITH_CONTEXT))


def _at_fault(error: Failure, taken: Remedies) -> str:
    return error.task_id if error.task_id and error.task_id in taken.resolve else next(iter(taken.resolve))


def _resolve(cli: Invocation, run: Run, task: str) -> str:
    return cli.command("resolve", run.id, task, "OUTPUT")
