"""What the gateway and the console share as servers: a port, and the names that they answer to."""

import os
import socket
from contextlib import ExitStack
from ipaddress import ip_address
from urllib.parse import urlsplit

from waystate.values.errors import WaystateError

LOOPBACK = ("localhost", "127.0.0.1", "::1")


def listen(host: str, port: int, unless_loopback: WaystateError | None) -> socket.socket:
    """A listening socket. `unless_loopback` is raised, before anything listens, if other machines could reach it."""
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
        message = f"{host!r}, port {port}, cannot be served: {reason}. Give another, or port 0 for a free one."
        raise WaystateError("ADDRESS_UNAVAILABLE", message) from None
    return listener


def url_of(host: str, listener: socket.socket) -> str:
    """Where a server is reached by that name, with a slash at the end."""
    name = f"[{host}]" if ":" in host else host
    return f"http://{name}:{listener.getsockname()[1]}/"


def host_name(text: str) -> str | None:
    """The name or address in `NAME[:PORT]`."""
    try:
        parts = urlsplit(f"//{text}")
    except ValueError:
        return None
    return parts.hostname if parts.netloc == text and not {"@", "*", " "} & {*text} else None
