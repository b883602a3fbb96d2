from xml.etree import ElementTree

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from glaucofed_common.catalogue import CATALOGUE, Biomarker
from glaucofed_common.graph import VERDICT, Link, Relations, build_graph, find_links
from glaucofed_common.graph_definitions import definitions
from glaucofed_common.graph_svg import STROKES, draw

NAMES = ("iop", "corneal_thickness", "rnfl_average", "rnfl_superior", "rnfl_inferior", "field_md", "field_psd")


def links_of(rises, group_rise=0.0, error=0.001, names=NAMES):
    rise = np.zeros((len(names), len(names)))
    for (source, target), value in rises.items():
        rise[names.index(source), names.index(target)] = value
    found = find_links(names, rise, np.full(len(names), group_rise), error + 0 * rise, definitions(names, CATALOGUE))
    return {(link.source, link.target): link.kind for link in found if link.strength}


def graph_of(links=(), influence=None, apart=(), names=NAMES):
    relations = Relations.expected(names, CATALOGUE).model_copy(update={"links": tuple(links), "apart": apart})
    return build_graph(relations, influence or {}, "consortium")


def test_a_link_needs_a_rise_above_the_floor_half_the_categorys_and_chance():
    pair = "field_md", "corneal_thickness"
    assert links_of({pair: 0.06}) == {pair: "association"}
    assert not links_of({pair: 0.04})
    assert not links_of({pair: 0.06}, group_rise=0.13)
    assert not links_of({pair: 0.06}, error=0.03)
    assert not links_of({pair: np.nan})


def test_only_the_strongest_source_of_a_biomarker_is_linked():
    assert list(links_of({("iop", "field_md"): 0.2, ("rnfl_average", "field_md"): 0.3})) == [
        ("rnfl_average", "field_md")
    ]


def test_arithmetic_is_never_a_finding():
    halves = "rnfl_superior", "rnfl_inferior"
    assert links_of({(halves[0], "rnfl_average"): 0.5}) == {(halves[0], "rnfl_average"): "definitional"}
    assert not links_of({("rnfl_average", halves[0]): 0.5, halves: 0.4})
    assert links_of({halves: 0.5}, names=halves) == {halves: "association"}
    difference = "iop", "iop_right_minus_left"
    assert links_of({difference: 0.5}, names=difference) == {difference: "definitional"}


def test_a_declared_biomarker_can_be_arithmetic():
    terms = "systolic_pressure", "diastolic_pressure"
    known = {**CATALOGUE, "pulse": Biomarker(unit="mmHg", category="systemic", arithmetic_of=terms)}
    names, nothing = ("pulse", *terms), np.full((3, 3), np.nan)
    links = find_links(names, nothing, nothing[0], nothing, definitions(names, known))
    assert {(link.source, link.target, link.kind) for link in links} == {(t, "pulse", "definitional") for t in terms}


def test_the_tree_and_its_colours():
    links = [Link(source="corneal_thickness", target="iop", strength=0.3)]
    influence = {"iop": 0.4, "category:rnfl": 1.0, "rnfl_average": -0.2}
    edges = {e.child: (e.parent, e.colour) for e in graph_of(links, influence, apart=("field",)).edges}
    assert edges["iop"] == (VERDICT, "black")
    assert edges["category:rnfl"] == ("iop", "black")
    assert edges["rnfl_average"] == ("category:rnfl", "red")
    assert edges["category:field"] == (VERDICT, "blue")
    assert edges["corneal_thickness"] == ("iop", "blue")
    assert "category:anatomy" not in edges


def test_without_iop_the_categories_hang_from_the_verdict():
    assert [e.parent for e in graph_of(names=NAMES[5:]).edges if e.child == "category:field"] == [VERDICT]


@given(st.lists(st.permutations(NAMES), max_size=12))
def test_any_links_leave_a_tree_that_can_be_drawn(orders):
    graph = graph_of([Link(source=order[0], target=order[1], strength=0.2) for order in orders])
    parents = {edge.child: edge.parent for edge in graph.edges}
    assert len(parents) == len(graph.edges) == len(graph.nodes) - 1
    for name in NAMES:
        for _ in graph.nodes:
            name = parents.get(name, name)
        assert name == VERDICT
    grouped = [name for group in graph.associated for name in group]
    assert sorted(grouped) == sorted({name for order in orders for name in order[:2]})
    assert len(ElementTree.fromstring(draw(graph)).findall("{*}g")) == len(graph.nodes)


def test_titles_stay_text_and_edges_differ_without_colour():
    title = '<script>alert("x")</script> & co'
    relations = Relations(categories={"own": "<b>"}, titles={"own": title})
    svg = ElementTree.fromstring(draw(build_graph(relations, {}, "eye")))
    assert title in [element.text for element in svg.findall(".//{*}text")]
    assert not svg.findall(".//{*}script") + svg.findall(".//{*}b")
    assert len({s.dashes for s in STROKES.values()}) == len({s.sign for s in STROKES.values()}) == len(STROKES)
