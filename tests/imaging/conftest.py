import pytest

from benchmarks.series_scores import PHOTOS, changing_eyes
from glaucofed.simulation.runner import run_sites
from glaucofed.synthetic import cohort
from glaucofed_common.settings.cnn_lstm import MOBILENET
from tests.sites import make_run, make_site

SMALL = PHOTOS | {"backbone": MOBILENET, "size": 64, "views": 1, "rounds": 4, "steps": 12, "learning_rate": 0.03}


@pytest.fixture(scope="session")
def hospitals(tmp_path_factory):
    """Two sites with one synthetic photo per patient, and all three labels."""
    folder = tmp_path_factory.mktemp("hospitals")
    frames = {
        name: cohort(45, seed, hospital=name, eyes=1, biomarkers=(), folder=folder / f"{name}-photos", size=128)
        for seed, name in enumerate(("north", "south"))
    }
    return [make_site(folder, name, frame, min_patients=2) for name, frame in frames.items()]


@pytest.fixture(scope="session")
def train(tmp_path_factory):
    def run(sites, keys=None, **settings):
        out = tmp_path_factory.mktemp("run")
        results = run_sites(make_run(sites, SMALL | (keys or {}), synthetic=True, **settings), sites, out)
        return results["tasks"]["photos"], out / "models" / "photos"

    return run


@pytest.fixture(scope="session")
def followed(tmp_path_factory):
    """A site whose labels only change over time can tell."""
    folder = tmp_path_factory.mktemp("followed")
    return make_site(folder, "warm", changing_eyes(folder, 70, 0, "warm", visits=(2, 5), size=160))
