"""`probe.py REPORT SECONDS [TEST]`: run this folder's unittest tests, and write down what each of them executed.

TEST goes first, and if it fails the others are left out.
"""

import ast
import faulthandler
import json
import os
import sys
import unittest
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from types import FrameType
from typing import Any

ROOT = Path.cwd()


@cache
def own(filename: str) -> str | None:
    """Its path in the project, unless it is outside or is part of the tests."""
    if not Path(filename).is_relative_to(ROOT):
        return None
    path = Path(filename).relative_to(ROOT)
    return None if any(part.startswith("test") for part in path.parts) else path.as_posix()


def literal(value: object) -> str | None:
    """Short source code for the value, if there is any."""
    with suppress(Exception):
        text = repr(value)
        if len(text) < 200 and ast.literal_eval(text) == value:
            return text
    return None


def observe(test: unittest.TestCase) -> dict[str, Any]:
    """How a test ends, the lines that it ran, and its calls of plain functions on plain values."""
    lines: dict[tuple[str, int], None] = {}
    calls: dict[str, str | None] = {}

    def entered(frame: FrameType, *_: object) -> Any:
        code, call = frame.f_code, None
        if (file := own(code.co_filename)) is None:
            return None
        if len(calls) < 50 and getattr(frame.f_globals.get(code.co_name), "__code__", None) is code:
            values = [literal(frame.f_locals[name]) for name in code.co_varnames[: code.co_argcount]]
            if None not in values:
                call = f"{frame.f_globals['__name__']}:{code.co_name}({', '.join(map(str, values))})"

        def stepped(frame: FrameType, event: str, value: object) -> Any:
            if event == "line":
                lines[file, frame.f_lineno] = None
            elif event == "return" and call:
                calls[call] = literal(value)
            return stepped

        return stepped

    result = unittest.TestResult()
    sys.settrace(entered)
    unittest.TestSuite([test]).run(result)
    sys.settrace(None)
    traces = [trace for _, trace in result.errors + result.failures]
    said = [line for trace in traces for line in trace.splitlines()[1:] if line[:1].strip()]
    # Of a module that could not be imported, the last line has the cause.
    problem = said[-1 if "_FailedTest" in test.id() else 0] if said else None
    return {"problem": problem and problem.encode(errors="replace").decode(), "lines": list(lines), "calls": calls}


def cases(suite: unittest.TestSuite) -> Iterator[unittest.TestCase]:
    """The tests in suites of suites."""
    for each in suite:
        yield from cases(each) if isinstance(each, unittest.TestSuite) else [each]


if __name__ == "__main__":
    report, seconds, *first = sys.argv[1:]
    faulthandler.dump_traceback_later(float(seconds), exit=True)  # An edit can make a loop endless.
    outcomes = {}
    for test in sorted(cases(unittest.TestLoader().discover(".")), key=lambda test: test.id() not in first):
        outcomes[test.id()] = observe(test)
        if test.id() in first and outcomes[test.id()]["problem"]:
            break
    Path(report).write_text(json.dumps(outcomes), encoding="utf-8")
    os._exit(0)  # Threads that a test left running would keep it alive.
