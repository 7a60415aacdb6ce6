"""Opening a server's listening socket, and parsing host names."""

import os
import socket
from contextlib import ExitStack
from ipaddress import ip_address
from urllib.parse import urlsplit

from waystate.values.errors import WaystateError

LOOPBACK = ("localhost", "127.0.0.1", "::1")


def listen(host: str, port: int, unless_loopback: WaystateError | None) -> socket.socket:
    """Open a listening socket. If `unless_loopback` is given, raise it for an address that other machines can reach."""
    try:
        found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM, proto=socket.IPPROTO_TCP)
        family, kind, protocol, _, address = min(found, key=lambda each: each[0] != socket.AF_INET)
        if unless_loopback is not None and not ip_address(address[0]).is_loopback:
            raise unless_loopback
        with ExitStack() as on_failure:
            # asyncio sends small answers without delay only on a socket that names its protocol.
            listener = on_failure.enter_context(socket.socket(family, kind, protocol))
            if os.name != "nt":  # There it would let two servers share a port.
                listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            listener.bind(address)
            listener.listen(2048)
            on_failure.pop_all()
    except (OSError, UnicodeError) as error:
        reason = getattr(error, "strerror", error)
        message = (
            f"{host!r}, port {port}, cannot be served: {reason}. Give another address or port; 0 picks a free port."
        )
        raise WaystateError("ADDRESS_UNAVAILABLE", message) from None
    return listener


def url_of(host: str, listener: socket.socket) -> str:
    """The server's URL under that host name, with a slash at the end."""
    name = f"[{host}]" if ":" in host else host
    return f"http://{name}:{listener.getsockname()[1]}/"


def host_name(text: str) -> str | None:
    """The name or address in `NAME[:PORT]`."""
    try:
        parts = urlsplit(f"//{text}")
    except ValueError:
        return None
    return parts.hostname if parts.netloc == text and not {"@", "*", " "} & {*text} else None
