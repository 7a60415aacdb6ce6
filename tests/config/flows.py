"""Small files to vary."""

import sys

from waystate import Refused


def one_move(move=None, top=None, **workflow):
    """Workflow `w`, whose transition `go` leads from `a` to the end."""
    states = {"a": {"transitions": {"go": {"target": "z", **(move or {})}}}, "z": {"terminal": True}}
    return {"workflows": {"w": {"initialState": "a", "states": states, **workflow}}, **(top or {})}


def python(code, *args, **keys):
    """A cli executor that runs `code`."""
    source = f"import json, os, sys\n{code}"
    return {"kind": "cli", "command": sys.executable, "args": ["-IS", "-c", source, *args], **keys}


def go(rt, arguments=None, input=None, **options):
    """The run after `go`, or the refusal."""
    try:
        return rt.submit(rt.start("w", input).id, "go", arguments, **options)
    except Refused as refusal:
        return refusal


def journal(rt):
    """Everything that is stored, as text."""
    return repr([entry.data for run in rt.list() for entry in rt.history(run.id)])


def error_class(rt, id=None):
    """The class of a run's last failed attempt."""
    failed = [entry for entry in rt.history(id or rt.list()[0].id) if entry.kind == "attempt_failed"]
    return failed[-1].data["error"]["details"]["errorClass"]
