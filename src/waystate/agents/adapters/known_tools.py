"""Checks, when an agent starts, that every tool rule and tool policy names a tool that exists."""

from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from functools import partial
from types import CodeType, FunctionType, MethodType
from typing import TypeAlias

from waystate.agents.adapters.options import Options
from waystate.agents.workspace.layout import READERS
from waystate.definition.compiled import Definition
from waystate.definition.tool_checks import unmatched_rules
from waystate.definition.tools.patterns import matches
from waystate.definition.work import Work
from waystate.engine.extension import Extension
from waystate.engine.step.step import Step
from waystate.values.errors import WorkError
from waystate.values.suggestions import suggest

Inside: TypeAlias = Callable[[object], Iterable[tuple[str, object]]]
"""Yields the name and function of each tool in a framework's agent or tool object, and nothing for other values."""

_MOST_VISITED = 2_000
_OF_ANOTHER_AGENT = 'If the tool belongs to another agent, list it for the workflow: tools=["*", "its_name"].'


def check_tools(step: Step, tools: Collection[str], options: Options, inside: Inside) -> None:
    """Raise if a rule or policy matches no tool, since a misspelt name would leave its tool ungoverned.

    A rule may also name a tool of another agent that the workflow's code refers to.
    """
    problems = [
        f"In the adapter's tools=, {pattern!r} names none of the agent's tools.{suggest(pattern, tools)}"
        for pattern in options.tools
        if not any(matches([pattern], name) for name in tools)
    ]
    workflow = Extension(step).definition
    if unmatched_rules(workflow, tools):
        served = READERS if workflow.about.get("kind") == "workspace" else ()
        elsewhere = {*workflow.listed_tools, *served, *_tools_nearby(workflow, inside)}
        if unmatched := unmatched_rules(workflow, tools, elsewhere):
            problems += [*unmatched, _OF_ANOTHER_AGENT]
    if problems:
        raise WorkError("INVALID_DEFINITION", " ".join(problems))


def governs_tools(step: Step) -> bool:
    """Whether the step's workflow has tool rules or a list of tools."""
    workflow = Extension(step).definition
    return bool(workflow.tool_rules or workflow.listed_tools)


def named_by_rules(workflow: Definition, tool: str) -> bool:
    """Whether any tool rule mentions the tool, as its subject or in `after` or `since`."""
    return any(matches((*rule.tools, *rule.after, *rule.since), tool) for rule in workflow.tool_rules)


def is_governed(workflow: Definition, tool: str) -> bool:
    """Whether a rule names the tool, or the workflow does not offer it in every state."""
    return named_by_rules(workflow, tool) or (bool(workflow.listed_tools) and not matches(workflow.tools, tool))


def _tools_nearby(workflow: Definition, inside: Inside) -> Iterator[str]:
    """The names of the functions that the workflow's code refers to, and of the tools of the agents it refers to."""
    actions = (edge.action for _, edge in workflow.edges())
    works = (*(state.step for state in workflow.states.values()), *workflow.tasks.values(), *actions)
    found: list[object] = [work.function for work in works if work is not None]
    seen = set(map(id, found))
    for index, each in enumerate(found):
        if index == _MOST_VISITED:
            return
        tools = list(inside(each))
        yield from (name for name, _ in tools)
        if isinstance(each, FunctionType):
            yield each.__name__
        for other in (*(function for _, function in tools), *_referred_to(each)):
            if id(other) not in seen:
                seen.add(id(other))
                found.append(other)


def _referred_to(value: object) -> Iterator[object]:
    if isinstance(value, partial):
        yield from (value.func, *value.args, *value.keywords.values())
    elif isinstance(value, Work):
        yield value.function
    elif isinstance(value, MethodType):
        yield from (value.__func__, value.__self__)
    elif isinstance(value, list | tuple | dict):
        yield from list(value.values() if isinstance(value, dict) else value)[:100]
    elif isinstance(value, FunctionType):
        yield from (value.__globals__[name] for name in _names(value.__code__) if name in value.__globals__)
        for cell in value.__closure__ or ():
            with suppress(ValueError):  # It has no value yet.
                yield cell.cell_contents


def _names(code: CodeType) -> list[str]:
    inner = (name for each in code.co_consts if isinstance(each, CodeType) for name in _names(each))
    return [*code.co_names, *inner]
