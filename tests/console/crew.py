"""A team and a workspace for the console to show."""

from pydantic import BaseModel

from waystate import Actor, Step, Team, Workspace


class Brief(BaseModel):
    topic: str


class Findings(BaseModel):
    text: str


team = Team("report", input=Brief)


@team.agent()
def analyst(step: Step, input: Brief) -> Findings:
    return Findings(text=f"All about {input.topic}")


@team.agent()
def reporter(step: Step, analyst: Findings) -> Findings:
    raise ConnectionError("The model did not answer.")


site = Workspace("site")


@site.owner("*")
def page(step: Step, change):
    if change.item == "about.html":
        raise ValueError("It has no heading.")
    if change.message is not None:
        change.reply(f"Done: {change.message}")
        return f"/* {change.message} */"
    return None


workflows = [team, site]


def populate(rt):
    rt.start(team, {"topic": "otters"}, id="report")
    rt.start(site, id="site")
    rt.submit("site", "add", {"item": "theme.css", "content": "body {}"})
    for item in ("index.html", "about.html"):
        rt.submit("site", "add", {"item": item, "content": "<p>Hello", "depends_on": ["theme.css"]})
    rt.submit("site", "tell", {"item": "theme.css", "message": "Make it blue"}, actor=Actor.human("ben"))
