"""Finds API keys in HTTP headers, such as a gateway's, so that they can be hidden when a server's error quotes them."""

import re
from collections.abc import Mapping
from contextlib import suppress

_SECRET_HEADER = re.compile("auth|key|token|secret|password|credential", re.IGNORECASE)


def keys_in(headers: object) -> list[str]:
    """The values of the headers that look secret, without a scheme such as `Bearer`."""
    items = headers.items() if isinstance(headers, Mapping) else ()
    return [
        value.rpartition(" ")[2] for name, value in items if isinstance(value, str) and _SECRET_HEADER.search(str(name))
    ]


def sent_keys(error: BaseException) -> list[str]:
    """The keys in the HTTP requests behind an error, its causes and, for a group, its members."""
    keys, errors = [], [error]
    for each in errors:
        with suppress(AttributeError, RuntimeError):  # httpx raises the second if there was no request.
            keys += keys_in(each.request.headers)  # type: ignore[attr-defined]
        behind = [each.__cause__, each.__context__, *(each.exceptions if isinstance(each, BaseExceptionGroup) else ())]
        errors += [other for other in behind if other is not None and all(other is not seen for seen in errors)]
    return keys
