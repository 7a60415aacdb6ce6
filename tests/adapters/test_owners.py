"""An existing agent as a team's agent, or as the owner of an item."""

import json

from tests.adapters.flows import answer
from tests.adapters.model import call, plan
from tests.engine.flows import ANA
from waystate import Team, ToolRule, Workspace

SERVED = ToolRule("read_item", at_most=100)  # A tool of the gateway, which no owner's agent has.


def test_a_teams_tool_rule_holds_one_item_for_a_person_while_the_others_end(framework, plain, model, shop):
    agent = framework.agent(model.url, shop.tools)
    team = Team("claims", rules=[ToolRule("refund", when="arguments.amount > 100", by="human", edit="amount")])

    @team.agent(each="input.amounts")
    async def clerk(step, item) -> list[str]:
        return json.loads((await framework.run(agent, plan(call("refund", order="a", amount=item)))).output)

    run = plain(team).start(team, {"amounts": {"small": 5, "large": 500}})
    assert (run.context.clerk, shop.done) == ({"small": ["Refunded 5."], "large": None}, ["refund a 5"])
    run = answer(plain(team), run, "approve", {"amount": 45}, ANA)
    assert "Refunded 45." in run.context.clerk["large"][0]
    assert (shop.done, len(model.requests)) == (["refund a 5", "refund a 45"], 4)


def test_an_owners_agent_passes_the_rules_and_is_not_asked_again_after_a_wait(framework, plain, model, shop):
    writer, payer = framework.agent(model.url, [shop.lookup]), framework.agent(model.url, [shop.refund])
    board = Workspace("board", rules=[ToolRule("refund", require="arguments.amount < 100"), SERVED])

    @board.owner("draft")
    async def draft(step, change):
        text = (await framework.run(writer, plan(call("lookup", order="a"), answer=change.message))).output
        return text if await step.ask_human("Keep it?", details=text) else None

    @board.owner("payment")
    async def payment(step, change):
        return (await framework.run(payer, plan(call("refund", order="a", amount=150)))).output

    rt = plain(board)
    rt.start(board, id="run")
    rt.submit("run", "add", {"item": "draft"})
    rt.submit("run", "add", {"item": "payment", "depends_on": "draft"})
    run = rt.submit("run", "tell", {"item": "draft", "message": "Sorry."})
    items = answer(plain(board), run, "approve", {}, ANA).context.items
    assert (items["draft"].content, shop.done, len(model.requests)) == ("Sorry.", ["lookup a"], 4)
    assert "amount < 100" in items["payment"].content
