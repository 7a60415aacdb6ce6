"""Hides API keys and other secrets in text that is stored. Providers may quote a key that they refuse."""

import os
import re
from collections.abc import Iterable

from waystate.values.strict import printable

_SECRET_NAME = re.compile("KEY|TOKEN|SECRET|PASSWORD|CREDENTIAL")
_LOGIN = re.compile(r"(?<=://)[^/@\s]+@")
# A shorter value is a placeholder for a local server, and hiding it would garble the message.
_SHORTEST_SECRET = 8


def without_secrets(text: str, keys: Iterable[str] = ()) -> str:
    """The text without those keys, the secrets of the environment, or a URL's login."""
    secrets = [value for name, value in os.environ.items() if _SECRET_NAME.search(name.upper())]
    for secret in sorted({each.strip() for each in (*secrets, *keys)}, key=len, reverse=True):
        if len(secret) >= _SHORTEST_SECRET:
            text = text.replace(secret, "***")
    return printable(_LOGIN.sub("", text))
