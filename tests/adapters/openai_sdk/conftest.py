import pytest

from tests.adapters.frameworks.openai_agents import chat


@pytest.fixture
def llm(model):
    return chat(model.url)
