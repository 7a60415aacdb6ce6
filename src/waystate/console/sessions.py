"""Sign-in sessions. A session is a cookie signed with the user's token, so any process with that token can check it."""

import hmac
import os
import secrets
import time
from collections.abc import Mapping
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from typing import NamedTuple

from waystate.definition.actor import Actor
from waystate.serving.tokens import Keyring, is_same_secret
from waystate.values.log import log

LIFETIME = 30 * 86400


def digest(purpose: str, secret: str) -> str:
    """A hash of a secret, which is different for each purpose."""
    return sha256(f"waystate console {purpose} {secret}".encode(errors="replace")).hexdigest()


class _Holder(NamedTuple):
    person: Actor
    key: str


class Sessions:
    """Opens and checks sessions.

    Only sign-outs are stored: in memory, and as an empty file each, so that they survive a restart.
    """

    def __init__(self, tokens: Mapping[str, Actor]) -> None:
        self._holders = Keyring(
            {name_of(token): _Holder(person, digest("key", token)) for token, person in tokens.items()}
        )
        self._ended: set[str] = set()
        state = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")
        self._folder = Path(state, "waystate", "signed-out")

    def open(self, token: str) -> str | None:
        """A new session, or None if the token is unknown."""
        holder = self._holders.holder(name_of(token))
        if holder is None or not is_same_secret(digest("key", token), holder.key):
            return None
        claim = f"{name_of(token)}.{int(time.time())}.{secrets.token_hex(16)}"
        return f"{claim}.{_signature(holder, claim)}"

    def person(self, session: str) -> Actor | None:
        """The person of a session, or None if it is invalid, expired or signed out."""
        claim, _, signature = session.rpartition(".")
        holder = self._holders.holder(claim.partition(".")[0])
        if holder is None or not is_same_secret(signature, _signature(holder, claim)):
            return None
        mark, opened = digest("ended", session), int(claim.split(".")[1])
        has_ended = time.time() - opened > LIFETIME or mark in self._ended or os.path.exists(self._folder / mark)
        return None if has_ended else holder.person

    def end(self, session: str) -> None:
        """Sign a session out."""
        mark = digest("ended", session)
        self._ended.add(mark)
        try:
            self._folder.mkdir(0o700, parents=True, exist_ok=True)
            (self._folder / mark).touch()
        except OSError as error:
            log().warning("A sign-out holds only in this process, until it stops. Set XDG_STATE_HOME. %s", error)
            return
        for file in self._folder.iterdir():
            with suppress(OSError):  # Another process may be tidying too.
                if time.time() - file.stat().st_mtime > LIFETIME:
                    file.unlink()


def name_of(token: str) -> str:
    """The prefix of all the sessions of a token. It does not reveal the token."""
    return digest("name", token)[:24]


def _signature(holder: _Holder, claim: str) -> str:
    return hmac.new(holder.key.encode(), claim.encode(errors="replace"), sha256).hexdigest()
