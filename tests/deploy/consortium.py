"""A deployment as separate `glaucofed` processes, for the tests of faults."""

import os
import signal
import subprocess
import sys
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path

from glaucofed.simulation.grid import run_in_process
from glaucofed.synthetic import cohort
from glaucofed_common.config import load
from glaucofed_common.runfile import Run
from glaucofed_server.events import read_events
from glaucofed_server.hosting.folder import Server
from glaucofed_server.hosting.status import status
from glaucofed_server.results import read_results
from tests.deploy.parts import command
from tests.guides import wait_for
from tests.sites import make_site

NAMES = "north", "south", "east"


def hospitals(folder, names=NAMES):
    folder.mkdir(exist_ok=True)
    biomarkers = ["age", "iop", "rnfl_average", "field_md"]
    return [make_site(folder, name, cohort(60, hospital=name, biomarkers=biomarkers)) for name in names]


def write_run(folder, rounds, names=NAMES, settings=""):
    sites = ", ".join(f'{{name = "{name}"}}' for name in names)
    task = f'name = "diagnosis", node = "tabular", model = "mlp", rounds = {rounds}, folds = 2, repeats = 1'
    (folder / "run.toml").write_text(f"synthetic = true\n{settings}\nsites = [{sites}]\ntasks = [{{{task}}}]\n")
    return folder / "run.toml"


def diagnosis(out):
    return read_results(out)["tasks"]["diagnosis"]


def undisturbed_hash(run_file, folder):
    """From the same run in one process, on sites of its own."""
    run = load(Run, run_file)
    run_in_process(run, hospitals(folder / "undisturbed", [site.name for site in run.sites]), folder / "undisturbed")
    return diagnosis(folder / "undisturbed")["hash"]


@dataclass
class Deployment:
    """`prefixes` holds what goes before a process's command, such as `ip netns exec NAME`."""

    folder: Path
    server: Server
    stack: ExitStack
    prefixes: dict = field(default_factory=dict)
    processes: dict = field(default_factory=dict)

    def start(self, name, *arguments):
        words = [*self.prefixes.get(name, []), sys.executable, "-m", "glaucofed", *map(str, arguments)]
        with (self.folder / f"{name}.log").open("a") as log:
            process = subprocess.Popen(words, stdout=log, stderr=log, cwd=self.folder, start_new_session=True)
        self.stack.callback(end_group, process)
        self.processes[name] = process

    def start_server(self):
        self.start("server", "server", "start", self.server.folder)

    def start_site(self, name):
        self.start(name, "site", "start", self.folder / name)

    def enrol(self, name):
        """`site init` is run where the site is, and may find the server not up yet."""
        command("server", "enroll", self.server.folder, name, "--out", self.folder / f"{name}.enrolment")
        words = ["site", "init", self.folder / name, "--enrolment", self.folder / f"{name}.enrolment"]
        subprocess.run([*self.prefixes.get(name, []), sys.executable, "-m", "glaucofed", *words], check=True)

    def start_all(self, run_file, names=NAMES):
        self.start_server()
        for site in hospitals(self.folder, names):
            self.enrol(site.name)
            self.start_site(site.name)
        self.start("run", "server", "run", self.server.folder, run_file, "--out", self.folder / "out")

    def rounds(self):
        return [event for event in read_events(self.server.runs / "1-run") if event["event"] == "round"]

    def next_round(self, seconds=120):
        """Return just after a round has ended, and so while the next is under way."""
        done = len(self.rounds())
        wait_for(lambda: len(self.rounds()) > done, seconds, f"a round; see the logs in {self.folder}")
        assert status(self.server).runs[0].state == "running"

    def finish(self):
        assert self.processes["run"].wait(180) == 0, (self.folder / "run.log").read_text()
        return diagnosis(self.folder / "out")


def end_group(process):
    if process.poll() is None:
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()
