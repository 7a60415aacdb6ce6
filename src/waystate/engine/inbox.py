"""What a family's attempts have left for its next turn."""

from collections import deque
from collections.abc import Iterator

from waystate.engine.step.attempt import Attempt, Emit, Message
from waystate.machine.commands import Fail, Finish, Interrupt, Note
from waystate.machine.entries import EMITTED, Emitted
from waystate.values.strict import Json

_BATCH_BYTES = 2**19


class Inbox:
    """Any thread may add to `messages`. What a turn has read is put back if its commit fails."""

    __slots__ = ("_taken", "messages")

    def __init__(self) -> None:
        self.messages: deque[tuple[Attempt, Message]] = deque()
        self._taken: list[tuple[Attempt, Message]] = []

    def read(self) -> Iterator[tuple[Attempt, Finish | Fail | Interrupt | Note]]:
        """The messages in order, with each attempt's emits gathered into few notes."""
        items: dict[Attempt, list[Json]] = {}
        sizes: dict[Attempt, int] = {}
        for _ in range(len(self.messages)):
            attempt, message = pair = self.messages.popleft()
            self._taken.append(pair)
            if isinstance(message, Emit):
                items.setdefault(attempt, []).append(message.data)
                sizes[attempt] = sizes.get(attempt, 0) + message.size
                if sizes[attempt] <= _BATCH_BYTES:
                    continue
            if attempt in items:
                del sizes[attempt]
                yield attempt, _emitted(attempt, items.pop(attempt))
            if not isinstance(message, Emit):
                yield attempt, message
        for attempt, rest in items.items():
            yield attempt, _emitted(attempt, rest)

    def put_back(self) -> None:
        """What was read is still to be stored."""
        taken, self._taken = self._taken, []
        self.messages.extendleft(reversed(taken))

    def discard(self) -> None:
        """What was read has been stored."""
        self._taken = []


def _emitted(attempt: Attempt, items: list[Json]) -> Note:
    data: Emitted = {"task": attempt.place[1], "name": attempt.name, "attempt": attempt.number, "items": items}
    return Note(attempt.place[0], EMITTED, data, attempt.nonce)
