"""A real server on loopback, and a real browser that must report no error."""

import re
import socket
from threading import Thread
from urllib.parse import urljoin

import httpx2
import pytest
import uvicorn
from playwright.sync_api import expect, sync_playwright

from tests.console import desk
from tests.console.desk import PEOPLE, token
from tests.services import CHROMIUM_ARGS
from waystate import Runtime
from waystate.console import Console

expect.set_options(timeout=60_000)


class Site:
    """Serves whichever app it was given last."""

    def __init__(self, port):
        self.url, self.app = f"http://127.0.0.1:{port}/", None

    async def __call__(self, scope, receive, send):
        await self.app(scope, receive, send)

    def show(self, runtime):
        self.app = Console(runtime, tokens={token(name): person for name, person in PEOPLE.items()})


@pytest.fixture(scope="module")
def site():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        site = Site(listener.getsockname()[1])
        server = uvicorn.Server(uvicorn.Config(site, lifespan="off", ws="none", log_config=None))
        thread = Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        yield site
        server.should_exit = True
        thread.join()


@pytest.fixture(autouse=True)
def state_folder(tmp_path, monkeypatch):
    """Where sign-outs are kept."""
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    return tmp_path / "state"


@pytest.fixture
def rt(site, tmp_path, state_folder):
    """The runtime that the site shows."""
    desk.service_is_up.clear()
    desk.may_finish.clear()
    with Runtime(tmp_path / "runs.db", desk.workflows) as runtime:
        site.show(runtime)
        yield runtime
        desk.may_finish.set()


class Client(httpx2.Client):
    """Sends what a browser would, for tests that need no browser."""

    def enter(self, link):
        """Follow a link with a token, and stay in the folder that it leads to."""
        answer = self.get(link)
        assert answer.status_code == 200
        self.base_url = answer.url.join("./")
        return answer

    def press(self, page, address=None, **fields):
        """Post with the hidden fields of the last form on a page. A name with a dot first is the end of a field's."""
        shown = self.get(page).text
        hidden = re.findall(r'type="hidden" name="(form_key|seq)" value="([^"]*)"', shown)
        names = re.findall(r' name="(x[0-9a-f]+\.[^"]*)"', shown)
        for end in [name for name in fields if name.startswith(".")]:
            fields[next(name for name in names if name.endswith(end))] = fields.pop(end)
        return self.send_form(address or page, dict(hidden) | fields)

    def send_form(self, address, fields):
        return self.post(address, data=fields, headers={"origin": f"http://{self.base_url.netloc.decode()}"})


@pytest.fixture
def client(site):
    """Gives a client that has signed in as somebody, or as nobody."""
    made = []

    def make(name="ana"):
        made.append(Client(base_url=site.url, follow_redirects=True, trust_env=False, timeout=60))
        if name is not None:
            made[-1].enter(f"?token={token(name)}")
        return made[-1]

    yield make
    for each in made:
        each.close()


# For a module and no longer, since Playwright keeps an event loop running on this thread.
@pytest.fixture(scope="module")
def browser(chromium):
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=chromium, args=CHROMIUM_ARGS) as it,
    ):
        yield it


SCREENS = {"desktop": {"width": 1280, "height": 800}, "phone": {"width": 360, "height": 740}}


@pytest.fixture(params=SCREENS)
def screen(request, visit):
    """`visit`, at each width. No page that it leaves open may be wider than its window."""
    pages = []

    def open_page(address, name="ana", **options):
        pages.append(visit(address, name, viewport=SCREENS[request.param], **options))
        return pages[-1]

    yield open_page
    for page in pages:
        assert page.evaluate("document.documentElement.scrollWidth") <= SCREENS[request.param]["width"]


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def link(page, name):
    return page.get_by_role("link", name=name, exact=True)


def taken(rt, id):
    """Who took what, with which arguments."""
    calls = [each for each in rt.history(id) if each.kind == "transition" and each.data["via"] == "caller"]
    return [(each.actor.name, each.data["name"], each.data.get("arguments")) for each in calls]


def go(page, address):
    """Follow a link from the page that is open."""
    return page.goto(urljoin(page.url, address))


@pytest.fixture
def visit(browser, site, rt):
    """Opens a page as somebody. Afterwards, the browser's console must be clean, and nothing came from elsewhere."""
    contexts, complaints, opened = [], [], set()

    def heard(message):
        # Chromium also reports the status of a page that says no, as it should.
        is_refusal = re.search(r"status of (401|403|404|409|422) ", message.text)
        if not (is_refusal and re.sub(r"[?&]seen=.*", "", message.location["url"]) in opened):
            complaints.append(message.text)

    def open_page(address, name="ana", **options):
        contexts.append(browser.new_context(base_url=site.url, **options))
        page = contexts[-1].new_page()
        page.set_default_timeout(60_000)
        page.on("console", heard)
        page.on("request", lambda request: request.is_navigation_request() and opened.add(request.url))
        page.on("pageerror", lambda error: complaints.append(str(error)))
        page.on("request", lambda request: request.url.startswith(site.url) or complaints.append(request.url))
        page.goto(address if name is None else f"{address}{'&' if '?' in address else '?'}token={token(name)}")
        return page

    yield open_page
    for context in contexts:
        context.close()
    assert complaints == []
