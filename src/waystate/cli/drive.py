"""`waystate drive`: let an LLM choose a run's transitions."""

from dataclasses import asdict
from typing import Annotated, cast

import typer

from waystate.agents.llm.ask import check_options
from waystate.agents.llm.charges import Prices
from waystate.agents.llm.errors import ModelError
from waystate.agents.llm.walk import Options, Turn, Walker
from waystate.cli.invocation import Invocation
from waystate.cli.options import RunId
from waystate.cli.terminal import Misuse, line, terminate
from waystate.engine.host import on_sigterm


def drive(
    cli: Invocation,
    run: RunId,
    model: Annotated[str, typer.Option("--model", metavar="PROVIDER:NAME", help="The model, as pydantic-ai names it.")],
    goal: Annotated[str | None, typer.Option(metavar="TEXT", help="What the model should achieve.")] = None,
    max_turns: Annotated[int, typer.Option(metavar="N", min=1, help="The most turns that the model gets.")] = 20,
    role: Annotated[
        list[str] | None, typer.Option("--role", metavar="ROLE", help="A role that the model holds. Repeatable.")
    ] = None,
    prices: Annotated[
        str | None,
        typer.Option(
            metavar="IN,OUT",
            help="Prices per million tokens, instead of the listed ones. Add ,READ,WRITE for the cache's prices.",
        ),
    ] = None,
) -> int:
    """Let an LLM take a run's transitions, as an agent, until the run ends or waits for a person.

    Exits 1 if the run fails, or if the model uses up its turns or reaches the cost limit.
    """
    options: Options = {"roles": role or ()}
    if prices is not None:
        try:
            options["prices"] = cast(Prices, tuple(map(float, prices.split(","))))
            check_options("drive", options, Options)
        except (ValueError, ModelError):
            forms = "two numbers, such as 0.25,2, and up to two more for cache reads and writes"
            raise Misuse(f"--prices takes {forms}, not {prices!r}.") from None

    def show(turn: Turn) -> None:
        outcome = turn.message if turn.refusal is None else f"{turn.refusal}: {turn.message}"
        cli.say(line(f"{turn.state}: {turn.move or 'no move'}. {outcome}"), "red" if turn.refusal else None)

    id = cli.run_id(run)
    with on_sigterm(terminate):
        walk = Walker(cli.runtime(cli.app_for(id)), id, model, goal, max_turns, options).walk(show)
    turns = [asdict(turn) for turn in walk.turns]
    said = f"Stopped ({walk.reason}). {walk.message}"
    cli.answer({"reason": walk.reason, "message": walk.message, "turns": turns, "run": walk.run.to_json()}, said)
    if walk.reason == "human":
        cli.say(f"See what waits: {cli.command('inbox')}", "dim")
    return int(walk.reason in ("failed", "turns", "limit"))
