"""The `retry` and `resolve` commands that are suggested for a failed run."""

from waystate import Failure, Run
from waystate.cli.invocation import Invocation
from waystate.cli.terminal import line
from waystate.views.facts import had_its_effect, met_its_limits
from waystate.views.remedies import Remedies, is_call

_WITH_CONTEXT = "with --context JSON for what the task would have changed in the context, or its work may be repeated"
_AS_RESULT = "with the JSON that the call would have returned, and the step goes on from there"


def suggest_recovery(cli: Invocation, run: Run, error: Failure, remedies: Remedies) -> None:
    """Print the commands that can recover a failed run. Only those that the run would accept are suggested."""
    retry = cli.command("retry", run.id, *(["--limit", "NAME=N"] if met_its_limits(run) else []))
    if not remedies.retry:
        if remedies.obstacle:
            cli.say(remedies.obstacle)
    elif error.code == "REPLAY_DIVERGED":
        cli.say("Next: restore the code, and anything else that the step read, so that it makes the same calls again.")
        cli.say(f"  Then:          {retry}")
        cli.say(f"  Or cancel it:  {cli.command('cancel', run.id)}")
    elif had_its_effect(error):
        _resolving(cli, run, error, remedies, "Next: ")
    elif error.code == "OUTCOME_UNKNOWN":
        cli.say("Next: find out whether its effect happened.")
        _resolving(cli, run, error, remedies, "  If it did: ")
        cli.say(f"  If not:    {retry}")
    else:
        cli.say(f"Next: {retry}")
        # To resolve the step in place of its call would skip the rest of that step.
        if calls := [task for task in run.tasks if is_call(task) and task.id in remedies.resolve]:
            cli.say(f"Or give the result of {line(calls[-1].name)} yourself: {_resolve(cli, run, calls[-1].id)}")
        elif remedies.resolve:
            cli.say(f"Or give its result yourself: {_resolve(cli, run, _at_fault(error, remedies))}")


def _resolving(cli: Invocation, run: Run, error: Failure, remedies: Remedies, lead: str) -> None:
    """Print how to record an effect with `resolve`. If the task is in a child run, it must be resolved there."""
    if error.task_id not in remedies.resolve and any(task.child and task.status == "failed" for task in run.tasks):
        cli.say(lead + cli.command("list", "--parent", run.id, "--status", "failed"))
        cli.say(" " * len(lead) + "and resolve the task in the child run that has it")
    elif remedies.resolve:
        id = _at_fault(error, remedies)
        in_step = any(task.id == id and is_call(task) for task in run.tasks)
        cli.say(lead + _resolve(cli, run, id))
        cli.say(" " * len(lead) + (_AS_RESULT if in_step else _WITH_CONTEXT))


def _at_fault(error: Failure, remedies: Remedies) -> str:
    return error.task_id if error.task_id and error.task_id in remedies.resolve else next(iter(remedies.resolve))


def _resolve(cli: Invocation, run: Run, task: str) -> str:
    return cli.command("resolve", run.id, task, "OUTPUT")
