"""The server's runs. Each is a folder, and waits or goes on until it holds an ending."""

import json
import re
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

from glaucofed_common.config import Strict, parse
from glaucofed_common.errors import InputError, suggest
from glaucofed_common.files import check_format, write_file, write_json
from glaucofed_common.processes import locked
from glaucofed_common.runfile import Run
from glaucofed_server.hosting.enrolment import members
from glaucofed_server.hosting.folder import Server

FORMAT = 1
ORDER, ENDING = "run.json", "ending.json"


class Ending(Strict):
    state: Literal["done", "failed", "cancelled"]
    time: datetime
    error: str | None = None


@dataclass(frozen=True)
class Job:
    folder: Path

    @property
    def name(self) -> str:
        return self.folder.name

    @property
    def number(self) -> int:
        return int(self.name.partition("-")[0])

    @property
    def run(self) -> Run:
        order = json.loads((self.folder / ORDER).read_bytes())
        check_format(order.get("format"), FORMAT, self.folder / ORDER)
        return parse(Run, order["settings"], self.folder / ORDER)

    @property
    def submitted(self) -> datetime:
        return datetime.fromisoformat(json.loads((self.folder / ORDER).read_bytes())["submitted"])

    @property
    def ending(self) -> Ending | None:
        try:
            return Ending.model_validate_json((self.folder / ENDING).read_bytes())
        except FileNotFoundError:
            return None

    def end(self, state: Literal["done", "failed", "cancelled"], error: str | None = None) -> None:
        write_file(self.folder / ENDING, Ending(state=state, time=datetime.now(UTC), error=error).model_dump_json())

    def cancel(self) -> None:
        if ending := self.ending:
            raise InputError(f"run {self.name} has ended already: it is {ending.state}")
        self.end("cancelled")

    def resume(self) -> None:
        """Queue a failed or cancelled run again. It goes on from its last checkpoint."""
        if (ending := self.ending) and ending.state == "done":
            raise InputError(f"run {self.name} is done; to train anew, use `glaucofed server run`")
        (self.folder / ENDING).unlink(missing_ok=True)


def jobs(server: Server) -> list[Job]:
    """Oldest first."""
    found = [Job(order.parent) for order in server.runs.glob(f"*/{ORDER}") if re.match(r"\d+-", order.parent.name)]
    return sorted(found, key=lambda job: job.number)


def unfinished(server: Server) -> list[Job]:
    return [job for job in jobs(server) if not (job.folder / ENDING).exists()]


def find(server: Server, name: str) -> Job:
    """A run by its name or its number."""
    known = jobs(server)
    for job in known:
        if name in (job.name, str(job.number)):
            return job
    raise InputError(f"this server has no run '{name}'; {suggest(name, [job.name for job in known])}")


def check(server: Server, run: Run, where: Path) -> None:
    if not run.tasks:
        raise InputError(f"{where}: the run file has no [[tasks]]")
    sites = members(server)
    for entry in run.sites:
        fix = f"invite it with `glaucofed server enroll {server.folder} {entry.name}`"
        if entry.name not in sites:
            raise InputError(f"{where}: sites: '{entry.name}' is not enrolled; {suggest(entry.name, sites)}\nOr {fix}")
        if sites[entry.name].standing == "revoked":
            raise InputError(f"{where}: sites: '{entry.name}' is revoked; leave it out, or {fix}")


def submit(server: Server, run: Run, label: str) -> Job:
    """Queue a run. If the same settings are queued or running already, that run is given instead."""
    with locked(server.state / "runs.lock", "another command is queueing a run; try again"):
        for job in unfinished(server):
            if job.run == run:
                return job
        number = max((job.number for job in jobs(server)), default=0) + 1
        job = Job(server.runs / f"{number}-{re.sub('[^A-Za-z0-9_]+', '-', label)[:40].strip('-') or 'run'}")
        order = {"format": FORMAT, "submitted": datetime.now(UTC).isoformat(), "settings": run.model_dump(mode="json")}
        write_json(job.folder / ORDER, order)
    return job
