"""The workloads whose goals are set against one library: thousands of awaited runs, a long chat, calls, an agent."""

import statistics
from collections.abc import Iterator
from functools import partial

from benchmarks import awaited, calls, chat, turns
from benchmarks.figures import Figure
from benchmarks.floor import on_fresh_store, ratio, scratch
from benchmarks.peers.environment import PEERS, peer
from benchmarks.process import ROOT, Workloads
from benchmarks.rounds import in_turns
from benchmarks.settings import scaled
from benchmarks.usage import overall

TOOL_CALLS = 50


def awaited_runs(rounds: int) -> Iterator[Figure]:
    both = (awaited.OURS, peer("langgraph_awaited"))
    taken = in_turns(rounds, *(partial(awaited.usage_of, each, "directly", awaited.RUNS) for each in both))
    ours, theirs = map(overall, taken)
    yield from awaited.goals(ours)
    yield Figure("Their CPU", ours.cpu / theirs.cpu, "× LangGraph", at_most=0.2, detail=f"LangGraph: {theirs}")


def long_chat(rounds: int) -> Iterator[Figure]:
    """Each library fills its chat once, and every round takes the next few turns in a fresh process."""
    langgraph = peer("langgraph_chat")
    size = scaled(2000)
    with scratch() as our_store, scratch() as their_store:
        both = ((chat.OURS, our_store), (langgraph, their_store))
        for workloads, store in both:
            workloads.run("filling", store, size)
        taken = in_turns(rounds, *(partial(workloads.run, "continuing", store, size) for workloads, store in both))
    ours, theirs = ([seconds for each in found for seconds in each] for found in taken)
    detail = f"{turns.described(ours)} against {turns.described(theirs)}"
    times = statistics.median(ours) / statistics.median(theirs)
    yield Figure(chat.title(size), times, "× LangGraph", at_most=0.75, detail=detail)


def calls_in_a_step(rounds: int) -> Iterator[Figure]:
    """Against the steps of one DBOS workflow, which store a result and no start."""
    both = (on_fresh_store(partial(each.run, "counting"), calls.CALLS) for each in (calls.OURS, peer("with_dbos")))
    found = ratio(*both, rounds=rounds)
    yield Figure(f"Each of {calls.CALLS:,} calls in one step", found.value, "× a DBOS step", 0.5, detail=found.detail)


def an_agents_calls(rounds: int) -> Iterator[Figure]:
    """What each library adds to a model's request with its tool call. Both run on the same release of pydantic-ai."""
    dbos, ours = peer("agent_on_dbos"), Workloads("peers.agent_on_waystate", PEERS, ROOT / "src")
    both = (on_fresh_store(partial(each.run, "added"), TOOL_CALLS) for each in (ours, dbos))
    taken = in_turns(rounds, *both)
    share = statistics.median(one["added"] / other["added"] for one, other in zip(*taken, strict=True))
    (added, plain), (theirs, _) = (
        [statistics.median(each[key] for each in found) * 1000 for key in ("added", "plain")] for found in taken
    )
    detail = f"{added:.1f} ms against {theirs:.1f} ms, on {plain:.1f} ms"
    yield Figure(f"Added to each of an agent's {TOOL_CALLS} tool calls", share, "× DBOS", at_most=0.4, detail=detail)
    small, large = (on_fresh_store(partial(ours.run, "stored"), size)() for size in (TOOL_CALLS, 4 * TOOL_CALLS))
    detail = f"{large / 1000:,.0f} KB against {small / 1000:,.0f} KB"
    yield Figure("Its journal at 4 times the calls", large / small, "×", at_most=4.4, detail=detail)
