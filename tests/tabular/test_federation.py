import numpy as np
import pytest
import torch
from pandas import concat
from sklearn.metrics import roc_auc_score

from glaucofed.simulation.runner import run_sites
from glaucofed_clients.nodes.heldout import kept_scores
from glaucofed_clients.nodes.tabular.node import TabularNode
from glaucofed_clients.nodes.tabular.predict import predict
from glaucofed_common import scoring, splits
from glaucofed_common.errors import Failure, InputError
from tests.sites import make_run, make_site
from tests.tabular.builders import eyes
from tests.tabular.runs import TASK, run

PLAIN = {"preferences": False}
FRAMES = {
    "field": eyes(150, 1, ("iop", "field_md"), shift=1.0),
    "oct": eyes(150, 2, ("iop", "rnfl_average"), shift=-1.0),
    "both": eyes(90, 3),
    "tiny": eyes(8, 4, ("iop", "gcc_average")),
    "guest": eyes(90, 5, ("field_md", "cup_disc_vertical")),
}


def build(folder, frames=FRAMES):
    return [make_site(folder, name, frame) for name, frame in frames.items()]


def auc(model, frame):
    return roc_auc_score(frame["label"], predict(model, frame)["risk"])


@pytest.fixture(scope="module")
def ran(tmp_path_factory):
    folder = tmp_path_factory.mktemp("federation")
    return run(folder / "out", build(folder), {"holdout": ["guest"]})


@pytest.mark.parametrize(
    ("subset", "best"), [(["rnfl_average"], 0.80), (["field_md", "rnfl_average"], 0.885), (None, 0.93)]
)
def test_the_global_model_is_good_and_calibrated_on_any_subset(ran, subset, best):
    fresh = eyes(3000, 9, subset or ("iop", "field_md", "rnfl_average"))
    risks = predict(ran.model, fresh)["risk"]
    assert auc(ran.model, fresh) > best - 0.025
    for part in risks < 0.5, risks >= 0.5:
        assert risks[part].mean() == pytest.approx(fresh["label"][part].mean(), abs=0.1)


def test_scaling_is_that_of_the_contributing_sites_together(ran):
    pooled = concat([FRAMES[name] for name in ("field", "oct", "both")])
    assert set(ran.model.card.scaling) == {"iop", "field_md", "rnfl_average"}
    for name, scale in ran.model.card.scaling.items():
        assert (scale.mean, scale.sd) == pytest.approx((pooled[name].mean(), pooled[name].std(ddof=0)))


def test_a_site_has_no_share_in_a_biomarker_that_it_lacks(ran):
    instruction, update = ran.step("field", "train")
    lacking = instruction.values["layout"]["inputs"].index("rnfl_average")
    for name in "share/linear", "change/linear", "share/layer0.weight", "change/layer0.weight":
        assert not update.sums[name].values[:, lacking].any() and update.sums[name].values.any()


def test_sites_that_contribute_nothing_still_get_a_model_and_use_their_own_biomarkers(ran):
    assert not ran.step("tiny", "train")[1].sums
    assert {instruction.step for site, instruction, _ in ran.traffic if site == "guest"} == {"final"}
    assert auc(ran.own("tiny"), eyes(1000, 9, ("iop", "gcc_average"))) > 0.77
    fresh = eyes(1000, 9, ("field_md", "cup_disc_vertical"))
    assert auc(ran.own("guest"), fresh) > auc(ran.model, fresh) + 0.04


def test_the_numpy_model_is_the_network_that_was_trained(ran):
    site, (final, _) = ran.sites["field"], ran.step("field", "final")
    trained = TabularNode(site).trainer(final).logits(final.arrays, final.arrays["promoted"])[-1]
    assert predict(ran.model, site.exams())["risk"].to_numpy() == pytest.approx(scoring.sigmoid(trained), abs=1e-4)


def test_nothing_of_a_fold_depends_on_its_test_patients(ran, tmp_path):
    frames = {}
    for name, frame in FRAMES.items():
        store, exams = ran.sites[name].store, ran.sites[name].exams()
        tested = frame["patient"].isin(exams["patient"][splits.folds(exams["draw"], 3) == 0].map(store.clinic_id))
        frames[name] = frame.assign(label=frame["label"].mask(tested, 1 - frame["label"]))
        frames[name].loc[tested, frame.columns[2]] *= 0.9
    other = run(tmp_path / "out", build(tmp_path, frames), {"holdout": ["guest"]})

    (ours, _), (theirs, _) = ran.step("both", "final"), other.step("both", "final")
    for name, array in ours.frozen.items():
        np.testing.assert_array_equal(array[0], theirs.frozen[name][0])
    for name in "linear", "layer0.weight", "intercept":
        chosen = [final.arrays[name][4 * final.arrays["promoted"][0]] for final in (ours, theirs)]
        np.testing.assert_array_equal(*chosen)
    assert other.model.hash != ran.model.hash
    kept = [kept_scores(each.sites["both"], "diagnosis", each.sites["both"].exams()) for each in (ran, other)]
    untouched = [scores["risk"][~scores["tested"]].to_numpy() for scores in kept]
    assert untouched[0] == pytest.approx(untouched[1])  # so adaptation and the site's choice did not see them either


def test_the_hash_depends_on_the_seed_and_not_on_threads_order_or_masking(ran, tmp_path):
    sites, threads = build(tmp_path)[::-1], torch.get_num_threads()
    torch.set_num_threads(3)
    try:
        again = run(tmp_path / "again", sites, {"holdout": ["guest"]}, masking=False)
    finally:
        torch.set_num_threads(threads)
    assert (again.model.hash, again.own("oct").hash) == (ran.model.hash, ran.own("oct").hash)
    assert run(tmp_path / "seed", sites, {"holdout": ["guest"]}, seed=1).model.hash != ran.model.hash


def test_no_fold_differs_from_the_whole_site_by_a_few_patients(tmp_path):
    frame = eyes(44)
    frame.loc[12:, "field_md"] = np.nan
    ran = run(tmp_path / "out", [make_site(tmp_path, "a", frame)], PLAIN | {"folds": 10})
    moments = ran.step("a", "scale")[1].sums["moments/whole"]
    counts, leaves = moments.values[0], moments.patients >= 10
    assert leaves[-1].all() and leaves[:, 1].all() and not leaves[:-1, 0].any()
    assert (counts[-1] - counts[:-1])[leaves[:-1]].min() >= 10


def test_a_lone_glaucoma_patient_is_behind_nothing_that_leaves(tmp_path):
    frames = {"lone": eyes(60).assign(label=[1] + [0] * 59), "other": eyes(80, 1)}
    ran = run(tmp_path / "out", build(tmp_path, frames))
    sums = {**ran.step("lone", "scale")[1].sums, **ran.step("lone", "survey")[1].sums}
    assert all(np.max(sums[name].patients) == 1 for name in ("labels", "effects", "importance"))
    assert not ran.step("lone", "train")[1].sums


def test_the_pooled_model_leaves_out_a_held_out_site(tmp_path):
    sites = build(tmp_path, {"own": eyes(80, 1, ("iop",)), "guest": eyes(400, 2, ("iop",))})
    pooled = []
    for group, holdout in (sites, ["guest"]), (sites[:1], []):
        results = run_sites(make_run(group, TASK | PLAIN | {"holdout": holdout}), group, tmp_path / str(len(group)))
        pooled.append(results["tasks"]["diagnosis"]["sites"]["own"]["pooled"]["brier"]["value"])
    assert pooled[0] == pytest.approx(pooled[1], abs=1e-6)


def test_a_biomarker_that_only_the_sick_get_is_not_used(tmp_path):
    frame = eyes(150)
    frame["field_md"] = frame["field_md"].where(frame["label"] == 1)
    ran = run(tmp_path / "out", [make_site(tmp_path, "a", frame)], PLAIN)
    assert ran.model.card.biomarkers == ran.own("a").card.biomarkers == ("iop", "rnfl_average")
    assert ran.figure("a", "baseline/auc") < 0.95


def test_prevalence_that_goes_with_a_device_offset_teaches_nothing(tmp_path):
    frames = {name: eyes(300, seed, ("iop",), shift) for seed, (name, shift) in enumerate({"a": 2, "b": -2}.items())}
    for seed, (frame, offset) in enumerate(zip(frames.values(), (520, 580), strict=True)):
        frame["corneal_thickness"] = np.random.default_rng(seed + 5).normal(offset, 20, 300)
    model = run(tmp_path / "out", build(tmp_path, frames), PLAIN).model
    thin, thick = (scoring.score(model, {"iop": 17, "corneal_thickness": value}) for value in (520, 580))
    assert abs(thin - thick) < 0.2  # the sites' prevalences are 0.88 and 0.12


def test_a_simulation_gives_every_arm_and_leaves_each_site_out(tmp_path):
    sites = build(tmp_path, {name: FRAMES[name] for name in ("field", "oct")})
    results = run_sites(make_run(sites, TASK | PLAIN | {"leave_one_site_out": True}), sites, tmp_path / "out")
    for site in results["tasks"]["diagnosis"]["sites"].values():
        scores = {arm: site[arm]["auc"]["value"] for arm in ("federated", "global", "alone", "baseline", "pooled")}
        assert min(scores.values()) > site["unseen"]["auc"]["value"] + 0.03 > 0.75  # the other site has only its IOP
        assert site["gain"]["alone"]["low"] < site["gain"]["alone"]["high"]


@pytest.mark.parametrize(
    "settings",
    [
        {"recipe": "paper", "hidden": [5, 3], "learning_rate": 0.03},
        {"optimiser": "fedadam", "server_rate": 0.2, "proximal": 0.1},
        {"aggregation": "median", "cross_validation": False, "local_optimiser": "radam", "learning_rate": 0.05},
    ],
)
def test_other_recipes_learn(ran, tmp_path, settings):
    sites = build(tmp_path, {name: FRAMES[name] for name in ("field", "oct", "both")})
    model = run(tmp_path / "out", sites, PLAIN | settings, masking=False).model
    assert auc(model, eyes(1000, 9)) > 0.87
    assert ("linear" in model.weights) == ("recipe" not in settings)


def test_each_node_reads_its_own_categories(tmp_path):
    sites = [make_site(tmp_path, "a", eyes(60, 0, ("iop", "octa_macular_density", "false_positives")))]
    chosen = [
        run(tmp_path / str(number), sites, PLAIN | settings).own("a").card.biomarkers
        for number, settings in enumerate([{}, {"node": "vessel"}, {"biomarkers": ["pressure", "field_md"]}])
    ]
    assert chosen == [("iop", "octa_macular_density"), ("octa_macular_density",), ("iop",)]
    with pytest.raises(InputError, match="biomarkers: 'iopp' is not known; did you mean 'iop'"):
        run(tmp_path / "wrong", sites, {"biomarkers": ["iopp"]})


@pytest.mark.parametrize(
    ("frame", "settings", "cause"),
    [
        (eyes(40).drop(columns="label"), {}, "trained nothing"),
        (eyes(40).assign(label=1), {}, "trained nothing"),
        (eyes(40), {"server_rate": 1e4, **PLAIN}, "diverged"),
    ],
)
def test_no_model_is_published_unless_it_is_sane(tmp_path, frame, settings, cause):
    site = make_site(tmp_path, "a", frame)
    with pytest.raises(Failure, match=cause):
        run(tmp_path / "out", [site], settings)
    assert not site.models.tasks() and not (tmp_path / "out" / "models" / "diagnosis").exists()
