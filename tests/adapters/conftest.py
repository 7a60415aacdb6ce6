import pytest

from tests.adapters import frameworks
from tests.adapters.flows import Shop
from tests.adapters.model import serving
from tests.engine.conftest import ledger, plain, runtime  # noqa: F401


@pytest.fixture(params=frameworks.NAMES)
def framework(request):
    return frameworks.load(request.param)


@pytest.fixture
def shop():
    return Shop()


@pytest.fixture
def model():
    with serving() as server:
        yield server
