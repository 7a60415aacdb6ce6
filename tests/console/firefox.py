"""Debian's Firefox, driven by WebDriver BiDi. Playwright sends it a command that it lacks, and so cannot."""

import json
from itertools import count

from websockets.sync.client import connect

from tests.services import Server, program, wait_until

# Without names it cannot call its maker's hosts.
PREFERENCES = {"network.dns.disabled": True, "network.proxy.type": 0, "browser.startup.page": 0}


class Firefox(Server):
    """One tab of a headless Firefox. Elements are named by CSS selectors."""

    def prepare(self):
        lines = (f"user_pref({json.dumps(name)}, {json.dumps(value)});\n" for name, value in PREFERENCES.items())
        (self.folder / "user.js").write_text("".join(lines))

    def command(self):
        return [
            program("firefox-esr", "firefox"),
            "--headless",
            "--profile",
            self.folder,
            "--remote-debugging-port",
            self.port,
        ]

    def __enter__(self):
        super().__enter__()
        try:
            wait_until(lambda: "WebDriver BiDi listening" in self.log.read_text(errors="replace"), "Firefox to listen")
            self.numbers = count()
            self.socket = connect(f"ws://127.0.0.1:{self.port}/session", proxy=None, open_timeout=60).__enter__()
            self.send("session.new", capabilities={})
            self.tab = self.send("browsingContext.create", type="tab")["context"]
        except BaseException:
            super().__exit__()
            raise
        return self

    def __exit__(self, *_):
        if hasattr(self, "socket"):
            self.socket.close()
        super().__exit__()

    def send(self, method, **params):
        self.socket.send(json.dumps({"id": (number := next(self.numbers)), "method": method, "params": params}))
        while (answer := json.loads(self.socket.recv(120))).get("id") != number:
            pass
        if answer["type"] == "error":
            raise RuntimeError(f"{method}: {answer['message']}")
        return answer["result"]

    def resize(self, size):
        self.send("browsingContext.setViewport", context=self.tab, viewport=size)

    def goto(self, url):
        self.send("browsingContext.navigate", context=self.tab, url=url, wait="complete")

    def back(self):
        self.send("browsingContext.traverseHistory", context=self.tab, delta=-1)

    def reload(self):
        self.send("browsingContext.reload", context=self.tab, wait="complete")

    def read(self, script):
        """Its value, or None if it raises or the page is just changing."""
        try:
            answer = self.send("script.evaluate", expression=script, target={"context": self.tab}, awaitPromise=False)
        except RuntimeError:
            return None
        return answer.get("result", {}).get("value")

    def shows(self, text):
        script = f"document.readyState == 'complete' && document.body.innerText.includes({json.dumps(text)})"
        wait_until(lambda: self.read(script), f"Firefox to show {text!r}")

    def value(self, selector):
        return self.read(f"document.querySelector({json.dumps(selector)}).value")

    def click(self, selector):
        found = f"document.querySelector({json.dumps(selector + ':not(:disabled)')})"
        wait_until(lambda: self.read(f"!!{found}"), selector)
        self.read(f"{found}.click()")

    def type(self, selector, text):
        """With the keyboard, since a browser only restores what a person has typed."""
        self.read(f"document.querySelector({json.dumps(selector)}).focus()")
        keys = [{"type": kind, "value": key} for key in text for kind in ("keyDown", "keyUp")]
        self.send("input.performActions", context=self.tab, actions=[{"type": "key", "id": "keys", "actions": keys}])
        wait_until(lambda: text in self.value(selector), "the text to be typed")
