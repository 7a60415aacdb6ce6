import uuid

import pytest


@pytest.fixture
def queue():
    return f"queue-{uuid.uuid4().hex[:8]}"


@pytest.fixture
def dispatch(temporal_address, queue):
    """The URL of a new queue."""
    return f"temporal://{temporal_address}/{queue}"
