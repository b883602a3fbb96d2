import os
from datetime import UTC, datetime
from pathlib import Path

import httpx
import pytest

from glaucofed_clients.agent.connection import Connection, make_key
from glaucofed_common.contact import Application
from glaucofed_common.errors import InputError
from glaucofed_common.files import write_file
from glaucofed_common.processes import locked, write_state
from glaucofed_common.runfile import Run
from glaucofed_server.events import Events
from glaucofed_server.hosting import jobs, page
from glaucofed_server.hosting.enrolment import invite, redeem, revoke
from glaucofed_server.hosting.folder import Server
from glaucofed_server.hosting.presence import PRESENCE, PROCESSES, Presence, Processes, Seen
from tests.browser import LAPTOP, PHONE, chromium, fits, visiting

SITES = ["north", "south", "east"]
MARKUP = "<img src=x onerror=alert(1)> this site's policy does not allow the model 'tri_lstm'"


def fill(server):
    """A finished run, a failed one and a running one, with a site that is offline."""
    for name in *SITES, "former":
        connection = Connection(server.contact, server.folder.parent / f"{name}.key")
        make_key(connection.key)
        redeem(server, Application(token=invite(server, name).token, key=connection.public_key()))
    revoke(server, "former")
    invite(server, "west")
    tasks = [
        {"name": name, "node": "tabular", "model": model}
        for name, model in [("diagnosis", "mlp"), ("relations", "tri_lstm")]
    ]
    done, failed, running = (
        jobs.submit(
            server, Run(seed=seed, sites=[{"name": name} for name in SITES], tasks=tasks, synthetic=True), label
        )
        for seed, label in enumerate(["pilot", "relations", "spring"])
    )
    write_file(done.folder / "report.html", "<title>r</title><link rel=icon href=data:,><h1>The report</h1>")
    done.end("done")
    failed.end(
        "failed", "task 'relations' stopped at 'train': 1 sites answered, and 2 are needed\n  east: it is offline"
    )
    events = Events(running.folder)
    events.emit("task_started", task="diagnosis", rounds=20)
    for number in range(1, 15):
        events.emit(
            "round", task="diagnosis", step="train", round=number, loss=0.3 + 0.4 / number, sites=SITES, masked=True
        )
    for number in 13, 14:
        events.emit("problem", task="diagnosis", site="south", step="train", round=number, cause=MARKUP)
    heard = {"last_seen": datetime.now(UTC), "address": "192.0.2.10", "version": "0.1.0"}
    seen = {"north": Seen(online=True, owes_reply=True, **heard), "south": Seen(online=True, **heard)}
    seen["east"] = Seen(problem="the site's clock is 61 s ahead of the server's", **heard)
    write_state(server.state / PRESENCE, Presence(superlink=1, sites=seen))
    write_state(server.state / PROCESSES, Processes(superlink=1, run=running.name))


def photograph(view, name):
    """With SCREENSHOTS set to a folder, keep pictures for a person to look at."""
    if folder := os.environ.get("SCREENSHOTS"):
        view.screenshot(path=Path(folder, f"operator-{name}-{view.viewport_size['width']}.png"), full_page=True)


def test_the_page_empty_and_full_at_laptop_and_phone_width(tmp_path, monkeypatch):
    monkeypatch.setattr(page, "REFRESH_SECONDS", 3600)  # or it would reload under the checks
    server = Server.create(tmp_path / "server")
    with locked(server.lock, ""), page.running(server) as address, chromium() as browser:
        link = f"{address}/?token={page.token(server)}"
        for size in LAPTOP, PHONE:
            with visiting(browser, link, size) as view:
                assert "No site yet" in view.inner_text("main") and "No run yet" in view.inner_text("main")
                photograph(view, "empty")
        fill(server)
        for size in LAPTOP, PHONE:
            with visiting(browser, link, size) as view:
                text = view.inner_text("main")
                assert "2 of 4" in text and "clock is 61 s ahead" in text and "synthetic" in text
                assert "train 14; waiting for east (offline), north" in text
                assert MARKUP in text and not view.query_selector("img")
                assert (
                    view.query_selector("svg.chart") and view.query_selector("meta[http-equiv=refresh]") and fits(view)
                )
                photograph(view, "full")
                view.click("h2 a")
                assert "0.329" in view.inner_text("main") and fits(view)
                photograph(view, "run")
                view.goto(f"{address}/runs/2-relations/")
                assert "east: it is offline" in view.inner_text("main") and fits(view)
                view.goto(address)
                view.click("text=Report")
                assert view.inner_text("h1") == "The report"


def test_the_page_needs_its_token_and_serves_no_other_file(tmp_path):
    server = Server.create(tmp_path / "server")
    fill(server)
    with page.running(server) as address, httpx.Client(base_url=address, trust_env=False) as http:
        assert address.startswith("http://127.0.0.1:")
        assert {http.get(path).status_code for path in ("/", "/runs/1-pilot/report.html")} == {401}
        http.headers["authorization"] = f"Bearer {page.token(server)}"
        assert http.get("/runs/1-pilot/report.html").status_code == 200
        for path in "1-pilot/run.json", "1-pilot/%2e%2e/%2e%2e/keys/ca.key", "%2e%2e/keys/ca.key", "9-none/":
            assert http.get(f"/runs/{path}").status_code == 404


def test_off_loopback_the_page_needs_tls(tmp_path):
    server = Server.create(tmp_path)
    (tmp_path / "server.toml").write_text('[page]\nhost = "0.0.0.0"')
    with pytest.raises(InputError, match="needs TLS"), page.running(server):
        pass
