"""The ways in which MQTT systems are known to lose data, against real brokers."""

import io

import numpy as np
import pytest
from iotcore import Broker
from PIL import Image

from benchmarks import outage_scores
from benchmarks.brokers import Mosquitto, broker_site, wait_until
from glaucofed_clients.edge import overview
from glaucofed_clients.edge.contract import READINGS, STATUS, device_topic, encode
from glaucofed_clients.edge.credentials import read_access
from glaucofed_clients.edge.device import make_reading
from glaucofed_clients.edge.link import Link
from glaucofed_clients.edge.service import running
from glaucofed_clients.images import decode_image
from glaucofed_clients.store import Store
from glaucofed_common.errors import Failure
from glaucofed_common.proto.device_pb2 import Status
from tests.edge.rig import device, enrol, json_reading, pressures


def publish(site, *payloads, retain=False):
    """As a device without an outbox, which sends each payload once."""
    with Link(read_access(enrol(site))).connected() as link:
        for payload in payloads:
            link.publish(device_topic("tono", READINGS), payload, retain=retain)


def stored(site):
    return sum(state.stored for state in overview.devices(site))


def test_nothing_is_acknowledged_before_it_is_stored(live, monkeypatch):
    attempts = []

    def full_disk(*_):
        attempts.append(1)
        raise OSError(28, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(Store, "put_measurements", full_disk)
        publish(live, json_reading())
        wait_until(lambda: len(attempts) > 1, what="the broker to deliver it again")
        assert not overview.quarantine(live)
    wait_until(lambda: stored(live) == 1)


def test_quarantined_payloads_are_acknowledged_and_the_bridge_goes_on(live):
    junk = [b"\xff\xfe junk %d" % number for number in range(2500)]  # more than a broker keeps in flight
    publish(live, *junk, json_reading())
    wait_until(lambda: stored(live) == 1)
    assert len(overview.quarantine(live, None)) == len(junk)


def test_bridge_and_device_subscribe_again_after_the_broker_is_killed(mosquitto):
    with running(mosquitto.site), device(mosquitto.site) as tono:
        for turn in range(2):
            tono.record(*pressures(5, first=5 * turn))
            tono.flush(30)
            mosquitto.kill()
            mosquitto.start()
    assert len(mosquitto.site.store.exams()) == 10


def test_the_embedded_broker_is_started_again(site, monkeypatch):
    brokers = []

    def start(broker, start=Broker.start, **options):
        brokers.append(broker)
        return start(broker, **options)

    monkeypatch.setattr(Broker, "start", start)
    with running(site), device(site) as tono:
        brokers[0].stop()
        tono.record(*pressures(3))
        tono.flush(30)
    assert stored(site) == 3


def test_what_a_full_queue_drops_is_filled_from_the_outbox(tmp_path):
    site = broker_site(tmp_path / "site")
    with Mosquitto(site, queue=20) as broker, device(site) as tono:
        with running(site):
            pass
        tono.record(*pressures(100))
        wait_until(broker.overflows)
        with running(site):
            tono.flush(30)
    assert (stored(site), len(site.store.exams()), overview.devices(site)[0].missing) == (100, 100, 0)


def test_a_backlog_that_arrives_ahead_of_the_subscription_is_stored(mosquitto):
    with running(mosquitto.site):
        pass
    publish(mosquitto.site, *(json_reading(number) for number in range(1, 2501)))
    with running(mosquitto.site):
        wait_until(lambda: stored(mosquitto.site) == 2500)


def test_a_retained_reading_does_not_bring_an_erased_patient_back(mosquitto):
    site = mosquitto.site
    with running(site):
        publish(site, json_reading(), retain=True)
        wait_until(lambda: stored(site))
    site.store.erase("MRN-4711")
    with running(site):
        publish(site, json_reading(2, patient="other"))
        wait_until(lambda: stored(site) > 1)
    assert len(site.store.exams()) == 1


def test_readings_wait_on_the_device_while_the_site_is_down(site):
    with device(site) as tono:
        tono.record(*pressures(3))
        with pytest.raises(Failure, match="3 readings are not confirmed"):
            tono.flush(0.1)
    with running(site), device(site) as tono:
        tono.flush(30)
    assert stored(site) == 3


def test_a_photo_of_several_megabytes_passes(live):
    pixels, file = np.random.default_rng(0).integers(0, 256, (1500, 1500, 3), dtype=np.uint8), io.BytesIO()
    Image.fromarray(pixels).save(file, "JPEG", quality=100, subsampling=0)
    assert file.tell() > 6e6
    with device(live) as camera:
        camera.record(make_reading("P1", eye="left", photo=file.getvalue()))
        camera.flush(30)
    assert Image.open(live.store.exams()["photo"][0]).tobytes() == decode_image(file.getvalue()).tobytes()


def test_a_device_learns_why_a_reading_was_refused(live):
    with device(live) as tono:
        tono.record(make_reading("P1", {"iop": (180, "mmHg")}, eye="left"))
        tono.flush(30)
        assert [(refusal.sequence, "possible range" in refusal.reason) for refusal in tono.refused] == [(1, True)]


def test_status_is_retained_and_the_last_will_ends_it(live):
    topic = device_topic("tono", STATUS)
    link = Link(read_access(enrol(live)), will=(topic, encode(Status())))
    with pytest.raises(KeyboardInterrupt), link.connected():
        link.publish(topic, encode(Status(online=True, device_model="T1", models={"diagnosis": 2})), retain=True)
        wait_until(lambda: overview.devices(live)[0].online)
        raise KeyboardInterrupt
    wait_until(lambda: not overview.devices(live)[0].online)
    assert overview.devices(live)[0].models == {"diagnosis": 2}


def test_a_site_runs_one_bridge_at_a_time(site):
    with running(site), pytest.raises(Failure, match="running already"), running(site):
        pass


@pytest.mark.system
def test_each_reading_is_stored_once_while_everything_is_killed():
    found = outage_scores.run(readings=10_000, devices=10, kills=9)
    assert found["overflows"] >= 1
    assert found["stored"] == 10_000
    assert found["absent"] == found["extra"] == found["missing"] == found["quarantined"] == 0
