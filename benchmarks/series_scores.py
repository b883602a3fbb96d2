"""Synthetic series in which only change over time tells the label: the CNN-LSTM against what knows no change.

usage: python -m benchmarks series_scores [PATIENTS_PER_SITE]

Every eye ends with a cup from the same range. Half of the eyes always had it. In the others it was smaller until some
visit, and they are positive from that visit on. `baseline` is a regression trained on single photos, and `last_photo`
the federated model shown one photo at a time.
"""

import tempfile
from pathlib import Path

import numpy as np
from pandas import DataFrame, Timedelta, Timestamp
from PIL import Image

from glaucofed.simulation.runner import run_sites
from glaucofed.synthetic import draw_fundus
from tests.sites import make_run, make_site

PHOTOS = {"name": "photos", "node": "imaging", "model": "cnn_lstm"}
GROWTH = 0.17  # in cup/disc ratio


def changing_eyes(folder: Path, patients: int, seed: int, camera: str, visits=(3, 6), size: int = 192) -> DataFrame:
    rng, rows = np.random.default_rng(seed), []
    for patient in range(patients):
        count, cup = rng.integers(*visits), rng.uniform(0.35, 0.8)
        onset = rng.integers(1, count) if patient % 2 else count
        for visit, day in enumerate(rng.integers(150, 500, count).cumsum()):
            now = cup - GROWTH * (visit < onset < count)
            photo = folder / f"{seed}-{patient}-{visit}.png"
            Image.fromarray(
                draw_fundus(1000 * seed + patient, cup=now, camera=camera, size=size, visit=visit).image
            ).save(photo)
            date = (Timestamp("2015-01-01") + Timedelta(days=day)).date()
            rows.append((f"p{patient}", "right", date, int(visit >= onset), photo))
    return DataFrame(rows, columns=["patient", "eye", "date", "label", "photo"])


def aucs(record: dict) -> dict:
    """Each site's and arm's AUC with its interval, from a task's results."""
    return {
        f"{site}/{arm}": [figure and round(figure, 3) for figure in map(figures["auc"].get, ("value", "low", "high"))]
        for site, arms in record["sites"].items()
        for arm, figures in arms.items()
        if "auc" in figures
    }


def run(patients: str = "80") -> dict:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        sites = [
            make_site(folder, camera, changing_eyes(folder, int(patients), seed, camera))
            for seed, camera in enumerate(("warm", "pale"))
        ]
        results = run_sites(make_run(sites, PHOTOS, synthetic=True), sites, folder / "out")
    return aucs(results["tasks"]["photos"])
