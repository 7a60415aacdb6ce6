"""The definitions that a runtime knows: the loaded code, and the shapes in its store."""

from collections.abc import Iterable

from waystate.definition.builder import Workflow, compiled
from waystate.definition.compiled import Definition, from_shape
from waystate.journal.store import Store
from waystate.machine.state import RunState
from waystate.values.errors import DefinitionError, Refused, StoreError
from waystate.values.strict import printable
from waystate.values.suggestions import suggest


def definitions(workflows: Iterable[Workflow]) -> dict[str, tuple[Workflow, Definition]]:
    """Compile and check the workflows, and return each with its definition, by name."""
    if not isinstance(workflows, Iterable | Workflow) or isinstance(workflows, str):
        raise DefinitionError([f"workflows must be a list of Workflow, not {workflows!r}."])
    found: dict[str, tuple[Workflow, Definition]] = {}
    for workflow in [workflows] if isinstance(workflows, Workflow) else workflows:
        definition = compiled(workflow)
        if found.setdefault(definition.name, (workflow, definition))[0] is not workflow:
            raise DefinitionError([f"Two workflows are named {definition.name!r}."])
    return found


class Catalog:
    """`workflows` has the loaded definitions by name, and `sources` the workflows as they were given."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self.workflows: dict[str, Definition] = {}
        self.sources: dict[str, Workflow] = {}
        # The digests that this runtime has committed.
        self.stored: set[str] = set()
        self._shapes: dict[str, Definition] = {}

    def load(self, found: dict[str, tuple[Workflow, Definition]]) -> None:
        """Use these definitions from now on. Attempts that are running finish under the old ones."""
        self.sources = {name: workflow for name, (workflow, _) in found.items()}
        self.workflows = {name: definition for name, (_, definition) in found.items()}

    def definition(self, workflow: Workflow | str) -> Definition:
        """The loaded definition of a workflow."""
        name = workflow.name if isinstance(workflow, Workflow) else workflow
        found = self.workflows.get(name) if isinstance(name, str) else None
        if found is None:
            hint = suggest(name, self.workflows) or " Give it to the Runtime, or name its file with --app."
            raise Refused("UNKNOWN_WORKFLOW", printable(f"The workflow {name!r:.300} is not loaded.{hint}"))
        if isinstance(workflow, str) or self.sources[name] is workflow:
            return found
        if compiled(workflow).digest != found.digest:
            raise Refused("UNKNOWN_WORKFLOW", f"The runtime has another workflow that is named {name!r}.")
        return found

    def shape(self, run: RunState) -> Definition:
        """The definition that the run was last executed under: the loaded one if unchanged, else the stored shape."""
        loaded = self.workflows.get(run.workflow)
        return loaded if loaded is not None and loaded.digest == run.shape else self.stored_shape(run.shape)

    def stored_shape(self, digest: str) -> Definition:
        """A definition from the store. It has no code, so it can be read, drawn and proved, but not run."""
        if digest not in self._shapes:
            try:
                self._shapes[digest] = from_shape(self._store.shape(digest) or "")
            except (ValueError, LookupError, TypeError):
                raise StoreError("STORE_CORRUPT", f"The definition {digest} is missing or damaged.") from None
        return self._shapes[digest]
