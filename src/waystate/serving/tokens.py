"""Validating and comparing the secret tokens of agents and people, in constant time."""

import re
from collections.abc import Mapping
from hashlib import sha256
from hmac import compare_digest
from typing import Generic, TypeVar

Holder = TypeVar("Holder")

SHORTEST_TOKEN = 16


def is_token(text: object) -> bool:
    """Whether `text` is long enough for a token, and fits in an HTTP header: ASCII with no space."""
    return isinstance(text, str) and len(text) >= SHORTEST_TOKEN and re.fullmatch(r"[!-~]+", text) is not None


def is_same_secret(given: str, expected: str) -> bool:
    """Whether a caller has shown the expected secret."""
    return compare_digest(_digest(given), _digest(expected))


class Keyring(Generic[Holder]):
    """Maps secret tokens to their owners. Only digests of the tokens are kept."""

    def __init__(self, holders: Mapping[str, Holder]) -> None:
        self._holders = {_digest(secret): holder for secret, holder in holders.items()}

    def holder(self, secret: str) -> Holder | None:
        """The owner of a token, or None if the token is unknown."""
        return self._holders.get(_digest(secret))


def _digest(secret: str) -> bytes:
    return sha256(secret.encode(errors="surrogatepass")).digest()
