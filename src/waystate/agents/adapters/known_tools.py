"""At an agent's start its tools are known, so a rule or a policy that names none of them is an error."""

from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from functools import partial
from types import CodeType, FunctionType, MethodType
from typing import TypeAlias

from waystate.agents.adapters.options import Options
from waystate.definition.compiled import Definition
from waystate.definition.tool_checks import unmatched_rules
from waystate.definition.tools.patterns import matches
from waystate.engine.extension import Extension
from waystate.engine.step.step import Step
from waystate.values.errors import WorkError
from waystate.values.suggestions import suggest

Inside: TypeAlias = Callable[[object], Iterable[tuple[str, object]]]
"""Of one of a framework's agents or tools: the name and the function of each tool. Of anything else, nothing."""

_MOST_VISITED = 2_000


def check_tools(step: Step, tools: Collection[str], options: Options, inside: Inside) -> None:
    """A misspelt name would leave its tool without the rule. A rule may also be about another agent's tools."""
    problems = [
        f"In the adapter's tools=, {pattern!r} names none of the agent's tools.{suggest(pattern, tools)}"
        for pattern in options.tools
        if not any(matches([pattern], name) for name in tools)
    ]
    workflow = Extension(step).definition
    if unmatched_rules(workflow, tools):
        elsewhere = {*workflow.listed_tools, *_tools_nearby(workflow, inside)}
        if unmatched := unmatched_rules(workflow, tools, elsewhere):
            problems += [*unmatched, 'If it is another agent\'s, list it for the workflow: tools=["*", "its_name"].']
    if problems:
        raise WorkError("INVALID_DEFINITION", " ".join(problems))


def named_by_rules(workflow: Definition, tool: str) -> bool:
    """Whether a tool rule must hear of that tool's calls."""
    return any(matches((*rule.tools, *rule.after, *rule.since), tool) for rule in workflow.tool_rules)


def is_governed(workflow: Definition, tool: str) -> bool:
    """Whether a rule names it, or the workflow does not offer it everywhere."""
    return named_by_rules(workflow, tool) or (bool(workflow.listed_tools) and not matches(workflow.tools, tool))


def _tools_nearby(workflow: Definition, inside: Inside) -> Iterator[str]:
    """The names of the functions that the workflow's code refers to, and of the tools of the agents that it does."""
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
