"""The shared options of a command: opening `--store`, loading `--app`, and resolving run ids."""

import os
import shlex
import subprocess
from functools import cached_property
from typing import TYPE_CHECKING

from waystate.cli.apps import App, demo_with, is_yaml, load_app
from waystate.cli.terminal import Misuse, Terminal, line
from waystate.definition.actor import is_name
from waystate.journal.store import Query
from waystate.values.errors import Refused, StoreError

if TYPE_CHECKING:
    from waystate import Runtime
    from waystate.engine.host import Host
    from waystate.views.detail import Reader


class Invocation(Terminal):
    """The first argument of every command. The runtimes that it opens are closed when the command ends."""

    store_option: str | None = None
    app_option: str | None = None

    @cached_property
    def app(self) -> App:
        """The app that `--app` names, loaded on first use."""
        if not self.app_option:
            raise Misuse(
                "This command needs your workflows. Name them with --app FILE.py, --app MODULE or --app FILE.yaml."
            )
        app = load_app(self.app_option)
        if app.config is not None:
            self.held.callback(app.config.close)
        return app

    @cached_property
    def store(self) -> str:
        """Where the store is. It may hold a password, so print the opened store's `name` instead."""
        if self.store_option is not None:
            return os.path.expanduser(self.store_option)
        config = self.app.config if is_yaml(self.app_option or "") else None
        return (config.store if config else None) or "waystate.db"

    def runtime(self, app: App | None = None, dispatch: str | None = None) -> "Runtime":
        """A runtime on the store, with the workflows of `app`. Without an app it can still read, cancel and delete."""
        from waystate import Runtime

        workflows, deps = (app.workflows, app.deps) if app else ([], None)
        if app:
            self.print_logs()
        runtime = Runtime(self.store, workflows, deps, dispatch=dispatch)
        self.held.callback(runtime.close, 0)
        return runtime

    @cached_property
    def host(self) -> "Host":
        """The `Host` of a runtime without workflows. Raises if the store does not exist."""
        from waystate.engine.host import Host

        host = Host(self.runtime())
        if not host.store.exists():
            advice = "Start a run to create it, or name another with --store."
            raise StoreError("NO_STORE", f"There is no store at {host.store.name}. {advice}")
        return host

    @property
    def reader(self) -> "Runtime":
        """The runtime of `host`."""
        return self.host.runtime

    @cached_property
    def details(self) -> "Reader":
        """The reader for the detailed view of a run."""
        from waystate.views.detail import Reader

        return Reader(self.host)

    def runtime_or_reader(self) -> "Runtime":
        """A runtime with the workflows of `--app` if it was given, and otherwise `reader`."""
        return self.runtime(self.app) if self.app_option else self.reader

    def run_id(self, given: str) -> str:
        """The full id of the run that `given` names, as an id or as a unique prefix of one."""
        store = self.host.store
        if store.row(given) is not None:
            return given
        rows = store.rows(Query(prefix=given, limit=11)) if is_name(given) else []
        if not rows:
            raise self.host.unknown(given)
        if len(rows) > 1:
            listed = "".join(f"\n  {row.id}  {row.workflow}  {row.summary.status}" for row in rows[:10])
            more = "\n  and more" if len(rows) > 10 else ""
            raise Refused("AMBIGUOUS_RUN", f"Several runs start with {given!r}. Give more of the id:{listed}{more}")
        return rows[0].id

    def known_app(self, id: str) -> App | None:
        """The app for a run: `--app` if it was given, or else the shipped demo that the run came from, if any."""
        if self.app_option:
            return self.app
        app = demo_with(*self._root(id))
        if app is not None:
            self.note(f"Using the shipped demo's code, as with --app {app.source}", "dim")
        return app

    def app_for(self, id: str) -> App:
        """Like `known_app`, but raises if there is no app."""
        if (app := self.known_app(id)) is None:
            advice = "Name it with --app FILE.py, --app MODULE or --app FILE.yaml."
            raise Misuse(f"Run {id} needs the code of the workflow {self._root(id)[0]!r}. {advice}")
        return app

    def _root(self, id: str) -> tuple[str, str]:
        """The workflow of a run's root, and the digest of its shape."""
        row = self.host.store.row(id)
        root = self.host.read(row.root if row else id).state
        return root.workflow, root.shape

    def command(self, *words: str) -> str:
        """A command line to suggest to the user, with this command's --store and --app."""
        options = []
        if self.store_option not in (None, os.environ.get("WAYSTATE_STORE")):
            options += ["--store", "URL" if "://" in self.store else self.store]
        if self.app_option and self.app_option != os.environ.get("WAYSTATE_APP"):
            options += ["--app", self.app_option]
        return line((subprocess.list2cmdline if os.name == "nt" else shlex.join)(["waystate", *options, *words]))
