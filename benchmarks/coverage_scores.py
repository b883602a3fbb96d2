"""How often the 95% interval of the out-of-fold AUC covers 0.5, when synthetic patients' labels are shuffled."""

import tempfile
from pathlib import Path

import numpy as np

from glaucofed.simulation.grid import run_in_process
from glaucofed.synthetic import cohort
from glaucofed_server.results import read_results
from tests.sites import make_run, make_site

PATIENTS = {"north": 60, "south": 100, "east": 200, "west": 300}
BIOMARKERS = ["age", "iop", "corneal_thickness", "rnfl_average", "cup_disc_vertical", "gcc_average"]
TASK = {"name": "null", "node": "tabular", "model": "mlp"}
ARMS = "federated", "alone", "baseline"


def shuffled(hospital, seed):
    """Each patient gets another's pair of labels."""
    frame = cohort(PATIENTS[hospital], seed, hospital=hospital, biomarkers=BIOMARKERS)
    pairs = np.random.default_rng([seed, PATIENTS[hospital]]).permutation(frame["label"].to_numpy().reshape(-1, 2))
    return frame.drop(columns=["label_disc", "label_field"]).assign(label=pairs.ravel())


def run(seeds="25", first="1000") -> dict:
    found = {arm: [] for arm in ARMS}
    for seed in range(int(first), int(first) + int(seeds)):
        with tempfile.TemporaryDirectory() as scratch:
            sites = [make_site(Path(scratch), name, shuffled(name, seed)) for name in PATIENTS]
            run_in_process(make_run(sites, TASK, seed=seed), sites, Path(scratch, "out"))
            for figures in read_results(Path(scratch, "out"))["tasks"]["null"]["sites"].values():
                for arm in ARMS:
                    found[arm].append(figures[arm]["auc"])
    return {
        arm: {
            "intervals": len(aucs),
            "cover": round(np.mean([auc["low"] <= 0.5 <= auc["high"] for auc in aucs]), 3),
            "wholly_above": sum(auc["low"] > 0.5 for auc in aucs),
            "mean_auc": round(np.mean([auc["value"] for auc in aucs]), 3),
        }
        for arm, aucs in found.items()
    }
