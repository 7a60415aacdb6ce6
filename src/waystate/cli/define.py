"""`waystate check` and `waystate draw`."""

from collections import Counter
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from waystate.cli.invocation import Invocation
from waystate.cli.terminal import Misuse
from waystate.definition.builder import compiled
from waystate.definition.checks import traps
from waystate.definition.compiled import Definition
from waystate.definition.inputs import describe_settable, settable
from waystate.definition.model_checks import model_findings
from waystate.definition.prover import Move, describe, prove, spell_path
from waystate.definition.tools.rule import Clause
from waystate.values.errors import DefinitionError, Refused
from waystate.values.text import write_atomically
from waystate.views import diagram, timeline
from waystate.views.sentences import count

if TYPE_CHECKING:
    from waystate.config.doors import Door

File = Annotated[str | None, typer.Argument(metavar="FILE", help="FILE.py, MODULE or FILE.yaml; by default --app.")]
Format = Literal["mermaid", "dot", "svg"]

_SUFFIXES: dict[str, Format] = {".mmd": "mermaid", ".mermaid": "mermaid", ".dot": "dot", ".gv": "dot", ".svg": "svg"}
_VERDICTS = {
    "proved": ("  proved  ", "green"),
    "open": ("  OPEN    ", "yellow"),
    "broken": ("  BROKEN  ", "red"),
    "enforced": ("  enforced  ", "green"),
}


def check(cli: Invocation, file: File = None) -> int:
    """Check workflows, prove their rules, and warn of likely mistakes. No step runs, and no store is opened.

    Exits 1 if a definition is wrong or a rule is broken. Warnings do not fail the check. Nor does an open door: a call
    that a rule guards in one workflow, but that an agent can also make in another way. Tool rules are listed as
    enforced, since they are checked on each call.
    """
    from waystate.config.doors import open_doors
    from waystate.config.warnings import endless

    cli.app_option = file or cli.app_option
    app, config = cli.app, cli.app.config
    names = Counter(each.name for each in dict.fromkeys(app.workflows) if isinstance(each.name, str))
    problems = [f"Two workflows are named {name!r}." for name, number in names.items() if number > 1]
    if config is not None and config.version is None:
        problems.append(f'{app.source} has no version. Add a line such as: version: "1.0"')
    warnings: list[dict[str, Any]] = [each._asdict() for each in config.warnings] if config else []
    checked, doors = [], open_doors(app.workflows)
    warnings += [door.finding._asdict() for door in doors]
    for workflow in app.workflows:
        try:
            definition = compiled(workflow, proved=False)
        except DefinitionError as error:
            problems += [f"{workflow.name}: {problem}" for problem in error.problems]
            continue
        checked.append(_proved(cli, definition, [door for door in doors if door.workflow == definition.name]))
        findings = list(dict.fromkeys(model_findings(definition, thorough=True)))
        problems += [f"{definition.name}: {each.message}" for each in findings if each.severity == "error"]
        problems += [f"{definition.name}: {trap}" for trap in traps(definition)]
        doubts = [message for _, message in (() if config else endless(definition))]
        doubts += [each.message for each in findings if each.severity == "warning"]
        for message in doubts:
            warnings.append({"file": app.source, "line": None, "message": f"{definition.name}: {message}"})
    imports = [each["connection"] for each in config.imports] if config else []
    if imports:
        cli.wrap(f"It imports tools from {', '.join(imports)}, which this check does not connect to.")
    for warning in warnings:
        place = "" if warning["line"] is None else f"{warning['file']}:{warning['line']}: "
        cli.wrap(f"{place}{warning['message']}", "warning: ", "yellow")
    for problem in problems:
        cli.wrap(problem, "error: ", "red")
    rules = [rule for each in checked for rule in each["rules"]]
    ok = all(rule["holds"] for rule in rules) and not problems
    tally = [count(len(checked), "workflow")]
    verdicts = Counter(rule["verdict"] for rule in rules)
    if provable := len(rules) - verdicts["enforced"]:
        tally.append(f"{verdicts['proved']} of {count(provable, 'rule')} proved")
    if verdicts["enforced"]:
        tally.append(f"{count(verdicts['enforced'], 'tool rule')} enforced")
    tally += [
        count(len(found), noun)
        for found, noun in ((doors, "open door"), (problems, "error"), (warnings, "warning"))
        if found
    ]
    about = {"version": config and config.version, "workflows": checked, "imports": imports}
    cli.answer({"ok": ok, **about, "problems": problems, "warnings": warnings})
    cli.say(f"{'OK' if ok else 'Failed'}: {', '.join(tally)}.", "red" if not ok else "yellow" if doors else "green")
    return int(not ok)


def _proved(cli: Invocation, definition: Definition, doors: "list[Door]") -> dict[str, Any]:
    """Print a workflow's proofs, its tool rules and the fields that callers can set. Return the same as JSON."""
    states, transitions, rules = len(definition.states), sum(1 for _ in definition.edges()), []
    cli.say(f"{definition.name}: {count(states, 'state')}, {count(transitions, 'transition')}", "bold")
    for rule, path in prove(definition):
        around = [door.finding for door in doors if door.rule == rule]
        verdict = "broken" if path is not None else "open" if around else "proved"
        cli.wrap(describe(rule), *_VERDICTS[verdict])
        if verdict == "open":
            places = ", ".join(dict.fromkeys(f"{each.file}:{each.line}" for each in around))
            cli.wrap(f"This workflow keeps the rule, but the call that it guards is also offered at {places}", " " * 10)
        if path is not None:
            cli.wrap(f"The shortest path that breaks it: {spell_path(path)}", " " * 10)
        steps = None if path is None else [move._asdict() for move in path]
        proof = {"verdict": verdict, "holds": path is None, "path": steps, "doors": [each._asdict() for each in around]}
        rules.append({**asdict(rule), "text": describe(rule), **proof})
    for clause in definition.tool_rules:
        cli.wrap(clause.label, *_VERDICTS["enforced"])
        proof = {"verdict": "enforced", "holds": True, "path": None, "doors": []}
        rules.append({**_written(clause), "text": clause.label, **proof})
    if fields := settable(definition):
        cli.wrap(describe_settable(fields), "  input   ", "yellow")
    return {"name": definition.name, "states": states, "transitions": transitions, "rules": rules, "settable": fields}


def _written(clause: Clause) -> dict[str, Any]:
    """A tool rule as JSON, with the keys that `ToolRule` takes."""
    lists = {"after": clause.after, "since": clause.since, "same": clause.same, "edit": clause.edit}
    tests = {"when": clause.when, "require": clause.require, "failed": clause.failed}
    return {
        "tool": list(clause.tools),
        **{key: list(names) for key, names in lists.items()},
        **{key: test and test.text for key, test in tests.items()},
        "at_most": clause.at_most,
        "by": "human" if clause.asks_human else None,
        "role": clause.role,
        "reason": clause.reason,
    }


def draw(
    cli: Invocation,
    file: File = None,
    workflow: Annotated[
        str | None, typer.Option("--workflow", metavar="NAME", help="The workflow to draw, if the app has several.")
    ] = None,
    run: Annotated[str | None, typer.Option("--run", metavar="RUN", help="Mark this run's path and state.")] = None,
    tasks: Annotated[bool, typer.Option("--tasks", help="With --run, draw its tasks instead.")] = False,
    format: Annotated[
        Format | None,
        typer.Option("--format", metavar="FORMAT", help="mermaid, dot or svg. Default: -o's suffix, or mermaid."),
    ] = None,
    output: Annotated[str | None, typer.Option("--output", "-o", metavar="FILE", help="Write to this file.")] = None,
) -> None:
    """Draw a workflow. If it breaks a rule, the path that breaks the first such rule is marked.

    A run is drawn from the definition that is stored with it, so it needs no FILE.
    """
    cli.reserve_stdout()
    cli.app_option = file or cli.app_option
    format = format or ("mermaid" if output is None else _SUFFIXES.get(Path(output).suffix.lower()))
    if format is None:
        raise Misuse(f"Name the file {', '.join(f'*{each}' for each in _SUFFIXES)}, or give --format.")
    if run is None and tasks:
        raise Misuse("--tasks needs --run RUN.")
    picture = diagram.mermaid if format == "mermaid" else diagram.dot
    if run is None:
        definition = chosen_workflow(cli, workflow)
        text = picture(definition, broken=_breach(cli, definition))
    else:
        detail = cli.details.get(cli.run_id(run))
        view = detail.run
        if not tasks:
            text = picture(detail.definition, taken=timeline.path(cli.host.store, view), current=view.state)
        elif view.tasks:
            graph = diagram.graph_mermaid if format == "mermaid" else diagram.graph_dot
            text = graph(map(diagram.task_node, view.tasks))
        else:
            raise Refused("NO_TASKS", f"Run {view.id} has spawned no tasks. Without --tasks, its path is drawn.")
    if format == "svg":
        from waystate.views.svg import svg

        text = svg(text)
    text = text.rstrip("\n")
    if output is not None:
        write_atomically(output, f"{text}\n".encode())
    cli.answer({"format": format, "output": output, "text": text}, text if output is None else f"Wrote {output}.")


def chosen_workflow(cli: Invocation, name: str | None) -> Definition:
    """The app's workflow that --workflow names, or else its only one."""
    workflows = cli.app.workflows
    if name is None:  # Prefer a workflow that users start to the proxy and to internal ones.
        found = [each for each in workflows if each.name != "proxy_default" and not each.internal] or workflows
    else:
        found = [each for each in workflows if each.name == name]
    if len(found) != 1:
        known = ", ".join(str(each.name) for each in workflows) or "none"
        raise Misuse(f"Choose a workflow with --workflow. {cli.app.source} has: {known}.")
    return compiled(found[0], proved=False)


def _breach(cli: Invocation, definition: Definition) -> tuple[Move, ...]:
    for rule, path in prove(definition):
        if path is not None:
            cli.note(f"The marked path breaks the rule that {describe(rule)}.", "yellow")
            return path
    return ()
