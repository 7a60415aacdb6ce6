"""One seed: a storm of calls and faults, and then a calm in which an operator brings every run to its end."""

from functools import partial
from random import Random

from tests.simulation.checks.rest import unrest
from tests.simulation.definitions import definition_of
from tests.simulation.faults import FAULTS
from tests.simulation.ledger import Call, Ledger
from tests.simulation.process import Post, Process
from tests.simulation.scenarios import scenario_of
from tests.simulation.scheduler import Scheduler
from tests.simulation.store import Server
from waystate import Run
from waystate.machine.timers import due

# The seconds in which nothing is committed, after which something hangs. It covers the slowest takeover.
_PATIENCE = 30
_MOST_SWITCHES, _MOST_REMEDIES, _URGENT_AFTER = 400_000, 200, 40


class World:
    """`broken` is the name of the first check that failed, with what it found. With `only`, no other runs."""

    epoch = 1_800_000_000.0

    def __init__(self, seed, only=None):
        random = self.random = Random(seed)
        self.scenario, self._only = scenario_of(seed), only
        # Each has numbers of its own, so that a change to the engine leaves a seed its plans and its processes.
        self.scheduler = Scheduler(Random(random.random()), pace=random.choice([0.0002, 0.002, 0.008]))
        self.server = Server(self.scheduler, self.epoch, is_local=random.random() < 0.5)
        self.server.blocks, self.lease, self.setback = random.random() < 0.5, random.choice([1, 1, 2, 3]), 0
        self.processes, self.broken = {}, None
        self.ledger = Ledger(self.scheduler, self.processes)
        self._people, self._last_commit = self.scenario.people(Random(random.random()), self.ledger), 0.0
        # Whether workers are restarted, or callers must drive all by themselves.
        self._keeps_workers, self._is_calm = random.random() < 0.3, False
        # How often the next call or fault comes right after a commit, where most races are.
        self._eagerness = random.choice([0, 0.1, 0.4])

    def run(self):
        self._director = self.scheduler.start(self._direct)
        if not self.scheduler.run(_MOST_SWITCHES):
            self.broken = ("nothing_spins", f"Threads took {_MOST_SWITCHES} turns in {self.scheduler.now:.1f} s.")

    def living(self):
        return [each for each in self.processes.values() if each.is_alive and not each.is_closing]

    def disturb(self, what, seconds=0.0):
        self.ledger.tell(what)
        self.ledger.disturbances.append((self.scheduler.now, self.scheduler.now + seconds))

    def landed(self, process, commit):
        entries = self.ledger.committed(process, commit)
        if entries:
            self._last_commit = self.scheduler.now
            self._check(self.scenario.checks.after_each_commit, entries)
            if not self._is_calm and self.scheduler.random.random() < self._eagerness:
                self.scheduler.wake(self._director)
            if not self._is_calm and self.living() and (call := self._people.reflex(entries)):
                self._make(call)

    def ended(self, process):
        self.ledger.tell(f"{process} {'crashes' if process.has_crashed else 'exits'}")
        self.scheduler.start(partial(self._replace, process))

    def close(self, process, grace):
        """Close its runtime. It exits once its calls have returned."""

        def leave():
            self._until(lambda: not any(each.is_under_way for each in self._calls(process)), "no_call_hangs")
            if process.is_alive:
                process.end(has_crashed=False)

        process.is_closing = True
        self._make(Call("close", (grace,)), process)
        self.scheduler.start(leave)

    def _calls(self, process):
        return [call for call in self.ledger.calls if call.process is process]

    def _open(self, post):
        if self._is_calm and not self._keeps_workers:
            post = post._replace(concurrency=None)
        with self.scheduler.alone():
            process = Process(self, len(self.processes), post)
        self.processes[process.name] = process
        self.ledger.tell(f"{process} starts: {post}")
        if post.concurrency is not None:
            self._make(Call("work", options={"concurrency": post.concurrency}), process)

    def _replace(self, process):
        self.scheduler.sleep(self.random.choice([0, 0.1, 0.5]))
        self._open(process.post)

    def _make(self, call, process=None):
        def done(result, raised=None):
            call.is_done, call.raised, call.landed = True, raised, len(self.ledger.landed)
            call.result, call.error = (None, result) if raised else (result, None)
            answer = result.code if raised else result
            if isinstance(result, Run):
                answer = f"{result.id} is {result.status} at entry {result.seq}"
            self.ledger.tell(f"{call} is done: {answer}")
            if "concurrency" in call.options and not call.process.is_closing:  # As the command does after SIGTERM.
                self.close(call.process, grace=5)

        call.process, call.asked = process or self.random.choice(self.living()), len(self.ledger.landed)
        self.ledger.calls.append(call)
        self.ledger.tell(f"calls {call}")
        call.process.make(call, done)

    def _check(self, checks, *given):
        for check in checks if self._only is None else {self._only} & {*checks}:
            for problem in check(self, *given):
                self.fail(check.__name__, problem)

    def fail(self, name, problem):
        self.broken = (name, problem)
        self.scheduler.stop()

    def _until(self, is_so, check, meanwhile=None):
        began, pause = self.scheduler.now, 0.01
        while not is_so():
            if self.scheduler.now - max(began, self._last_commit) > _PATIENCE + self.setback:
                self._check(self.scenario.checks.at_the_end[:1])
                found = [*(f"{call} has not returned." for call in self._open_calls()), *unrest(self)]
                self.fail(check, " ".join(found))
            if meanwhile is not None:
                meanwhile()
            self.scheduler.sleep(pause := min(pause * 1.5, 0.2))

    def _open_calls(self, but=()):
        calls = (each for each in self.ledger.calls if not each.is_done and each.verb not in but)
        return [each for each in calls if each.is_under_way and "concurrency" not in each.options]

    def _direct(self):
        self._begin()
        if self.random.random() < 0.85:
            self._storm()
            self._calm()
        else:
            self._calm(first=self._people.start("run0", wait=True))
        self._until(lambda: not self._open_calls(), "no_call_hangs")
        self._check(self.scenario.checks.at_the_end)
        self.scheduler.stop()

    def _begin(self):
        random, is_local = self.random, self.server.is_local
        for number in range(random.randint(2, 3)):
            # Beside a SQLite file, another machine is a container.
            machine = random.choice([0, 0, 0, 1] if is_local else [0, 1, 2])
            is_clone, skew = not is_local and random.random() < 0.25, 0 if is_local else machine * 0.05
            works = random.random() < 0.5 or (self._keeps_workers and not number)
            concurrency = random.choice([1, 100, 100]) if works else None
            self._open(Post(machine, is_clone, skew, random.random() < 0.3, concurrency))

    def _storm(self):
        random, scheduler = self.random, self.scheduler
        faults = random.choices(FAULTS, k=random.choice([0, 1, 1, 2, 3]))
        ids = ["run2", "run1", "run0"][-random.choice([1, 1, 1, 1, 1, 1, 2, 3]) :]
        starts = [self._people.start(id, wait=random.random() < 0.5) for id in ids]
        self._make(starts.pop())
        gap = random.choice([0.01, 0.04, 0.15])
        for _ in range(random.randint(4, 20)):
            scheduler.sleep(random.expovariate(1 / gap))
            if not self.living():
                continue
            if starts and random.random() < 0.5:
                self._make(starts.pop())
            elif faults and random.random() < 0.25:
                random.choice(faults)(self)
                scheduler.sleep(random.choice([0, 0, 0, self.lease + 1]))
            else:
                for call in self._people.whim():
                    self._make(call)
        self._eagerness = 0
        scheduler.sleep(random.choice([0, 0.5]))

    def _calm(self, first=None):
        self.server.loses_answers, self._is_calm = 0.0, True
        self.scheduler.sleep(max((end for _, end in self.ledger.disturbances), default=0) - self.scheduler.now)
        self.ledger.tell("the faults are over")
        for process in self.living() if not self._keeps_workers else ():
            if process.post.concurrency is not None:
                self.close(process, grace=5)
        if first is not None:
            self._until(self._is_at_rest, "every_run_comes_to_rest")
            self._make_alone(first, "run0")
        for count in range(_MOST_REMEDIES):
            self.scheduler.sleep(self.random.choice([0, 0, 0, 0, 0.3]))
            self._until(self._is_at_rest, "every_run_comes_to_rest", self._resume)
            self._check(self.scenario.checks.at_rest)
            roots = [run for run in self.ledger.runs.values() if run.parent is None and not run.ended]
            if not roots:
                self.scheduler.sleep(1)  # A `def` that was cancelled runs on, and may still spend.
                return
            self._remedy(self.random.choice(roots), is_urgent=count >= _URGENT_AFTER)
        self.fail("every_run_can_be_ended", f"Run {roots[0].id} is still {roots[0].status}: {roots[0].error}")

    def _is_at_rest(self):
        return bool(self.living()) and not self._open_calls(but=("follow",)) and not any(unrest(self))

    def _resume(self):
        """Where there is no worker, callers take over."""
        if not self._keeps_workers and self.living() and not self._open_calls(but=("follow",)):
            for run in list(self.ledger.runs.values()):
                if run.parent is None and any(unrest(self, run.id)):
                    self._make(Call("resume", (run.id,)))

    def _remedy(self, root, is_urgent):
        call = self._people.remedy(root, is_urgent)
        if call is None:  # It waits for a timer.
            time = due(definition_of(root), root)
            self.scheduler.sleep(0 if time is None else time - self.epoch - self.scheduler.now)
        else:
            self._make_alone(call, root.id)

    def _make_alone(self, call, root):
        self._make(call)
        self._until(lambda: not call.is_under_way, "no_call_hangs")
        is_driven = call.result is not None and call.verb not in ("send", "permit")
        if is_driven and not self._keeps_workers and not self._open_calls(but=("follow",)):
            for problem in unrest(self, root, timers_too=False):
                self.fail("a_call_leaves_its_family_at_rest", f"After {call}: {problem}")
