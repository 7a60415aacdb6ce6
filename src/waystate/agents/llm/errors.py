"""How a call to a model fails. Kept apart from pydantic-ai, so that naming these needs no extra."""

from waystate.values.errors import WorkError


class ModelError(WorkError):
    """A model gave no usable reply. `code` says why."""


class ModelUnavailable(ModelError):
    """A rate limit, an outage or a lost connection: waiting may help, so give it to `Retry(on=...)`."""
