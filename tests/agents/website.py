"""A small site whose pages follow their stylesheet. `main` dies at one of its commits or writes."""

import os
import re

from pydantic import BaseModel

from waystate import Change, Runtime, Step, Workspace
from waystate.engine.host import Host


class Memory(BaseModel):
    edits: int = 0


def referenced(item, content):
    return re.findall(r"<(\S+)>", content)


def website(root, heard=None, during=None, **options):
    site = Workspace("site", root=root, **options)

    def running(change):
        if heard is not None:
            heard.append(change)
        if during is not None:
            during(change)

    @site.owner("*.css")
    def sheet(step, change: Change):
        running(change)
        if change.message:
            change.reply("Done.")
        return change.message

    @site.owner(["*.html", "*.js"], memory=Memory, links=referenced)
    async def page(step: Step[None, Memory], change: Change):
        running(change)
        content = change.content + (change.message or "")
        for old, new in change.upstream.values():
            if old and new:
                content = content.replace(old.split()[0], new.split()[0])
        step.memory.edits += content != change.content
        return content

    return site


FILES = {"a.css": "red\n", "a.html": "red <a.css>\n", "b.html": "red <a.css>\n", "a.js": "red <a.html> <b.html>\n"}


def opened(rt, root, files=FILES):
    rt.start("site", id="site")
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        rt.submit("site", "add", {"item": name})


def on_disk(root):
    return {path.relative_to(root).as_posix(): path.read_text() for path in root.rglob("*") if path.is_file()}


def main(store, root, lives):
    def mortal(call):
        def wrapper(*arguments):
            for moment in (lambda: None, lambda: call(*arguments)):
                result = moment()
                if not next(lives, None):
                    os._exit(9)
            return result

        return wrapper

    with Runtime(store, [website(root)]) as rt:
        os.replace = mortal(os.replace)
        journals = Host(rt).store
        journals.commit = mortal(journals.commit)
        rt.submit("site", "tell", {"item": "a.css", "message": "blue\n"}, key="once")
