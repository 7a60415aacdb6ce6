"""Calling an HTTP API."""

import logging
import string
import time
from contextvars import ContextVar
from http.cookiejar import CookieJar, DefaultCookiePolicy
from urllib.parse import quote, urlencode

import httpx2

from waystate.config.connections import Connection
from waystate.config.failures import Lost, failure
from waystate.config.outputs import excerpt, parsed, too_large
from waystate.config.paths import MISSING, as_text
from waystate.values.strict import MAX_BYTES, Json, dumps

_CLASSES = {408: "timeout", 504: "timeout", 429: "rate_limited"}
_SECONDS = 120

# The client logs each address, and a variable may be part of it: that of a webhook is its password.
_SENDING = ContextVar("sending", default=False)
logging.getLogger("httpx2").addFilter(lambda record: not _SENDING.get())


def request(
    connection: Connection, spec: Json, path: str, query: Json, body: Json, key: str | None, timeout: float | None
) -> Json:
    """The status and body of a successful answer. Messages name the path as written, never the address."""
    settings, method = connection.settings(), spec.get("method", "GET").upper()
    name = f"{method} {spec.get('path', '/')} on {connection.name!r}"
    url = settings["baseUrl"].rstrip("/") + path
    if query:
        fields = urlencode({field: as_text(value) for field, value in query.items()}, quote_via=quote)
        url += f"&{fields}" if "?" in url else f"?{fields}"
    headers = {} if body is MISSING else {"content-type": "application/json"}
    for layer in (settings.get("headers", {}), spec.get("headers", {})):
        headers |= {header.lower(): as_text(value).strip() for header, value in layer.items()}
    if key is not None:
        headers["idempotency-key"] = quote(key, safe=string.punctuation)
    content = None if body is MISSING else dumps(body).encode()
    timeout = timeout or _SECONDS
    deadline, sending = time.monotonic() + timeout, _SENDING.set(True)
    try:
        client = connection.keep(_client)
        with client.stream(method, url, headers=headers, content=content, timeout=timeout) as response:
            received = bytearray()
            for chunk in response.iter_bytes():
                received += chunk
                if len(received) > MAX_BYTES:
                    raise too_large(name)
                if time.monotonic() > deadline:  # The client's own timeout starts again with each chunk.
                    raise httpx2.ReadTimeout("")
    except (httpx2.ConnectTimeout, httpx2.PoolTimeout):
        raise failure("timeout", f"{name} timed out before it was sent.") from None
    except (httpx2.ConnectError, httpx2.ProxyError) as error:
        # A certificate's error names the host, which may be part of a variable's value.
        reason = "its certificate is not trusted" if "CERTIFICATE" in str(error) else error
        raise failure("connection_error", f"{name} cannot connect: {reason}. Check its baseUrl.") from None
    except (httpx2.InvalidURL, httpx2.UnsupportedProtocol, httpx2.LocalProtocolError, UnicodeError):
        raise failure("permanent_error", f"{name} has an invalid URL or header. Check the connection.") from None
    except httpx2.TimeoutException:
        raise Lost(f"{name} was sent, and timed out.", "timeout") from None
    except httpx2.HTTPError as error:
        raise Lost(f"{name} was sent, but no whole answer came ({type(error).__name__}).") from None
    finally:
        _SENDING.reset(sending)
    status, text = response.status_code, received.decode(response.encoding or "utf-8", "replace")
    if not response.is_success:
        error_class = _CLASSES.get(status, "transient_error" if status >= 500 else "permanent_error")
        raise failure(error_class, f"{name} answered {status}{excerpt(text, connection)}")
    return {"status": status, "body": parsed(text, text or None)}


def _client(connection: Connection) -> httpx2.Client:
    # All runs share it, so it keeps no cookies. It follows no redirect, which could carry the headers elsewhere.
    return httpx2.Client(cookies=CookieJar(DefaultCookiePolicy(allowed_domains=())), follow_redirects=False)
