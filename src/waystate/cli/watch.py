"""`waystate watch`: watch a workspace's folder, and submit each change to its run."""

import os
import signal
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import PurePath
from threading import Event
from typing import Annotated

import typer
import watchfiles

from waystate import Run, Runtime
from waystate.agents.workspace.builder import Workspace, layout_of
from waystate.agents.workspace.folder import Folder
from waystate.agents.workspace.items import digest
from waystate.agents.workspace.layout import Layout
from waystate.agents.workspace.likeness import renames
from waystate.cli.invocation import Invocation
from waystate.cli.options import Human, RunId, person
from waystate.cli.runs import report
from waystate.cli.terminal import Misuse, line
from waystate.definition.actor import Actor
from waystate.engine.host import Host, on_signal
from waystate.values.errors import Refused, WaystateError
from waystate.values.text import named
from waystate.views.facts import stored_context

_CLUTTER = watchfiles.DefaultFilter()
_OVERTAKEN = ("BUSY", "STALE_WORKFLOW_VERSION")


def watch(
    cli: Invocation,
    run: RunId,
    once: Annotated[bool, typer.Option("--once", help="Submit the changes made so far, and exit.")] = False,
    human: Human = None,
) -> int:
    """Watch a workspace's folder, and tell its run of each file that is edited, created, renamed or deleted.

    Changes that were made before the command started come first. It runs until Ctrl-C, or until the run ends or fails.
    With --once it exits 1 if a change is refused, an item is stale, or an owner is waiting.
    """
    id = cli.run_id(run)
    runtime = cli.runtime(cli.app_for(id))
    name = runtime.get(id).workflow
    host = Host(runtime)
    host.definition(name)  # Refuses a workflow that the app lacks.
    workspace = host.sources[name]
    layout = layout_of(workspace) if isinstance(workspace, Workspace) else None
    if layout is None or layout.folder is None:
        raise Misuse(f"Run {id} is of {name!r}, which is not a Workspace with a root, so it has no files to watch.")
    cli.reports_failures = True
    watcher = _Watcher(cli, runtime, id, layout, layout.folder, person(human))
    if once:
        watcher.catch_up(["."])
    elif watcher.follow():
        return 0
    if watcher.run.status != "waiting":
        return report(cli, watcher.run)
    return int(bool(watcher.postponed or watcher.refused or stored_context(watcher.run)["stale"]))


def _is_wanted(name: str) -> bool:
    """False for editors' backups and for folders such as .git and node_modules, which are not added automatically."""
    return _CLUTTER(watchfiles.Change.added, name.replace("/", os.sep))


class _Watcher:
    """Compares files with the content that the run has recorded, so an owner's own write does not count as an edit."""

    def __init__(
        self, cli: Invocation, runtime: Runtime, id: str, layout: Layout, folder: Folder, actor: Actor
    ) -> None:
        self.cli, self.runtime, self.id, self.layout, self.folder, self.actor = cli, runtime, id, layout, folder, actor
        self.refused: dict[str, str] = {}
        # The places to look at once no owner waits any more.
        self.postponed: set[str] = set()
        self.run: Run = runtime.resume(id)

    def follow(self) -> bool:
        """Submit the changes after each burst of edits. Returns True if SIGTERM stopped it."""
        stop = Event()
        self.cli.held.enter_context(on_signal(signal.SIGTERM, stop.set))
        for count, places in enumerate(self._bursts(stop)):
            row = self.cli.host.store.row(self.id)
            if places or row is None or row.seq != self.run.seq:
                self.catch_up(places)
            if self.run.status != "waiting":
                return False
            if not count:
                self.cli.note(f"Watching {self.folder.root}. Ctrl-C stops.", "dim")
        return True

    def _bursts(self, stop: Event) -> Iterator[set[str]]:
        """Yield the paths of each burst of changes, or an empty set when idle. A replaced root is watched again."""
        while not stop.is_set():
            root = self._check_root()
            bursts = watchfiles.watch(
                self.folder.root,
                watch_filter=None,
                stop_event=stop,
                rust_timeout=500,
                yield_on_timeout=True,
                ignore_permission_denied=True,
            )
            try:
                for count, burst in enumerate(bursts):
                    deleted = (watchfiles.Change.deleted, self.folder.root) in burst
                    if deleted or not os.path.samestat(root, self._check_root()):
                        break
                    # The full scan comes after the watch has begun, so that no edit falls between the two.
                    yield {self._name(path) for _, path in burst} if count else {"."}
            except (OSError, RuntimeError) as error:
                if "Unable to decode path" not in str(error):  # The full scan then refuses that file by name.
                    message = f"Cannot watch {named(self.folder.root)}: {error}. --once catches up without watching."
                    raise WaystateError("UNREADABLE_FILE", message) from error
            finally:
                bursts.close()

    def catch_up(self, places: Iterable[str]) -> None:
        """Submit the changes to these files and folders. The root is "."."""
        self._check_root()
        self.run = self.runtime.resume(self.id)
        places = self.postponed.union(places)
        if self._is_ready:
            self.postponed = set()
            self._take_in(self._owned(places))
        if self.run.status == "waiting" and not self._is_ready:
            if places and not self.postponed:
                self.cli.note("An owner is waiting. Edits will be submitted once it has finished.", "yellow")
            self.postponed = places

    @property
    def _is_ready(self) -> bool:
        return (self.run.status, self.run.state) == ("waiting", "ready")

    def _owned(self, places: Iterable[str]) -> list[str]:
        items, names = stored_context(self.run)["items"], set[str]()
        for place in places:
            names.add(place)
            if os.path.isdir(self._path(place)) or place not in items:
                names.update(name for name in items if place == "." or name.startswith(f"{place}/"))
                names.update(self._files(place))
        return [name for name in names if name in items or (self.layout.owner(name) and _is_wanted(name))]

    def _take_in(self, owned: list[str]) -> None:
        before, items = self.run, stored_context(self.run)["items"]
        for old, new in self._renames(owned).items():
            while self._is_ready and not self._rename(old, new):
                self.run = self.runtime.resume(self.id)
        self._tell_stale(before)  # Not sooner: amid the move of a folder, the files yet to be renamed seem gone.
        # What was deleted or created comes first, so that owners who hear of an edit find the rest as it is.
        for name in sorted(owned, key=lambda name: (os.path.lexists(self._path(name)), name in items, name)):
            while self._is_ready and not self._submit(name):
                self.run = self.runtime.resume(self.id)

    def _check_root(self) -> os.stat_result:
        """A root that is missing, or not mounted, must not read as the deletion of every file."""
        if not os.path.isdir(self.folder.root):
            raise WaystateError("UNREADABLE_FILE", f"The workspace's root {named(self.folder.root)} is not a folder.")
        return os.stat(self.folder.root)

    def _files(self, place: str) -> Iterator[str]:
        if _is_wanted(place) and not os.path.islink(self._path(place)):
            for folder, folders, files in os.walk(self._path(place)):
                folders[:] = filter(_is_wanted, folders)
                yield from (self._name(os.path.join(folder, file)) for file in files)

    def _name(self, path: str) -> str:
        return os.path.relpath(path, self.folder.root).replace(os.sep, "/")

    def _path(self, name: str) -> str:
        return os.path.join(self.folder.root, name)

    def _renames(self, names: Iterable[str]) -> dict[str, str]:
        """Which of these items were renamed, as a map from the old name to the new."""
        items, gone, come = stored_context(self.run)["items"], dict[str, str](), dict[str, str]()
        unmatched = [name for name in sorted(names) if (name in items) != os.path.isfile(self._path(name))]
        for name in unmatched if any(name in items for name in unmatched) else ():
            with suppress(WaystateError):  # It is reported when its turn comes.
                if (news := self._news(name)) == "remove":
                    gone[name] = items[name]["content"]
                elif news == "add":
                    come[name] = self.folder.read(name)[0] or ""
        return renames(gone, come, (each["content"] for name, each in items.items() if name not in gone))

    def _rename(self, old: str, new: str) -> bool:
        """Submit a rename. Returns False if somebody else moved the run first.

        A rename that is refused is later submitted as a removal and an addition.
        """
        before = self.run
        try:
            self.run = self.runtime.submit(self.id, "rename", {"item": old, "to": new}, self.actor, before.version)
        except Refused as error:
            if error.code in _OVERTAKEN:
                return False
            self._report(old, error)
        else:
            self._tell("rename", old, before, to=new)
        return True

    def _news(self, name: str) -> str | None:
        """The transition that brings the run up to date with a file."""
        items = stored_context(self.run)["items"]
        record, stale = items.get(name), stored_context(self.run)["stale"]
        moves = ((each, items[each]["ledger"].get("moved_from")) for each in stale if each in items)
        if any(source and name in (target, source) for target, source in moves):
            return None  # Its file could not be moved yet.
        displaced = os.path.isdir(path := self._path(name)) or any(map(os.path.isfile, PurePath(path).parents))
        text = None if displaced else self.folder.read(self.layout.name(name))[0]
        if record is None:
            return None if text is None else "add"
        if text is None:
            return "remove" if record["ledger"]["saved"] else None
        overtaken = (record["stale"] or "").startswith(f"OUTSIDE_EDIT: {name!r}")
        return "changed" if overtaken or digest(text) != record["ledger"]["saved"] else None

    def _submit(self, name: str) -> bool:
        """Submit the change to one file, if there is any. Returns False if somebody else moved the run first."""
        before = self.run
        try:
            if transition := self._news(name):
                self.run = self.runtime.submit(self.id, transition, {"item": name}, self.actor, before.version)
                self._tell(transition, name, before)
                self._tell_stale(before)
            self.refused.pop(name, None)
        except WaystateError as error:
            if isinstance(error, Refused) and error.code in _OVERTAKEN:
                return False
            self._report(name, error)
        return True

    def _report(self, name: str, error: WaystateError) -> None:
        """A refusal is shown once, and any other error ends the watch."""
        if type(error) not in (WaystateError, Refused) or error.code == "DEFINITION_CHANGED":
            raise error
        if self.refused.get(name) != error.message:
            self.cli.answer({"item": name, "refused": {"code": error.code, "message": error.message}}, indent=None)
            self.cli.note(f"{error.code}: {error.message}", "red")
        self.refused[name] = error.message

    def _tell(self, transition: str, name: str, before: Run, **more: str) -> None:
        old, now = stored_context(before)["items"], stored_context(self.run)["items"]
        old = old | {more["to"]: old[name]} if more else old
        ran = [each for each, record in now.items() if each in old and record["runs"] != old[each]["runs"]]
        stale = stored_context(self.run)["stale"]
        did = {"add": "added", "remove": "removed", "changed": "changed", "rename": f"renamed to {more.get('to')}"}
        said = f"{name} {did[transition]}" + (f"; ran {', '.join(ran)}" if ran else "")
        facts = {"item": name, "transition": transition, **more, "ran": ran, "stale": stale}
        self.cli.answer(facts, line(said), indent=None)

    def _tell_stale(self, before: Run) -> None:
        for each, reason in stored_context(self.run)["stale"].items():
            if stored_context(before)["stale"].get(each) != reason:
                self.cli.say(line(f"  {each} is stale. {reason}"), "yellow")
