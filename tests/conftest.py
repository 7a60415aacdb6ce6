"""Real servers for the tests. Each process of a parallel run starts its own, so a test may stop or restart them."""

import os
import signal
from contextlib import contextmanager

import pytest
from hypothesis import HealthCheck, settings

from tests import services
from tests.needs import lacking
from tests.offline import OFFLINE

os.environ.update(OFFLINE)

settings.register_profile(
    "repeatable", derandomize=True, deadline=None, database=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("repeatable")

# A shell's background job ignores Ctrl-C, and so would every process that a test starts.
if signal.getsignal(signal.SIGINT) == signal.SIG_IGN:
    signal.signal(signal.SIGINT, signal.default_int_handler)


@contextmanager
def needed():
    try:
        yield
    except services.Missing as error:
        lacking(str(error))


@pytest.fixture(scope="session")
def postgres_server():
    with needed(), services.Postgres() as server:
        yield server


@pytest.fixture
def postgres_url(postgres_server):
    """A new, empty database."""
    with postgres_server.database() as url:
        yield url


@pytest.fixture
def pgbouncer(postgres_server, postgres_url):
    """The database of `postgres_url`, through PgBouncer in transaction mode."""
    with needed(), services.PgBouncer(postgres_server) as server:
        yield server.url(postgres_url)


@pytest.fixture(params=["sqlite", "postgres"])
def store(request, tmp_path):
    """A new store of each kind, as `Runtime` takes it."""
    return str(tmp_path / "runs.db") if request.param == "sqlite" else request.getfixturevalue("postgres_url")


@pytest.fixture(scope="session")
def temporal_server():
    with needed(), services.Temporal() as server:
        yield server


@pytest.fixture
def temporal_address(temporal_server):
    """HOST:PORT. Tests share the server, so each needs a queue of its own."""
    temporal_server.start()
    return temporal_server.address


@pytest.fixture(scope="session")
def local_model():
    """The base URL, ending in /v1, of a real model named smollm2."""
    with needed(), services.local_model() as url:
        yield url


@pytest.fixture(scope="session")
def chromium():
    with needed():
        return services.chromium()


@pytest.fixture(scope="session")
def mcp_servers():
    with needed():
        return services.mcp_servers()


@pytest.fixture(scope="session")
def node_modules():
    with needed():
        return services.node_modules()
