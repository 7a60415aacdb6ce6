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
    """Each demo has `deps` of its own, and so gets a runtime of its own when one of its runs is first looked at."""

    def __init__(self, cli: Invocation, people: People, hosts: list[str]) -> None:
        super().__init__(cli.reader, tokens=people.tokens, identify=people.identify, hosts=hosts)
        self._cli, self._lock = cli, Lock()
        self._by_shape: dict[tuple[str, str], Reader | None] = {}
        self._by_source: dict[str, Reader] = {}

    @property
    def runtimes(self) -> list[Runtime]:
        """Those of the demos that it has found."""
        return [reader.host.runtime for reader in self._by_source.values()]

    def reach(self) -> str:
        """What it can act on in the store as that stands, in a sentence."""
        if not any([*starmap(self._other_code, self._cli.host.store.shapes().items())]):
            return "It only reads; with --app it can act too."
        return f"It acts on the runs of {', '.join(self._by_source)}, and only reads others."

    def _other_code(self, workflow: str, shape: str) -> Reader | None:
        with self._lock:
            if (workflow, shape) not in self._by_shape:
                app = demo_with(workflow, shape)
                if app is not None and app.source not in self._by_source:
                    self._by_source[app.source] = Reader(Host(self._cli.runtime(app)))
                self._by_shape[workflow, shape] = None if app is None else self._by_source[app.source]
            return self._by_shape[workflow, shape]
