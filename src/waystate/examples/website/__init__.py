"""A small site whose files each have an owner: rename a class in the stylesheet, and pages and scripts follow.

It writes the site to ./demo-site. Run it again with a file and a message, to speak to that file's owner.
"""

import argparse
from pathlib import Path

from waystate import Actor, Run, Runtime

from ..terminal import command, show
from . import classes
from .owners import ROOT, site

workflows = [site]

SAMPLE = Path(__file__).with_name("www")
WHY = "What did you change, and why?"


def main(argv: list[str], store: str) -> int:
    """Take the tour, or tell one owner something."""
    parser = argparse.ArgumentParser(prog="waystate demo website", description=__doc__)
    parser.add_argument("item", nargs="?", metavar="FILE", help="such as style.css")
    parser.add_argument("message", nargs="*", metavar="MESSAGE", help="such as: rename .menu to .tabs because ...")
    parser.add_argument("--model", metavar="PROVIDER:NAME", help="a model to understand messages in your own words")
    options = parser.parse_intermixed_args(argv)
    if options.item and not options.message:
        parser.error(f"what should {options.item} be told?")

    with Runtime(store, workflows, deps=options.model) as rt:
        run = open_site(rt, Path(ROOT))
        if options.item:
            script = [(options.item.removeprefix(f"{ROOT}/"), " ".join(options.message))]
        else:
            again = "tile" in classes.defined(run.context.items["style.css"].content)
            rename = ".tile to .card because we miss it" if again else ".card to .tile because we take cards now"
            script = [("style.css", f"Rename {rename}."), ("order.js", WHY), ("receipt.html", WHY)]
        for item, message in script:
            show(f"\nTo {item}: {message}")
            before = run
            run = rt.submit(run.id, "tell", {"item": item, "message": message}, Actor.human("you"))
            report(before, run)
            if run.context.stale:
                return 1
            unchanged = run.context.items[item].content == before.context.items[item].content
            if unchanged and item == "style.css" and not options.item:
                advice = "Try a larger model, or none." if options.model else f"Delete {ROOT} to start afresh."
                show(f"\nNothing was renamed, so the tour ends here. {advice}")
                return 1
    if not options.item:
        show(f"\nOpen {ROOT}/index.html: it still works. The owners outlive this process, so run the demo with")
        show(f'  style.css "{WHY}"\nor edit the files yourself, under: {command(store)} watch {run.id}')
    return 0


def open_site(rt: Runtime, root: Path) -> Run:
    """The run that owns the folder, up to date with the files. The first time, both are made."""
    runs = [run for run in rt.list(site) if run.status in ("running", "waiting")]
    if root.exists() and not runs:
        raise SystemExit(f"{root} exists, and no run in this store owns it. Move it away, or work in another folder.")
    if runs and not root.exists():
        rt.cancel(runs[-1].id)
    run = rt.resume(runs[-1].id) if root.exists() else rt.start(site)
    show(f"Run {run.id} owns {root}.")
    root.mkdir(exist_ok=True)
    before = run
    for name in run.context.items:
        run = rt.submit(run.id, "changed", {"item": name})
    moves = (each.data for each in rt.history(run.id) if each.kind == "transition")
    added = {move["arguments"]["item"] for move in moves if move["name"] == "add"}
    for sample in sorted(SAMPLE.iterdir(), key=lambda path: (path.suffix, path.name)):
        if sample.name not in added:
            needs = ["style.css"] if sample.suffix == ".js" else []
            content = sample.read_text(encoding="utf-8")
            before = run = rt.submit(run.id, "add", {"item": sample.name, "content": content, "depends_on": needs})
            show(f"  {sample.name:<13} depends on {', '.join(run.context.items[sample.name].depends_on) or 'nothing'}")
    report(before, run)
    return run


def report(before: Run, after: Run) -> None:
    """Show what the owners have said in between, and why any could not do its work."""
    for name, item in after.context.items.items():
        earlier = before.context.items.get(name)
        for line in item.conversation[len(earlier.conversation) if earlier else 0 :]:
            if line.kind == "owner":
                show(f"  {name}: {line.text}")
        if item.stale:
            show(f"  {name} is stale: {item.stale}")
