import numpy as np
import pytest

from benchmarks.preference_scores import compare
from glaucofed_clients.nodes.tabular.batches import Subsets
from glaucofed_common.stack import Layout
from glaucofed_server.plans import preferences
from glaucofed_server.plans.base import Outcome
from tests.sites import make_site
from tests.tabular.builders import eyes
from tests.tabular.runs import run


def test_biomarkers_that_no_site_holds_together_are_linked_through_a_third():
    patients = 1e6 * np.array([[[1, 1, 0], [1, 1, 1], [0, 1, 1]]])
    measured = np.array([[[1, 0.8, 0], [0.8, 1, -0.8], [0, -0.8, 1]]])
    found = preferences.correlations(patients, patients * measured)[0]
    assert found == pytest.approx(np.array([[1, 0.8, -0.64], [0.8, 1, -0.8], [-0.64, -0.8, 1]]), abs=0.03)


def test_only_an_effect_that_sites_dispute_is_scrambled():
    effects = np.array([[1.0, 1.0, 2.0], [1.05, -1.0, 2.6], [0.95, 0.0, 1.6]])  # sites x (agreed, disputed, strong)
    precision = np.full_like(effects, 50)
    terms = effects**0, effects, precision, precision * effects, precision * effects**2, precision**2
    assert preferences.disagreement(*np.sum(terms, axis=1)).tolist() == [0, 1, 0]


def test_a_candidate_is_promoted_only_on_evidence():
    layout = Layout(inputs=("iop",), folds=2, repeats=1, variants=((), ("matrix",), ("weight",)))
    losses = np.array([[0.5, 0.5, 0.5], [0.6, 0.49, 0.49], [0.495, 0.48, 0.4]])  # variants x members
    gain = losses[:, None] - losses[None]
    verdict = preferences.judge(layout, {"trial": np.array([gain**0, gain, 0.02**2 * gain**0])})
    assert verdict.promoted.tolist() == [0, 1, 2]


def test_associated_biomarkers_are_shown_and_hidden_together():
    graph = Outcome(None, {"graph": {"associated": [["a", "c", "unheld"], ["b", "gone"]]}})
    together = preferences.associated({"relations": graph}, ("a", "b", "c"))
    assert together == (("a", "c"),)
    layout, z = Layout(inputs=("a", "b", "c"), folds=2, repeats=0, together=together), np.ones((1, 200, 1, 3))
    subsets = Subsets.draw(z.shape, 1.0, np.random.default_rng(0))
    apart, joined = (np.isnan(subsets.hide(z, layout, forms)) for forms in ((), ("together",)))
    assert (joined[..., 0] == joined[..., 2]).all() and (apart[..., 0] != apart[..., 2]).any()
    assert joined.any() and not joined.all(axis=-1).any()


def test_an_earlier_graph_makes_a_candidate(tmp_path):
    frame = eyes(200)
    frame["rnfl_superior"] = frame["rnfl_average"] * 1.2 + np.random.default_rng(1).normal(0, 3, 200)
    relations = {"name": "relations", "node": "tabular", "model": "tri_lstm", "cross_validation": False}
    ran = run(tmp_path / "out", [make_site(tmp_path, "a", frame)], {"forms": ["together"]}, before=[relations])
    (entry,) = ran.record["preferences"]
    assert entry["form"] == "together" and "rnfl_average, rnfl_superior" in entry["subject"]


def test_the_version_rises_when_a_site_gains_or_loses_a_preference(tmp_path):
    frame = eyes(400)
    for index, name in enumerate(("rnfl_superior", "rnfl_inferior", "rnfl_nasal")):
        frame[name] = frame["rnfl_average"] + np.random.default_rng(index).normal(0, 3, 400)
    sites, seen = [make_site(tmp_path, "a", frame)], []
    for number, on in enumerate((False, True, True, False)):
        preference = (
            run(tmp_path / str(number), sites, {"preferences": on, "forms": ["matrix"]}).own("a").card.preference
        )
        seen.append((preference.version, bool(preference.matrix)))
    assert seen == [(0, False), (1, True), (1, True), (2, False)]


@pytest.mark.system
@pytest.mark.parametrize("form", ["matrix", "training", "weight"])
def test_each_form_helps_on_its_planted_scenario(form):
    """One seed shows the direction. The size of the gain is the mean of ten, from the benchmark `preference_scores`."""
    scores = compare(form, seed=100)
    assert scores["with"] > max(scores["none"], scores["permuted"]) + 0.01
