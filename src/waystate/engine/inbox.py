"""What a family's attempts have left for its next turn."""

from collections import deque
from collections.abc import Iterator

from waystate.engine.step.attempt import Attempt, Message
from waystate.engine.step.calls import OpenCall
from waystate.engine.step.emits import Emits
from waystate.machine.commands import Fail, Finish, Interrupt, Note
from waystate.machine.entries import EMITTED, Emitted


class Inbox:
    """Any thread may add to `messages`. What a turn has read is put back if its commit fails."""

    __slots__ = ("_taken", "messages")

    def __init__(self) -> None:
        self.messages: deque[tuple[Attempt, Message]] = deque()
        self._taken: list[tuple[Attempt, Message]] = []

    def read(self) -> Iterator[tuple[Attempt, Finish | Fail | Interrupt | Note | OpenCall]]:
        """The messages, in order."""
        for _ in range(len(self.messages)):
            attempt, message = self.messages.popleft()
            if isinstance(message, Emits):
                if not (items := message.take()):
                    continue
                data: Emitted = {
                    "task": attempt.place[1],
                    "name": attempt.name,
                    "attempt": attempt.number,
                    "items": items,
                }
                message = Note(attempt.place[0], EMITTED, data, attempt.nonce)
            self._taken.append((attempt, message))
            yield attempt, message

    def put_back(self) -> None:
        """What was read is still to be stored."""
        taken, self._taken = self._taken, []
        self.messages.extendleft(reversed(taken))

    def discard(self) -> None:
        """What was read has been stored."""
        self._taken.clear()
