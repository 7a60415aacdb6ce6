"""A page's form as a browser would post it, for tests that need no browser."""

import re
from html.parser import HTMLParser


class Sheet(HTMLParser):
    """`values` has what would be posted. A field is named by the end of its name, such as `.address.street`."""

    def __init__(self, client, page):
        super().__init__()
        self.client, self.text = client, page.text
        self.values, self._names, self._open = {}, [], None
        self.feed(re.sub(r"\r\n?", "\n", page.text))

    def handle_starttag(self, tag, attributes):
        given = dict(attributes)
        name = given.get("name")
        self._names += [name] * bool(name)
        if tag == "form" and "data-stand" in given:
            self._address = given["action"]
        elif tag == "input" and (given.get("type") != "checkbox" or "checked" in given):
            self.values[name] = given.get("value", "on")
        elif tag in ("select", "textarea"):
            self._open = (tag, name)
        elif tag == "option" and ("selected" in given or self._open[1] not in self.values):
            self.values[self._open[1]] = given["value"]

    def handle_data(self, data):
        if self._open and self._open[0] == "textarea":
            self.values[self._open[1]] = data.removeprefix("\n")

    def handle_endtag(self, tag):
        if tag in ("select", "textarea"):
            self._open = None

    def _name(self, end):
        return next(name for name in self._names if name.endswith(end))

    def __getitem__(self, end):
        return self.values.get(self._name(end))

    def __setitem__(self, end, text):
        self.values[self._name(end)] = text

    def untick(self, end):
        del self.values[self._name(end)]

    def press(self, transition="ok"):
        """The page that follows."""
        sent = {name: text.replace("\n", "\r\n") for name, text in self.values.items()} | {"transition": transition}
        return Sheet(self.client, self.client.send_form(self._address, sent))
