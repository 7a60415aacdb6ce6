"""Reading what a program or a server answered."""

from waystate.config.connections import Connection
from waystate.values.errors import WorkError
from waystate.values.strict import Json, loads, plain

TOO_LARGE = "more than 16 MB. Have it write a file, and pass the name."


def parsed(text: str, otherwise: Json) -> Json:
    """The JSON in `text`, if it is JSON that can be stored."""
    try:
        return plain(loads(text.removeprefix("\ufeff")))
    except (ValueError, RecursionError, WorkError):
        return otherwise


def excerpt(text: str, connection: Connection) -> str:
    """The end of an output, to finish an error message with. Secrets are hidden first: cutting could split one."""
    text = connection.hide(text).strip()
    return f": {'…' * (len(text) > 1000)}{text[-1000:]}" if text else "."
