"""Small workflows and checks that several test files share."""

from contextlib import contextmanager

from waystate import Actor, Transition, WaystateError, Workflow

ANA = Actor.human("ana")


@contextmanager
def refused(code, *words):
    """The block raises an error with this code, whose message has these words. Gives a list that will hold it."""
    caught = []
    try:
        yield caught
    except WaystateError as error:
        caught.append(error)
    assert caught, f"nothing was raised, where {code} was due"
    assert caught[0].code == code, caught[0].message
    assert all(word in caught[0].message for word in words), caught[0].message


def kinds(rt, run, kind):
    """A run's entries of one kind."""
    return [entry for entry in rt.history(getattr(run, "id", run)) if entry.kind == kind]


def path(rt, run):
    """The names of the transitions that a run took."""
    return [entry.data["name"] for entry in kinds(rt, run, "transition")]


def statuses(run):
    return {task.name: task.status for task in run.tasks}


def one_step(function, *, name="flow", context=None, workflow=None, **options):
    """`workflow`, or a new one, with `function` as the step `work` and then the end `done`."""
    flow = workflow or Workflow(name, context=context)
    flow.step(**{"to": "done", **options}, name="work")(function)
    flow.state("done", terminal=True)
    return flow


def approval(name="approval", **options):
    """Asks a human, and then marks `paid AMOUNT` or ends unpaid."""
    flow = Workflow(name, **options)
    flow.state("ask", to={"approve": Transition("pay", actor="human"), "reject": Transition("done", actor="human")})

    @flow.step(to="done")
    def pay(step):
        step.deps.mark(f"paid {step.context.get('amount')}")
        step.context["paid"] = True

    flow.state("done", terminal=True)
    return flow


def boom(step, *arguments):
    raise ValueError("boom")


def idle(step, *arguments):
    return None
