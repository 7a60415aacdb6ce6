"""LangChain's agents inside a step: their model requests and tools are calls. It needs the `langchain` extra."""

from waystate.agents.adapters.requirement import require

require("langchain", "langchain", (1, 7), (2, 0))

from waystate.agents.adapters.langchain.approvals import HumanInTheLoopMiddleware  # noqa: E402
from waystate.agents.adapters.langchain.middleware import WaystateMiddleware  # noqa: E402
from waystate.agents.adapters.langchain.models import durable  # noqa: E402

__all__ = ["HumanInTheLoopMiddleware", "WaystateMiddleware", "durable"]
