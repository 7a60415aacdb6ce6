"""The `rest` executor: calling an HTTP API."""

import logging
import string
import time
from contextlib import closing
from contextvars import ContextVar
from http.cookiejar import CookieJar, DefaultCookiePolicy
from urllib.parse import quote, urlencode

import httpx2

from waystate.config.connections import Connection
from waystate.config.executors.http_errors import status_failure
from waystate.config.executors.outputs import TOO_LARGE, excerpt, parsed
from waystate.config.expressions.paths import MISSING, as_text
from waystate.config.failures import ExecutorError, failure
from waystate.config.outcomes import Outcome
from waystate.values.strict import MAX_BYTES, Json, dumps

_SECONDS = 120

# The client logs each URL, which may hold a secret: a webhook's URL is its password.
_SENDING = ContextVar("sending", default=False)
logging.getLogger("httpx2").addFilter(lambda record: not _SENDING.get())


def request(
    connection: Connection, spec: Json, path: str, query: Json, body: Json, key: str | None, timeout: float | None
) -> Json:
    """Send the request, and return the status and body of a 2xx. Errors name the path as written, never the URL."""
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
    deadline = time.monotonic() + timeout
    try:
        client = connection.keep(_client)
    except (OSError, ValueError, ImportError, httpx2.InvalidURL) as error:
        message = f"{name} has no HTTP client ({type(error).__name__}). Check the proxy and certificate variables."
        raise failure(Outcome.NOT_SENDABLE, message) from None
    sending = _SENDING.set(True)
    try:
        prepared = client.build_request(method, url, headers=headers, content=content, timeout=timeout)
        response = client.send(prepared, stream=True)
    except (httpx2.ConnectTimeout, httpx2.PoolTimeout):
        raise failure(Outcome.CONNECT_TIMEOUT, f"{name} timed out before it was sent.") from None
    except (httpx2.ConnectError, httpx2.ProxyError) as error:
        # A certificate's error names the host, which may be part of a variable's value.
        reason = "its certificate is not trusted" if "CERTIFICATE" in str(error) else error
        raise failure(Outcome.UNREACHABLE, f"{name} cannot connect: {reason}. Check its baseUrl.") from None
    except (httpx2.InvalidURL, httpx2.UnsupportedProtocol, httpx2.LocalProtocolError, UnicodeError):
        raise failure(Outcome.NOT_SENDABLE, f"{name} has an invalid URL or header. Check the connection.") from None
    except httpx2.TimeoutException:
        raise failure(Outcome.TIMED_OUT, f"{name} was sent, and timed out.") from None
    except httpx2.HTTPError as error:
        raise failure(Outcome.CUT_OFF, f"{name} was sent, but no answer came ({type(error).__name__}).") from None
    finally:
        _SENDING.reset(sending)
    with closing(response):
        if response.is_success:
            text = _text(response, f"{name} answered {response.status_code}", deadline)
            return {"status": response.status_code, "body": parsed(text, text or None)}
        try:
            ending = excerpt(_text(response, name, deadline), connection)
        except ExecutorError:  # The status alone says what became of the request.
            ending = ", with a body that cannot be read."
        raise status_failure(name, response, ending)


def _text(response: httpx2.Response, answered: str, deadline: float) -> str:
    received = bytearray()
    try:
        for chunk in response.iter_bytes():
            received += chunk
            if len(received) > MAX_BYTES:
                raise failure(Outcome.UNUSABLE, f"{answered} with {TOO_LARGE}")
            if time.monotonic() > deadline:  # The client's own timeout starts again with each chunk.
                raise httpx2.ReadTimeout("")
        return received.decode(response.encoding or "utf-8", "replace")
    except httpx2.TimeoutException:
        raise failure(Outcome.BODY_TIMED_OUT, f"{answered}, but its body timed out.") from None
    except (httpx2.HTTPError, LookupError, UnicodeError) as error:
        message = f"{answered}, but its body cannot be read ({type(error).__name__})."
        raise failure(Outcome.BODY_CUT_OFF, message) from None


def _client(connection: Connection) -> httpx2.Client:
    # All runs share it, so it keeps no cookies. It follows no redirect, which could carry the headers elsewhere.
    cookies = CookieJar(DefaultCookiePolicy(allowed_domains=()))
    return httpx2.Client(cookies=cookies, follow_redirects=False, event_hooks={"response": [_drop_location]})


def _drop_location(response: httpx2.Response) -> None:
    """Remove `Location`. The client parses it regardless, and a bad one would look like a request that was not sent."""
    response.headers.pop("location", None)
