import json
import os
import signal
import socket

import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families

from glaucofed.cli import server_runs
from glaucofed_common.config import load
from glaucofed_common.errors import Failure, InputError
from glaucofed_common.runfile import Run
from glaucofed_server.hosting import jobs, supervisor
from glaucofed_server.hosting.enrolment import invite
from glaucofed_server.hosting.folder import Server
from glaucofed_server.hosting.status import status
from tests.deploy.parts import command
from tests.guides import free_port, wait_for

RUN = 'sites = [{name = "north"}]\ntasks = [{name = "diagnosis", node = "tabular", model = "mlp"}]\n'


@pytest.fixture
def server(tmp_path):
    server = Server.create(tmp_path / "server", port=free_port())
    invite(server, "north")
    (tmp_path / "run.toml").write_text(RUN)
    return server


@pytest.mark.parametrize(
    ("options", "words"),
    [(["--host", "https://eyes.example"], "leave out any port or scheme"), (["--port", "0"], "port")],
)
def test_wrong_settings_create_nothing(tmp_path, options, words):
    with pytest.raises(InputError, match=words):
        command("server", "init", tmp_path / "server", *options)
    assert not (tmp_path / "server").exists()


def test_enroll_checks_the_name_and_overwrites_no_other_file(server, tmp_path):
    for name, out, words in (
        ("../up", "a", "not a usable name"),
        ("North", "a", "case alone"),
        ("south", "run.toml", "not an enrolment file"),
    ):
        with pytest.raises(InputError, match=words):
            command("server", "enroll", server.folder, name, "--out", tmp_path / out)
    assert (tmp_path / "run.toml").read_text() == RUN and [site.name for site in status(server).sites] == ["north"]


def test_a_run_that_cannot_start_is_not_queued(server, tmp_path, monkeypatch):
    monkeypatch.setattr(server_runs, "START_SECONDS", 0)
    with pytest.raises(Failure, match="the server is not running"):
        command("server", "run", server.folder, tmp_path / "run.toml")
    with pytest.raises(InputError, match="not an empty folder"):
        command("server", "run", server.folder, tmp_path / "run.toml", "--out", tmp_path)
    (tmp_path / "typo.toml").write_text(RUN.replace("north", "nort"))
    with pytest.raises(InputError, match="did you mean 'north'"):
        command("server", "run", server.folder, tmp_path / "typo.toml")
    command("server", "revoke", server.folder, "north")
    with pytest.raises(InputError, match="is revoked"):
        command("server", "run", server.folder, tmp_path / "run.toml")
    assert not jobs.jobs(server)


def test_the_same_run_is_queued_once_and_can_be_cancelled_and_resumed(server, tmp_path, capsys):
    run = load(Run, tmp_path / "run.toml")
    first = jobs.submit(server, run, "../a b")
    assert first.name == "1-a-b" and jobs.submit(server, run, "again") == first
    command("server", "cancel", server.folder, "1")
    second = jobs.submit(server, run, "again")
    capsys.readouterr()
    command("server", "status", server.folder, "--json")
    assert [run["state"] for run in json.loads(capsys.readouterr().out)["runs"]] == ["cancelled", "queued"]
    first.resume()
    assert jobs.unfinished(server) == [first, second]


@pytest.mark.parametrize(("listen", "words"), [("127.0.0.1", "loopback only"), ("::", "IPv6 only")])
def test_status_says_when_other_machines_cannot_connect(tmp_path, listen, words):
    assert words in status(Server.create(tmp_path, hosts=["eyes.example"], listen=listen)).warning


def test_a_port_that_is_taken_stops_the_start(server):
    taken = socket.create_server(("127.0.0.1", server.settings.port))
    with taken, pytest.raises(Failure, match="already in use"), supervisor.running(server):
        pass


def test_a_controller_that_keeps_dying_fails_its_run_and_the_metrics_show_it(server, tmp_path, monkeypatch):
    monkeypatch.setattr(supervisor, "PAUSE_SECONDS", 0)
    job = jobs.submit(server, load(Run, tmp_path / "run.toml"), "doomed")
    with supervisor.running(server) as watcher:

        def killed_for_good():
            watcher.tick()
            if watcher.processes.controller:
                os.kill(watcher.processes.controller, signal.SIGKILL)
            return job.ending

        assert "died 5 times" in wait_for(killed_for_good).error
        text = httpx.get(watcher.processes.metrics, trust_env=False).text
    samples = [sample for family in text_string_to_metric_families(text) for sample in family.samples]
    values = {(sample.name, *sample.labels.values()): sample.value for sample in samples}
    assert values["glaucofed_restarts_total", "controller"] == 5
    assert (values["glaucofed_runs", "failed"], values["glaucofed_site_online", "north"]) == (1, 0)
    assert not status(server).running
