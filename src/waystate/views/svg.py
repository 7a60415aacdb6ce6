"""DOT as SVG, by a Graphviz that is compiled to WebAssembly.

The picture brings light colours as presentation attributes, which any stylesheet overrides, by these classes:

    svg.diagram > g.graph > .background
    g.node    start | anywhere | state [step] [end] [taken] [broken] [current] | task [status-NAME]
    g.edge    [human | timer | error | spawned] [taken] [broken]
    in both   .shape (a box, or an arrow's line), .mark (an arrow's head or tail), text

An outline has `fill="none"`, and should keep it: a line, a hollow head, the outer ring of an end.
"""

from collections.abc import Sequence
from functools import lru_cache
from xml.etree import ElementTree

from waystate.values.errors import WaystateError
from waystate.views.graphviz import GraphvizError, render

# Layout time follows how tangled a graph is, not its size: 100 states can take far longer than 3,000 in a row.
_SECONDS = 5.0

_FONTS = "Helvetica, Arial, sans-serif"
_SHAPES = {"path", "polygon", "polyline", "ellipse"}
_ATTRIBUTES = {
    *("class", "width", "height", "viewBox", "transform", "x", "y", "cx", "cy", "rx", "ry", "d", "points"),
    *("fill", "stroke", "stroke-width", "stroke-dasharray", "text-anchor", "font-size"),
}


def svg(dot: str, links: Sequence[str] = ()) -> str:
    """An `<svg>` to save or to put in a page: it has no style, script or id. `TOO_LARGE` if too tangled.

    Its only links are `links`, one for each node of a `graph_dot`, in their order.
    """
    if (picture := _picture(dot, tuple(links))) is None:
        raise WaystateError("TOO_LARGE", "This graph is too large for SVG. Draw it as DOT, and give that to Graphviz.")
    return picture


@lru_cache(maxsize=32)
def _picture(dot: str, links: tuple[str, ...]) -> str | None:
    # The layered `dot` layout reads best, but the force-directed `sfdp` can place almost any graph.
    drawn = _render(dot, "dot") or _render(dot.replace("{", "{ overlap=false outputorder=edgesfirst ", 1), "sfdp")
    if drawn is None:
        return None
    root = ElementTree.fromstring(drawn)
    addresses = {f"n{number}": address for number, address in enumerate(links)}
    linked = {group: addresses.get(group.findtext("{*}title", "")) for group in root.iterfind("{*}g/{*}g")}
    _clean(root)
    root.attrib |= {"xmlns": "http://www.w3.org/2000/svg", "class": "diagram", "font-family": _FONTS}
    for background in root.iterfind("g/polygon"):
        background.set("class", "background")
    for group in root.iterfind("g/g"):
        arrow = group.get("class", "").startswith("edge")
        for part in group:
            if part.tag in _SHAPES:
                part.set("class", "mark" if arrow and part.tag != "path" else "shape")
        if (address := linked[group]) is not None:
            link = ElementTree.Element("a", href=address)
            link[:], group[:] = group[:], [link]
    return ElementTree.tostring(root, encoding="unicode")


def _clean(element: ElementTree.Element) -> None:
    element.tag = element.tag.rpartition("}")[2]
    element.attrib = {key: value for key, value in element.items() if key in _ATTRIBUTES}
    element[:] = [child for child in element if child.tag.rpartition("}")[2] in {"g", "text", *_SHAPES}]
    for child in element:
        _clean(child)


def _render(dot: str, layout: str) -> str | None:
    try:
        return render(dot, layout, _SECONDS)
    except GraphvizError as error:
        raise WaystateError("INVALID_ARGUMENT", f"Graphviz cannot read this graph: {error}") from error
    except OSError as error:
        message = f"Graphviz could not be run: {error}. Try again, or draw the graph as Mermaid or DOT."
        raise WaystateError("INTERNAL_ERROR", message) from error
