from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from glaucofed.synthetic import write_source
from glaucofed_clients.ingest import import_file
from glaucofed_clients.nodes.vessel.examples import emphasis, site_examples
from glaucofed_clients.nodes.vessel.node import VesselNode
from glaucofed_clients.nodes.vessel.training import train_round
from glaucofed_clients.site import Site
from glaucofed_common.messages import Holdings, Instruction
from glaucofed_common.modelfolder import digest
from glaucofed_common.models.unet import initial_weights
from glaucofed_common.settings.unet import UnetTask
from glaucofed_server.plans.base import Consortium, Totals
from glaucofed_server.plans.vessels import plan
from tests.sites import make_run
from tests.vessel.sites import SMALL

ROLES = "angiogram", "vessel_mask"


def play(site, recall, effect, **keys):
    """Run the plan against these totals for photos. Gives its instructions and its outcome."""
    run = make_run([site], SMALL | keys)
    holdings = Holdings(site=site.name, kinds=("photo", "vessel_mask"), biomarkers={}, patients=20, signing_key="")
    steps = plan(run.tasks[0], Consortium(run, run.tasks[0], {site.name: holdings}, {}))
    given = {"recall": np.array([recall, [0, 0, 0]]), "effect": np.array([effect, [0, 0, 0]])}
    asked = [next(steps)]
    try:
        while True:
            sums = {name: np.full(spec.shape, 1e-3 if "change" in name else 1) for name, spec in asked[-1].sums.items()}
            asked.append(steps.send(Totals(sums | given, {})))
    except StopIteration as end:
        return asked, end.value


def test_emphasis_lies_on_thin_vessels_and_doubles_at_their_endings():
    mask = np.zeros((300, 300), bool)
    mask[40:52] = mask[200:202, :200] = True
    weights = emphasis(mask)
    assert (weights[46, 150], weights[200, 100], weights[200, 199], weights[203, 100]) == (0, 1, 2, 0)


@pytest.mark.parametrize(
    ("effect", "kept"),
    [([10, 0.6, -0.02], True), ([10, 0.05, 0.0], False), ([10, 0.6, -0.2], False), ([0, 0, 0], False)],
    ids=["helps", "no gain", "costs too much Dice", "withheld"],
)
def test_the_preference_is_derived_from_recall_and_kept_only_where_it_helps(trained, effect, kept):
    asked, outcome = play(trained[0]["north"], [10, 4.0, 9.0], effect)
    candidate = {"thin_vessels/photo": 1.0}
    assert [instruction.step for instruction in asked] == ["train", "survey", "trial", "train", "train", "finish"]
    assert asked[2].values["preferred"] == candidate
    assert asked[3].values["preferred"] == outcome.model.card.preference.training == (candidate if kept else {})
    assert [trial["kept"] for trial in outcome.details["preferences"]] == ([kept] if effect[0] else [])


def test_a_withdrawn_preference_leaves_training_as_it_is_without_preferences(trained):
    def training(**keys):
        asked, _ = play(trained[0]["north"], [10, 4.0, 9.0], [10, 0.0, 0.0], **keys)
        return [(one.round, one.values, digest(one.arrays)) for one in asked if one.step == "train"]

    assert training() == training(preferences=False)


def faint_site(folder):
    """Angiograms with one plain vessel and six that are hard to tell from the speckle."""
    rng, rows = np.random.default_rng(0), []
    for patient in range(8):
        mask, thin = np.zeros((2, 144, 144), bool)
        mask[:, 10:22] = thin[10 + rng.choice(12, 6, replace=False) * 10, 30:] = True
        thin |= np.roll(thin, 1, axis=0)
        rows.append({"patient": patient, **{role: folder / f"{role}{patient}.png" for role in ROLES}})
        Image.fromarray(np.uint8(rng.uniform(0, 120, mask.shape) + 130 * mask + 24 * thin)).save(rows[-1]["angiogram"])
        Image.fromarray(mask | thin).save(rows[-1]["vessel_mask"])
    site = Site.create(folder / "north", "north", salt="north")
    import_file(site, write_source(pd.DataFrame(rows), folder / "faint.toml"))
    return site


def test_a_site_sees_that_it_misses_thin_vessels_and_that_the_preference_finds_more(tmp_path):
    site, task = faint_site(tmp_path), UnetTask(**SMALL | {"steps": 30})
    weights, _ = train_round(initial_weights(16, 0), site_examples(site), task, 0.03, {}, np.random.default_rng(0))
    survey = Instruction(task, 0, "survey", 1, {"preferred": {"thin_vessels/angiogram": 2.0}}, weights)
    photos, (images, thin, thick) = VesselNode(site).answer(survey).sums["recall"].values
    assert not any(photos)
    assert (thick - thin) / images > 0.1
    _, (images, gain, _) = VesselNode(site).answer(replace(survey, step="trial")).sums["effect"].values
    assert gain / images > 0.05
