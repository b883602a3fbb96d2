import pytest

from glaucofed.simulation.runner import run_sites
from tests.sites import make_run
from tests.vessel.sites import SMALL, imaged_site


@pytest.fixture(scope="session")
def trained(tmp_path_factory):
    """One run of a site with photos and masks, one with angiograms and masks, and one with bare photos."""
    folder = tmp_path_factory.mktemp("vessels")
    sites = [
        imaged_site(folder, "north", 14, "photo", "vessel_mask"),
        imaged_site(folder, "east", 10, "angiogram", "vessel_mask"),
        imaged_site(folder, "south", 4, "photo"),
    ]
    results = run_sites(make_run(sites, SMALL | {"rounds": 9, "steps": 12}, synthetic=True), sites, folder / "out")
    return {site.name: site for site in sites}, results["tasks"]["vessels"], folder / "out" / "models" / "vessels"
