"""The researcher's guide as written, and the example run on real tables."""

import csv
import json

import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import glaucofed
from tests.guides import ROOT, Terminal

pytestmark = pytest.mark.system


def test_the_researchers_guide(tmp_path):
    with Terminal(tmp_path) as terminal:
        assert "synthetic" in terminal.follow("docs/researcher.md")
    out = tmp_path / "study/out"
    for site, arms in json.loads((out / "results.json").read_text())["tasks"]["diagnosis"]["sites"].items():
        assert (out / "sites" / site / "models/diagnosis/model.safetensors").exists()
        for arm in "federated", "alone", "baseline", "pooled":
            assert 0.5 < arms[arm]["auc"]["low"] < arms[arm]["auc"]["value"] < arms[arm]["auc"]["high"]

    lines = list(csv.DictReader((tmp_path / "study/east-risks.csv").read_text().splitlines()))
    table = list(csv.DictReader((tmp_path / "study/east.csv").read_text().splitlines()))
    assert [(int(line["row"]), line["patient"]) for line in lines] == list(enumerate((r["patient"] for r in table), 1))
    same = glaucofed.predict(out / "models/diagnosis", tmp_path / "study/east.toml")
    assert [float(line["risk"]) for line in lines] == pytest.approx(same["risk"].tolist())


def test_a_model_of_three_real_hospitals_scores_a_fourth(tmp_path, real_data):
    examples = ROOT / "deploy/examples"
    sites = [f'[[sites]]\nname = "{name}"\nsources = ["{examples / name}.toml"]' for name in ("kim", "parra", "papila")]
    task = '[[tasks]]\nname = "diagnosis"\nnode = "tabular"\nmodel = "mlp"\nrepeats = 1'
    (tmp_path / "run.toml").write_text("\n".join([*sites, task]))
    results = glaucofed.simulate(tmp_path / "run.toml", tmp_path / "out", real_data)
    assert 0.65 < results["tasks"]["diagnosis"]["sites"]["papila"]["federated"]["auc"]["value"] < 0.85

    risks = glaucofed.predict(tmp_path / "out/models/diagnosis", examples / "budapest.toml", real_data)["risk"]
    labels = pd.read_csv(real_data / "budapest/BD_dataset.csv")["GLAUCOMATOUS"]
    assert roc_auc_score(labels, risks) > 0.9
