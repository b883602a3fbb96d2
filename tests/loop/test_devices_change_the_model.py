import pytest

from glaucofed.simulation.devices import instruments, write_labels
from glaucofed.simulation.runner import run_sites
from glaucofed.synthetic import cohort
from glaucofed_clients.edge.service import running
from glaucofed_clients.ingest import import_file
from tests.sites import make_run, make_site

TASK = {"name": "diagnosis", "node": "tabular", "model": "mlp", "repeats": 1, "rounds": 3}


def test_what_devices_send_changes_the_model_that_they_get_back(tmp_path):
    site = make_site(tmp_path, "north", cohort(40, biomarkers=["iop"]))
    later = cohort(60, seed=1, hospital="south", biomarkers=["iop", "rnfl_average"])
    with running(site), instruments(site) as clinic:
        before = run_sites(make_run([site], TASK), [site], tmp_path / "before")["tasks"]["diagnosis"]
        assert "rnfl_average" not in site.models.load("diagnosis").card.biomarkers

        clinic.send(later)
        write_labels(later, tmp_path / "labels.csv")
        import_file(site, tmp_path / "labels.csv")
        after = run_sites(make_run([site], TASK), [site], tmp_path / "after")["tasks"]["diagnosis"]

        assert after["hash"] != before["hash"]
        assert after["sites"]["north"]["flow"]["labelled_patients"]["value"] == pytest.approx(100)
        thin, thick = (clinic.risks("oct", {"rnfl_average": value})[0] for value in (60, 110))
        assert thin > thick
