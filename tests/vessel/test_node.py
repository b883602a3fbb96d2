import numpy as np
import pandas as pd
import pytest
from PIL import Image

from glaucofed.prediction import predict
from glaucofed.simulation.runner import run_sites
from glaucofed.synthetic import cohort, draw_fundus, truth, write_source
from glaucofed_clients.nodes.vessel.derive import BIOMARKERS, derive, refresh
from glaucofed_clients.nodes.vessel.examples import site_examples
from glaucofed_clients.nodes.vessel.node import VesselNode
from glaucofed_clients.nodes.vessel.segment import segmenter_in
from glaucofed_common.errors import Failure, Refusal
from glaucofed_common.messages import Instruction, SumSpec
from glaucofed_common.modelfolder import digest, load_model
from glaucofed_common.models.unet import initial_weights, is_per_kind
from glaucofed_common.policy import Privacy
from glaucofed_common.settings.unet import UnetTask
from glaucofed_common.splits import TEST, TRAIN, VALIDATION
from tests.sites import make_run, make_site
from tests.vessel.sites import SMALL, imaged_site


def training_round(number=3, **fields):
    weights = initial_weights(SMALL["width"], 0)
    sums = {f"change/{name}": SumSpec(tensor.shape, -1, 1) for name, tensor in weights.items()}
    sums |= {f"share/{name}": SumSpec((2, 1) if is_per_kind(name) else (), 0, 1) for name in weights}
    return Instruction(UnetTask(**SMALL), 0, "train", number, {"preferred": {}}, weights, sums=sums, **fields)


def answer_hash(site, instruction):
    return digest({name: np.asarray(term.values) for name, term in VesselNode(site).answer(instruction).sums.items()})


def test_one_model_beats_the_ridge_filter_on_both_kinds_of_image(trained):
    _, task, _ = trained
    for name in "north", "east":
        dice = {arm: task["sites"][name][arm]["dice"]["value"] for arm in ("federated", "alone", "baseline", "pooled")}
        assert min(dice["federated"], dice["alone"], dice["pooled"]) > max(dice["baseline"], 0.75), dice
    assert task["sites"]["south"]["federated"]["dice"]["value"] is None


def test_every_site_keeps_the_model_and_measures_all_its_images(trained):
    sites, _, folder = trained
    for name, kind in ("north", "photo"), ("east", "angiogram"), ("south", "photo"):
        assert sites[name].models.load("vessels").hash == load_model(folder).hash
        assert sites[name].exams()[f"{kind}_vessel_length"].notna().all()
        assert "octa_all_vessel_density" not in sites[name].exams()


def test_measured_density_follows_the_planted_loss(trained):
    site, hidden = trained[0]["north"], truth(14, eyes=1).set_index("patient")
    loss = hidden.vessel_loss[site.exams().patient.map(site.store.clinic_id)]
    assert np.corrcoef(loss, site.exams().photo_vessel_density)[0, 1] < -0.8


def test_a_new_hospital_derives_what_a_site_stored(trained):
    sites, _, folder = trained
    exams = sites["south"].exams()
    assert np.allclose(derive(exams, segmenter_in(folder.parent)), exams[BIOMARKERS["photo"]], equal_nan=True)


def test_without_a_model_the_ridge_filter_fills_the_store_once(tmp_path):
    site = imaged_site(tmp_path, "north", 1, "photo")
    refresh(site)
    revision = site.store.revision()
    refresh(site)
    assert site.exams().photo_vessel_density.between(5, 30).all()
    assert site.store.revision() == revision


@pytest.mark.parametrize("patients", [4, 5, 7])
def test_a_small_site_both_trains_and_is_tested(tmp_path, patients):
    examples = site_examples(imaged_site(tmp_path, "north", patients, "photo", "vessel_mask"))
    assert {TEST, TRAIN} <= {example.part for example in examples}


@pytest.mark.parametrize(("number", "unseen"), [(1, (TEST, VALIDATION)), (3, (TEST,))])
def test_held_back_masks_do_not_reach_training(tmp_path, number, unseen):
    site = imaged_site(tmp_path, "north", 8, "photo", "vessel_mask")
    examples, before = site_examples(site), answer_hash(site, training_round(number))
    assert {example.part for example in examples} == {TRAIN, VALIDATION, TEST}
    for cached in site.cache.glob("vessels/*"):
        cached.unlink()
    for example in examples:
        if example.part in unseen:
            example.mask.unlink()
    assert answer_hash(site, training_round(number)) == before


def test_a_site_has_a_share_only_in_the_kind_that_it_trains(trained):
    sums = VesselNode(trained[0]["east"]).answer(training_round()).sums
    assert sums["share/head.bias"].values[0] == 0 < sums["share/head.bias"].values[1]
    assert sums["change/head.kernel"].values.any()


def test_differential_privacy_is_refused(trained, tmp_path):
    site = trained[0]["north"]
    with pytest.raises(Refusal, match="differential privacy"):
        VesselNode(site).answer(training_round(privacy=Privacy(epsilon=3)))
    with pytest.raises(Failure, match="differential privacy"):
        run_sites(make_run([site], SMALL | {"name": "private"}, privacy={"epsilon": 3}), [site], tmp_path)


@pytest.mark.parametrize(
    ("pictures", "cause"), [(["photo"], "no site has masks"), (["photo", "vessel_mask"], "enough")]
)
def test_a_run_that_trains_nothing_fails_and_says_why(tmp_path, pictures, cause):
    site = imaged_site(tmp_path, "north", 5, *pictures, min_patients=5)
    with pytest.raises(Failure, match=f"trained nothing.*{cause}"):
        run_sites(make_run([site], SMALL), [site], tmp_path / "out")
    assert not site.models.tasks()


def test_an_mlp_learns_from_measured_vessels_and_scores_a_new_hospitals_photos(trained, tmp_path):
    site, out = imaged_site(tmp_path, "north", 50, "photo"), tmp_path / "out"
    site.models.publish(load_model(trained[2]))
    run_sites(make_run([site], {"name": "vascular", "node": "vessel", "model": "mlp", "repeats": 1}), [site], out)
    assert "photo_vessel_density" in load_model(out / "models" / "vascular").card.biomarkers

    for name, loss in ("healthy", 0.15), ("ill", 0.85):
        Image.fromarray(draw_fundus(vessel_loss=loss, camera="pale", size=128).image).save(tmp_path / f"{name}.png")
    source = write_source(
        pd.DataFrame({"photo": [tmp_path / "healthy.png", tmp_path / "ill.png"]}), tmp_path / "new.toml"
    )
    lines = predict(site.models.folder / "vascular", source)
    assert lines.risk[0] < lines.risk[1]
    assert not lines.note.str.contains("ridge").any()


def test_a_site_without_images_has_nothing_to_measure(tmp_path):
    site = make_site(tmp_path, "north", cohort(3))
    revision = site.store.revision()
    refresh(site)
    assert site.store.revision() == revision
