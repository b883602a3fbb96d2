"""A site's model and preference on its devices."""

import shutil
import subprocess
import sys
from dataclasses import replace

import pytest

from benchmarks.brokers import broker_site, wait_until
from glaucofed_clients.assess import assess
from glaucofed_clients.edge import overview, setup
from glaucofed_clients.edge.contract import model_topic
from glaucofed_clients.edge.device import make_reading
from glaucofed_clients.edge.link import Link
from glaucofed_clients.edge.publisher import Publisher
from glaucofed_clients.edge.service import running
from glaucofed_clients.edge.updates import pack, unpack
from glaucofed_common.errors import InputError
from glaucofed_common.preferences import Preference
from tests.edge.rig import device, enrol
from tests.tabular.builders import small_mlp

PREFERENCE = Preference(version=1, matrix={"iop": {"field_md": -0.6}, "field_md": {"iop": -0.6}}, weight={"iop": 1.5})
READING = make_reading("P1", {"iop": (26, "mmHg")}, eye="left")


def test_a_device_scores_as_its_site_does(live):
    live.models.publish(small_mlp(preference=PREFERENCE))
    found = [
        {"iop": (26, "mmHg"), "field_md": (-7.5, "dB"), "rnfl_average": (71, "um")},
        {"iop": (3.1, "kPa"), "rnfl_average": (0.093, "mm"), "heart_rate": (70, "/min")},
        {"iop": (99, "mmHg"), "rnfl_average": (101, "um")},
        {"iop": (14, "mmHg"), "field_md": (-20, "dB"), "false_positives": (25, "%")},
    ]
    readings = [make_reading(f"P{number}", values, eye="left") for number, values in enumerate(found)]
    with device(live) as tono:
        tono.wait_for_model(timeout=30)
        tono.record(*readings)
        tono.flush(30)
        for reading in readings:
            at_site = assess(live.models.load("diagnosis"), live.store.exams(live.store.pseudonym(reading.patient)))
            assert tono.score(reading) == pytest.approx(at_site["risk"].item(), abs=1e-12)
        assert tono.score(make_reading("P9", {"heart_rate": (70, "/min")})) is None


def test_a_preference_changes_what_a_device_computes_and_a_rollback_takes_it_back(live):
    live.models.publish(small_mlp())
    with device(live) as tono:
        plain = tono.wait_for_model(timeout=30).risk([READING])
        live.models.publish(small_mlp(preference=PREFERENCE))
        update = tono.wait_for_model(version=2, timeout=30)
        assert abs(tono.score(READING) - plain) > 0.01
        assert update.without_preference().risk([READING]) == plain
        live.models.use("diagnosis", 1)
        assert tono.wait_for_model(version=3, timeout=30).risk([READING]) == plain
        wait_until(lambda: overview.devices(live)[0].models == {"diagnosis": 3})


def test_a_device_works_offline_and_catches_up(site):
    site.models.publish(small_mlp())
    with running(site), device(site) as tono:
        risk = tono.wait_for_model(timeout=30).risk([READING])
    site.models.publish(small_mlp(seed=1))
    with device(site) as tono:
        assert tono.score(READING) == risk
        with running(site):
            assert tono.wait_for_model(version=2, timeout=30).risk([READING]) != risk


def test_a_device_that_moves_to_a_new_site_takes_its_model(site, tmp_path):
    new = broker_site(tmp_path / "new", "embedded")
    for seed, home in enumerate([site, new]):
        model = small_mlp(seed=seed)
        home.models.publish(model)
        setup.add_device(home, "tono", tmp_path / "tono")
        with running(home), device(home) as tono:
            wait_until(lambda model=model: tono.models and tono.model().model.hash == model.hash)


def test_older_and_damaged_models_are_ignored(mosquitto):
    site = mosquitto.site
    site.models.publish(small_mlp())
    update = unpack(Publisher(site).changes()["diagnosis"])
    stale = replace(update, version=4, model=small_mlp(seed=1))
    with device(site) as tono, Link(setup.site_access(site)).connected() as link:
        link.publish(model_topic("diagnosis"), pack(replace(update, version=5)), retain=True)
        tono.wait_for_model(timeout=30)
        for payload in pack(stale), pack(replace(stale, version=5)), pack(replace(stale, version=6))[:-9], b"":
            link.publish(model_topic("diagnosis"), payload)
        link.publish(model_topic("later"), pack(update))
        tono.wait_for_model("later", timeout=30)
        assert (tono.model("diagnosis").version, tono.model("diagnosis").model.hash) == (5, update.model.hash)
        with pytest.raises(InputError, match="name a task"):
            tono.score(READING)


def test_a_restart_keeps_the_version_and_a_removed_model_is_withdrawn(site):
    site.models.publish(small_mlp())
    first, publisher = Publisher(site).changes(), Publisher(site)
    assert publisher.changes() == first
    assert publisher.changes() == {}
    shutil.rmtree(site.models.folder)
    update = unpack(publisher.changes()["diagnosis"])
    assert (update.version, update.model) == (2, None)


def test_a_device_scores_in_numpy_alone(site):
    site.models.publish(small_mlp())
    script = """if True:
        import sys
        from glaucofed_clients.edge.device import Device, make_reading
        with Device(sys.argv[1], "T1") as device:
            device.wait_for_model(timeout=30)
            assert 0 < device.score(make_reading("P1", {"iop": (3, "kPa")}, eye="left")) < 1
        print(sorted({"torch", "flwr", "pandas", "scipy", "sklearn"} & set(sys.modules)))
    """
    with running(site):
        assert subprocess.check_output([sys.executable, "-c", script, enrol(site)], text=True) == "[]\n"
