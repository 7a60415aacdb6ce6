"""Validating a definition before anything runs: its settings, its graph, its functions and its models."""

import inspect
import math
from collections.abc import Iterator, Mapping
from contextlib import suppress

from waystate.definition.actor import is_name
from waystate.definition.codec import Codec
from waystate.definition.compiled import Definition, Migration, successors
from waystate.definition.model_checks import model_findings
from waystate.definition.policy import Limits
from waystate.definition.work import Work
from waystate.values.errors import WorkError
from waystate.values.suggestions import suggest


def problems(workflow: Definition, proved: bool = True) -> list[str]:
    """A message for each mistake in a definition. A broken rule is a mistake only if `proved` is true."""
    found = [*_settings(workflow), *_structure(workflow), *_functions(workflow)]
    unusable = [each.message for each in model_findings(workflow, thorough=False) if each.severity == "fatal"]
    found += unusable or _uses_of_models(workflow)
    if workflow.rules:
        from waystate.definition.prover import rule_problems

        found += rule_problems(workflow, proved)
    if workflow.tool_rules:
        from waystate.definition.tool_checks import faults

        found += map(str, faults(workflow))
    return found


def traps(workflow: Definition) -> Iterator[str]:
    """A warning for each state that a run could never leave. The workflow is still valid, but a run fails there."""
    has_deadline = workflow.deadline is not None and workflow.deadline.target is not None
    for state in () if has_deadline or workflow.survives_unknown else workflow.states.values():
        step_leads_on = any(state.edges[name].target is not None for name in state.own)
        if state.terminal or state.exits or (state.takes_callers and not step_leads_on):
            continue
        advice = "Give that transition a target, or add one for a caller or a timer."
        if staying := [name for name in state.own or state.edges if state.edges[name].target is None]:
            yield f"After {staying[0]!r}, which stays put, nothing can leave {state.name!r}. {advice}"


def _settings(workflow: Definition) -> Iterator[str]:
    if not is_name(workflow.name):
        yield f"A workflow's name must be a short line of text, not {workflow.name!r}."
    if not isinstance(workflow.limits, Limits):
        yield f"limits must be a Limits, not {workflow.limits!r}."
    if type(workflow.version) is not int or not 1 <= workflow.version < 2**31:
        yield f"version must be a whole number of at least 1, not {workflow.version!r}."
        return
    for old, migration in workflow.migrations.items():
        if type(old) is not int or not 1 <= old < workflow.version:
            yield f"A migration's key must be the version that it migrates from, below {workflow.version}, not {old!r}."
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
        if state.terminal and state.tools:
            yield f"State {state.name!r} is terminal, so it cannot offer tools."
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
            yield from work_problems(work, 1, "the step as its only argument")
    for task in workflow.tasks.values():
        with suppress(TypeError, ValueError):  # It has no signature, which is found with the annotations.
            if not task.signature.parameters:
                yield f"Task {task.name!r} must take the step as its first parameter."
            elif task.fallback is not None and task.arity[1] < math.inf:
                yield from _callable_with(task.fallback, 1 + int(task.arity[1]), f"the arguments of {task.name!r}")


def _uses_of_models(workflow: Definition) -> Iterator[str]:
    for state in workflow.states.values():
        yield from memory_problems(state.name, state.memory)
    given, context = None if workflow.input is None else workflow.input.model, workflow.context.model
    if given is None or context is None:
        return
    fields = context.model_fields
    for name in given.model_fields if context.model_config.get("extra") != "allow" else ():
        if name not in fields:
            yield f"The input's field {name!r} is not a field of {context.__name__}.{suggest(name, fields)}"
    derives = any(each.info.mode != "after" for each in context.__pydantic_decorators__.model_validators.values())
    for name, field in fields.items():
        if field.is_required() and name not in given.model_fields and not derives:
            yield f"{context.__name__}.{name} has no default, and no caller can give it. Add it to {given.__name__}."


def work_problems(work: Work | None, count: int, what: str) -> Iterator[str]:
    """Why a function or one of its fallbacks cannot be called with `count` arguments, which `what` describes."""
    while work is not None:
        yield from _callable_with(work, count, what)
        work = work.fallback


def memory_problems(name: str, memory: Codec | None) -> Iterator[str]:
    """Why a step's memory cannot be built from its defaults."""
    try:
        if memory is not None:
            memory.accept({})
    except WorkError as error:
        advice = "needs a default for every field" if error.code == "INPUT_SCHEMA_VIOLATION" else "cannot be stored"
        yield f"The memory of {name!r} {advice}. {error.message}"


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
