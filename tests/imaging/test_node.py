import io

import numpy as np
import pytest
from pandas import DataFrame
from PIL import Image
from sklearn.metrics import roc_auc_score

from glaucofed.simulation.runner import run_sites
from glaucofed_clients.assess import assess
from glaucofed_clients.ledger import read_ledger
from glaucofed_clients.nodes.imaging.attention import overlays
from glaucofed_clients.nodes.imaging.cohort import Series, endpoint_labels
from glaucofed_clients.nodes.imaging.training import oversampling, shortened
from glaucofed_common.errors import Failure, InputError
from glaucofed_common.modelfolder import load_model
from glaucofed_common.models.cnn_lstm import CnnLstm
from glaucofed_common.settings.cnn_lstm import DINOV2
from glaucofed_common.splits import TEST, parts
from tests.imaging.conftest import SMALL
from tests.sites import make_run, make_site
from tests.vessel.sites import SMALL as SMALL_UNET
from tests.vessel.sites import imaged_site


@pytest.fixture(scope="module")
def trained(hospitals, train):
    return train(hospitals)


def auc(site, arm):
    return site[arm]["auc"]["value"]


def test_sites_learn_together_and_report_every_arm(trained, hospitals):
    record, folder = trained
    for figures in record["sites"].values():
        assert all(auc(figures, arm) is not None for arm in ("federated", "alone", "baseline", "pooled", "global"))
        assert auc(figures, "federated") == auc(figures, "global")
        assert 0 < figures["attention"]["late_disc"]["random"]["value"] < 1
    exams = hospitals[0].exams()
    assert roc_auc_score(exams["label"], assess(load_model(folder), exams, hospitals[0].cache)["risk"]) > 0.8


def test_the_prior_is_kept_only_where_it_helps(trained):
    record, folder = trained
    (trial,) = record["preferences"]
    assert trial["kept"] == (trial["effect"] >= 0.01) == bool(load_model(folder).card.preference.matrix)


def test_a_sites_model_gives_the_risks_that_were_scored_with_or_without_its_cache(trained, hospitals):
    site = hospitals[1]
    model, exams = site.models.load("photos"), site.exams()
    tested = exams[parts(exams["draw"]) == TEST]
    risks = assess(model, tested)["risk"]
    assert risks.equals(assess(model, tested, site.cache)["risk"])
    brier = trained[0]["sites"][site.name]["federated"]["brier"]["value"]
    assert ((risks - tested["label"]) ** 2).mean() == pytest.approx(brier, abs=1e-4)


def test_what_cannot_be_assessed_gets_a_reason_and_no_risk(trained, hospitals, tmp_path):
    Image.new("RGB", (200, 200)).save(tmp_path / "blank.png")
    exams = hospitals[0].exams().head(3).copy()
    exams["photo"] = [str(tmp_path / "blank.png"), None, exams["photo"].iloc[2]]
    found = assess(load_model(trained[1]), exams)
    assert found["note"].tolist() == ["cannot assess: the photo is blank", "cannot assess: there is no photo", ""]
    assert found["risk"].isna().tolist() == [True, True, False]


def test_overlays_show_one_visit(trained, hospitals):
    model, exams = load_model(trained[1]), hospitals[0].exams()
    shown = overlays(model, exams, exams["exam"].iloc[0])
    photo, early, late = (np.asarray(Image.open(io.BytesIO(png))) for png in (shown.photo, shown.early, shown.late))
    assert photo.shape == early.shape == late.shape and (early != late).any()
    with pytest.raises(InputError, match="no photo"):
        overlays(model, exams, -1)


def test_the_same_seed_gives_the_same_model(trained, hospitals, train):
    assert load_model(train(hospitals)[1]).hash == load_model(trained[1]).hash


def test_tuning_is_refused_under_differential_privacy(hospitals, train):
    with pytest.raises(Failure, match="must stay frozen"):
        train(hospitals, {"recipe": "paper"}, privacy={"epsilon": 3})


def test_finite_weights_whose_output_overflows_are_not_published(hospitals, train):
    versions = hospitals[0].models.versions("photos")
    with pytest.raises(Failure, match="constant or not a number"):
        train(hospitals, {"rounds": 1, "server_rate": 3e38})
    assert hospitals[0].models.versions("photos") == versions


@pytest.mark.system
def test_a_model_that_keeps_the_prior_carries_the_runs_segmenter(hospitals, tmp_path, monkeypatch):
    monkeypatch.setattr("glaucofed_server.plans.photos.LEAST_GAIN", -1)
    sites = [*hospitals, imaged_site(tmp_path, "east", 14, "photo", "vessel_mask")]
    results = run_sites(make_run(sites, SMALL_UNET | {"rounds": 2}, SMALL), sites, tmp_path / "out")
    model, exams = hospitals[0].models.load("photos"), hospitals[0].exams()
    assert model.card.preference.matrix and any(name.startswith("segmenter/") for name in model.weights)
    tested = exams[parts(exams["draw"]) == TEST]
    brier = results["tasks"]["photos"]["sites"]["north"]["federated"]["brier"]["value"]
    assert ((assess(model, tested)["risk"] - tested["label"]) ** 2).mean() == pytest.approx(brier, abs=1e-4)


def test_both_is_negative_as_soon_as_one_part_is():
    exams = DataFrame({"label_disc": [1, 1, 0, np.nan, np.nan], "label_field": [1, 0, np.nan, 1, 0]})
    np.testing.assert_equal(endpoint_labels(exams, "both"), [1, 0, 0, np.nan, 0])


def series(labels):
    visits = np.arange(len(labels))
    return Series(0, visits, tuple(visits), visits, np.array(labels, float))


def test_the_minority_is_drawn_half_of_the_time():
    chances = oversampling([series([0, np.nan, 1]), *[series([0])] * 9])
    assert chances == pytest.approx([0.5, *[0.5 / 9] * 9])


def test_a_long_series_keeps_its_first_visit_and_every_stretch_gets_its_turn():
    rng = np.random.default_rng(0)
    taken = [shortened(series([0] * 30), rng).rows for _ in range(100)]
    assert {rows[0] for rows in taken} == {0} and set(np.concatenate(taken)) == set(range(30))


@pytest.mark.system
def test_change_over_time_is_learnt_and_a_new_visit_changes_no_earlier_risk(followed, train):
    record, folder = train([followed], {"size": 96, "views": 2, "rounds": 10, "preferences": False})
    figures = record["sites"]["warm"]
    assert auc(figures, "federated") > 0.1 + max(
        auc(figures, arm) for arm in ("last_photo", "baseline", "visit_number")
    )
    model, exams = load_model(folder), followed.exams().head(12)
    earlier = exams[exams.duplicated("series", keep="last")]
    assert assess(model, earlier)["risk"].to_numpy() == pytest.approx(
        assess(model, exams)["risk"][earlier.index], abs=1e-6
    )


@pytest.mark.system
def test_the_three_endpoints_are_compared(hospitals, train):
    record, _ = train(hospitals, {"compare_endpoints": True, "preferences": False})
    compared = record["sites"]["north"]["endpoints"]
    assert auc(compared, "both") == auc(record["sites"]["north"], "federated")
    assert auc(compared, "disc_minus_field") == pytest.approx(auc(compared, "disc") - auc(compared, "field"))
    assert compared["disc"]["brier"] != compared["field"]["brier"]
    assert 0 < compared["disc_minus_field"]["p"]["value"] <= 1


@pytest.mark.system
def test_the_papers_recipe_tunes_every_weight_and_no_batchnorm_statistic(hospitals, train):
    model = load_model(train(hospitals, {"recipe": "paper", "rounds": 2, "steps": 2, "learning_rate": 0.003})[1])
    pretrained = CnnLstm(model.card.task, "pretrained").weights()
    for name in [name for name in pretrained if name.startswith("backbone.")]:
        statistic = name.endswith(("running_mean", "running_var", "num_batches_tracked"))
        assert (model.weights[name] == pretrained[name]).all() == statistic, name
    assert assess(model, hospitals[0].exams().head(2))["risk"].between(0, 1).all()


@pytest.mark.system
def test_the_default_backbone_needs_no_hub_at_a_site(hospitals, train, monkeypatch):
    keys = {"backbone": DINOV2, "size": 56, "holdout": ["south"], "preferences": False}
    record, folder = train(hospitals, keys)
    assert auc(record["sites"]["south"], "federated") is not None
    monkeypatch.setattr("timm.models._builder.load_pretrained", None)
    assert assess(load_model(folder), hospitals[1].exams().head(2))["risk"].nunique() == 2


@pytest.mark.system
def test_a_site_that_demands_privacy_spends_its_budget_and_still_learns(
    hospitals, train, tmp_path, seeded_noise, monkeypatch
):
    exams = hospitals[0].exams()
    frame = exams[["label", "photo"]].assign(patient=exams["patient"].map(hospitals[0].store.clinic_id))
    site = make_site(tmp_path, "private", frame, privacy={"epsilon": 30})
    model = load_model(train([site], {"learning_rate": 0.01, "rounds": 12, "views": 0})[1])
    assert 29 < read_ledger(site).epsilon <= 30
    monkeypatch.setattr("glaucofed_common.models.cnn_lstm_heads.SIGN_SLOPES", (0.0, 0.0))  # they need no learning
    assert roc_auc_score(site.exams()["label"], assess(model, site.exams(), site.cache)["risk"]) > 0.7
