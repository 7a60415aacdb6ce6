"""Which lines to suspect, and the small edits to try on them. Nothing here knows any particular bug."""

import ast
import math
import re
from collections import Counter
from collections.abc import Iterator

from .project import Edit, Outcomes, Project, failing

# Each token in a group may have been typed by mistake for another of that group.
GROUPS = ["< <= > >= == !=", "+ - * // / %", "+= -= *=", "and or", "True False", "min max", "any all", "break continue"]
TOKEN = re.compile(r"""#.*|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|\d+\.\d+|\w+|[<>=!+*-]=|//|\*\*|->|\S""")
# Each match in a line is one edit.
REWRITES = [
    (r" [+-] 1\b", ""),
    (r"\bnot ", ""),
    (r"\b(if|while|return) (?!not )", r"\1 not "),
    (r"(?<!not) in ", " not in "),
    (r" = ", " += "),
    (r" is (?!not )", " is not "),
    (r"\b([\w.]+)(, | [-/%] | // )([\w.]+)\b(?![(\[])", r"\3\2\1"),
    (r"[\w)](?=[\]),:]|\s*$)", r"\g<0> + 1"),
    (r"[\w)](?=[\]),:]|\s*$)", r"\g<0> - 1"),
]


def suspects(outcomes: Outcomes, test: str) -> list[tuple[str, int]]:
    """The lines that a failed test ran. Those that other failures share, and few passes, come first (Ochiai)."""
    everywhere = Counter(line for outcome in outcomes.values() for line in outcome.lines)
    in_failures = Counter(line for name in failing(outcomes) for line in outcomes[name].lines)
    return sorted(outcomes[test].lines, key=lambda line: -in_failures[line] / math.sqrt(everywhere[line]))


def candidates(project: Project, places: list[tuple[str, int]]) -> list[Edit]:
    """Edits of these lines that compile. The lines take turns, so that no long one holds up the others."""
    turns: list[tuple[float, Edit]] = []
    for rank, (file, number) in enumerate(places):
        lines = project.lines(file)
        old, names = lines[number - 1], variables("".join(lines), number)
        valid = (new for new in dict.fromkeys(variations(old, names)) if new != old and compiles(lines, number, new))
        for turn, new in enumerate(valid, 1):
            turns.append((turn * (rank + 3), Edit(file=file, line=number, old=old, new=new)))
    return [edit for _, edit in sorted(turns, key=lambda each: each[0])]


def variations(line: str, names: list[str]) -> Iterator[str]:
    """The line with one small thing changed, the commoner slips first."""
    tokens = list(TOKEN.finditer(line))
    code = line[: tokens[-1].start()] if tokens and tokens[-1][0].startswith("#") else line.rstrip("\r\n")
    groups = [group.split() for group in GROUPS]
    swaps = [(token, other) for token in tokens for group in groups if token[0] in group for other in group]
    read = [token for token in tokens if token[0] in names and not line.startswith(" = ", token.end())]
    swaps += [(token, other) for token in read for other in names]
    swaps += [(token, str(int(token[0]) + by)) for token in tokens if token[0].isdecimal() for by in (1, -1)]
    swaps += [(found, found.expand(new)) for pattern, new in REWRITES for found in re.finditer(pattern, code)]
    # To drop something is the smallest change, so that goes first: it beats turning `- 1` into `- 0` or `* 1`.
    for found, new in sorted(swaps, key=lambda change: bool(change[1])):
        yield line[: found.start()] + new + line[found.end() :]


def variables(source: str, number: int) -> list[str]:
    """The parameters and variables of the functions around that line."""
    names = []
    for function in ast.walk(ast.parse(source.encode())):
        if isinstance(function, ast.FunctionDef | ast.AsyncFunctionDef) and (
            function.lineno <= number <= (function.end_lineno or 0)
        ):
            for node in ast.walk(function):
                if isinstance(node, ast.arg):
                    names.append(node.arg)
                elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
                    names.append(node.id)
    return names


def compiles(lines: list[str], number: int, new: str) -> bool:
    """Whether the file is still Python with that line replaced."""
    try:
        ast.parse("".join([*lines[: number - 1], new, *lines[number:]]).encode())
    except (SyntaxError, ValueError):
        return False
    return True
