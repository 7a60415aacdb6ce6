"""Reading a request's bytes, and refusing it before it is parsed if it is too large for a journal entry.

Parsing takes up to a hundred bytes of memory for each byte, so a lower bound on the stored size is computed first.
"""

import re

from waystate.values.strict import MAX_BYTES

# A little above the limit on an entry: there is an envelope, and what is only just too large gets a tool's error.
_LARGEST = MAX_BYTES + 2**20
TOO_LARGE = (
    f"This request is too large, so nothing was done. An entry holds at most {MAX_BYTES // 2**20} MB."
    " Store large data elsewhere, and send its name."
)

_BLOCK = 2**16
_ESCAPE = re.compile(rb"\\(?:u[0-9a-fA-F]{4}|.)")
# Turns what may be part of a number into "0", and all else into "x".
_CLASSES = bytes(ord("0" if byte in b"0123456789.eE+-" else "x") for byte in range(256))


class Intake:
    """Collects one message as it arrives. It is too large beyond `most_bytes`, or if no entry could store it."""

    def __init__(self, most_bytes: int) -> None:
        self.received = bytearray()
        self.is_too_large = False
        self._most_bytes = most_bytes
        self._measured = self._least = 0

    def add(self, chunk: bytes) -> None:
        """Keep these bytes, unless it is too large already."""
        if self.is_too_large:
            return
        self.received += chunk
        while len(self.received) > _LARGEST and self._measured + _BLOCK <= len(self.received):
            self._least += _least_stored(self.received[self._measured : self._measured + _BLOCK])
            self._measured += _BLOCK
        self.is_too_large = self._least > _LARGEST or len(self.received) > self._most_bytes


def _least_stored(text: bytearray) -> int:
    """A lower bound on the stored size of JSON text: nothing for white space, one byte for an escape or a number."""
    classes = _ESCAPE.sub(b"x", text).translate(_CLASSES, b" \t\r\n")
    return classes.count(b"x") + classes.count(b"0x")
