"""Devices and a run at the same site."""

import logging

import pytest

from glaucofed.simulation.devices import instruments, write_labels
from glaucofed.simulation.runner import run_sites
from glaucofed.synthetic import cohort
from glaucofed_clients.assess import assess
from glaucofed_clients.edge.device import make_reading
from glaucofed_clients.edge.service import running
from glaucofed_clients.ingest import import_file
from glaucofed_common.catalogue import CATALOGUE
from glaucofed_server.events import LOGGER
from tests.sites import make_run, make_site

TASK = {"name": "diagnosis", "node": "tabular", "model": "mlp", "repeats": 1, "rounds": 3}
NAMES = ["age", "iop", "field_md", "rnfl_average"]


def test_readings_join_a_run_under_way_and_its_model_scores_alike_on_a_device(tmp_path, caplog):
    site = make_site(tmp_path, "north", cohort(40, biomarkers=NAMES))
    later = cohort(20, seed=1, hospital="south", biomarkers=NAMES[1:3])
    caplog.set_level(logging.INFO, LOGGER.name)
    with running(site), instruments(site) as clinic:

        def after_the_first_round(record):
            if record.entry.get("round") == 1 and not (tmp_path / "labels.csv").exists():
                clinic.send(later)
                write_labels(later, tmp_path / "labels.csv")
                import_file(site, tmp_path / "labels.csv")

        LOGGER.addFilter(after_the_first_round)
        try:
            results = run_sites(make_run([site], TASK), [site], tmp_path / "out")
        finally:
            LOGGER.removeFilter(after_the_first_round)
        assert results["tasks"]["diagnosis"]["sites"]["north"]["flow"]["labelled_patients"]["value"] == 60

        device, exams = clinic.devices["tonometer"], site.store.exams()
        device.wait_for_model(timeout=30)
        on_device = [
            device.score(
                make_reading("P", {name: (value, CATALOGUE[name].unit) for name, value in row.dropna().items()})
            )
            for _, row in exams[NAMES].iterrows()
        ]
    assert on_device == pytest.approx(assess(site.models.load("diagnosis"), exams)["risk"].tolist(), abs=1e-12)
