"""Proving a workflow's rules over every path, and checking a stored run's history against them.

For each rule, a path has one bit of state: whether it still "owes" the rule its `after`. Rule number n is bit n of an
integer, so a single breadth-first search serves all the rules at once.
"""

from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Sequence
from typing import Literal, NamedTuple, TypeAlias

from waystate.definition.actor import is_name
from waystate.definition.compiled import Definition, Rule, State, successors
from waystate.definition.tools.patterns import may_overlap
from waystate.values.suggestions import suggest

Via: TypeAlias = Literal["caller", "step", "timer", "chain", "error", "deadline"]

# How many moves of a stored run's past a message shows.
_RECENT = 12


class Move(NamedTuple):
    """One edge of a path. A `target` of None stays in the state. `via`, not `name`, marks an error or a deadline.

    In a proof, `human` and `roles` are what the transition requires. In a run's history, they describe the real caller.
    """

    source: str
    name: str
    target: str | None
    via: Via = "caller"
    human: bool = False
    roles: Sequence[str] = ()
    interrupts: bool = False


class Proof(NamedTuple):
    """A rule, and the shortest `path` that breaks it: None if it holds, empty if merely starting breaks it."""

    rule: Rule
    path: tuple[Move, ...] | None

    @property
    def holds(self) -> bool:
        """Whether no path breaks the rule."""
        return self.path is None


def moves(definition: Definition, state: State) -> Iterator[Move]:
    """Every move that can be made in `state`, whatever its guards say."""
    for edge in state.edges.values():
        # Nobody is asked who they are when a chain moves, so only a caller's transition vouches for its caller.
        called = edge.by == "caller"
        roles = (edge.role,) if called and edge.role is not None else ()
        for target in dict.fromkeys(edge.targets):
            yield Move(state.name, edge.name, target, edge.by, called and edge.human, roles, edge.interrupts)
    if state.on_error is not None:
        yield Move(state.name, "on_error", str(state.on_error), "error")
    if definition.deadline and definition.deadline.target is not None and not state.terminal:
        yield Move(state.name, "deadline", definition.deadline.target, "deadline")


def prove(definition: Definition) -> list[Proof]:
    """The proof of each rule, in order."""
    return _Prover(definition, definition.rules).proofs()


def rule_problems(definition: Definition, proved: bool) -> list[str]:
    """A message for each malformed rule and, if `proved`, each broken one. The definition need not be valid."""
    transitions = _transitions(definition)
    faults = [list(_faults(rule, definition, transitions)) for rule in definition.rules]
    found = [f"Rule {number}: {fault}" for number, listed in enumerate(faults, 1) for fault in listed]
    if proved:
        sound = [rule for rule, listed in zip(definition.rules, faults, strict=True) if not listed]
        for rule, path in _Prover(definition, sound).proofs():
            if path is not None:
                found.append(
                    f"A rule is broken: {describe(rule)}. The shortest path that breaks it: {spell_path(path)}"
                )
    return found


def past_problem(definition: Definition, initial: str, past: Iterable[Move], state: str) -> str | None:
    """Why a run that began in `initial`, made the moves in `past` and is now in `state` breaks a rule, or could.

    Pass `past` as it was recorded. A gap between two moves means that a migration moved the run, which enters the new
    state and satisfies no `after`. A renamed state's old name counts for `reach` and `since`, but never for `after`.
    """
    if not definition.rules:
        return None
    prover = _Prover(definition, definition.rules)
    renamed = _renames(definition)
    here = renamed.get(initial, initial)
    broken, owed = prover.enter(here, prover.every)
    recent: deque[Move] = deque(maxlen=_RECENT)
    for move in past:
        source = renamed.get(move.source, move.source)
        if not broken and source != here:
            broken, owed = prover.enter(source, owed)
        if broken:
            break
        target = move.target and renamed.get(move.target, move.target)
        broken, owed = prover.effect(move._replace(source=source, target=target), prover.credit(move)).on(owed)
        here = target or source
        recent.append(move)
    if broken:
        return f"Its history breaks the rule that {describe(prover.first(broken))}: {spell_path(recent)}"
    if state != here:
        broken, owed = prover.enter(state, owed)
    if broken:
        return f"Moving it from {here!r} to {state!r} would break the rule that {describe(prover.first(broken))}."
    for number, path in prover.search(state, owed).items():
        return f"From {state!r} it could break the rule that {describe(definition.rules[number])}: {spell_path(path)}"
    return None


def dead_ends(definition: Definition) -> list[str]:
    """The states from which no end can be reached. A workflow without ends has none."""
    before = defaultdict(list)
    for state in definition.states.values():
        for target in successors(definition, state):
            before[target].append(state.name)
    queue = [name for name, state in definition.states.items() if state.terminal]
    ending = set(queue)
    for name in queue:
        fresh = set(before[name]) - ending
        ending |= fresh
        queue += fresh
    return [name for name in definition.states if name not in ending] if ending else []


def describe(rule: Rule) -> str:
    """The rule as a clause: "every path to 'published' passes 'approve', taken by a human"."""
    text = f"every path to {rule.reach!r} passes {_any_of(rule.after)}"
    if rule.by or rule.role:
        text += f", taken by a {rule.by or 'caller'}" + (f" with the role {rule.role!r}" if rule.role else "")
    return text + (f", since the last {_any_of(rule.since)}" if rule.since else "")


def alternatives(names: str | Sequence[str] | None) -> Sequence[str]:
    """The names in a rule's `after` or `since`."""
    return (names,) if isinstance(names, str) else names or ()


def _any_of(names: str | Sequence[str]) -> str:
    return " or ".join(map(repr, alternatives(names)))


def spell_path(path: Iterable[Move]) -> str:
    """The path on one line: "draft --submit (agent)--> review --expire (timer)--> published"."""
    words, here = [], None
    for move in path:
        if move.source != here:
            words.append(move.source if here is None else f"--(migration)--> {move.source}")
        here = move.target or move.source
        if move.via in ("error", "deadline"):
            words.append(f"--({move.via})--> {here}")
        else:
            who = "human" if move.human else "agent" if move.via == "caller" else move.via
            notes = [who, *(f"role {role}" for role in move.roles)]
            notes += ["interrupts"] * move.interrupts + ["stays put"] * (move.target is None)
            words.append(f"--{move.name} ({', '.join(notes)})--> {here}")
    return " ".join(words) or "a run starts there"


# What a rule's name means: a state (state, None), all transitions of a name (None, name), or one (state, name).
_Place: TypeAlias = tuple[str | None, str | None]
_Trail: TypeAlias = "tuple[_Trail, Move] | None"


def _transitions(definition: Definition) -> set[str]:
    return {name for state in definition.states.values() for name in state.edges}


def _places(name: str, definition: Definition, transitions: set[str]) -> list[_Place]:
    states = definition.states
    if name in states or name in transitions:
        return [(name, None) if name in states else (None, name)]
    splits = ((name[:index], name[index + 1 :]) for index, each in enumerate(name) if each == ".")
    return [(state, edge) for state, edge in splits if state in states and edge in states[state].edges]


def _offering(tool: str, definition: Definition) -> list[str]:
    """The states for which a tool is listed. If it is a pattern, those that may offer one of its tools."""
    return [name for name in definition.states if any(may_overlap(tool, each) for each in definition.tools_in(name))]


def _name_fault(key: str, name: object, definition: Definition, transitions: set[str]) -> str | None:
    if not isinstance(name, str):
        others = ", or of a tool" if key == "reach" else ", or a list of at least one"
        return f"{key} must be the name of one state or transition{others}, not {name!r}."
    if _places(name, definition, transitions):
        return None
    is_tool = bool(_offering(name, definition))
    if is_tool and key == "reach":
        return None
    dotted = (f"{state.name}.{edge.name}" for state, edge in definition.edges())
    tools = definition.listed_tools if key == "reach" else ()
    advice = suggest(name, dotted if "." in name else [*definition.states, *transitions, *tools])
    if is_tool:
        advice += " A state offers a tool of that name, but no proof can show that it is called: use a tool rule."
    return f"{key} is {name!r}, which is neither a state nor a transition{', nor a listed tool' * bool(tools)}.{advice}"


def _faults(rule: object, definition: Definition, transitions: set[str]) -> Iterator[str]:
    if not isinstance(rule, Rule):
        yield f"{rule!r} is not a Rule. Write Rule(reach=..., after=...)."
        return
    named: dict[str, object] = {"reach": rule.reach, "after": rule.after}
    for key, name in (named if rule.since is None else named | {"since": rule.since}).items():
        for each in name if key != "reach" and isinstance(name, tuple) and name else (name,):
            if fault := _name_fault(key, each, definition, transitions):
                yield fault
    if rule.by not in (None, "human"):
        yield f"by must be 'human' or left out, not {rule.by!r}. To ask for a role, use role."
    if rule.role is not None and not is_name(rule.role):
        yield f"role must be one name, not {rule.role!r}."


def _renames(definition: Definition) -> dict[str, str]:
    """The current name of each state that a migration renamed or removed."""
    renamed: dict[str, str] = {}
    for _, migration in sorted(definition.migrations.items(), reverse=True):
        renamed |= {old: renamed.get(new, new) for old, new in migration.states.items() if old not in definition.states}
    return renamed


class _Effect(NamedTuple):
    """What one move does to the rules, as bit masks.

    It satisfies the `after` of those in `pays`, hits the `reach` of those in `needs`, always breaks those in `breaks`,
    and hits the `since` of those in `voids`.
    """

    pays: int
    needs: int
    breaks: int
    voids: int

    def on(self, owed: int) -> tuple[int, int]:
        """The rules that it breaks on a path that owes `owed`, and what is owed after it."""
        owed &= ~self.pays
        return owed & self.needs | self.breaks, owed | self.voids


class _Prover:
    def __init__(self, definition: Definition, rules: Sequence[Rule]) -> None:
        self.definition, self.rules = definition, rules
        self.every = (1 << len(rules)) - 1
        self.reach: dict[_Place, int] = {}
        self.after: dict[_Place, int] = {}
        self.since: dict[_Place, int] = {}
        # By state, the rules whose `reach` is a tool that it offers.
        self.offered: dict[str, int] = {}
        self.roles: dict[str | None, int] = {}
        self.human = 0
        transitions = _transitions(definition)
        for number, rule in enumerate(rules):
            bit = 1 << number
            for table, names in ((self.reach, rule.reach), (self.after, rule.after), (self.since, rule.since)):
                for name in alternatives(names):
                    for place in _places(name, definition, transitions):
                        table[place] = table.get(place, 0) | bit
            if not _places(rule.reach, definition, transitions):
                for state in _offering(rule.reach, definition):
                    self.reach[state, None] = self.reach.get((state, None), 0) | bit
                    self.offered[state] = self.offered.get(state, 0) | bit
            self.roles[rule.role] = self.roles.get(rule.role, 0) | bit
            self.human |= bit if rule.by else 0

    def first(self, rules: int) -> Rule:
        return self.rules[next(_bits(rules))]

    def enter(self, state: str, owed: int) -> tuple[int, int]:
        """Like `_Effect.on`, for arriving in `state` without a move."""
        return owed & self.reach.get((state, None), 0), owed | self.since.get((state, None), 0)

    def credit(self, move: Move) -> int:
        """The rules whose `after` this move passes."""
        passed = _named(self.after, move)
        if move.target is not None and move.via in ("caller", "step", "chain") and not move.interrupts:
            passed |= self.after.get((move.source, None), 0)
        if not passed:
            return 0
        entitled = sum(bits for role, bits in self.roles.items() if role is None or role in move.roles)
        return passed & entitled & (self.every if move.human else ~self.human)

    def effect(self, move: Move, pays: int) -> _Effect:
        """A move leaves its source, takes its transition, and enters its target, in that order.

        At each point `reach` is checked before `since` voids, so `since` may equal `reach`: one approval, one use.
        A move that stays put leaves its state's tools on offer, so it must not void what they need.
        """
        voided = _named(self.since, move)
        reached, voided_there = self.reach.get((move.target, None), 0), self.since.get((move.target, None), 0)
        exposed = self.offered.get(move.source, 0) if move.target is None else reached
        return _Effect(pays, _named(self.reach, move) | reached, voided & exposed, voided | voided_there)

    def proofs(self) -> list[Proof]:
        at_once, owed = self.enter(self.definition.initial, self.every)
        paths = self.search(self.definition.initial, owed) | dict.fromkeys(_bits(at_once), ())
        return [Proof(rule, paths.get(number)) for number, rule in enumerate(self.rules)]

    def search(self, start: str, owed: int) -> dict[int, tuple[Move, ...]]:
        """The shortest path that breaks each rule, by the rule's number, for a run that stands in `start`."""
        exits = {
            name: [(move, self.effect(move, self.credit(move))) for move in moves(self.definition, state)]
            for name, state in self.definition.states.items()
        }
        paths: dict[int, tuple[Move, ...]] = {}
        unbroken, seen = self.every, {start: owed}
        queue: deque[tuple[str, int, _Trail]] = deque([(start, owed, None)])
        while queue and unbroken:
            here, owed, trail = queue.popleft()
            for move, effect in exits.get(here, ()):
                broken, left = effect.on(owed)
                if broken & unbroken:
                    paths |= dict.fromkeys(_bits(broken & unbroken), _unwound((trail, move)))
                    unbroken &= ~broken
                # Owing less never breaks more, so a state is worth another visit only with a debt that is new there.
                there = move.target or here
                known = seen.get(there)
                if known is None or left & unbroken & ~known:
                    seen[there] = left | (known or 0)
                    queue.append((there, left, (trail, move)))
        return paths


def _named(table: dict[_Place, int], move: Move) -> int:
    if move.via in ("error", "deadline"):
        return 0
    return table.get((None, move.name), 0) | table.get((move.source, move.name), 0)


def _bits(mask: int) -> Iterator[int]:
    return (number for number in range(mask.bit_length()) if mask >> number & 1)


def _unwound(trail: _Trail) -> tuple[Move, ...]:
    path = []
    while trail is not None:
        trail, move = trail
        path.append(move)
    return tuple(reversed(path))
