"""What checking a large workflow costs, beside parsing its YAML and beside a workflow a tenth of its size."""

import gc
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.figures import Figure
from waystate.config.document import read_document
from waystate.config.findings import Findings
from waystate.config.loader import checked
from waystate.definition.builder import compiled

RULES = 100


def workflow(states: int) -> str:
    """A line of approvals with ways back and a way out, and rules that span it. All of them hold."""
    lines = ["workflows:", "  long:", "    initialState: s0", "    initialContext: {score: 0}", "    rules:"]
    for rule in range(RULES):
        first = rule * (states - 2) // RULES
        lines.append(f"      - {{reach: s{states - 2}, after: s{first}.approve, by: human, since: s{first // 2}}}")
    lines.append("    states:")
    for state in range(states - 1):
        lines += [f"      s{state}:", "        transitions:"]
        lines += ["          approve:", f"            target: s{state + 1}", "            actor: human"]
        lines += ["          back:", f"            target: s{state // 2}"]
        lines += ["            guards:", "              - {kind: expr, expr: $.context.score < 3}"]
    return "\n".join([*lines, f"      s{states - 1}:", "        terminal: true", ""])


def timed(folder: str, states: int, parses: int) -> tuple[float, float]:
    """The least CPU time to parse, and to do all the rest: the schema, compiling, warnings and the proofs."""
    path = Path(folder, f"{states}.yaml")
    path.write_text(workflow(states))
    parsing, checking = [], []
    for _ in range(parses):
        began = time.process_time()
        document = read_document(str(path), Findings(str(path)))
        parsing.append(time.process_time() - began)
    for _ in range(5):
        gc.collect()
        began = time.process_time()
        compiled(checked(document, Findings(str(path))).workflows[0])
        checking.append(time.process_time() - began)
    return min(parsing), min(checking)


def measure() -> Iterator[Figure]:
    with tempfile.TemporaryDirectory() as folder:
        parse, check = timed(folder, 1_000, parses=3)
        _, larger = timed(folder, 10_000, parses=1)
    detail = f"{check * 1000:.0f} ms to check, {parse * 1000:.0f} ms to parse"
    yield Figure("Checking 1,000 states and 100 rules, against parsing them", check / parse, "x", 1, detail=detail)
    detail = f"{larger * 1000:.0f} ms against {check * 1000:.0f} ms"
    yield Figure("Checking 10,000 states, against 1,000", larger / check, "x", 15, detail=detail)
