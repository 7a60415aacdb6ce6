"""The agent: test, race small fixes for each failure, write a test for the winner, apply it, and test again."""

from pathlib import Path

from pydantic import BaseModel, Field

from waystate import Limits, Retry, Step, Workflow
from waystate.llm import ModelUnavailable, ask

from . import edits
from .project import Edit, Outcomes, Project, failing

CASE = """from unittest import TestCase

from {module} import {function}


class Regression(TestCase):
    def test_{function}(self) -> None:
        self.assertEqual({call}, {result})
"""


class Fix(BaseModel):
    """The candidate that won a race, and how many tests still failed with it."""

    edit: Edit
    remaining: int


class Session(BaseModel):
    """The context. `candidates` and `fixes` go by the name of the failed test, and `tries` bounds each search."""

    project: Project
    tries: int = 100
    model: str | None = None
    outcomes: Outcomes = {}
    candidates: dict[str, list[Edit]] = {}
    fixes: dict[str, Fix] = {}


class Suggestion(BaseModel):
    """The number of a line in the list, and the corrected code for it."""

    number: int
    code: str = Field(max_length=160)


class Suggestions(BaseModel):
    """Fixes of one line each, the likeliest first."""

    fixes: list[Suggestion] = Field(max_length=3)


debug = Workflow("debug", context=Session, limits=Limits(parallel=4))


def short(test: str) -> str:
    """A test's class and method."""
    return ".".join(test.split(".")[-2:])


@debug.step(to=["investigate", "mended"])
def test(step: Step[Session]) -> str:
    """Run all the tests, with the fixes so far."""
    project = step.context.project
    if not Path(project.folder).is_dir():
        raise NotADirectoryError(f"{project.folder} is not a folder.")
    outcomes = project.test()
    if outcomes is None:
        raise RuntimeError(f"The tests crashed, or took more than {project.seconds:g} s.")
    if not outcomes:
        raise LookupError(f"{project.folder} has no unittest.TestCase in a file named test*.py.")
    step.context.outcomes, step.context.candidates, step.context.fixes = outcomes, {}, {}
    step.emit(f"test     {len(failing(outcomes))} of {len(outcomes)} fail\n")
    return "investigate" if failing(outcomes) else "mended"


@debug.step(to="apply")
def investigate(step: Step[Session]) -> None:
    """Start one task for each failure. The graph grows from there, and the run moves on when all of it has ended."""
    for name in sorted(failing(step.context.outcomes)):
        step.spawn(analyse, name, description=short(name))


@debug.task(retry=Retry(attempts=3, delay=0.5, on=ModelUnavailable))
def analyse(step: Step[Session], name: str) -> None:
    """Propose fixes for one failure, and start a race between the first two."""
    work = step.context
    places = [place for place in edits.suspects(work.outcomes, name) if work.project.editable(place[0])][:30]
    suggested = suggest(step, name, places) if work.model and places else []
    work.candidates[name] = [*dict.fromkeys(suggested + edits.candidates(work.project, places))][: work.tries]
    step.emit(f"analyse  {short(name)}: {work.outcomes[name].problem}\n")
    enter(step, name, 0)


def suggest(step: Step[Session], name: str, places: list[tuple[str, int]]) -> list[Edit]:
    """A model's fixes. They go ahead of the search's, and have to pass the same tests."""
    work, places = step.context, sorted(places)
    lines = [work.project.lines(file)[number - 1] for file, number in places]
    listing = "".join(f"{number}: {line}" for number, line in enumerate(lines))
    prompt = f"{short(name)} fails with {work.outcomes[name].problem}\nIt ran these lines:\n{listing}\nFix one of them."
    found = []
    for each in ask(step, work.model, prompt, Suggestions, stream=False).fixes:
        if 0 <= each.number < len(lines) and len(each.code.strip().splitlines()) == 1:
            (file, number), old = places[each.number], lines[each.number]
            found.append(Edit(file=file, line=number, old=old, new=old.replace(old.strip(), each.code.strip())))
    return found


def enter(step: Step[Session], name: str, first: int) -> None:
    """Add two candidates to the race. Rivals share a task name, by which the winner cancels them."""
    for number, edit in enumerate(step.context.candidates[name][first : first + 2], first):
        step.spawn(try_fix, name, number, name=f"fix {short(name)}", description=str(edit), priority=-number)


@debug.task
def try_fix(step: Step[Session], name: str, number: int) -> bool:
    """A fix that fails adds two more candidates. One that works cancels its rivals."""
    work = step.context
    edit = work.candidates[name][number]
    after = work.project.edited(edit).test(first=name)
    if after and mends(after, work.outcomes, name):
        work.fixes[name] = Fix(edit=edit, remaining=len(failing(after)))
        step.cancel(f"fix {short(name)}")
        return True
    enter(step, name, 2 * number + 2)
    return False


def mends(after: Outcomes | None, before: Outcomes, name: str) -> bool:
    """Whether that test now passes, and so does every test that passed before."""
    return after is not None and after.keys() >= before.keys() and failing(after) <= failing(before) - {name}


@debug.step(to=["test", "stuck"])
def apply(step: Step[Session]) -> str:
    """Take the fixes one at a time, best first, since two failures may have one cause. Add a test for each."""
    work, applied = step.context, len(step.context.project.edits)
    for name in sorted(work.fixes, key=lambda name: (work.fixes[name].remaining, name)):
        edit = work.fixes[name].edit
        if name not in failing(work.outcomes) or work.project.lines(edit.file)[edit.line - 1] != edit.old:
            continue
        after = work.project.edited(edit).test()
        if after and mends(after, work.outcomes, name):
            step.emit(f"fix      {edit}    (candidate {work.candidates[name].index(edit) + 1})\n")
            write_test(step, edit, after[name].calls)
            work.project.edits.append(edit)
            work.outcomes = after
    return "test" if len(work.project.edits) > applied else "stuck"


def write_test(step: Step[Session], edit: Edit, calls: dict[str, str | None]) -> None:
    """Turn the innermost call that the fix put right into a test. It must fail without the fix, and pass with it."""
    project = step.context.project
    for key, result in calls.items():
        module, _, call = key.partition(":")
        function = call.partition("(")[0]
        stem = f"test_{function}_line_{edit.line}"
        file = (Path(project.folder) / f"{stem}.py").relative_to(project.base).as_posix()
        if result is None or module.replace(".", "/") + ".py" != edit.file or (project.base / file).exists():
            continue
        added = project.added | {file: CASE.format(module=module, function=function, call=call, result=result)}
        trial = project.model_copy(update={"added": added})
        name = f"{file.removesuffix('.py').replace('/', '.')}.Regression.test_{function}"
        before = trial.test(first=name) or {}
        if name in failing(before) and mends(trial.edited(edit).test(), step.context.outcomes, name):
            project.added = added
            step.emit(f"write    {file}: {call} == {result}\n")
            return


debug.state("mended", terminal=True)
debug.state("stuck", terminal=True)
