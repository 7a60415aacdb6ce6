"""The errors of a model call. They do not import pydantic-ai, so catching them needs no extra."""

from waystate.values.errors import WorkError


class ModelError(WorkError):
    """A model gave no usable reply. `code` says why."""


class ModelUnavailable(ModelError):
    """A rate limit, an outage or a lost connection. Waiting may help, so name this class in `Retry(on=...)`."""
