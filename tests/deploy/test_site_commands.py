import json
import shutil
import socket
from collections import namedtuple
from contextlib import suppress

import pytest

from glaucofed.synthetic import cohort
from glaucofed_clients.agent import check, enrolment, service
from glaucofed_clients.site import Site
from glaucofed_common.errors import Failure, InputError
from glaucofed_server.hosting.folder import Server
from tests.deploy.parts import command, new_name
from tests.guides import free_port
from tests.sites import make_site
from tests.tabular.builders import small_mlp


def invitation(server, folder, name, *options):
    command("server", "enroll", server.folder, name, "--out", folder / f"{name}.enrolment", *options)
    return folder / f"{name}.enrolment"


def printed_json(capsys, *arguments):
    capsys.readouterr()
    with suppress(Failure):
        command(*arguments, "--json")
    return json.loads(capsys.readouterr().out)


def failures(capsys, site):
    checks = printed_json(capsys, "site", "check", site.folder)["checks"]
    return {check["name"]: check["message"] for check in checks if check["result"] == "failed"}


@pytest.fixture
def site(link, tmp_path):
    """It held data under its own name before it enrolled."""
    site = make_site(tmp_path, "trial", cohort(12, biomarkers=["iop"]))
    command("site", "init", site.folder, "--enrolment", invitation(link.server, tmp_path, new_name()))
    return Site.open(site.folder)


def move_server(site, **changes):
    site.save_section("server", enrolment.connection(site).server.model_copy(update=changes))


def test_a_site_with_data_enrols_later_and_passes_every_check(site, capsys):
    assert site.name != "trial" and site.identity.salt == "trial" and len(site.store.exams()) == 24
    report = printed_json(capsys, "site", "check", site.folder)
    assert report["ok"] and {check["result"] for check in report["checks"]} == {"ok"}
    assert (site.keys / enrolment.KEY).stat().st_mode & 0o077 == 0
    state = printed_json(capsys, "site", "status", site.folder)
    assert (state["enrolled"], state["running"], state["connected"]) == (True, False, False)


def test_another_sites_file_and_a_used_one_are_refused_and_the_earlier_enrolment_stays(link, site, tmp_path, capsys):
    file, name = invitation(link.server, tmp_path, other := new_name()), site.name
    with pytest.raises(InputError, match=f"is for '{other}'"):
        command("site", "init", site.folder, "--enrolment", file)
    command("site", "init", tmp_path / "first", "--enrolment", file)
    with pytest.raises(InputError, match="has been used"):
        command("site", "init", site.folder, "--enrolment", file, "--name", other)
    assert Site.open(site.folder).name == name and not failures(capsys, site)


def test_renewal_replaces_the_key_after_a_revocation_too(link, site, tmp_path, capsys):
    key = (site.keys / enrolment.KEY).read_bytes()
    with pytest.raises(InputError, match="--renew"):
        invitation(link.server, tmp_path, site.name)
    command("server", "revoke", link.server.folder, site.name)
    assert "revoked" in failures(capsys, site)["enrolment"]
    command("site", "init", site.folder, "--enrolment", invitation(link.server, tmp_path, site.name, "--renew"))
    assert not failures(capsys, site) and (site.keys / enrolment.KEY).read_bytes() != key


def test_enrolment_waits_for_a_server_that_is_not_up(tmp_path, capsys):
    server = Server.create(tmp_path / "server", port=free_port())
    command("site", "init", tmp_path / "site", "--enrolment", invitation(server, tmp_path, "north"))
    assert "Not enrolled yet" in capsys.readouterr().err
    site = Site.open(tmp_path / "site")
    assert enrolment.pending(site).site == "north" and failures(capsys, site).keys() == {"port", "data"}


def test_a_name_that_the_certificate_lacks_is_named(site, capsys, monkeypatch):
    resolve = socket.getaddrinfo
    monkeypatch.setattr(socket, "getaddrinfo", lambda host, *rest, **options: resolve("127.0.0.1", *rest, **options))
    monkeypatch.setenv("no_proxy", "*")
    move_server(site, host="second.localhost")
    assert "add 'second.localhost' to `hosts`" in failures(capsys, site)["certificate"]


def test_a_server_on_loopback_or_ipv6_only_is_named(site, capsys):
    move_server(site, host="127.0.0.2")  # as another machine sees a server that is bound to 127.0.0.1
    assert "loopback only or on IPv6 only" in failures(capsys, site)["port"]


def test_a_name_that_does_not_resolve_is_named(site, capsys, monkeypatch):
    def unknown(*_, **__):
        raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")

    monkeypatch.setattr(socket, "getaddrinfo", unknown)
    assert "'localhost' does not resolve" in failures(capsys, site)["name"]


def test_the_clock_version_disk_and_policy_are_checked(site, capsys, monkeypatch):
    hello = check.hello
    later = {"protocol": 999, "version": "9.0", "time": hello(enrolment.connection(site).server).time - 100}
    monkeypatch.setattr(check, "hello", lambda server: hello(server).model_copy(update=later))
    monkeypatch.setattr(shutil, "disk_usage", lambda _: namedtuple("Usage", "free")(5e6))
    (site.folder / "policy.toml").write_text("min_patients = 50")
    found = failures(capsys, site)
    assert found.keys() == {"clock", "version", "disk", "data"}
    assert "ahead" in found["clock"] and "9.0" in found["version"] and "12 of 12" in found["data"]
    (site.folder / "policy.toml").write_text("min_patient = 5")
    assert "did you mean 'min_patients'" in failures(capsys, site)["policy"]


@pytest.mark.parametrize(
    ("text", "meant"), [("[reliabilty]", "reliability"), ("[reliability]\nfixation_loses = 20", "fixation_losses")]
)
def test_a_typing_error_in_the_settings_stops_the_start_and_the_check(tmp_path, text, meant):
    site = Site.create(tmp_path, "north")
    with (tmp_path / "site.toml").open("a") as file:
        file.write(text)
    with pytest.raises(InputError, match=f"did you mean '{meant}'"), service.running(site):
        pass
    with pytest.raises(InputError, match=f"did you mean '{meant}'"):
        command("site", "check", tmp_path)


def test_a_site_without_a_server_is_told_how_to_enrol(tmp_path, capsys):
    command("site", "init", tmp_path / "St Mary's")
    site = Site.open(tmp_path / "St Mary's")
    assert site.name == "St-Mary-s" and failures(capsys, site).keys() == {"data"}
    assert "--enrolment FILE" in str(printed_json(capsys, "site", "check", site.folder))
    with pytest.raises(InputError, match="a site already"):
        command("site", "init", site.folder)


@pytest.mark.parametrize("text", ["", "seed = 0", 'format = 2\ntoken = "x"', 'format = 1\ntoken = "x"', "\x00["])
def test_a_wrong_enrolment_file_creates_nothing(tmp_path, text):
    (tmp_path / "file").write_text(text)
    with pytest.raises(InputError, match="file"):
        command("site", "init", tmp_path / "site", "--enrolment", tmp_path / "file")
    assert not (tmp_path / "site").exists()


@pytest.mark.parametrize("role", ["site", "server"])
def test_init_takes_over_no_file_and_no_folder_in_use(tmp_path, role):
    (tmp_path / "policy.toml").write_text("mine")
    for path in tmp_path, tmp_path / "policy.toml":
        with pytest.raises(InputError, match="name a new"):
            command(role, "init", path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["mine"]


def test_a_site_goes_back_to_an_earlier_model_and_forward_again(tmp_path, capsys):
    site, models = Site.create(tmp_path, "north"), [small_mlp(seed=seed) for seed in range(2)]
    for model in models:
        site.models.publish(model)
    command("site", "rollback", tmp_path, "diagnosis")
    assert site.models.load("diagnosis").hash == models[0].hash
    kept = printed_json(capsys, "site", "models", tmp_path)
    assert [(model["hash"], model["in_use"]) for model in kept] == [(models[0].hash, True), (models[1].hash, False)]
    with pytest.raises(InputError, match="no version before 1"):
        command("site", "rollback", tmp_path, "diagnosis")
    with pytest.raises(InputError, match="did you mean 'diagnosis'"):
        command("site", "rollback", tmp_path, "diagnose")
    command("site", "rollback", tmp_path, "diagnosis", "--to", 2)
    assert site.models.load("diagnosis").hash == models[1].hash
