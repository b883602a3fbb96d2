"""Who can reach a site's broker, and what each may do there."""

from dataclasses import replace
from pathlib import Path

import pytest

from benchmarks.brokers import broker_site, wait_until
from glaucofed_clients.edge import mosquitto as configuration
from glaucofed_clients.edge import overview, setup
from glaucofed_clients.edge.contract import READINGS, device_topic, model_topic
from glaucofed_clients.edge.credentials import read_access
from glaucofed_clients.edge.link import Link
from glaucofed_clients.edge.registry import BrokerSettings, broker_settings
from glaucofed_clients.edge.service import running
from glaucofed_common.errors import Failure, InputError
from tests.edge.rig import device, enrol, json_reading, pressures


def test_a_device_can_neither_publish_as_another_nor_read_its_data(mosquitto):
    site = mosquitto.site
    with running(site), device(site, "other") as other:
        with Link(read_access(enrol(site))).connected(["#"]) as link:
            link.publish(device_topic("other", READINGS), json_reading(patient="forged"))
            link.publish(model_topic("diagnosis"), b"forged", retain=True)
            other.record(*pressures(1))
            other.flush(30)
            link.publish(device_topic("tono", READINGS), json_reading())
            heard = wait_until(lambda: link.receive(1))
        assert [message.topic for message in heard] == [device_topic("tono", "receipts")]
    assert [(state.name, state.stored) for state in overview.devices(site)] == [("other", 1), ("tono", 1)]


def test_a_device_cannot_take_over_the_queue_of_the_bridge(mosquitto):
    site = mosquitto.site
    with running(site):
        pass
    access = read_access(enrol(site))
    with Link(access).connected() as link:
        link.publish(device_topic("tono", READINGS), json_reading())
    with Link(replace(access, client=configuration.BRIDGE)).connected():  # a clean start would empty that queue
        pass
    with running(site):
        wait_until(lambda: overview.devices(site)[0].stored)


def test_mosquitto_needs_tls_and_the_right_password(mosquitto, tmp_path):
    access = read_access(enrol(mosquitto.site))
    stranger = configuration.authority(broker_site(tmp_path / "elsewhere")).certificate
    for change, cause in [
        ({"password": "wrong"}, "Not authorized"),
        ({"username": configuration.BRIDGE}, "Not authorized"),
        ({"authority": None}, "did not let"),
        ({"authority": stranger}, "certificate"),
    ]:
        with pytest.raises(Failure, match=cause), Link(replace(access, **change)).connected():
            pass


def test_revoking_ends_the_connection_and_new_credentials_keep_the_outbox(mosquitto):
    site = mosquitto.site
    folder = enrol(site)
    old = read_access(folder)
    with pytest.raises(ConnectionError), Link(old).connected() as link:
        assert setup.revoke_device(site, "tono")
        wait_until(lambda: link.receive(1))
    with running(site):
        with device(site) as tono:
            tono.record(*pressures(2))
        setup.add_device(site, "tono", folder)
        with pytest.raises(Failure, match="Not authorized"), Link(old).connected():
            pass
        with device(site) as tono:
            tono.flush(30)
    assert len(site.store.exams()) == 2


def test_by_default_a_broker_listens_on_loopback_only_and_wants_a_password(live):
    port = f":{broker_settings(live).port:04X}"
    tables = [path for path in (Path("/proc/net/tcp"), Path("/proc/net/tcp6")) if path.exists()]
    sockets = [line.split() for path in tables for line in path.read_text().splitlines()[1:]]
    assert [own for _, own, _, state, *_ in sockets if own.endswith(port) and state == "0A"] == [f"0100007F{port}"]
    with pytest.raises(Failure), Link(replace(read_access(enrol(live)), password="")).connected():
        pass


def test_naming_a_host_opens_mosquitto_to_it(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", "")  # nothing needs to be installed
    site = broker_site(tmp_path / "site", hosts=("Broker.example.org",), port=8883)
    assert "\nlistener 8883\n" in configuration.configuration_file(site).read_text()
    assert read_access(enrol(site)).host == "broker.example.org"
    secret = [*site.folder.rglob("*"), *enrol(site).iterdir()]
    assert [path.name for path in secret if path.stat().st_mode & 0o077 and path.stat().st_size] == []
    with pytest.raises(InputError, match="use Mosquitto"):
        setup.configure(site, BrokerSettings(hosts=("broker.example.org",)))


@pytest.mark.parametrize("name", ["a/b", "#", "+", "_bridge", "two\nlines", ""])
def test_a_name_that_could_change_a_topic_or_a_file_is_refused(site, tmp_path, name):
    with pytest.raises(InputError, match="not a usable name"):
        setup.add_device(site, name, tmp_path / "new")


def test_adding_a_device_overwrites_nothing(site, tmp_path):
    folder = enrol(site)
    for name, into, cause in [
        ("tono", tmp_path / "new", "revoke it first"),
        ("cuff", folder, "belongs to"),
        ("cuff", site.folder, "name a new one"),
    ]:
        with pytest.raises(InputError, match=cause):
            setup.add_device(site, name, into)
    with pytest.raises(InputError, match="did you mean 'tono'"):
        setup.revoke_device(site, "tone")


def test_the_check_says_how_to_start_the_broker(site):
    with pytest.raises(Failure, match="glaucofed site start"):
        setup.check_broker(site)
    with running(site):
        assert "embedded" in setup.check_broker(site)
