"""What masking costs three sites: the same run with it and without, for the photo model and for the MLP."""

import tempfile
from pathlib import Path

from benchmarks.timing import seconds
from glaucofed.simulation.grid import run_in_process
from glaucofed.synthetic import cohort
from glaucofed_server.results import read_results
from tests.sites import make_run, make_site

HOSPITALS = "north", "south", "east"
PHOTOS = {"name": "task", "node": "imaging", "model": "cnn_lstm"}
MLP = {"name": "task", "node": "tabular", "model": "mlp"}


def timed(folder, task, frames, masking):
    """New sites each time, so that neither run finds the other's cached features."""
    sites = [make_site(folder, name, frame) for name, frame in frames.items()]
    spent = seconds(lambda: run_in_process(make_run(sites, task, masking=masking), sites, folder / "out"))
    return spent, read_results(folder / "out")["tasks"]["task"]["hash"]


def cost(folder, task, frames):
    timed(folder / "warm", task | {"rounds": 2}, {name: frame.head(40) for name, frame in frames.items()}, True)
    (masked, one), (plain, other) = (timed(folder / str(on), task, frames, on) for on in (True, False))
    assert one == other, "masking changed the model"
    return {"masked_s": round(masked, 2), "plain_s": round(plain, 2), "added": round(masked / plain - 1, 3)}


def run(patients="60") -> dict:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        drawn = {name: cohort(int(patients), hospital=name, eyes=1, folder=folder / name) for name in HOSPITALS}
        photos = cost(folder / "photos", PHOTOS, drawn)
        mlp = cost(folder / "mlp", MLP, {name: cohort(300, hospital=name) for name in HOSPITALS})
    return {"photos": photos, "mlp": mlp, "ratio": round(photos["plain_s"] / photos["masked_s"], 2)}
