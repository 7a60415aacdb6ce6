"""What the tests of models share."""

from contextlib import contextmanager

from pydantic import BaseModel, Field

from waystate import Rule, Runtime, Transition, Workflow
from waystate.testing import Clock


class City(BaseModel):
    name: str = Field(max_length=20)
    large: bool


def one_step(function, **policy):
    """A workflow that keeps what the function returns, as `answer`."""
    workflow = Workflow("asking")

    @workflow.step(to="done", **policy)
    def think(step):
        answer = function(step)
        step.context["answer"] = answer.model_dump() if isinstance(answer, BaseModel) else answer

    workflow.state("done", terminal=True)
    return workflow


@contextmanager
def asked(function, limits=None, **policy):
    """The runtime and the run, once that step has had its go."""
    workflow = one_step(function, **policy)
    with Runtime(":memory:", [workflow], clock=Clock()) as rt:
        yield rt, rt.start(workflow, limits=limits)


def entries(rt, run, kind):
    return [entry.data for entry in rt.history(run.id) if entry.kind == kind]


def emitted(rt, run):
    return "".join(item for data in entries(rt, run, "emitted") for item in data["items"])


class Draft(BaseModel):
    text: str = Field(min_length=1, max_length=40)


def keep(step):
    step.context["text"] = step.arguments.text


blog = Workflow("blog", rules=[Rule(reach="published", after="approve", by="human")])
blog.state("drafting", to={"write": Transition("review", input=Draft, action=keep)}, goal="Write one sentence")
blog.state("review", to={"approve": Transition("approved", actor="human")})
blog.state("approved", to={"publish": "published"})
blog.state("published", terminal=True)
workflows = [blog]
