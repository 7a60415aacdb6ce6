"""One request to the console: the person, the parameters, and what the person may do."""

import re
from collections.abc import Callable
from functools import cached_property
from itertools import starmap
from typing import Any

from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response

from waystate import Run
from waystate.console.access import OPERATOR_ROLE, SECRET_PREFIX
from waystate.console.display import anchor, link
from waystate.console.templating import TEMPLATES
from waystate.definition.actor import Actor, is_name
from waystate.engine.host import Host
from waystate.values.errors import Refused, StoreError
from waystate.views.detail import Detail, Reader
from waystate.views.inbox import count_waiting
from waystate.views.offers import has_role
from waystate.views.questions import owning_workflow


def redirect(to: str, status: int = 303) -> Response:
    """Send the browser to another page."""
    return RedirectResponse(to, status)


class Visit:
    """The request, as each page function gets it. Templates get it as `visit`."""

    def __init__(self, request: Request, reader: Reader, other_code: Callable[[str, str], Reader | None]) -> None:
        self.request, self.reader, self.store, self._other_code = request, reader, reader.host.store, other_code
        path: str = request.path_params["page"]
        self.prefix = found[0] if (found := SECRET_PREFIX.match(path)) else ""
        self.page = path.removeprefix(self.prefix)
        self.query = {name: value for name, value in request.query_params.items() if value}
        self.form: dict[str, str] = {}
        self.person: Actor | None = None
        self.form_key = ""
        # Whether the posted form was served to this session. Nothing is done for any other.
        self.is_own_form = False
        self.may_leave = False

    @property
    def host(self) -> Host:
        """The console's `Host`, or the one with the code that was found for the run in the URL."""
        return self.reader.host

    @property
    def actor(self) -> Actor:
        """The signed-in person. Only for pages that require one."""
        assert self.person is not None
        return self.person

    @property
    def only_reads(self) -> bool:
        """Whether the console has no workflow's code, and so is read-only."""
        try:
            return not self.host.workflows and not any(starmap(self._other_code, self.store.shapes().items()))
        except StoreError:
            return False

    def time(self, name: str) -> float | None:
        """A time from the address, if it is there."""
        text = self.query.get(name)
        if text is not None and not re.fullmatch(r"-?[0-9]{1,30}(\.[0-9]{1,30})?(e[+-][0-9]{1,2})?", text):
            raise Refused("INVALID_ARGUMENT", f"{name!r} takes a time in seconds.")
        return None if text is None else float(text)

    @property
    def typed(self) -> list[str]:
        """The texts that the person changed in the posted form."""

        def is_changed(key: str, text: str) -> bool:
            seen = self.form.get(f"{key}~", "")
            return key.startswith(".") or (seen.startswith("x") and seen != anchor(text))

        return [text for key, text in self.form.items() if text.strip() and is_changed(key, text)]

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
        if not self.host.workflows and (root := self.reader.find(detail.root)) is not None:
            self.reader = self._other_code(root.run.workflow, root.definition.digest) or self.reader
            detail = self.reader.get(id) if self.host.workflows else detail
        return detail if version is None else self.reader.get(id, version)

    def run_then(self) -> Detail:
        """The run that the URL names, at the entry or version that it names, or else now."""
        seq, detail = self.number("at"), self.run(self.number("version"))
        return detail if seq is None else self.reader.at(detail.run.id, seq)

    def here(self, **changes: object) -> str:
        """This page's address, with some changes."""
        return link(f"./{self.page}", **{**self.query, "done": None, "decision": None, "seen": None, **changes})

    @cached_property
    def waiting(self) -> int:
        """How many runs wait for a person, up to 100."""
        try:
            return count_waiting(self.store, 100)
        except StoreError:  # The page that reports this has the count too.
            return 0

    def hindrance(self, run: Run, role: str | None = OPERATOR_ROLE) -> str | None:
        """Why this person cannot act on the run with that role, or None if they can."""
        workflow = owning_workflow(self.store, run)
        if workflow not in self.host.workflows:
            return f"This console only reads runs of {workflow!r}. To act on them, start it with --app."
        if not has_role(self.person, role):
            return f"This needs the role {role!r}."
        return None

    def render(self, template: str, status: int = 200, /, **values: Any) -> Response:
        """Render a template as the response."""
        return HTMLResponse(TEMPLATES.get_template(f"{template}.html").render(visit=self, **values), status)
