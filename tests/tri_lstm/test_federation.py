import numpy as np
import pytest
from scipy.special import logit

from benchmarks.graph_scores import compare, federated_graph, plant
from glaucofed.simulation.runner import run_sites
from glaucofed.synthetic import cohort
from glaucofed_clients.nodes.relations.eye import eye_graph
from glaucofed_clients.nodes.relations.node import RelationsNode
from glaucofed_clients.nodes.tabular.predict import predict
from glaucofed_common.errors import InputError
from glaucofed_common.graph import Graph
from glaucofed_common.modelfolder import load_model
from tests.sites import make_run, make_site

COLUMNS = ("iop", "corneal_thickness", "heart_rate", "rnfl_average", "rnfl_superior", "field_md")
TASK = {"name": "relations", "node": "tabular", "model": "tri_lstm", "rounds": 3, "batch": 32, "folds": 2}


def train(folder, frames, run=None, **task):
    sites = [make_site(folder, name, frame) for name, frame in frames.items()]
    results = run_sites(make_run(sites, TASK | task, **run or {}), sites, folder / "out")
    return sites, results["tasks"]["relations"]


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    frames = {name: cohort(120, hospital=name, visits=2, biomarkers=COLUMNS) for name in ("north", "south")}
    frames["south"] = frames["south"].drop(columns="field_md")
    return train(tmp_path_factory.mktemp("run"), frames, differences=["iop"])


def test_the_consortiums_graph_holds_what_was_planted(trained):
    _, record = trained
    graph = Graph.model_validate(record["graph"])
    links = {frozenset((link.source, link.target)): link.kind for link in graph.links}
    assert links[frozenset(("iop", "corneal_thickness"))] == "association"
    assert links[frozenset(("rnfl_average", "rnfl_superior"))] == "definitional"
    assert links[frozenset(("iop", "iop_right_minus_left"))] == "definitional"
    edges = {edge.child: edge for edge in graph.edges}
    assert (edges["category:systemic"].parent, edges["category:systemic"].colour) == ("verdict", "blue")
    assert (edges["category:rnfl"].parent, edges["category:rnfl"].colour) == ("iop", "black")
    assert all(site["gain"]["baseline"]["value"] > -0.03 for site in record["sites"].values())


def test_an_eyes_influence_is_the_change_in_log_odds_at_the_sites_healthy_mean(trained):
    site = trained[0][0]
    model, everyone = site.models.load("relations"), site.exams()
    healthy = model.card.details["healthy"]["rnfl_superior"]
    assert healthy == pytest.approx(everyone.loc[everyone["label"] == 0, "rnfl_superior"].mean(), rel=0.01)

    index = everyone["rnfl_superior"].idxmin()
    exams = everyone[everyone["patient"] == everyone.loc[index, "patient"]]
    graph = eye_graph(model, exams, index)
    actual, restored = (predict(model, rows)["risk"][index] for rows in (exams, exams.assign(rnfl_superior=healthy)))
    nodes = {node.name: node for node in graph.nodes}
    assert nodes["rnfl_superior"].influence == pytest.approx(logit(actual) - logit(restored), abs=1e-4)
    assert nodes["category:rnfl"].influence > 0.5
    assert nodes["verdict"].title == f"Yes: risk {actual:.2f}"


def test_an_eyes_graph_shows_what_was_measured_and_ignores_later_visits(trained):
    site = trained[0][0]
    model = load_model(site.folder.parent / "out" / "models" / "relations")
    exams = site.exams().iloc[:2].assign(field_md=np.nan)
    graph = eye_graph(model, exams, exams.index[0])
    assert "field_md" not in {node.name for node in graph.nodes}
    assert graph == eye_graph(model, exams.iloc[:1], exams.index[0])
    with pytest.raises(InputError, match="none of the biomarkers"):
        eye_graph(model, exams.drop(columns=list(COLUMNS)), exams.index[0])


def test_a_relation_over_too_few_patients_stays_at_the_site(tmp_path):
    frame = cohort(60, biomarkers=COLUMNS[:4])
    number = frame["patient"].factorize()[0]
    frame = frame.assign(
        iop=frame["iop"].where(number < 33), corneal_thickness=frame["corneal_thickness"].where(number >= 27)
    )
    answer, updates = RelationsNode.answer, {}

    def listen(node, instruction):
        updates[instruction.step] = update = answer(node, instruction)
        return update

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(RelationsNode, "answer", listen)
        _, record = train(tmp_path, {"north": frame}, rounds=1)
    assert updates["relations"].sums["rise"].patients[0, 2] == 6  # of corneal thickness with IOP
    assert "anatomy" not in load_model(tmp_path / "out" / "models" / "relations").card.details["relations"]["apart"]
    assert not [link for link in record["graph"]["links"] if "iop" in link.values()]


def test_under_differential_privacy_it_learns_and_the_graph_is_withheld(tmp_path, seeded_noise):
    frames = {"north": cohort(200, visits=2, biomarkers=COLUMNS)}
    (site,), record = train(tmp_path, frames, {"privacy": {"epsilon": 8}})
    assert record["graph"] is None
    assert "differential privacy" in record["graph_withheld"]
    assert 7 < record["epsilon"]["north"] <= 8
    assert record["sites"]["north"]["global"]["auc"]["value"] > 0.7
    assert not load_model(tmp_path / "out" / "models" / "relations").card.details["healthy"]
    graph = eye_graph(site.models.load("relations"), site.exams().iloc[:1], site.exams().index[0])
    assert all(node.influence is not None for node in graph.nodes[1:])


@pytest.mark.system
def test_a_federation_recovers_planted_links_and_no_false_one(tmp_path):
    links = plant(0)
    counts = compare(federated_graph(tmp_path, links, 0, 200, cross_validation=False), links)
    assert counts == {"planted": 5, "recovered": 5, "false": 0, "arithmetic_called_a_finding": 0}
