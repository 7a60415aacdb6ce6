"""A client's conversation with a gateway, beside what an operator sees of its run."""

import json
from pathlib import Path

from mcp.types import ElicitResult

from tests.gateway.harness import heard, shelf
from tests.services import wait_until
from waystate import Actor

ANA = Actor.human("ana")


def app(folder):
    connections = {name: shelf(folder, name) for name in ("shelf", "attic")}
    return {"include": [str(Path(__file__).with_name("work.yaml"))], "connections": connections}


def said(result):
    return "\n".join(block.text for block in result.content if block.type == "text")


def echoed(result):
    """The arguments that the upstream got."""
    assert not result.is_error, said(result)
    return json.loads(result.content[0].text)["arguments"]


class Talk:
    def __init__(self, site, caller, run):
        self.site, self.rt, self.run = site, site.rt, run
        self.use, self.ask, self.begin, self.client = caller.use, caller.ask, caller.begin, caller.client

    @classmethod
    def over_stdio(cls, site, *options, run="one", **client):
        return cls(site, site.open("stdio", "--workflow", "work", "--run", run, *options, **client), run)

    def refused(self, tool, **arguments):
        result = self.use(tool, **arguments)
        assert result.is_error, said(result)
        return said(result)

    def names(self):
        return [tool["name"] for tool in self.ask("tools/list")["tools"]]

    def entries(self, kind):
        return [entry for entry in self.rt.history(self.run) if entry.kind == kind]

    def question(self):
        return wait_until(lambda: self.rt.get(self.run).pending)[0]

    def sent(self, tool):
        """This conversation's calls that reached the upstream. A test marks them with the run as their `id`."""
        calls = heard(self.site.folder, "shelf", tool=tool)
        return [each for each in calls if each["params"].get("arguments", {}).get("id") == self.run]


class Person:
    """The one in front of a client, who gives `replies` in turn."""

    def __init__(self, *replies):
        self.replies, self.forms = list(replies), []

    async def __call__(self, context, params):
        self.forms.append(params)
        action, content = self.replies.pop(0)
        return ElicitResult(action=action, content=content)
