import pytest

from tests.adapters.flows import Shop
from tests.adapters.frameworks.openai_agents import chat


@pytest.fixture
def shop():
    return Shop()


@pytest.fixture
def llm(model):
    return chat(model.url)
