from contextlib import ExitStack
from uuid import uuid4

import pytest

from tests.gateway.harness import Site
from tests.gateway.transparent.talk import Talk, app
from waystate import Runtime, load


@pytest.fixture(scope="session")
def shared(tmp_path_factory):
    """One gateway over HTTP, on which each test has a run of its own."""
    folder = tmp_path_factory.mktemp("work")
    with Site(folder, app(folder)) as site, Runtime(site.store, load(site.app)) as site.rt:
        site.serve("--workflow", "work", "--http", "0")
        yield site


@pytest.fixture(params=["auto", "legacy"], ids=["2026", "2025"])
def mode(request):
    return request.param


@pytest.fixture
def talk(shared, mode):
    run = uuid4().hex
    return Talk(shared, shared.connect(mode=mode, run=run), run)


@pytest.fixture
def own(tmp_path):
    """A site with the same app for this test alone, and an operator's runtime in `rt`."""
    with ExitStack() as stack:
        site = stack.enter_context(Site(tmp_path, app(tmp_path)))
        site.rt = stack.enter_context(Runtime(site.store, load(site.app)))
        yield site
