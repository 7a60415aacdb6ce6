"""Lending drafts of one value to attempts that began at different moments."""

from threading import Lock

from waystate.definition.codec import Codec
from waystate.engine.draft.copy import Draft
from waystate.values.patch import Patch
from waystate.values.strict import Json

_FURTHEST_BEHIND = 256


class Mark:
    """One version of the value. Its `patch` leads to the next, so old ones are freed once no draft refers to them."""

    __slots__ = ("next", "number", "patch")

    def __init__(self, number: int) -> None:
        self.number = number
        self.patch: Patch | None = None
        self.next: Mark | None = None


class Drafts:
    """The idle drafts of a context or a memory."""

    __slots__ = ("_idle", "_lock", "codec", "latest")

    def __init__(self, codec: Codec) -> None:
        self.codec = codec
        self.latest = Mark(0)
        self._idle: list[Draft] = []
        self._lock = Lock()

    def advance(self, patch: Patch) -> None:
        """The value changed."""
        self.latest.patch = patch
        mark = self.latest.next = Mark(self.latest.number + 1)
        self.latest = mark
        if not mark.number % _FURTHEST_BEHIND:
            with self._lock:
                self._idle = [each for each in self._idle if mark.number - each.mark.number < _FURTHEST_BEHIND]

    def borrow(self, mark: Mark, stored: Json, preview: Patch | None = None) -> Draft:
        """A draft as of `mark`, where the value was `stored`; with `preview`, as if that were committed next."""
        best = None
        with self._lock:
            for each in self._idle:
                reaches = each.mark.number + (each.previewed is not None) <= mark.number
                if reaches and (best is None or each.mark.number > best.mark.number):
                    best = each
            if best is not None:
                self._idle.remove(best)
        if best is not None and best.previewed is not None:
            landed = best.mark.patch is best.previewed
            best.mark, best.previewed = best.mark.next, None
            best = best if landed else None
        if best is None:
            best = Draft(self.codec, stored, mark)
        while best.mark is not mark:
            best.absorb(best.mark.patch)
            best.mark = best.mark.next
        if preview:
            best.absorb(preview)
            best.previewed = preview
        best.base = stored
        best.settle()
        return best

    def give_back(self, draft: Draft) -> Patch:
        """What the borrower changed. A draft that is not given back is simply never used again."""
        patch = draft.changes()
        with self._lock:
            self._idle.append(draft)
        return patch

    def trim(self) -> None:
        """Keep one draft only."""
        with self._lock:
            self._idle = sorted(self._idle, key=lambda each: each.mark.number)[-1:]
