"""The hash chain. Each entry's hash covers the entry and the previous hash, back to a hash of the run's id."""

from collections.abc import Iterator
from hashlib import sha256

from waystate.journal.store import Sealed, Store
from waystate.machine.entries import KINDS
from waystate.values.errors import StoreError

_PAGE = 1000


def seed(id: str) -> bytes:
    """The hash that a run's first entry is chained to."""
    return sha256(f"waystate {id}".encode()).digest()


def link(before: bytes, seq: int, version: int, kind: str, time: float, actor: str | None, data: str) -> bytes:
    """The hash of an entry."""
    return sha256(before + f"{seq} {version} {kind} {float(time).hex()} {actor or ''}\n{data}".encode()).digest()


def checksum(id: str, text: str) -> str:
    """The checksum that a stored snapshot starts with."""
    return sha256(seed(id) + text.encode()).hexdigest()


def pages(store: Store, id: str, after: int = 0, kinds: tuple[str, ...] = ()) -> Iterator[Sealed]:
    """A run's entries, never more than a page of them in memory."""
    while True:
        page = store.entries(id, after, _PAGE, kinds)
        yield from page
        if len(page) < _PAGE:
            return
        after = page[-1].seq


def verified(store: Store, id: str) -> Iterator[Sealed]:
    """Yield all of a run's entries, checking the chain. Raises an error that names the first bad entry."""
    head = seed(id)
    for seq, sealed in enumerate(pages(store, id), 1):
        if sealed.seq != seq:
            raise broken(id, seq, "is missing")
        head = link(head, *sealed[:6])
        if head != sealed.hash:
            raise broken(id, seq, "was changed after it was written")
        if sealed.kind not in KINDS:
            raise unknown_kind(id, sealed)
        yield sealed


def unknown_kind(id: str, sealed: Sealed) -> StoreError:
    """The error for an entry that is as it was written, but of a kind that this release lacks."""
    return too_new(id, f"Entry {sealed.seq}", f"is of the kind {sealed.kind!r:.80}")


def too_new(id: str, part: str, how: str) -> StoreError:
    """The error for an undamaged journal that a newer release wrote."""
    return StoreError(
        "STORE_TOO_NEW",
        f"{part} of run {id} {how}, which only a newer waystate knows. The run is not damaged. Upgrade waystate.",
    )


def broken(id: str, seq: int, how: str) -> StoreError:
    """The error for a journal that is not as it was written."""
    return StoreError("JOURNAL_CORRUPT", f"Entry {seq} of run {id} {how}. Restore the run from a backup, or delete it.")
