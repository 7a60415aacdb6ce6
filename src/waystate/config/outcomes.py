"""Classifying an executor's failure: whether its effect happened, and the error class that `retryOn` selects."""

import re
from enum import Enum
from typing import Literal, TypeAlias

Effect: TypeAlias = Literal["did not happen", "unknown", "happened"]


class Outcome(Enum):
    """A kind of failure: its effect, its error class and its causes. The manual has the same table."""

    NOT_SENDABLE = "did not happen", "permanent_error", "A missing path or variable; a bad URL, header or argument"
    UNREACHABLE = "did not happen", "connection_error", "It cannot start, connect or open a session"
    CONNECT_TIMEOUT = "did not happen", "timeout", "A timeout while `rest` connects; HTTP 408"
    RATE_LIMITED = "did not happen", "rate_limited", "HTTP 429"
    DECLINED = "did not happen", "transient_error", "HTTP 501, 505 or 511; 503 with `Retry-After`"
    REJECTED = "did not happen", "permanent_error", "HTTP 307 or 308; 401, 403 and any other 4xx"
    INVALID_CALL = "did not happen", "permanent_error", "MCP's invalid parameters, unknown method and other refusals"
    REPORTED = "did not happen", "permanent_error", "A non-zero exit; a tool's result with `isError`"

    TIMED_OUT = "unknown", "timeout", "No answer in time; HTTP 504; MCP's timeout error"
    CUT_OFF = "unknown", "connection_error", "The connection or the MCP server was lost after sending"
    SERVER_ERROR = "unknown", "transient_error", "HTTP 500, 502, 503 and any other 5xx; any other MCP error"
    LIMITED_MIDWAY = "unknown", "rate_limited", "An MCP error that speaks of a rate limit"
    REDIRECTED = "unknown", "permanent_error", "HTTP 301, 302, 303 and any other 3xx"
    STOPPED = "unknown", "permanent_error", "A signal; exit 124 or 130 to 159; over 16 MB printed; a cancel; HTTP 499"
    TOOL_IN_DOUBT = "unknown", "permanent_error", "An `isError` that says it timed out, or lost a call of its own"
    UNREADABLE = "unknown", "permanent_error", "An answer that is not MCP, and anything not listed here"

    BODY_TIMED_OUT = "happened", "timeout", "HTTP 2xx whose body does not end in time"
    BODY_CUT_OFF = "happened", "connection_error", "HTTP 2xx whose body is cut off or cannot be decoded"
    UNUSABLE = "happened", "permanent_error", "A result that cannot be stored, mapped or branched on"
    INVALID_OUTPUT = "happened", "permanent_error", 'An MCP server\'s own "Output validation error"'

    def __init__(self, effect: Effect, error_class: str, cause: str) -> None:
        self.effect, self.error_class, self.cause = effect, error_class, cause


# A status that is not here goes by its hundred. Applications answer 301 and 302, like 303, once a POST has worked.
_STATUSES = {
    300: Outcome.REDIRECTED,
    307: Outcome.REJECTED,
    308: Outcome.REJECTED,
    400: Outcome.REJECTED,
    408: Outcome.CONNECT_TIMEOUT,
    429: Outcome.RATE_LIMITED,
    499: Outcome.STOPPED,
    500: Outcome.SERVER_ERROR,
    501: Outcome.DECLINED,
    504: Outcome.TIMED_OUT,
    505: Outcome.DECLINED,
    511: Outcome.DECLINED,
}

_MCP_CODES = {
    -32001: Outcome.TIMED_OUT,
    -32020: Outcome.INVALID_CALL,  # The headers do not match the body.
    -32021: Outcome.INVALID_CALL,  # It needs a capability that the client lacks.
    -32022: Outcome.INVALID_CALL,  # An unsupported version of the protocol.
    -32042: Outcome.INVALID_CALL,  # A person must open a URL first.
    -32600: Outcome.INVALID_CALL,  # An invalid request.
    -32601: Outcome.INVALID_CALL,  # An unknown method.
    -32602: Outcome.INVALID_CALL,  # Invalid parameters, or an unknown tool.
    -32700: Outcome.UNREADABLE,  # The client's SDK uses it too, for an answer that it cannot parse.
}

# An error's text only chooses among unknown outcomes. It is never taken as proof that nothing happened.
_MCP_WORDS = {
    "timeout|timed out": Outcome.TIMED_OUT,
    "rate limit": Outcome.LIMITED_MIDWAY,
    "connection|closed|broken pipe": Outcome.CUT_OFF,
}
# How common clients report a call that got no answer. A bare "timeout" may be the name of an argument.
_TOOL_DOUBTS = re.compile(
    r"timed ?out|(read|request|gateway) ?time-?out|TimeoutError|timeout of \d+ms exceeded|deadline.exceeded"
    r"|bad gateway|MCP error -3200[01]|OUTCOME_UNKNOWN",
    re.IGNORECASE,
)
# Servers' SDKs say this after the tool has run, some of them under the code of invalid parameters.
_INVALID_OUTPUT = "Output validation error"


def of_status(status: int, retry_after: float | None) -> Outcome:
    """The outcome of an HTTP status other than 2xx."""
    # A proxy also answers 503 when its server drops a request halfway, but then it names no time to come back.
    if status == 503 and retry_after is not None:
        return Outcome.DECLINED
    return _STATUSES.get(status) or _STATUSES.get(status // 100 * 100, Outcome.UNREADABLE)


def of_exit(code: int) -> Outcome:
    """The outcome of a non-zero exit, or of a signal if `code` is negative."""
    # `timeout` exits with 124, and a shell with 128 plus the signal. Git has 128 and 129 for plain mistakes.
    return Outcome.STOPPED if code < 0 or code == 124 or 130 <= code <= 159 else Outcome.REPORTED


def of_mcp_error(code: int, message: str) -> Outcome:
    """The outcome of a JSON-RPC error."""
    if _INVALID_OUTPUT in message:
        return Outcome.INVALID_OUTPUT
    by_words = (outcome for words, outcome in _MCP_WORDS.items() if re.search(words, message, re.IGNORECASE))
    return _MCP_CODES.get(code) or next(by_words, Outcome.SERVER_ERROR)


def of_tool_error(text: str) -> Outcome:
    """The outcome of a tool's result with `isError`."""
    if _INVALID_OUTPUT in text:
        return Outcome.INVALID_OUTPUT
    return Outcome.TOOL_IN_DOUBT if _TOOL_DOUBTS.search(text) else Outcome.REPORTED
