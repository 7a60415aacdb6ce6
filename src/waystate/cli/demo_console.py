"""A console without `--app`, which finds the code of the shipped demos by itself."""

from itertools import starmap
from threading import Lock

from waystate import Runtime
from waystate.cli.apps import demo_with
from waystate.cli.invocation import Invocation
from waystate.console import Console
from waystate.console.people import People
from waystate.engine.host import Host
from waystate.views.detail import Reader


class DemoConsole(Console):
    """A console that can act on runs of the demos. Each demo has its own `deps`, so each gets its own runtime."""

    def __init__(self, cli: Invocation, people: People, hosts: list[str]) -> None:
        super().__init__(cli.reader, tokens=people.tokens, identify=people.identify, hosts=hosts)
        self._cli, self._lock = cli, Lock()
        self._by_shape: dict[tuple[str, str], Reader | None] = {}
        self._by_source: dict[str, Reader] = {}

    @property
    def runtimes(self) -> list[Runtime]:
        """The runtimes of the demos that were loaded so far."""
        return [reader.host.runtime for reader in self._by_source.values()]

    def reach(self) -> str:
        """A sentence that says which of the store's runs this console can act on."""
        if not any([*starmap(self._other_code, self._cli.host.store.shapes().items())]):
            return "It is read-only. To act on runs, start it with --app."
        return f"It acts on the runs of {', '.join(self._by_source)}, and only reads others."

    def _other_code(self, workflow: str, shape: str) -> Reader | None:
        with self._lock:
            if (workflow, shape) not in self._by_shape:
                app = demo_with(workflow, shape)
                if app is not None and app.source not in self._by_source:
                    self._by_source[app.source] = Reader(Host(self._cli.runtime(app)))
                self._by_shape[workflow, shape] = None if app is None else self._by_source[app.source]
            return self._by_shape[workflow, shape]
