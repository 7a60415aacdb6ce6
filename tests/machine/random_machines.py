"""Random machines, and what a rule means, written out without the prover."""

from waystate.definition.compiled import Deadline, Definition, Edge, Rule, State
from waystate.definition.prover import Move

ROLES = ("editor", "legal")
# "s1" is a state's name too, and the last two are what the prover calls the moves that are not transitions.
NAMES = ("go", "ok", "back", "s1", "on_error", "deadline")


def machine(rng, size, guard=bool):
    """A machine of `size` states, with every kind of edge and no rules. Not all of it need be reachable."""
    names = [f"s{number}" for number in range(size)]

    def edge(name, following):
        by = rng.choice(["caller", "caller", "caller", "step", "timer", "chain"])
        called = by == "caller"
        return Edge(
            name,
            rng.choice([following] * size + names + [None]),
            by,
            human=called and rng.random() < 0.6,
            role=rng.choice([None, *ROLES]) if called else None,
            interrupts=called and rng.random() < 0.2,
            after=60 if by == "timer" else None,
            guard=guard if rng.random() < 0.2 else None,
            branches=((guard, rng.choice(names)),) if rng.random() < 0.1 else (),
        )

    states = {}
    for name, following in zip(names, [*names[1:], names[0]], strict=True):
        if name == names[-1] and rng.random() < 0.5:
            states[name] = State(name, terminal=True)
        else:
            edges = {each: edge(each, following) for each in rng.sample(NAMES, rng.choice([1, 1, 2]))}
            states[name] = State(name, edges, on_error=rng.choice(names) if rng.random() < 0.15 else None)
    deadline = Deadline(300, rng.choice([None, *names])) if rng.random() < 0.15 else None
    return Definition("random", names[0], states, deadline=deadline)


def rule(rng, definition):
    """A rule over the names that the machine has."""
    names = list(definition.states)
    for state in definition.states.values():
        names += [rng.choice([name, f"{state.name}.{name}"]) for name in state.edges]
    return Rule(
        rng.choice(names),
        rng.choice(names),
        by=rng.choice([None, None, "human"]),
        role=rng.choice([None, None, None, None, *ROLES]),
        since=rng.choice([None, rng.choice(names)]),
    )


def exits(definition, name):
    """Every move out of a state, each by the least of the callers who may make it."""
    state = definition.states[name]
    for edge in state.edges.values():
        for target in [edge.target] + [target for _, target in edge.branches]:
            yield Move(name, edge.name, target, edge.by, edge.human, (edge.role,) if edge.role else (), edge.interrupts)
    if state.on_error:
        yield Move(name, "on_error", state.on_error, "error")
    if definition.deadline and definition.deadline.target and not state.terminal:
        yield Move(name, "deadline", definition.deadline.target, "deadline")


def breaks(definition, rule, path):
    """Whether the path's last move breaks the rule, by looking back along it for what was passed."""

    def takes(name, move):
        named = name not in definition.states and name in (move.name, f"{move.source}.{move.name}")
        return named and move.via not in ("error", "deadline")

    def enters(name, move):
        return name is not None and move.target == name

    def passes(move):
        left = move.source == rule.after and move.target is not None
        properly = move.via not in ("error", "timer", "deadline") and not move.interrupts
        entitled = (rule.by is None or move.human) and (rule.role is None or rule.role in move.roles)
        return entitled and (takes(rule.after, move) or (left and properly))

    if not path:
        return rule.reach == definition.initial
    *earlier, last = path
    if not takes(rule.reach, last) and not enters(rule.reach, last):
        return False
    if enters(rule.reach, last) and takes(rule.since, last):
        return True
    if passes(last):
        return False
    for move in reversed(earlier):
        if takes(rule.since, move) or enters(rule.since, move):
            return True
        if passes(move):
            return False
    return True


def paths(definition, start):
    """Every path from `start`, shortest first, until it stands in a state for the third time.

    No more are needed: of three visits, two agree on whether `after` was passed, and the loop between them can go.
    """
    queue = [((), (start,))]
    for path, stood in queue:
        yield path
        if stood.count(stood[-1]) < 3:
            queue += [((*path, move), (*stood, move.target or move.source)) for move in exits(definition, stood[-1])]
