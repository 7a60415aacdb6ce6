from contextlib import ExitStack, closing

import pytest

from waystate.journal.opening import open_store


@pytest.fixture
def opened():
    """Opens stores, and closes them after the test."""
    with ExitStack() as stack:
        yield lambda location: stack.enter_context(closing(open_store(location)))
