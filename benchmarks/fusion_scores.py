"""Fusion against each single node, on synthetic eyes that have a table, a photo and vessel measures."""

import tempfile
from pathlib import Path

from glaucofed.simulation.runner import run_sites
from glaucofed.synthetic import cohort
from glaucofed_common.settings.cnn_lstm import MOBILENET
from tests.sites import make_run, make_site

MEASURED = ["age", "iop", "field_md", "field_psd", "rnfl_average", "gcc_average", "octa_peripapillary_density"]
TASKS = [
    {"name": "table", "node": "tabular", "model": "mlp", "biomarkers": MEASURED[:-1], "repeats": 1},
    {"name": "vessels", "node": "vessel", "model": "mlp", "repeats": 1},
    {"name": "photos", "node": "imaging", "model": "cnn_lstm", "backbone": MOBILENET, "size": 96},
    {"name": "fusion", "node": "fusion", "model": "fusion"},
]


def run(patients="500", seed="100") -> dict:
    with tempfile.TemporaryDirectory() as scratch:
        folder, sites = Path(scratch), []
        for name in "north", "south":
            drawn = folder / f"{name}-photos"
            frame = cohort(int(patients), int(seed), hospital=name, eyes=1, biomarkers=MEASURED, folder=drawn, size=128)
            sites.append(make_site(folder, name, frame))
        task = run_sites(make_run(sites, *TASKS, synthetic=True), sites, folder / "out")["tasks"]["fusion"]
    gains = {
        site: {arm: [round(gain[key], 3) for key in ("value", "low", "high")] for arm, gain in arms["gain"].items()}
        for site, arms in task["sites"].items()
    }
    return {"mean_auc": {arm: round(mean["auc"], 3) for arm, mean in task["mean"].items()}, "gain": gains}
