"""A run's open tasks, indexed so that scheduling costs in proportion to what changed."""

from collections.abc import Callable, Iterator, Sequence
from heapq import heapify, heappop, heappush
from typing import NamedTuple

from waystate.machine.failures import is_fatal, replaces_shared, without_fatal
from waystate.machine.node import ENDED, Node, TaskStatus
from waystate.values.patch import patched
from waystate.values.strict import Json


class Dormant(NamedTuple):
    """Tasks of a snapshot that are not yet parsed, so that a change to one of thousands need not read the rest.

    Each has completed, or is `resting`: a child run that waits for a caller, or until the time given there.
    """

    texts: dict[str, str]
    resting: dict[str, float | None]
    read: Callable[[str], Node]
    # The graph's `shown`, with an id in place of each task that is still open.
    shown: list[Node | str]


class Graph:
    """The tasks, and all that can be derived from them. The heaps are cleaned as they are read.

    `tasks`, `children` and `shown` wake every dormant task. `task` and `find` wake only the one.
    """

    def __init__(self, tasks: Sequence[Node] = (), dormant: Dormant | None = None) -> None:
        self.awake = {task.id: task for task in tasks}
        self.dormant = dormant
        self._shown: list[Node] = []
        self._reset()
        # Tasks that were cancelled while an attempt or a child of theirs was open. The family empties it.
        self.dropped: list[Node] = []

    @property
    def tasks(self) -> dict[str, Node]:
        """All the tasks of the open work, by id, oldest first."""
        if self.dormant is not None:
            self.wake()
        return self.awake

    @property
    def children(self) -> dict[str, Node]:
        """The tasks whose child runs are open."""
        self.wake()
        return self._children

    @property
    def shown(self) -> list[Node]:
        """The tasks of the latest state that spawned any, which outlive its work."""
        self.wake()
        return self._shown

    @property
    def size(self) -> int:
        """At least this many tasks would go into a snapshot."""
        return max(len(self.awake), len(self._shown))

    def task(self, id: str) -> Node:
        """The task with that id, which must exist."""
        return self.awake.get(id) or self._wake_one(id)

    def find(self, id: str | None) -> Node | None:
        """The task with that id, or None."""
        if self.dormant is not None and id in self.dormant.texts:
            return self._wake_one(id)
        return self.awake.get(id or "")

    def has_open_child(self, task: Node) -> bool:
        """Whether it is one of `children`."""
        return task.id in self._children

    def wake(self) -> None:
        """Read all the dormant tasks. After this, reading the graph changes nothing, so any thread may."""
        if self.dormant is None:
            return
        for id in list(self.dormant.texts):
            self._wake_one(id)
        self.awake = dict(sorted(self.awake.items(), key=lambda pair: int(pair[0])))
        self._shown = [self.awake[each] if isinstance(each, str) else each for each in self.dormant.shown]
        self.dormant = None

    def _wake_one(self, id: str) -> Node:
        if self.dormant is None:
            raise KeyError(id)
        task = self.awake[id] = self.dormant.read(self.dormant.texts.pop(id))
        if id in self.dormant.resting:
            del self.dormant.resting[id]
            self._children[id] = task
            self._named.setdefault(task.name, []).append(task)
        return task

    def show(self, tasks: Sequence[Node], anew: bool) -> None:
        """Add to `shown`, or begin it `anew`."""
        self.wake()
        if anew:
            self._shown = []
        self._shown += tasks

    def _reset(self) -> None:
        self.active: dict[str, Node] = {}
        self._children: dict[str, Node] = {}
        self.busy_children: dict[str, Node] = {}
        self.running_children: dict[str, Node] = {}
        # These two count the attempts of descendants too. A call runs in its caller's `parallel` slot.
        self.running = self.fragile = 0
        self._named: dict[str, list[Node]] = {}
        self._dependents: dict[str, list[Node]] = {}
        self._unmet: dict[str, int] = {}
        self._open: dict[str, int] = {}
        self._ready: list[tuple[bool, float, int, str]] = []
        self._sleeping: list[tuple[float, str]] = []
        self._dues: list[tuple[float, str]] = []
        # The steps, tasks and actions that have been parked and have not begun again, and their `until`s.
        self.parked: dict[str, Node] = {}
        self._alarms: list[tuple[float, str]] = []

    def plant(self, root: Node) -> None:
        """Add a step or an action."""
        self.awake[root.id], root.status = root, "pending"  # As `queue` has it, or a restored snapshot would differ.
        heappush(self._ready, (not root.moving, 0, 0, root.id))

    def returned(self, task: Node, spawns: Sequence[Node], cancels: Sequence[str], time: float) -> None:
        """Its function is done, and it ends when its spawns have."""
        self.stop(task)
        task.returned, task.status, task.error = True, "waiting", None
        if task.calls is not None:
            task.saw, task.awaited = None, ()
            for id in task.calls.values():
                self.end(self.task(id), "cancelled", time)
        if not spawns and not cancels:
            self.end(task, "completed", time)
            return
        task.spawned = [each.id for each in spawns]
        self.awake.update(zip(task.spawned, spawns, strict=True))
        self._open[task.id] = len(spawns)
        doomed = [each for each in spawns if not self._index(each)]
        for id in cancels:
            self.end(self.task(id), "cancelled", time)
        for each in doomed:
            self.end(each, "skipped", time)
        if not spawns:
            self.end(task, "completed", time)

    def _index(self, task: Node) -> bool:
        """Index a pending task, and say whether its dependencies can still be met."""
        self._named.setdefault(task.name, []).append(task)
        unmet = 0
        for id in task.after:
            if self._is_open(id):
                unmet += 1
                self._dependents.setdefault(id, []).append(task)
            elif id in self.awake and not self.awake[id].satisfies:
                self._unmet[task.id] = len(task.after) + 1
                return False
        if unmet:
            self._unmet[task.id] = unmet
        else:
            self.queue(task)
        return True

    def _is_open(self, id: str) -> bool:
        if self.dormant is not None and id in self.dormant.texts:
            return id in self.dormant.resting
        return self.awake[id].status not in ENDED

    def queue(self, task: Node) -> None:
        """Let it start, now or after its back-off."""
        task.status = "pending"
        if task.call is not None:  # It starts when its caller asks for it.
            return
        if task.not_before is None:
            heappush(self._ready, (not task.moving, -task.priority, int(task.id), task.id))
        else:
            heappush(self._sleeping, (task.not_before, task.id))

    def start(self, task: Node) -> None:
        """Mark a task as having a running attempt."""
        task.status = "running"
        if self._ready and self._ready[0][3] == task.id:
            heappop(self._ready)
        self.active[task.id] = task
        self.running += task.call is None
        self.fragile += task.fragile

    def park(self, task: Node) -> None:
        """Suspend a task until one of its calls can go on, or until its `until`."""
        task.status, task.not_before = "waiting", None
        if task.call is None:
            self.parked[task.id] = task
            if task.until is not None:
                heappush(self._alarms, (task.until, task.id))

    def stop(self, task: Node) -> bool:
        """Forget its running attempt, and say whether it had one."""
        if self.active.pop(task.id, None) is None:
            return False
        self.running -= task.call is None
        self.fragile -= task.fragile
        return True

    def track(self, task: Node, report: Json) -> None:
        """Take in how its child stands. None lets go of the child."""
        if self._children.pop(task.id, None) is not None:
            self.running -= task.report["running"]
            self.fragile -= task.report["fragile"]
            self.busy_children.pop(task.id, None)
            self.running_children.pop(task.id, None)
        if report is None:
            return
        task.report = report
        if report["status"] in ("completed", "cancelled") or task.status == "cancelled":
            return
        self._children[task.id] = task
        self.running += report["running"]
        self.fragile += report["fragile"]
        if report["busy"]:
            self.busy_children[task.id] = task
        if report["status"] == "running":
            self.running_children[task.id] = task
        if report["due"] is not None:
            heappush(self._dues, (report["due"], task.id))

    def end(self, task: Node, status: TaskStatus, time: float) -> None:
        """End it, with all that follows for its spawns, its dependents and its spawner."""
        stack = [(task, status)]
        while stack:
            task, status = stack.pop()
            if task.status in ENDED:
                continue
            if status == "cancelled":
                self._drop(task)
                stack += [(self.task(id), status) for id in task.below]
            self.stop(task)
            task.status, task.ended = status, time
            for other in self._dependents.pop(task.id, ()):
                if not task.satisfies:
                    stack.append((other, "skipped"))
                elif other.status == "pending":
                    self._unmet[other.id] -= 1
                    if not self._unmet[other.id]:
                        self.queue(other)
            parent = self.task(task.parent) if task.parent and task.call is None else None
            if parent is not None and parent.status == "waiting":
                _share_failure(parent, task)
                self._open[parent.id] -= 1
                if not self._open[parent.id]:
                    stack.append((parent, "failed" if parent.error else "completed"))

    def _drop(self, task: Node) -> None:
        if self.stop(task) or task.id in self._children:
            self.track(task, None)
            self.dropped.append(task)

    def remove(self, root: Node, time: float) -> None:
        """Cancel what is open of a step's or an action's work, and forget it."""
        if not root.spawned and root.calls is None:
            self._drop(root)
            del self.awake[root.id]
            root.status = "cancelled"
            if not self.awake:
                self._ready.clear()
            return
        for task in list(self.tree(root)):
            self._drop(task)
            del self.tasks[task.id]
            if task.status not in ENDED:
                task.status, task.ended = "cancelled", time
        self.rebuild(time)

    def tree(self, root: Node) -> Iterator[Node]:
        """A task and all below it."""
        self.wake()
        queue = [root]
        for task in queue:
            yield task
            queue += [self.tasks[id] for id in task.below]

    def lineage(self, task: Node) -> Iterator[Node]:
        """A task, its spawner, and so on to the root."""
        yield task
        while task.parent:
            task = self.task(task.parent)
            yield task

    def revive(self, root: Node, only: Node | None) -> None:
        """Reopen what failed or was skipped under `root`; of the failed, `only` that one if given. Then `rebuild`."""
        wanted = None if only is None else {task.id for task in self.lineage(only)}
        queue = [root]
        for task in queue:
            if task.status == "skipped" or (task.fails and (wanted is None or task.id in wanted)):
                task.reopen()
            if task.calls is not None and not task.returned and task.status not in ENDED:
                queue += [self.tasks[id] for id in task.calls.values()]
            elif task.status == "waiting":
                task.error = None  # It shared that with a spawn, and does so again if that one stays failed.
                queue += [self.tasks[id] for id in task.spawned]
        # What is out of reach, as under a cancelled spawner, is not needed any more. It must not fail the run again.
        for task in self.tree(root):
            if task.status == "failed" and is_fatal(task.error) and (wanted is None or task.id in wanted):
                task.error = without_fatal(task.error)

    def worsen(self, task: Node) -> None:
        """Pass a fatal error up to the spawners that have already failed, so that they can be revived with the task."""
        while task.parent and (parent := self.task(task.parent)).status == "failed":
            _share_failure(parent, task)
            task = parent

    def rebuild(self, time: float) -> None:
        """Derive the indexes afresh."""
        self._reset()
        endings: list[tuple[Node, TaskStatus]] = []
        if self.dormant is not None:
            self._dues = [(time, id) for id, time in self.dormant.resting.items() if time is not None]
            heapify(self._dues)
        for task in self.awake.values():
            if task.report is not None:
                self.track(task, task.report)
            if task.status in ENDED:
                continue
            if task.call is not None:
                if task.status == "running" and task.workflow is None:
                    self.start(task)
                continue
            if task.awaited and task.status != "running":
                self.parked[task.id] = task
            if task.status == "pending":
                if not self._index(task):
                    endings.append((task, "skipped"))
                continue
            self._named.setdefault(task.name, []).append(task)
            if task.returned:
                self._open[task.id] = sum(map(self._is_open, task.spawned))
                for each in filter(None, map(self.awake.get, task.spawned)):
                    _share_failure(task, each)
                if not self._open[task.id]:
                    endings.append((task, "failed" if task.error else "completed"))
            elif task.is_parked:
                self.park(task)
            elif task.workflow is None:
                self.start(task)
        for task, status in endings:
            self.end(task, status, time)

    def named(self, name: str) -> list[Node]:
        """The open spawned tasks of that name."""
        self.wake()
        found = [task for task in self._named.get(name, ()) if task.parent and task.status not in ENDED]
        return sorted(found, key=lambda task: int(task.id))

    def inputs(self, task: Node) -> list[Json]:
        """Its arguments, with the outputs that they name."""
        outputs = ((path, self.task(id)) for path, id in task.refs)
        patch = [["set", path, other.output if other.status == "completed" else None] for path, other in outputs]
        return list(patched(list(task.args), patch) if patch else task.args)

    def upcoming(self, now: float | None = None) -> Node | None:
        """The task to start next. One that backs off or sleeps counts only if `now` is given and its time has come."""
        ready = self._ready
        if not ready and not self._sleeping and not self._alarms:
            return None
        while ready:
            task = self.awake.get(ready[0][3])
            if task is not None and task.status == "pending" and task.not_before is None:
                break
            heappop(ready)
        first = self.awake[ready[0][3]] if ready else None
        if self._sleeping and now is not None and (wake := self.wakes()) is not None and wake <= now:
            woken = self.awake[self._sleeping[0][1]]
            if first is None or (woken.moving, woken.priority) >= (first.moving, first.priority):
                first = woken
        if self._alarms and now is not None and (alarm := self.alarm()) is not None and alarm <= now:
            woken = self.awake[self._alarms[0][1]]
            if (
                first is None or woken.moving >= first.moving
            ):  # An interruption's action goes before the work it blocks.
                return woken
        return first

    @property
    def has_times(self) -> bool:
        """Whether `wakes`, `alarm` or `children_due` may give one."""
        return bool(self._sleeping or self._dues or self._alarms)

    def alarm(self) -> float | None:
        """When the first sleep or timeout ends that work is parked on."""
        while self._alarms:
            time, id = self._alarms[0]
            task = self.awake.get(id)
            if task is not None and task.status == "waiting" and task.awaited and task.until == time:
                return time
            heappop(self._alarms)
        return None

    def wakes(self) -> float | None:
        """When the first back-off ends."""
        while self._sleeping:
            time, id = self._sleeping[0]
            task = self.awake.get(id)
            if task is not None and task.status == "pending" and task.not_before == time:
                return time
            heappop(self._sleeping)
        return None

    def children_due(self) -> float | None:
        """The first stored time of any child."""
        while self._dues:
            time, id = self._dues[0]
            if self._is_due_at(id, time):
                return time
            heappop(self._dues)
        return None

    def overdue(self, now: float) -> list[Node]:
        """The tasks whose children have a stored time that has come."""
        first = self.children_due()
        if first is None or first > now:
            return []
        ids = {id for time, id in self._dues if time <= now and self._is_due_at(id, time)}
        return [self.task(id) for id in sorted(ids, key=int)]

    def _is_due_at(self, id: str, time: float) -> bool:
        task = self.find(id)
        return task is not None and id in self._children and task.report["due"] == time


def _share_failure(parent: Node, task: Node) -> None:
    if task.fails and replaces_shared(task.error, parent.error):
        parent.error = task.error
