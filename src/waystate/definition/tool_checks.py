"""Validating a workflow's tool rules: wrong types, contradictions, cycles, and names that match no tool."""

import inspect
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import NamedTuple, TypeAlias

from waystate.definition.actor import is_name
from waystate.definition.cel.scan import Mention, Unreadable
from waystate.definition.compiled import Definition
from waystate.definition.tools.conditions import CelCondition, PythonCondition
from waystate.definition.tools.facts import Past
from waystate.definition.tools.patterns import covers, listed, matches, may_overlap
from waystate.definition.tools.rule import CONDITIONS, LISTS, Clause, ToolRule, origin
from waystate.definition.work import is_async
from waystate.values.suggestions import suggest

# The key of the rule that is at fault, and what is wrong.
_Found: TypeAlias = Iterator[tuple[str, str]]
# A comma that is not among the characters of a pattern's brackets.
_LIST_AS_TEXT = re.compile(r",(?![^\[]*\])")
_WILDCARD = re.compile(r"[*?\[]")


class Fault(NamedTuple):
    """Something wrong with one `key` of a rule."""

    clause: Clause
    key: str
    message: str

    @property
    def sentence(self) -> str:
        """The message, prefixed with the tools that the rule is for."""
        return f"The rule for {' or '.join(map(repr, self.clause.tools)) or 'a tool'}: {self.message}"

    def __str__(self) -> str:
        place = self.clause.declared and origin(self.clause.declared)
        return f"{place}: {self.sentence}" if place else self.sentence


def faults(definition: Definition) -> Iterator[Fault]:
    """Yield every mistake in the tool rules. Raises `MISSING_EXTRA` if they need CEL and it is not installed."""
    never = _never_first(definition.tool_rules)
    banned = [name for each in definition.tool_rules if each.at_most == 0 and not each.when for name in each.tools]
    for clause in definition.tool_rules:
        found = list(_types(clause.declared)) if clause.declared else []
        if not found:
            found = [*_contradictions(clause), *_unoffered(clause, definition), *_circles(clause, never)]
            if clause.when is None and clause.after and all(covers(banned, each) for each in clause.after):
                found.append(("after", "it waits for a tool that another rule bans with at_most 0."))
        for key in CONDITIONS:
            found += [(key, f"{key} {problem}") for problem in _condition(clause, key, definition)]
        yield from (Fault(clause, key, message) for key, message in dict.fromkeys(found))


def unmatched_rules(
    definition: Definition, known_tool_names: Iterable[str], elsewhere: Collection[str] = (), each_name: bool = False
) -> list[str]:
    """A message for each rule whose `tool`, `after` or `since` matches no known tool and none in `elsewhere`.

    Normally one match in a list is enough. With `each_name`, every name that has no wildcard must match.
    """
    known, problems = sorted(known_tool_names), []
    for clause in definition.tool_rules:
        for key, patterns in _patterns(clause).items():
            idle = [each for each in patterns if not any(matches([each], name) for name in (*known, *elsewhere))]
            if idle and len(idle) == len(patterns):
                wrong = {idle[0]: f"{key} names none of the tools."}
            else:
                names = (name for name in idle if each_name and not _WILDCARD.search(name))
                wrong = {name: f"{key} has {name!r}, which is none of the tools." for name in names}
            for name, said in wrong.items():
                advice = suggest(name, known) or f" They are: {', '.join(known) or 'none'}."
                problems.append(f"In the rule '{clause.label}', {said}{advice}")
    return problems


def _patterns(clause: Clause) -> dict[str, tuple[str, ...]]:
    return {"tool": clause.tools, "after": clause.after, "since": clause.since}


def _types(rule: ToolRule) -> _Found:
    for key in LISTS:
        given = getattr(rule, key)
        if (given is not None or key == "tool") and not listed(given):
            yield key, f"{key} must be a name, or a list of at least one, not {given!r:.100}."
        elif joined := next((name for name in listed(given) or () if _LIST_AS_TEXT.search(name)), None):
            yield key, f"{key} has {joined!r} as one name. Write several as a list."
    for key in CONDITIONS:
        given = getattr(rule, key)
        if not (given is None or isinstance(given, str) or callable(given)):
            yield key, f"{key} must be a CEL expression or a function of the call, not {given!r:.100}."
    if rule.at_most is not None and (type(rule.at_most) is not int or not 0 <= rule.at_most < 2**63):
        yield "at_most", "at_most must be a whole number of at least 0 that fits in 64 bits."
    if rule.by not in (None, "human"):
        yield "by", f"by must be 'human' or left out, not {rule.by!r:.100}. To ask for a role, use role."
    if rule.role is not None and not is_name(rule.role):
        yield "role", f"role must be one name, not {rule.role!r:.100}."
    if rule.reason is not None and not (isinstance(rule.reason, str) and rule.reason.strip()):
        yield "reason", f"reason must be some text, not {rule.reason!r:.100}."


def _contradictions(clause: Clause) -> _Found:
    demands = bool(clause.after or clause.require or clause.asks_human)
    counts = clause.at_most is not None
    if clause.since and not clause.after:
        yield "since", "'since' counts from the call that 'after' names. Add 'after'."
    elif clause.after and all(covers(clause.since, each) for each in clause.after):
        yield "since", "'since' also names the tools in 'after', so no call could pass. Remove them from 'since'."
    if clause.same and not (clause.after or counts):
        yield "same", "'same' selects the calls that 'after' and 'at_most' count, and the rule has neither. Add one."
    if clause.edit and not clause.asks_human:
        yield (
            "edit",
            "'edit' names what an approver may change, but the rule has no approver. Add by: human, or a role.",
        )
    if clause.at_most == 0 and demands:
        yield "at_most", "at_most is 0, so no call passes, whatever else the rule says. Raise it, or remove the rest."
    if not (demands or counts or clause.failed or clause.since or clause.same or clause.edit):
        yield "tool", "it has no effect. Give it after, at_most, require, by, role or failed."


def _unoffered(clause: Clause, definition: Definition) -> _Found:
    for key, patterns in _patterns(clause).items():
        for pattern in patterns:
            if problem := _not_offered(pattern, definition):
                yield key, f"{key} names {problem}"


def _not_offered(pattern: str, definition: Definition) -> str | None:
    offered = definition.listed_tools
    if not offered or any(may_overlap(pattern, each) for each in offered):
        return None
    return f"{pattern!r}, which no state offers.{suggest(pattern, offered) or ' Add it to tools.'}"


def _never_first(clauses: Sequence[Clause]) -> set[str]:
    """The patterns in `after` whose tools can never run, since each must come after another of them."""
    always = [clause for clause in clauses if clause.after and clause.when is None]
    stuck = {pattern for clause in always for pattern in clause.after}
    while True:
        held = [pattern for clause in always if stuck.issuperset(clause.after) for pattern in clause.tools]
        still = {pattern for pattern in stuck if covers(held, pattern)}
        if still == stuck:
            return stuck
        stuck = still


def _circles(clause: Clause, never: Collection[str]) -> _Found:
    if clause.when is None and clause.after and all(each in never for each in clause.after):
        names = " or ".join(map(repr, clause.after))
        if all(covers(clause.tools, each) for each in clause.after):
            yield "after", f"{names} must come after itself, so it can never run. Remove it from 'tool', or add 'when'."
        else:
            yield "after", f"it waits for {names}, which can never run: the rules' 'after' keys form a cycle."


def _condition(clause: Clause, key: str, definition: Definition) -> Iterator[str]:
    condition = getattr(clause, key)
    if isinstance(condition, PythonCondition):
        yield from _function(condition)
    if not isinstance(condition, CelCondition):
        return
    try:
        expression = condition.expression
    except Unreadable as error:
        yield f"{error}."
        return
    variables = ["tool", "arguments", "earlier", "context", "now", *(("result", "error") if key == "failed" else ())]
    outcomes = {each.name for each in expression.mentions if each.arguments is None} & {"result", "error"}
    if outcomes and key != "failed":
        yield f"reads {min(outcomes)!r}, which only 'failed' can read. For an earlier call, use earlier.result."
        variables += outcomes
    yield from expression.problems(variables, {"latest": (1, 2)})
    for mention in expression.mentions:
        if key == "failed" and mention.name == "latest":
            yield "cannot use latest(), because it is evaluated for a call that has already ended."
        yield from _mention(mention, clause, definition)


def _function(condition: PythonCondition) -> Iterator[str]:
    function = condition.function
    if is_async(function) or inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        yield "must be a plain function, not an async one or a generator."
    try:
        inspect.signature(function).bind(None)
    except TypeError as error:
        yield f"must be callable with one argument, the ToolCall: {error}."
    except (ValueError, NameError):
        return  # It has no signature, or its annotations name what is not defined yet.


def _mention(mention: Mention, clause: Clause, definition: Definition) -> Iterator[str]:
    name = mention.name if mention.arguments is None else f"{mention.name}()"
    if name == "earlier" and not clause.after:
        yield "reads 'earlier', the call that 'after' names, but the rule has none. Add 'after', or use latest()."
    if name == "latest()" and mention.subject and (problem := _not_offered(mention.subject, definition)):
        yield f"asks for the latest {problem}"
    fields = _fields(name, definition)
    if mention.keys and fields is not None and (key := mention.keys[0]) not in fields:
        advice = suggest(key, fields) or (f" It has {', '.join(fields)}." if fields else "")
        yield f"reads {name}.{key}, and {name} has no {key!r}.{advice}"


def _fields(name: str, definition: Definition) -> Collection[str] | None:
    """The keys that a variable has, where they are known."""
    model = definition.context.model
    if name == "context" and model is not None and model.model_config.get("extra") != "allow":
        return list(model.model_fields)
    return {"earlier": Past._fields, "latest()": Past._fields, "tool": (), "now": (), "error": ()}.get(name)
