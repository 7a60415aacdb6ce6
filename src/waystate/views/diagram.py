"""Workflows and task graphs as Mermaid and DOT text. Both are written from one picture of boxes and arrows."""

import re
import textwrap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple, TypeAlias

from waystate.definition.compiled import Definition, Edge
from waystate.definition.prover import Move
from waystate.machine.run import Task


class Node(NamedTuple):
    """A task or an owner. `after` has the ids of what it depends on, and `parent` the id of what spawned it."""

    id: str | int
    label: str
    status: str | None = None
    after: Sequence[str | int] = ()
    parent: str | int | None = None


def task_node(task: Task) -> Node:
    """A task, with the id that errors and commands name it by."""
    about = task.description or ""
    about = about if len(about) <= 40 else f"{about[:37]}..."
    label = f"{task.id} {task.name} - {about}" if about else f"{task.id} {task.name}"
    return Node(task.id, label, task.status, task.after, task.parent)


def mermaid(
    definition: Definition, *, taken: Iterable[Move] = (), current: str | None = None, broken: Iterable[Move] = ()
) -> str:
    """A Mermaid flowchart, with the moves that a run has `taken`, its `current` state, and a `broken` rule's path."""
    return _mermaid(_workflow(definition, taken, current, broken))


def dot(
    definition: Definition, *, taken: Iterable[Move] = (), current: str | None = None, broken: Iterable[Move] = ()
) -> str:
    """The same picture as `mermaid`, for Graphviz."""
    return _dot(_workflow(definition, taken, current, broken))


def graph_mermaid(nodes: Iterable[Node]) -> str:
    """A Mermaid flowchart of tasks or owners. A link to an id that is not among `nodes` is left out."""
    return _mermaid(_graph(nodes))


def graph_dot(nodes: Iterable[Node]) -> str:
    """The same picture as `graph_mermaid`, for Graphviz."""
    return _dot(_graph(nodes))


class _Box(NamedTuple):
    id: str
    lines: list[str]
    classes: list[str]


class _Arrow(NamedTuple):
    source: str
    target: str
    lines: list[str]
    classes: list[str]


class _Picture(NamedTuple):
    direction: str
    boxes: list[_Box]
    arrows: list[_Arrow]


# How each class looks, as Graphviz attributes, which Mermaid's styles are derived from. A later class overrides an
# earlier one. A path changes only colour and weight, so that dashes and marks still tell the kinds of arrow apart.
_Look: TypeAlias = Mapping[str, str]
_INK, _GREY, _PALE = "#1f2933", "#616e7c", "#f0f2f5"
_BLUE, _GREEN, _RED, _AMBER, _PURPLE, _TEAL = "#1d5fd1", "#1a7f45", "#cf222e", "#a85d00", "#7c3aed", "#0b7285"
_FADED = {"style": "rounded,filled,dashed", "fontcolor": _GREY}
_BOXES: Mapping[str, _Look] = {
    "start": {"shape": "point", "width": "0.14", "height": "0.14", "color": _INK, "fillcolor": _INK},
    "anywhere": _FADED,
    "step": {"style": "filled", "fillcolor": _PALE},
    "end": {"peripheries": "2"},
    "taken": {"color": _GREEN, "fillcolor": "#e3f6e9"},
    "current": {"color": _BLUE, "fillcolor": "#d9e8ff", "penwidth": "2.5"},
    "broken": {"color": _RED, "fillcolor": "#ffe9e9", "penwidth": "2"},
    "status-completed": {"color": _GREEN, "fillcolor": "#e3f6e9"},
    "status-running": {"color": _BLUE, "fillcolor": "#d9e8ff", "penwidth": "2"},
    "status-waiting": {"color": _PURPLE, "fillcolor": "#f1eafe"},
    "status-failed": {"color": _RED, "fillcolor": "#ffe9e9", "penwidth": "2"},
    "status-stale": {"color": _AMBER, "fillcolor": "#fff3d6"},
    "status-skipped": _FADED,
    "status-cancelled": _FADED,
}
_ARROWS: Mapping[str, _Look] = {
    "human": {"color": _PURPLE, "fontcolor": _PURPLE, "penwidth": "1.6", "dir": "both", "arrowtail": "dot"},
    "timer": {"color": _TEAL, "fontcolor": _TEAL, "style": "dashed"},
    "error": {"color": _AMBER, "fontcolor": _AMBER, "style": "dotted", "penwidth": "1.6", "arrowhead": "empty"},
    "spawned": {"color": "#9aa5b1", "style": "dashed", "arrowhead": "empty"},
    "taken": {"color": _GREEN, "fontcolor": _GREEN, "penwidth": "2.4"},
    "broken": {"color": _RED, "fontcolor": _RED, "penwidth": "2.4"},
}


def _workflow(definition: Definition, taken: Iterable[Move], current: str | None, broken: Iterable[Move]) -> _Picture:
    states, deadline = definition.states, definition.deadline
    # A prefix keeps a name from being a keyword, and the text stays easy to read in a diff.
    ids = {name: f"s_{name}" if re.fullmatch(r"\w+", name, re.ASCII) else f"s{n}" for n, name in enumerate(states)}
    paths = {"taken": dict.fromkeys(map(_key, taken)), "broken": dict.fromkeys(map(_key, broken))}
    visited = {mark: {name for move in path for name in (move.source, move.target)} for mark, path in paths.items()}
    visited["current"] = {current}

    def arrow(move: Move, lines: list[str], *classes: str) -> _Arrow:
        marks = [mark for mark, path in paths.items() if _key(move) in path]
        return _Arrow(ids[move.source], ids[move.target or move.source], lines, [*classes, *marks])

    boxes = [_Box("start", [], ["start"])]
    arrows = [_Arrow("start", ids[definition.initial], [], [])]
    for name, state in states.items():
        classes = ["state", *["step"] * (state.step is not None), *["end"] * state.terminal]
        classes += [mark for mark in ("taken", "broken", "current") if name in visited[mark]]
        tools = ", ".join(dict.fromkeys(definition.tools_in(name)))
        boxes.append(_Box(ids[name], [name, *[f"tools: {tools}"] * bool(tools)], classes))
        for edge in state.edges.values():
            kind = ["timer"] if edge.by == "timer" else ["human"] if edge.human and edge.by == "caller" else []
            for target in dict.fromkeys(edge.targets):
                arrows.append(arrow(Move(name, edge.name, target), _caption(edge, target), *kind))
        if state.on_error is not None:
            arrows.append(arrow(Move(name, "", state.on_error, "error"), ["on error"], "error"))
    if deadline and deadline.target is not None:
        # One arrow stands for one from every state, which would hide all the rest.
        boxes.append(_Box("anywhere", ["any open state"], ["anywhere"]))
        caption = ["deadline", f"({_duration(deadline.after)} from the start)"]
        arrows.append(_Arrow("anywhere", ids[deadline.target], caption, ["timer"]))
        for move in paths["taken"] | paths["broken"]:
            if move.via == "deadline" and move.source in ids and move.target in ids:
                arrows.append(arrow(move, ["deadline"], "timer"))
    return _Picture("TB", boxes, arrows)


def _key(move: Move) -> Move:
    """The move without the details of who took it, so that it identifies an arrow."""
    if move.via in ("error", "deadline"):
        return Move(move.source, "", move.target, move.via)
    return Move(move.source, move.name, move.target)


def _caption(edge: Edge, target: str | None) -> list[str]:
    notes = {
        "human": edge.human and edge.by == "caller",
        f"role {edge.role}": edge.role is not None and edge.by == "caller",
        f"after {_duration(edge.after or 0)}": edge.after is not None,
        "at a time from the run": edge.at is not None,
        "automatic": edge.by == "chain",
        "interrupts": edge.interrupts,
        "guarded": edge.guard is not None,
        "branch": target != edge.target,
        "stays put": target is None,
    }
    said = ", ".join(note for note, applies in notes.items() if applies)
    # A transition that is named after its target would only say it twice.
    return [edge.name] * (edge.name != target) + [f"({said})"] * bool(said)


def _duration(seconds: float) -> str:
    for unit, size in (("d", 86400), ("h", 3600), ("min", 60)):
        if seconds >= size and seconds % size == 0:
            return f"{seconds / size:.10g} {unit}"
    return f"{seconds:.10g} s"


def _graph(nodes: Iterable[Node]) -> _Picture:
    known = {node.id: node for node in nodes}
    ids = {key: f"n{number}" for number, key in enumerate(known)}
    boxes, arrows = [], []
    for key, node in known.items():
        status = [str(node.status)] if node.status else []
        classes = [f"status-{word}" for word in status if re.fullmatch(r"[a-z_]+", word)]
        boxes.append(_Box(ids[key], [node.label, *status], ["task", *classes]))
        after = [known[other] for other in dict.fromkeys(node.after) if other in known]
        arrows += [_Arrow(ids[other.id], ids[key], [], []) for other in after]
        # A task that follows a sibling is already joined to their parent through it.
        if node.parent in known and not any(node.parent in (other.id, other.parent) for other in after):
            arrows.append(_Arrow(ids[node.parent], ids[key], [], ["spawned"]))
    return _Picture("LR", boxes, arrows)


def _look(looks: Mapping[str, _Look], classes: list[str]) -> dict[str, str]:
    return {key: value for name in classes for key, value in looks.get(name, {}).items()}


def _rows(lines: list[str]) -> Iterator[str]:
    """The lines as they are shown: cut, wrapped, and with what cannot be printed spelled out."""
    for line in lines:
        text = "".join(each if each.isprintable() else repr(each)[1:-1] for each in line[:300])
        text += "…" * (len(line) > 300)
        yield from textwrap.wrap(text, 48, break_on_hyphens=False) if len(text) > 48 else [text]


def _dot(picture: _Picture) -> str:
    def attributes(part: _Box | _Arrow, looks: Mapping[str, _Look], margin: str = "") -> str:
        rows = (row.replace("&", "&amp;").replace("\\", "\\\\").replace('"', '\\"') for row in _rows(part.lines))
        pairs = {"label": "\\n".join(margin + row + margin for row in rows), "class": " ".join(part.classes)}
        # A box without a label would show its id.
        kept = (pair for pair in (pairs | _look(looks, part.classes)).items() if pair[1] or isinstance(part, _Box))
        return ", ".join(f'{key}="{value}"' for key, value in kept)

    gaps = "nodesep=0.5, ranksep=0.35" if picture.direction == "TB" else "nodesep=0.16, ranksep=0.6"
    # From left to right, Graphviz stacks what is not joined from the bottom up.
    joined = {end for arrow in picture.arrows for end in (arrow.source, arrow.target)}
    boxes = [box for box in reversed(picture.boxes) if box.id not in joined]
    boxes += [box for box in picture.boxes if box.id in joined]
    # Verdana is wide, so what is measured in it fits in whichever font a reader has.
    lines = [
        f"graph [rankdir={picture.direction}, {gaps}, pad=0.15]",
        'node [shape=box, style="rounded,filled", height=0.42, margin="0.18,0.06", fontname=Verdana, fontsize=12,',
        f'      color="{_GREY}", fillcolor="#ffffff", fontcolor="{_INK}"]',
        f'edge [arrowsize=0.7, fontname=Verdana, fontsize=10, color="{_GREY}", fontcolor="{_INK}"]',
        *(f"{box.id} [{attributes(box, _BOXES)}]" for box in boxes),
        # Graphviz sets a label hard against its arrow.
        *(f"{arrow.source} -> {arrow.target} [{attributes(arrow, _ARROWS, ' ')}]" for arrow in picture.arrows),
    ]
    return "digraph {\n" + "".join(f"  {line.removesuffix(' []')}\n" for line in lines) + "}\n"


# Mermaid reads a label as HTML, Markdown, maths and its own directives, so all but plain words become entities.
# It even finds "direction TB" inside quotes.
_MERMAID_SYNTAX = re.compile(r"[^\w ,()._-]|(?<![^\W_])[_.-]|[_.](?![^\W_])|(?<=\d)\)|(?<=direction) |^ ")
_MERMAID_SHAPES = {"start": '(("{}"))', "end": '(["{}"])', "step": '["{}"]'}


def _mermaid(picture: _Picture) -> str:
    def label(lines: list[str]) -> str:
        return "<br>".join(_MERMAID_SYNTAX.sub(lambda found: f"#{ord(found[0])};", row) for row in _rows(lines)) or " "

    lines: list[str] = []
    members: dict[str, list[str]] = {}
    for box in picture.boxes:
        shape = next((shape for name, shape in _MERMAID_SHAPES.items() if name in box.classes), '("{}")')
        lines.append(box.id + shape.format(label(box.lines)))
        for name in box.classes:
            members.setdefault(name, []).append(box.id)
    styled: dict[str, list[str]] = {}
    for number, arrow in enumerate(picture.arrows):
        look = _look(_ARROWS, arrow.classes)
        line = "==>" if "human" in arrow.classes else "-.->" if "style" in look else "-->"
        caption = f'|"{label(arrow.lines)}"|' if arrow.lines else ""
        lines.append(f"{arrow.source} {line}{caption} {arrow.target}")
        if look:
            styled.setdefault(_css(look), []).append(str(number))
    for name, base in _BOXES.items():
        if name in members:
            # "end" is a keyword, and a fill needs its own ink to be read in a dark theme.
            css = _css({"fontcolor": _INK, **base} if "fillcolor" in base else base)
            name, joined = "is_" + name.removeprefix("status-"), ",".join(members[name])
            lines += [f"classDef {name} {css}", f"class {joined} {name}"]
    lines += [f"linkStyle {','.join(numbers)} {css}" for css, numbers in styled.items()]
    return f"flowchart {picture.direction}\n" + "".join(f"  {line}\n" for line in lines)


def _css(look: _Look) -> str:
    names = {"fillcolor": "fill:{}", "color": "stroke:{}", "fontcolor": "color:{}", "penwidth": "stroke-width:{}px"}
    rules = [form.format(look[key]) for key, form in names.items() if key in look]
    dashes = {"dashed": "6 4", "dotted": "2 4"}.get(look.get("style", "").rpartition(",")[2])
    rules += [f"stroke-dasharray:{dashes}"] * bool(dashes) + ["stroke-width:3px"] * ("peripheries" in look)
    return ",".join(rules)
