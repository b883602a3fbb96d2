"""A decision graph as SVG. Each kind of edge has its own dashes and its own sign, so colour is never needed."""

from collections.abc import Mapping
from dataclasses import dataclass
from html import escape

from glaucofed_common.graph import VERDICT, Edge, EdgeKind, Graph, Node

INK, MUTED = "#1a1a1a", "#595959"
MARGIN, GAP, ROW, BOX, LETTER, LEGEND_ROW = 12, 46, 42, 36, 6.9, 20  # pixels
LONGEST_TITLE = 44  # letters


@dataclass(frozen=True)
class Stroke:
    colour: str
    dashes: str
    sign: str
    meaning: str


STROKES: Mapping[EdgeKind, Stroke] = {
    "positive": Stroke(INK, "none", "+", "Expected parent; speaks for glaucoma"),
    "negative": Stroke("#c1121f", "7 3", "\N{MINUS SIGN}", "Expected parent; speaks against glaucoma"),
    "unexpected": Stroke("#0b5cad", "2 3", "~", "Unexpected parent: association, not cause"),
    "definitional": Stroke(MUTED, "9 3 2 3", "=", "Definitional: the link is arithmetic"),
    "unmeasured": Stroke(MUTED, "1 6", "?", "Expected parent; too few patients to give its influence"),
}


@dataclass(frozen=True)
class Box:
    left: float
    middle: float
    width: float


def draw(graph: Graph) -> str:
    """One `<svg>` element with its legend, for a page or a file. It holds no style sheet, script or id."""
    boxes = _lay_out(graph)
    titles = {node.name: node.title for node in graph.nodes}
    parts = [_edge(edge, boxes[edge.parent], boxes[edge.child]) for edge in graph.edges]
    parts += [_node(node, boxes[node.name]) for node in graph.nodes]
    bottom = max(box.middle for box in boxes.values()) + ROW
    kinds = {edge.kind for edge in graph.edges}
    legend = [stroke for kind, stroke in STROKES.items() if kind in kinds]
    parts += [_legend(stroke, bottom + row * LEGEND_ROW) for row, stroke in enumerate(legend)]

    width = max(440, *(box.left + box.width + MARGIN for box in boxes.values()))
    height = bottom + len(legend) * LEGEND_ROW
    words = "; ".join(f"{titles[e.child]} under {titles[e.parent]}, {e.kind}" for e in graph.edges)
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" role="img" aria-label="Decision graph" width="{width:.0f}" '
        f'viewBox="0 0 {width:.0f} {height:.0f}" font-family="system-ui, sans-serif" font-size="12">'
        f'<desc>{escape(words)}</desc><rect width="100%" height="100%" fill="#fff"/>{"".join(parts)}</svg>'
    )


def _lay_out(graph: Graph) -> dict[str, Box]:
    """A tree from left to right: each leaf has a row, and a parent stands in the middle of its children."""
    nodes = {node.name: node for node in graph.nodes}
    children: dict[str, list[str]] = {name: [] for name in nodes}
    for edge in sorted(graph.edges, key=lambda edge: -abs(nodes[edge.child].influence or 0)):
        children[edge.parent].append(edge.child)

    depths, waiting = {}, [(VERDICT, 0)]
    while waiting:
        name, depths[name] = waiting.pop()
        waiting += [(child, depths[name] + 1) for child in reversed(children[name])]
    leaves = [name for name in depths if not children[name]]
    middles = {name: MARGIN + (row + 0.5) * ROW for row, name in enumerate(leaves)}
    for name in reversed(depths):
        if children[name]:
            middles[name] = (middles[children[name][0]] + middles[children[name][-1]]) / 2

    widths = {name: 26 + LETTER * max(map(len, _lines(nodes[name]))) for name in depths}
    lefts = {VERDICT: float(MARGIN)}
    for name in depths:
        lefts |= dict.fromkeys(children[name], lefts[name] + widths[name] + GAP)
    return {name: Box(lefts[name], middles[name], widths[name]) for name in depths}


def _lines(node: Node) -> list[str]:
    title = node.title[:LONGEST_TITLE] + "\N{HORIZONTAL ELLIPSIS}" * (len(node.title) > LONGEST_TITLE)
    return [title] if node.influence is None else [title, f"{node.influence:+.2f}".replace("-", "\N{MINUS SIGN}")]


def _node(node: Node, box: Box) -> str:
    fill = "#fff" if node.kind == "biomarker" else "#eef1f4"
    weight = "normal" if node.kind == "biomarker" else "bold"
    title, *influence = _lines(node)
    left = box.left + 8
    return (
        f'<g><title>{escape(node.title)}</title><rect x="{box.left:.0f}" y="{box.middle - BOX / 2:.0f}" '
        f'width="{box.width:.0f}" height="{BOX}" rx="5" fill="{fill}" stroke="#767676"/>'
        f'<text x="{left:.0f}" y="{box.middle + (-3 if influence else 4):.0f}" fill="{INK}" font-weight="{weight}">'
        f"{escape(title)}</text>"
        + "".join(f'<text x="{left:.0f}" y="{box.middle + 12:.0f}" fill="{MUTED}">{text}</text>' for text in influence)
        + "</g>"
    )


def _edge(edge: Edge, parent: Box, child: Box) -> str:
    start, end = parent.left + parent.width, child.left
    path = f"M{start:.0f} {parent.middle:.0f}C{start + 22:.0f} {parent.middle:.0f} {start + 4:.0f} {child.middle:.0f} "
    return _line(f"{path}{end - 16:.0f} {child.middle:.0f}", STROKES[edge.kind], end - 8, child.middle)


def _legend(stroke: Stroke, middle: float) -> str:
    line = _line(f"M{MARGIN} {middle:.0f}h36", stroke, MARGIN + 44, middle)
    return f'{line}<text x="{MARGIN + 60}" y="{middle + 4:.0f}" fill="{INK}">{stroke.meaning}</text>'


def _line(path: str, stroke: Stroke, x: float, y: float) -> str:
    """A path that ends in a ring with the stroke's sign."""
    return (
        f'<path d="{path}" fill="none" stroke="{stroke.colour}" stroke-width="1.6" stroke-dasharray="{stroke.dashes}"/>'
        f'<circle cx="{x:.0f}" cy="{y:.0f}" r="7.5" fill="#fff" stroke="{stroke.colour}"/>'
        f'<text x="{x:.0f}" y="{y + 4:.0f}" text-anchor="middle" font-weight="bold" fill="{stroke.colour}">'
        f"{stroke.sign}</text>"
    )
