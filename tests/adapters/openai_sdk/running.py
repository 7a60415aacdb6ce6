"""A workflow around the SDK's runner."""

from agents import Runner

from tests.adapters.steps import flow_of


def running(agent, prompt, *rules, listed=None, **keywords):
    """A workflow that leaves the agent's `output` in the context."""

    async def work(step):
        step.context["output"] = (await Runner.run(agent, prompt, **keywords)).final_output

    return flow_of(work, *rules, **{"tools": listed} if listed else {})
