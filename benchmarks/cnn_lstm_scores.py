"""The default photo model on public data: AUC on each site's test patients, with its interval.

usage: python -m benchmarks cnn_lstm_scores [STUDY...]

together   HYGD and ACRIMA train, with all arms and Grad-CAM's shares
transfer   one of the two trains, and the other is held out
private    both train under differential privacy, at epsilon 8, 3 and 1
disc_only  both train without the view of the whole photo
grape      GRAPE's series, labelled by whether the eye's field progressed
"""

import resource
import tempfile
import time
from pathlib import Path

from benchmarks.series_scores import PHOTOS, aucs
from benchmarks.timing import real_data
from glaucofed.simulation.runner import build_sites, run_sites
from glaucofed_common.runfile import Run
from tests.sites import make_run

EXAMPLES = Path(__file__).parents[1] / "deploy" / "examples"
PAIR = {"hygd": ["hygd.toml"], "acrima": ["acrima.toml"]}
STUDIES = {  # per study: its sources, and per run the task's keys and the run's
    "together": (PAIR, {"together": ({}, {})}),
    "transfer": (PAIR, {f"without_{name}": ({"holdout": [name]}, {}) for name in PAIR}),
    "private": (PAIR, {f"epsilon_{epsilon}": ({}, {"privacy": {"epsilon": epsilon}}) for epsilon in (8, 3, 1)}),
    "disc_only": (PAIR, {"disc_only": ({"whole_photo": False}, {})}),
    "grape": ({"grape": ["grape.toml", "grape-progression.toml"]}, {"grape": ({}, {})}),
}


def score(sites, out: Path, task: dict, settings: dict) -> dict:
    start = time.perf_counter()
    record = run_sites(make_run(sites, PHOTOS | task, **settings), sites, out)["tasks"]["photos"]
    attention = {
        f"{site}/{subject}": {arm: round(figure["value"], 3) for arm, figure in shares.items()}
        for site, figures in record["sites"].items()
        for subject, shares in figures["attention"].items()
    }
    seconds = round(time.perf_counter() - start)
    return {"auc": aucs(record), "attention": attention, "preferences": record["preferences"], "seconds": seconds}


def run(*studies: str) -> dict:
    """The first run on a set of sites encodes their photos; later ones find them cached."""
    figures, built = {}, {}
    with tempfile.TemporaryDirectory() as scratch:
        for sources, runs in map(STUDIES.__getitem__, studies or STUDIES):
            if (key := "-".join(sources)) not in built:
                listed = Run.model_validate({"sites": [{"name": name, "sources": sources[name]} for name in sources]})
                built[key] = build_sites(listed, EXAMPLES, Path(scratch, "sites", key), real_data())
            for name, (task, settings) in runs.items():
                figures[name] = score(built[key], Path(scratch, name), task, settings)
    return figures | {"peak_mb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024}
