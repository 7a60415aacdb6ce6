"""What makes a definition unusable, found before anything runs."""

import inspect
from bisect import bisect
from collections.abc import Iterable, Iterator, Mapping

from waystate.machine.actor import is_name
from waystate.machine.codec import Codec
from waystate.machine.definition import Definition, Migration, State
from waystate.machine.policy import Limits
from waystate.machine.work import Work
from waystate.values.errors import WorkError


def problems(workflow: Definition, proved: bool = True) -> list[str]:
    """Everything that is wrong with it. Broken rules count only if it must be `proved`."""
    found = [*_settings(workflow), *_structure(workflow), *_functions(workflow)]
    if workflow.rules:
        from waystate.machine.prover import rule_problems

        found += rule_problems(workflow, proved)
    return found


def suggest(name: object, known: Iterable[str]) -> str:
    """' Did you mean …?' if a known name is close, or nothing."""
    from difflib import get_close_matches

    word, names = str(name), list(map(str, known))
    if len(names) > 64:  # Comparing is slow, and a slip leaves the start of a name or its end as it was.
        alike_at_end = _neighbours(word[::-1], [each[::-1] for each in names])
        names = _neighbours(word, names) + [each[::-1] for each in alike_at_end]
    close = get_close_matches(word, names, n=1)
    return f" Did you mean {close[0]!r}?" if close else ""


def _neighbours(word: str, names: list[str]) -> list[str]:
    ordered = sorted(names)
    at = bisect(ordered, word)
    return ordered[max(at - 4, 0) : at + 4]


def successors(workflow: Definition, state: State) -> Iterator[str]:
    """The states that can follow `state`, by any kind of edge."""
    for edge in state.edges.values():
        yield from (target for target in edge.targets if target is not None)
    if state.on_error is not None:
        yield state.on_error
    if workflow.deadline and workflow.deadline.target is not None and not state.terminal:
        yield workflow.deadline.target


def _settings(workflow: Definition) -> Iterator[str]:
    if not is_name(workflow.name):
        yield f"A workflow's name is a short line of text, not {workflow.name!r}."
    if not isinstance(workflow.limits, Limits):
        yield f"limits must be a Limits, not {workflow.limits!r}."
    if type(workflow.version) is not int or not 1 <= workflow.version < 2**31:
        yield f"version must be a whole number of at least 1, not {workflow.version!r}."
        return
    for old, migration in workflow.migrations.items():
        if type(old) is not int or not 1 <= old < workflow.version:
            yield f"A migration's key is the version that it leaves, below {workflow.version}, not {old!r}."
        elif not isinstance(migration, Migration):
            yield f"Migration {old} must be a Migration, not {migration!r}."
        elif not isinstance(migration.states, Mapping) or not all(
            map(is_name, (*migration.states, *migration.states.values()))
        ):
            yield f"The states of migration {old} must be {{old name: new name}}, not {migration.states!r}."
        elif migration.context is not None and not callable(migration.context):
            yield f"The context of migration {old} must be a function of the stored dict, not {migration.context!r}."
        elif old == workflow.version - 1:
            for target in set(migration.states.values()) - workflow.states.keys():
                yield f"Migration {old} leads to {target!r}, which is not a state.{suggest(target, workflow.states)}"


def _structure(workflow: Definition) -> Iterator[str]:
    states = workflow.states
    if not states:
        yield "It has no states. Declare one with state() or @step()."
        return
    if workflow.initial not in states:
        yield f"The initial state {workflow.initial!r} is not a state.{suggest(workflow.initial, states)}"
        return
    for state in states.values():
        for target in dict.fromkeys(map(str, successors(workflow, state))):
            if target not in states:
                yield f"State {state.name!r} leads to {target!r}, which is not a state.{suggest(target, states)}"
        if state.terminal and state.edges:
            yield f"State {state.name!r} is terminal, so it cannot have transitions."
        # A flat tool list may be empty until its tools are imported.
        excused = workflow.survives_unknown or (workflow.deadline and workflow.deadline.target)
        if not state.terminal and not state.edges and not excused:
            yield f"State {state.name!r} has no way out. Give it a transition, or make it terminal."
        if state.goal is not None and not isinstance(state.goal, str):
            yield f"The goal of {state.name!r} must be text, not {state.goal!r}."
    reached, queue = {workflow.initial}, [workflow.initial]
    for name in queue:
        for target in map(str, successors(workflow, states[name])):
            if target in states and target not in reached:
                reached.add(target)
                queue.append(target)
    for name in states:
        if name not in reached:
            yield f"State {name!r} cannot be reached from {workflow.initial!r}, the initial state."


def _functions(workflow: Definition) -> Iterator[str]:
    for state in workflow.states.values():
        for work in (state.step, *(edge.action for edge in state.edges.values())):
            yield from work_problems(work, 1, "the step alone")
        yield from memory_problems(state.name, state.memory)
    for task in workflow.tasks.values():
        try:
            codecs = [codec for _, codec in task.parameters] + [task.output]
            for codec in codecs:
                codec.prepare()
        except IndexError:
            yield f"Task {task.name!r} must take the step as its first parameter."
        except Exception as error:
            yield f"The annotations of task {task.name!r} cannot be used: {str(error).splitlines()[0]}"
        else:
            if task.fallback is not None and not inspect.getfullargspec(task.function).varargs:
                yield from _callable_with(task.fallback, 1 + len(task.parameters), f"the arguments of {task.name!r}")


def work_problems(work: Work | None, count: int, what: str) -> Iterator[str]:
    """Why a function or one of its fallbacks cannot be called with `count` arguments, which `what` describes."""
    while work is not None:
        yield from _callable_with(work, count, what)
        work = work.fallback


def memory_problems(name: str, memory: Codec | None) -> Iterator[str]:
    """Why a memory cannot start empty."""
    try:
        if memory is not None:
            memory.accept({})
    except WorkError as error:
        yield f"The memory of {name!r} needs a default for every field. {error.message}"


def _callable_with(work: Work, count: int, what: str) -> Iterator[str]:
    if inspect.isgeneratorfunction(work.function) or inspect.isasyncgenfunction(work.function):
        yield f"{work.name!r} is a generator, so its body would never run. Use step.emit() in place of yield."
    try:
        if callable(work.function):
            work.signature.bind(*range(count))
    except TypeError as error:
        yield f"{work.name!r} must be callable with {what}: {error}."
    except ValueError:
        return  # A built-in without a signature.
