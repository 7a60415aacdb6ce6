import pytest

from tests.llm.provider import serving


@pytest.fixture
def provider(monkeypatch):
    with serving(monkeypatch) as server:
        yield server


@pytest.fixture
def smollm(local_model, monkeypatch):
    """The name of the real local model."""
    monkeypatch.setenv("OPENAI_BASE_URL", local_model)
    monkeypatch.setenv("OPENAI_API_KEY", "x")
    return "openai-chat:smollm2"
