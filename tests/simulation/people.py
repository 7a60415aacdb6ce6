"""What callers and operators may do next. They go by how the runs stand, which may have changed when the call lands."""

from tests.simulation import flows
from tests.simulation.definitions import definition_of
from tests.simulation.ledger import Call
from waystate import Actor, Limits
from waystate.machine.operators import resolvable
from waystate.machine.transitions import offered

_HUMAN, _AGENT = Actor.human("ana"), Actor.agent("bot")


def offers(run):
    """The transitions that can be submitted."""
    return offered(definition_of(run).states[run.state], run)


def _code(run):
    return run.error and run.error["code"]


class People:
    """Those who are `careful` resolve an unknown outcome where they can, and do not ask to repeat it."""

    # The module that makes up their jobs.
    plans = flows

    def __init__(self, random, ledger):
        self._random, self._ledger, self._mix = random, ledger, self.plans.mix(random)
        self._is_careful, self._parallel = random.random() < 0.6, random.choice([1, 2, 4, 16, 16])
        self._nerves = random.choice([0, 0, 0.2, 0.6])
        # How much they like a transition, by the name of its action.
        actions = self.plans.ACTIONS
        self._liking = {None: 3} | dict.fromkeys(actions, 1) | {random.choice([*actions, "lose"]): 10}
        verbs = [
            self._stop,
            self._stop,
            self._cancel,
            self._raise_limits,
            self._fork,
            self._follow,
            self._resume,
            self._get,
            self._tend,
        ]
        self._whims = [self._help, self._help, *random.choices(verbs, k=random.randint(1, 5))]

    def start(self, id, wait):
        random = self._random
        job = self.plans.job(random, self._mix)
        tight = [
            {},
            {},
            {"cost": random.randint(1, 3)},
            {"tasks": random.randint(2, 6)},
            {"steps": random.randint(2, 4)},
        ]
        limits = Limits(**random.choice(tight), parallel=self._parallel)
        options = {"id": id, "limits": limits, "wait": wait}
        return Call("start", (job["workflow"], self.plans.start_of(job, id)), options)

    def whim(self):
        """Calls that begin at the same moment, whether or not they make sense."""
        random, runs = self._random, list(self._ledger.runs.values())
        if not runs:
            return []
        run = random.choice([each for each in runs if not each.ended or random.random() < 0.1] or runs)
        whim = random.choice(self._whims)
        calls = [whim(run)]
        if calls[0] is not None and random.random() < 0.3:
            twin = Call(calls[0].verb, calls[0].args, calls[0].options)
            calls.append(random.choice([twin, whim(run), random.choice(self._whims)(run)]))
        for call in filter(None, calls):
            if call.verb in ("submit", "retry") and random.random() < 0.2:
                call.options = call.options | {"wait": False}
        return [*filter(None, calls)]

    def reflex(self, entries):
        """A call for a moment that passes too soon to be met by chance, if these entries begin one."""
        for landed in entries:
            run = self._ledger.runs[landed.entry.run_id]
            if landed.entry.kind == "began" and run.graph.fragile and self._random.random() < self._nerves:
                above = self._random.choice(self._ledger.lineage(run))
                return self._submit(above, [edge for edge in offers(above) if edge.interrupts])
            if "final" in landed.entry.data and run.failing and self._random.random() < self._nerves:
                return self._raise_limits(run)
        return None

    def remedy(self, root, is_urgent):
        """A call that brings a resting family nearer to its end, if there is one. Only an urgent one surely does."""
        random, runs = self._random, self._ledger.needed(root)
        if is_urgent and root.error is not None:
            # A child that needs more time than it has would fail at every retry.
            late = [(run, task) for run in runs for task in resolvable(run) if task.child]
            return self._resolve(*late[0]) if late else self._retry(root)
        if (halted := [run for run in runs if run.halted]) and random.random() < 0.6:
            return self._retry(halted[0])  # That lets its Stop through.
        calls = [call for run in runs if (call := self._remedy(run))]
        if calls and not is_urgent and random.random() < 0.25:
            return random.choice([self._stop, self._cancel])(random.choice(runs)) or random.choice(calls)
        return random.choice(calls) if calls else root.error and self._retry(root)

    def _help(self, run):
        return self.remedy(self._ledger.runs[run.root], is_urgent=False) or self._remedy(run)

    def _remedy(self, run):
        random = self._random
        if run.parked and not run.ended:
            return self._resume(run)
        if run.error is None:
            return self._submit(run, [edge for edge in offers(run) if not edge.interrupts])
        is_unknown = _code(run) == "OUTCOME_UNKNOWN"
        if is_unknown and not self._is_careful and random.random() < 0.5:
            return self._retry(run)
        if (tasks := resolvable(run)) and (is_unknown or random.random() < 0.2):
            return self._resolve(run, random.choice(tasks))
        return None if is_unknown else self._retry(run)

    def _resolve(self, run, task):
        return Call("resolve", (run.id, task.id, self._output(run, task)))

    def _output(self, run, task):
        return "done" if task is run.work else None

    def _retry(self, run):
        lifted = Limits(parallel=self._parallel) if _code(run) == "LIMIT_REACHED" else None
        return Call("retry", (run.id,), {"limits": lifted})

    def _submit(self, run, edges):
        if not edges:
            return None
        random = self._random
        edge = random.choices(edges, [self._liking[edge.action and edge.action.name.split()[0]] for edge in edges])[0]
        arguments = {"ticket": random.getrandbits(32)}
        if edge.action is not None:
            arguments["job"] = self.plans.job(random, self._mix, "plain", depth=2)
        options = {"actor": _HUMAN if random.random() < 0.8 else _AGENT}
        if random.random() < 0.5:
            options["key"] = f"key {arguments['ticket']}"
        if random.random() < 0.4:
            options["expected_version"] = run.version
        return Call("submit", (run.id, edge.name, arguments), options)

    def _raise_limits(self, run):
        return Call("retry", (run.id,), {"limits": Limits(parallel=self._parallel)}) if run.error is None else None

    def _stop(self, run):
        return self._submit(run, [edge for edge in offers(run) if edge.interrupts])

    def _cancel(self, run):
        return Call("cancel", (run.id,)) if run.parent is not None or self._random.random() < 0.2 else None

    def _fork(self, run):
        if sum(call.verb == "fork" and call.error is None for call in self._ledger.calls) >= 2:
            return None
        return Call("fork", (run.id, self._random.choice([None, self._random.randint(0, run.version)])))

    def _follow(self, run):
        after = self._random.choice([0, self._random.randint(0, run.seq)])
        return Call("follow", (run.id,), {"after": after, "children": self._random.random() < 0.5})

    def _resume(self, run):
        return Call("resume", (run.id,))

    def _get(self, run):
        return Call("get", (run.id,))

    def _tend(self, run):
        return Call("work", options={"until_idle": True})
