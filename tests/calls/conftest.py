from tests.engine.conftest import background, clock, ledger, plain, process, runtime, stored  # noqa: F401
