"""Turning an HTTP error status and its `Retry-After` into an executor's failure."""

import math
import re
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime

import httpx2

from waystate.config.failures import ExecutorError, failure
from waystate.config.outcomes import of_status

# Some thirty years. A longer wait means the same, and may not fit in a float.
_LONGEST_WAIT = 1e9


def status_failure(name: str, response: httpx2.Response, ending: str) -> ExecutorError:
    """The failure for an answer other than 2xx to the call `name`. `ending` finishes its message."""
    status, wait = response.status_code, _retry_after(response.headers)
    asked = f" and asks for a wait of {math.ceil(wait):,} s" if wait else ""
    return failure(of_status(status, wait), f"{name} answered {status}{asked}{ending}", wait)


def _retry_after(headers: httpx2.Headers) -> float | None:
    text = headers.get("retry-after", "").strip()
    if re.fullmatch(r"[0-9]+(\.[0-9]+)?", text):
        return min(float(text), _LONGEST_WAIT)
    if (until := _date(text)) is None:
        return None
    # The date is by the server's clock, which may differ from this one.
    now = _date(headers.get("date", "")) or datetime.now(UTC)
    return min(max((until - now).total_seconds(), 0.0), _LONGEST_WAIT)


def _date(text: str) -> datetime | None:
    try:
        date = parsedate_to_datetime(text)
    except (ValueError, OverflowError):
        return None
    return date if date.tzinfo else date.replace(tzinfo=UTC)
