"""The `rename` transition: changes an item's name in every record that holds it."""

from collections.abc import Iterable, Mapping

from waystate.agents.owners.schedule import cycle
from waystate.agents.workspace.items import Items, digest, gone
from waystate.definition.fitting import fitted
from waystate.values.errors import WaystateError, WorkError
from waystate.values.strict import Json


def rename(items: Items, item: str, to: str) -> None:
    """Rename an item. Its file is moved after the commit, unless somebody has moved it already."""
    old, new = items.known(item), items.layout.name(to)
    owner, record = items.vacant(new), items.record(old)
    found, source = _files(items, old, new)
    memory, linked = _memory(items, record, old, owner), items.layout.links(owner, new, record["content"])
    ledger = _renamed_in(record["ledger"], old, new) | {"moved_from": source}
    if linked != record["ledger"]["linked"]:  # Its own links lead elsewhere from there.
        ledger["renamed"] = _followed(ledger.get("renamed", {}), old, new)
    dependents, waiting = list(items.dependents(old)), list(items.dependents(new))
    for other in dependents:
        items.depend(other, [each for each in items.record(other)["depends_on"] if each != new])
    _move_records(items, old, new, record | {"owner": owner, "memory": memory, "ledger": ledger}, dependents)
    for other in waiting:
        if items.record(other) and new not in items.record(other)["ledger"]["seen"]:  # As for an item that is added.
            items.put(("items", other, "ledger", "seen", new), ledger["digest"])
    if found is not None and digest(found) != ledger["saved"]:
        items.take(new, found)
    if not items.layout.cyclic and (loop := cycle(new, items.dependencies(new), items.dependencies)):
        raise items.layout.closing(loop)


def _files(items: Items, old: str, new: str) -> tuple[str | None, str | None]:
    """What the file of the new name holds, or else which file is to be moved there."""
    if items.folder is None:
        return None, None
    ledger = items.record(old)["ledger"]
    source = ledger.get("moved_from") or old
    here, there = (items.folder.read(name)[0] for name in (source, new))
    if here is not None and there is not None and source != new:
        raise WaystateError("ITEM_EXISTS", f"The file {new!r} exists, and {old!r} would replace it.")
    if here is None and there is None and ledger["saved"] is not None:
        raise gone(old)
    return there, source if there is None and here is not None else None


def _memory(items: Items, record: Json, old: str, owner: str) -> Json:
    """The item's memory under its new owner. Raises if another kind of owner could not keep all of it."""
    before, after = (items.layout.kinds[name].memory for name in (record["owner"], owner))
    if record["owner"] == owner:
        return record["memory"]
    if before is None or record["memory"] == before.accept({}):
        return after and after.accept({})
    try:
        if after is None:
            raise WorkError("INVALID_VALUE", "It has no memory.")
        return fitted(after, record["memory"], "Its memory")
    except WorkError as error:
        problem = f"Under that name {old!r} would go to the owner {owner!r}, which cannot keep its memory."
        raise WaystateError("NO_OWNER", f"{problem} {error.message} Remove it, and add it anew.") from None


def _move_records(items: Items, old: str, new: str, record: Json, dependents: list[str]) -> None:
    """Move the item's records to the new name. `depend` keeps the index of dependents up to date."""
    wanted = [each for each in record["depends_on"] if each != new]
    items.depend(old, [])
    ledgers = {other: items.record(other)["ledger"] for other in dependents}
    items.write([["del", [table, old]] for table in ("items", "stale") if old in items.context[table]])
    items.write([["set", ["items", new], record | {"depends_on": [], "stale": None}]])
    if old in (past := items.context["past"]):
        items.put(("past", new), past.get(new, {}) | past[old])
    own = {key: [each for each in record["ledger"][key] if each != new] for key in ("declared", "linked")}
    items.note(new, **own)
    items.depend(new, wanted)
    for other, ledger in ledgers.items():
        before, ledger = items.record(other)["depends_on"], _renamed_in(ledger, old, new)
        items.depend(other, _swapped(before, old, new))
        items.put(("items", other, "ledger"), ledger | {"renamed": _followed(ledger.get("renamed", {}), old, new)})


def _renamed_in(ledger: Json, old: str, new: str) -> Json:
    def rekeyed(seen: Mapping[str, Json]) -> Json:
        return {name: was for name, was in seen.items() if name != old} | ({new: seen[old]} if old in seen else {})

    unsaved = ledger["unsaved"] and ledger["unsaved"] | {"seen": rekeyed(ledger["unsaved"]["seen"])}
    if unsaved and unsaved.get("renamed"):
        unsaved["renamed"] = _followed(unsaved["renamed"], old, new)
    lists = {key: _swapped(ledger[key], old, new) for key in ("declared", "linked")}
    if unmended := ledger.get("unmended"):
        ledger = ledger | {"unmended": {first: new if last == old else last for first, last in unmended.items()}}
    return ledger | lists | {"seen": rekeyed(ledger["seen"]), "unsaved": unsaved}


def _swapped(names: Iterable[str], old: str, new: str) -> list[str]:
    return list(dict.fromkeys(new if each == old else each for each in names))


def _followed(renamed: Mapping[str, str], old: str, new: str) -> dict[str, str]:
    """Add a rename to those pending, collapsing a chain into one rename from the name that the owner knew."""
    if old not in renamed.values():
        return {old: new, **renamed}
    latest = {first: new if last == old else last for first, last in renamed.items()}
    return {first: last for first, last in latest.items() if first != last}
