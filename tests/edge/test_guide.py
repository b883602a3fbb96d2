import pytest

from glaucofed_clients.edge import overview
from glaucofed_clients.site import Site
from tests.guides import Terminal


@pytest.mark.system
def test_the_device_guide_runs_as_written(tmp_path):
    with Terminal(tmp_path) as terminal:
        shown = terminal.follow("docs/devices.md")
    assert shown.count('"settled_through": "1"') == 2
    clinic, hospital, trial = (Site.open(tmp_path / name) for name in ("clinic", "hospital", "trial"))
    assert sorted(clinic.store.exams()["iop"].round(1)) == [23.3, 24.5]
    assert "did you mean 'iop'" in overview.quarantine(clinic)[0].reason
    assert [(state.stored, state.revoked) for state in overview.devices(hospital)] == [(1, True)]
    assert trial.store.exams()[["iop", "heart_rate", "photo", "angiogram", "label"]].count().tolist() == 5 * [40]
