"""A server's runs in the terminal: following one to its end, and the status tables."""

import filecmp
import shutil
import sys
import time
from pathlib import Path

from rich import box
from rich.console import Console
from rich.table import Table

from glaucofed.cli.display import progress, show_results
from glaucofed_common.errors import Failure, InputError
from glaucofed_common.processes import is_locked
from glaucofed_server import events
from glaucofed_server.hosting.folder import Server
from glaucofed_server.hosting.jobs import ORDER, Ending, Job
from glaucofed_server.hosting.status import Status, ago, status
from glaucofed_server.results import FILE, read_results

START_SECONDS = 10  # how long a server that was started a moment ago gets
QUIET_SECONDS = 10  # after this long without an event, say what the run waits for
LATEST_RUNS = 10


def check_ready(server: Server, out: Path | None, wait: bool, resumed: Job | None = None) -> None:
    """`out` must be new or empty, or hold an earlier copy of the run that is resumed."""
    if out and not wait:
        raise InputError("--out copies the results when the run ends, so it cannot go with --no-wait")
    own = out and resumed and (out / ORDER).is_file() and filecmp.cmp(out / ORDER, resumed.folder / ORDER)
    if out and not own and out.exists() and (out.is_file() or any(out.iterdir())):
        raise InputError(f"--out: {out} exists and is not an empty folder; name a new one")
    deadline = time.monotonic() + START_SECONDS
    while not is_locked(server.lock):
        if time.monotonic() > deadline:
            raise Failure(f"the server is not running; start it with `glaucofed server start {server.folder}`")
        time.sleep(0.1)


def attend(server: Server, job: Job, out: Path | None, wait: bool) -> None:
    print(f"Run {job.name}, in {job.folder}", flush=True)
    if not wait:
        return
    try:
        with progress():
            ending = _follow(server, job)
    except KeyboardInterrupt:
        print(f"The run goes on. To stop it: glaucofed server cancel {server.folder} {job.name}", file=sys.stderr)
        raise
    if ending.state != "cancelled" and (job.folder / FILE).exists():
        if out:
            shutil.copytree(job.folder, out, dirs_exist_ok=True)
        results = read_results(job.folder)
        if any(task["status"] == "done" for task in results["tasks"].values()):
            show_results(results, out or job.folder)
    if ending.state != "done":
        again = f"To go on from its last checkpoint: glaucofed server resume {server.folder} {job.name}"
        raise Failure(f"{ending.error or f'run {job.name} was cancelled'}\n{again}")


def _follow(server: Server, job: Job) -> Ending:
    shown, quiet_since, said = len(events.read_events(job.folder)), time.monotonic(), ""
    while True:
        ending = job.ending
        for entry in events.read_events(job.folder)[shown:]:
            events.announce(**entry)
            shown, quiet_since = shown + 1, time.monotonic()
        if ending:
            return ending
        if time.monotonic() - quiet_since > QUIET_SECONDS:
            quiet_since, holdup = time.monotonic(), _holdup(status(server), job)
            if holdup and holdup != said:
                events.announce("note", text=holdup)
            said = holdup
        time.sleep(0.25)


def _holdup(now: Status, job: Job) -> str:
    if not now.accepting:
        return "the server is down; the run resumes when it is back"
    if now.processes.run and now.processes.run != job.name:
        return f"queued behind run {now.processes.run}"
    return "".join(run.progress for run in now.runs if run.name == job.name and run.waiting_for)


def show_status(now: Status) -> None:
    console = Console(markup=False, highlight=False)
    state = "accepts sites" if now.accepting else "is starting" if now.running else "is stopped"
    console.print(f"The server at {now.address} {state}.", soft_wrap=True)
    for label, text in ("Warning", now.warning), ("Page", now.processes.page), ("Metrics", now.processes.metrics):
        if text:
            console.print(f"{label}: {text}", soft_wrap=True)
    sites = Table("site", "state", "last heard", "version", "note", box=box.SIMPLE_HEAD, pad_edge=False)
    for site in now.sites:
        sites.add_row(site.name, site.state, ago(site.last_seen), site.version, site.problem)
    runs = Table("run", "state", "submitted", "note", box=box.SIMPLE_HEAD, pad_edge=False)
    for run in now.runs[-LATEST_RUNS:]:
        runs.add_row(run.name, run.state, ago(run.submitted), run.error or run.progress)
    console.print(sites if now.sites else "No site is enrolled.")
    console.print(runs if now.runs else "No run yet.")
