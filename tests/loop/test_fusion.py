import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from glaucofed.simulation.runner import run_sites
from glaucofed_clients.assess import assess
from glaucofed_common.errors import Failure
from glaucofed_common.modelfolder import load_model
from glaucofed_common.models.fusion import fuse
from tests.sites import make_run, make_site

MEANS = {"iop": (17, 4), "rnfl_average": (90, -10), "octa_macular_density": (46, -4)}
PARTS = [
    {"name": name, "node": "tabular", "model": "mlp", "biomarkers": [name], "repeats": 1, "rounds": 3} for name in MEANS
]
FUSION = {"name": "fusion", "node": "fusion", "model": "fusion", "inputs": list(MEANS)}


def eyes(seed, count=500):
    """Each biomarker carries the same amount of signal, independently of the others."""
    rng = np.random.default_rng(seed)
    label = rng.integers(2, size=count)
    values = {name: mean + step * (label + rng.normal(size=count)) for name, (mean, step) in MEANS.items()}
    return pd.DataFrame({"patient": range(count), "label": label, **values})


def test_evidence_adds_up_and_a_single_risk_passes_through():
    risks = expit(np.array([[1, 2], [1, np.nan], [np.nan, np.nan]]))
    assert fuse(risks, 0.5, np.array([1, 0.5])) == pytest.approx(expit([1.75, 1, np.nan]), nan_ok=True)


def test_fusion_beats_each_input_and_answers_when_one_is_missing(tmp_path):
    sites = [make_site(tmp_path, "a", eyes(0)), make_site(tmp_path, "b", eyes(1).drop(columns="iop"))]
    figures = run_sites(make_run(sites, *PARTS, FUSION), sites, tmp_path / "out")["tasks"]["fusion"]["sites"]
    assert all(figures["a"]["gain"][f"only_{name}"]["value"] > 0.03 for name in MEANS)
    assert figures["b"]["federated"]["auc"]["value"] > 0.75

    exams = sites[0].exams().head(3).copy()
    exams.loc[exams.index[1:], "iop"] = np.nan
    exams.loc[exams.index[2], list(MEANS)] = np.nan
    scored = assess(load_model(tmp_path / "out/models/fusion"), exams)
    assert scored["risk"].notna().tolist() == [True, True, False]
    assert scored["note"].tolist()[:2] == ["", "rests on rnfl_average and octa_macular_density only"]
    assert "iop: no usable value" in scored["note"].iloc[2]


def test_fusion_needs_its_inputs_first(tmp_path):
    sites = [make_site(tmp_path, "a", eyes(0, 30))]
    with pytest.raises(Failure, match="no earlier task 'iop'"):
        run_sites(make_run(sites, FUSION), sites, tmp_path / "out")
