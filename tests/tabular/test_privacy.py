from unittest.mock import patch

import numpy as np
import pytest
from pandas import concat
from sklearn.metrics import roc_auc_score

from glaucofed_clients.ledger import read_ledger
from glaucofed_clients.nodes.tabular.predict import predict
from glaucofed_clients.privacy import Mechanism
from glaucofed_common.errors import Failure
from tests.sites import make_site
from tests.tabular.builders import eyes
from tests.tabular.runs import run


def test_a_private_run_learns_spends_its_budget_and_releases_only_noised_sums(tmp_path, seeded_noise):
    sites = [make_site(tmp_path, name, eyes(300, seed)) for seed, name in enumerate("ab")]
    ran = run(tmp_path / "out", sites, privacy={"epsilon": 3})
    fresh = eyes(1000, 9)
    assert roc_auc_score(fresh["label"], predict(ran.model, fresh)["risk"]) > 0.85
    assert 2.9 < read_ledger(sites[0]).epsilon <= 3
    assert ran.model.card.scaling["iop"].mean == 17  # the catalogue's
    assert ran.record["sites"]["a"]["federated"]["auc"]["value"] is None and ran.figure("a", "federated/auc") > 0.8


def test_one_private_site_joins_the_published_model_only(tmp_path, seeded_noise):
    private = make_site(tmp_path, "private", eyes(400, 1, ("iop", "gcc_average")), privacy={"epsilon": 8})
    ran = run(tmp_path / "out", [make_site(tmp_path, "open", eyes(100)), private], {"rounds": 6})
    instruction, update = ran.step("private", "train")
    assert np.flatnonzero(update.sums["share/intercept"].values).tolist() == [4 * instruction.values["promoted"] + 3]
    assert not any(ran.step("private", step)[1].sums for step in ("scale", "survey", "candidates", "trial"))
    assert 7.8 < read_ledger(private).epsilon <= 8
    fresh = eyes(1000, 9, ("gcc_average",))
    assert roc_auc_score(fresh["label"], predict(ran.model, fresh)["risk"]) > 0.75


def test_a_patient_with_many_visits_gives_one_gradient_that_no_other_patient_changes(tmp_path):
    """With one step on everyone and no hiding, the gradients are those of the initial weights."""
    frequent = eyes(30, 1).assign(patient="frequent-visitor", label=1.0)
    settings = {"rounds": 1, "steps": 1, "private_rate": 1, "hide": 0, "linear": False}
    seen, noised_sum = [], Mechanism.noised_sum
    with patch.object(Mechanism, "noised_sum", lambda self, rows: seen.append(rows) or noised_sum(self, rows)):
        for name, frame in ("without", eyes(20)), ("with", concat([eyes(20), frequent])):
            run(tmp_path / name / "out", [make_site(tmp_path / name, "a", frame)], settings, privacy={"epsilon": 8})
    without, extended = seen
    assert len(extended) == len(without) + 1
    assert all(np.isclose(extended, row, atol=1e-6).all(axis=1).any() for row in without)


def test_leaving_sites_out_is_refused_where_masking_is_required(tmp_path):
    sites = [make_site(tmp_path, name, eyes(30, seed), require_masking=True) for seed, name in enumerate("abc")]
    with pytest.raises(Failure, match="leave_one_site_out"):
        run(tmp_path / "out", sites, {"leave_one_site_out": True})
