"""`durable`, and the runner that records such an agent. Only a runner sees a run's `RunConfig` and its session."""

from collections.abc import Iterator
from contextlib import contextmanager
from threading import Lock
from typing import Any

from agents import Agent, RunConfig, RunResult, RunResultStreaming, RunState
from agents.run import AgentRunner, get_default_agent_runner, set_default_agent_runner

from waystate.agents.adapters.openai_agents.copies import AnyAgent, Marked, marked, unrecorded
from waystate.agents.adapters.openai_agents.errors import unsupported
from waystate.agents.adapters.openai_agents.recording import ACTIVE, Recording, active, check_ungoverned
from waystate.agents.adapters.openai_agents.sessions import RecordedSession
from waystate.agents.adapters.options import Options, Policies
from waystate.agents.llm.charges import Prices
from waystate.engine.step.step import current_step
from waystate.values.arguments import wrong

_INSTALLING = Lock()


def durable(agent: AnyAgent, *, tools: Policies | None = None, prices: Prices | None = None) -> AnyAgent:
    """Return a copy of the agent whose model requests and tool calls are recorded when it runs inside a step.

    `tools` maps a tool's name or a pattern to a call policy, as in `{"refund": {"repeatable": False}}`. `prices` are
    per million input and output tokens, and replace the listed prices.
    """
    if not isinstance(agent, Agent):
        raise wrong("agent", "an Agent of the OpenAI Agents SDK", agent)
    options = Options(tools, prices)
    with _INSTALLING:
        if not isinstance(present := get_default_agent_runner(), _Runner):
            set_default_agent_runner(_Runner(present))
    return marked(agent, options)


class _Runner(AgentRunner):
    """Passes every run to the previous default runner, and changes only the runs that are to be recorded."""

    def __init__(self, inner: AgentRunner) -> None:
        self._inner = inner

    async def run(self, starting_agent: Agent[Any], input: Any, **keywords: Any) -> RunResult:
        if not _is_recorded(starting_agent):
            return await self._inner.run(_passed_on(starting_agent), input, **keywords)
        with _recording(starting_agent, input, keywords) as recording:
            try:
                return await self._inner.run(recording.first, input, **keywords)
            finally:
                await recording.close()

    def run_sync(self, starting_agent: Agent[Any], input: Any, **keywords: Any) -> RunResult:
        if not _is_recorded(starting_agent):
            return self._inner.run_sync(_passed_on(starting_agent), input, **keywords)
        return super().run_sync(starting_agent, input, **keywords)

    def run_streamed(self, starting_agent: Agent[Any], input: Any, **keywords: Any) -> RunResultStreaming:
        if not _is_recorded(starting_agent):
            return self._inner.run_streamed(_passed_on(starting_agent), input, **keywords)
        with _recording(starting_agent, input, keywords) as recording:
            result = self._inner.run_streamed(recording.first, input, **keywords)
        result._ensure_model_provider_cleanup_on_completion(recording.close)  # noqa: SLF001
        return result


def _is_recorded(agent: Agent[Any]) -> bool:
    """Whether to record this run. An agent started by a recorded agent's tool or guardrail is recorded too."""
    return current_step() is not None and (isinstance(agent, Marked) or active() is not None)


def _passed_on(agent: Agent[Any]) -> Agent[Any]:
    check_ungoverned(agent)
    return unrecorded(agent)


@contextmanager
def _recording(agent: Agent[Any], input: Any, keywords: dict[str, Any]) -> Iterator[Recording]:
    """Puts the recorded forms of the configuration and the session into `keywords`."""
    if isinstance(input, RunState):
        raise unsupported("A RunState", "The step resumes the agent by itself: pass the prompt, or a list of items.")
    given = keywords.get("run_config") or {}
    config = RunConfig(**given) if isinstance(given, dict) else given
    recording = Recording(agent, config, owns_provider=isinstance(given, dict) and "model_provider" not in given)
    keywords["run_config"] = recording.config
    if keywords.get("session") is not None:
        keywords["session"] = RecordedSession(keywords["session"])
    token = ACTIVE.set(recording)
    try:
        yield recording
    finally:
        ACTIVE.reset(token)
