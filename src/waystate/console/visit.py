"""One request: who asks, for what, and what they may do."""

from functools import cached_property
from typing import Any

from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response

from waystate import Run
from waystate.console.access import DOOR, OPERATOR_ROLE
from waystate.console.display import TEMPLATES, link
from waystate.definition.actor import Actor, is_name
from waystate.values.errors import Refused, StoreError
from waystate.views.detail import Detail, Reader
from waystate.views.inbox import count_waiting
from waystate.views.offers import has_role
from waystate.views.questions import owning_workflow


def redirect(to: str, status: int = 303) -> Response:
    """Send the browser to another page."""
    return RedirectResponse(to, status)


class Visit:
    """What each page is given, and each template as `visit`."""

    def __init__(self, request: Request, reader: Reader) -> None:
        self.request, self.reader, self.host = request, reader, reader.host
        self.runtime, self.store = self.host.runtime, self.host.store
        path: str = request.path_params["page"]
        self.door = found[0] if (found := DOOR.match(path)) else ""
        self.page = path.removeprefix(self.door)
        self.query = {name: value for name, value in request.query_params.items() if value}
        self.form: dict[str, str] = {}
        self.person: Actor | None = None
        self.form_key = ""
        self.may_leave = False

    def number(self, name: str) -> int | None:
        """A whole number from the form or the address, if it is there."""
        text = self.form.get(name, self.query.get(name))
        if text is not None and not (text.isascii() and text.isdigit() and len(text) < 10):
            raise Refused("INVALID_ARGUMENT", f"{name!r} takes a whole number, not {text[:40]!r}.")
        return None if text is None else int(text)

    def run(self, version: int | None = None) -> Detail:
        """The run that the address names."""
        id = self.query.get("id", "")
        detail = self.reader.find(id) if is_name(id) else None
        if detail is None:
            raise Refused("UNKNOWN_RUN", f"There is no run {id!r:.300}. It may have been deleted.")
        return detail if version is None else self.reader.get(id, version)

    def here(self, **changes: object) -> str:
        """This page's address, with some changes."""
        return link(f"./{self.page}", **{**self.query, "done": None, **changes})

    @cached_property
    def waiting(self) -> int:
        """How many runs wait for a person, up to 100."""
        try:
            return count_waiting(self.store, 100)
        except StoreError:  # The page that reports this has the count too.
            return 0

    def hindrance(self, run: Run, role: str | None = OPERATOR_ROLE) -> str | None:
        """Why this person cannot do, to that run, what needs that role."""
        workflow = owning_workflow(self.store, run)
        if workflow not in self.host.workflows:
            return f"This console only reads runs of {workflow!r}. To act on them, start it with --app."
        if not has_role(self.person, role):
            return f"This needs the role {role!r}."
        return None

    def render(self, template: str, status: int = 200, /, **values: Any) -> Response:
        """A page."""
        return HTMLResponse(TEMPLATES.get_template(f"{template}.html").render(visit=self, **values), status)
