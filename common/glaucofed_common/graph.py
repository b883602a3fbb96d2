"""The decision graph: the verdict, below it IOP, then the categories, then their biomarkers.

A biomarker leaves that expected place when one other biomarker tells much about it. That is association, not cause.
"""

from collections.abc import Collection, Mapping, Sequence
from typing import Literal, Self

import numpy as np
from pydantic import Field

from glaucofed_common.catalogue import Biomarker
from glaucofed_common.config import Strict
from glaucofed_common.graph_definitions import Definitions, derived, tied
from glaucofed_common.messages import Array
from glaucofed_common.settings.biomarkers import DIFFERENCE

VERDICT, IOP = "verdict", "iop"
RELATIONS, HEALTHY = "relations", "healthy"  # in the details of a model's card; the first is also the step's name
LEAST_RISE = 0.05  # nats; a link of correlation 0.6 gives about 0.17
LARGEST_TERM = 20.0  # one patient's, in a relation sum
CATEGORY_TITLES = {"rnfl": "RNFL", "onh": "Optic nerve head", "gcc": "GCC", "octa": "OCTA", "field": "Visual field"}

EdgeKind = Literal["positive", "negative", "unmeasured", "unexpected", "definitional"]
COLOURS: Mapping[EdgeKind, str] = {
    "positive": "black",
    "negative": "red",
    "unmeasured": "grey",
    "unexpected": "blue",
    "definitional": "grey",
}
NOTES = {
    "consortium": "Influence: how much a node adds to the log-odds of glaucoma, against its healthy mean, on average "
    "over eyes with glaucoma. An unexpected parent shows association, not cause.",
    "eye": "Influence: how much a node adds to this eye's log-odds of glaucoma, against its healthy mean. "
    "Unexpected parents are the consortium's, and show association, not cause.",
}


class Link(Strict):
    """`source` tells about `target`. `strength` is the rise in loss, in nats, when the source is hidden too."""

    source: str
    target: str
    strength: float | None = None
    kind: Literal["association", "definitional"] = "association"
    formula: str | None = None


class Node(Strict):
    name: str
    title: str
    kind: Literal["verdict", "category", "biomarker"]
    influence: float | None = None  # log-odds; None where too few patients stand behind it


class Edge(Strict):
    parent: str
    child: str
    kind: EdgeKind
    colour: str
    strength: float | None = None


class Graph(Strict):
    """`edges` form a tree. `links` are all that were found or are arithmetic, also those that a tree cannot hold."""

    scope: Literal["consortium", "eye"]
    nodes: tuple[Node, ...]
    edges: tuple[Edge, ...]
    links: tuple[Link, ...] = ()
    associated: tuple[tuple[str, ...], ...] = ()  # the groups of biomarkers that learnt links connect
    note: str = ""


class Relations(Strict):
    """What the consortium found. It travels in the model's card, and shapes the graph of each eye."""

    categories: dict[str, str]  # of each biomarker
    titles: dict[str, str] = Field(default_factory=dict)
    links: tuple[Link, ...] = ()
    apart: tuple[str, ...] = ()  # categories that IOP does not help to predict

    @classmethod
    def expected(cls, names: Sequence[str], known: Mapping[str, Biomarker]) -> Self:
        """Before anything is learnt. A right-minus-left difference has its biomarker's category."""
        categories, titles = {}, {}
        for name in names:
            source = name if name in known else name.removesuffix(DIFFERENCE)
            biomarker = known.get(source, Biomarker(unit="", category="other"))
            categories[name] = biomarker.category
            titles[name] = (biomarker.title or source) + ("" if source == name else ", right minus left")
        return cls(categories=categories, titles=titles)


def category_node(category: str) -> str:
    return f"category:{category}"


def members(categories: Mapping[str, str]) -> dict[str, list[str]]:
    """The biomarkers of each node below the verdict: first every biomarker by itself, then the categories."""
    nodes = {name: [name] for name in sorted(categories)}
    for name, category in sorted(categories.items()):
        if name != IOP:
            nodes.setdefault(category_node(category), []).append(name)
    return nodes


def find_links(
    names: Sequence[str], rise: Array, group_rise: Array, error: Array, definitions: Definitions
) -> tuple[Link, ...]:
    """Each biomarker's strongest source, if it is strong enough, and then every arithmetic link. Strongest first.

    `rise[i, j]` is the rise in loss on a hidden j when i is hidden too, and `error` its standard error.
    `group_rise[j]` is the rise when all of j's category is hidden. NaN marks what was not measured.
    """
    strong = (rise > 3 * error) & (rise >= np.fmax(LEAST_RISE, group_rise / 2))
    findings = np.where(strong & ~tied(names, definitions), rise, 0)
    links: dict[frozenset[int], Link] = {}
    for target in np.argsort(-findings.max(axis=0), kind="stable").tolist():
        source = int(findings[:, target].argmax())
        if strength := round(float(findings[source, target]), 4):
            link = Link(source=names[source], target=names[target], strength=strength)
            links.setdefault(frozenset((source, target)), link)
    arithmetic = [
        Link(
            source=names[term],
            target=names[result],
            strength=round(float(rise[term, result]), 4) if rise[term, result] >= LEAST_RISE else None,
            kind="definitional",
            formula=f"{names[result]} follows from {', '.join(definitions[names[result]])}",
        )
        for term, result in np.argwhere(derived(names, definitions))
    ]
    return (*links.values(), *sorted(arithmetic, key=lambda link: -(link.strength or 0)))


def build_graph(
    relations: Relations,
    influence: Mapping[str, float],
    scope: Literal["consortium", "eye"],
    *,
    shown: Collection[str] | None = None,
    verdict: str = "Glaucoma",
) -> Graph:
    """The tree over the `shown` biomarkers (all by default). `influence` is keyed by node, as `members` names them."""
    categories = {name: kind for name, kind in relations.categories.items() if shown is None or name in shown}
    links = tuple(link for link in relations.links if link.source in categories and link.target in categories)
    moved = _moved(links)
    nodes = [Node(name=VERDICT, title=verdict, kind="verdict", influence=influence.get(VERDICT))]
    edges = []
    for name, biomarkers in members(categories).items():
        category, value = categories[biomarkers[0]], influence.get(name)
        kind: EdgeKind = "unmeasured" if value is None else "negative" if value < 0 else "positive"
        strength = None
        if name not in categories:
            title = CATEGORY_TITLES.get(category, category.capitalize())
            nodes.append(Node(name=name, title=title, kind="category", influence=value))
            parent = IOP if IOP in categories else VERDICT
            if parent == IOP and category in relations.apart:
                parent, kind = VERDICT, "unexpected"
        else:
            nodes.append(Node(name=name, title=relations.titles.get(name, name), kind="biomarker", influence=value))
            parent = VERDICT if name == IOP else category_node(category)
            if link := moved.get(name):
                parent, strength = link.source, link.strength
                kind = "definitional" if link.formula else "unexpected"
        edges.append(Edge(parent=parent, child=name, kind=kind, colour=COLOURS[kind], strength=strength))

    emptied = {node.name for node in nodes if node.kind == "category"} - {edge.parent for edge in edges}
    return Graph(
        scope=scope,
        nodes=tuple(node for node in nodes if node.name not in emptied),
        edges=tuple(edge for edge in edges if edge.child not in emptied),
        links=links,
        associated=_associated(links),
        note=NOTES[scope],
    )


def _moved(links: Sequence[Link]) -> dict[str, Link]:
    """The link by which each biomarker hangs. IOP keeps its place, and a link that would close a circle is left out."""
    moved: dict[str, Link] = {}
    for found in links:
        link = found.model_copy(update={"source": IOP, "target": found.source}) if found.target == IOP else found
        top = link.source
        while top in moved:
            top = moved[top].source
        if link.strength is not None and link.target not in moved and top != link.target:
            moved[link.target] = link
    return moved


def _associated(links: Sequence[Link]) -> tuple[tuple[str, ...], ...]:
    groups: list[set[str]] = []
    for link in [link for link in links if link.strength is not None]:
        pair = {link.source, link.target}
        groups = [pair.union(*(g for g in groups if g & pair)), *(g for g in groups if not g & pair)]
    return tuple(sorted(tuple(sorted(group)) for group in groups))
