"""The server's state, read from its folder: for `server status`, the page and the metrics."""

from collections import Counter
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Literal

from pydantic import BaseModel

from glaucofed_common import __version__
from glaucofed_common.certificates import days_left, read_certificate
from glaucofed_common.contact import is_loopback
from glaucofed_common.processes import is_locked, read_state
from glaucofed_server.events import read_events
from glaucofed_server.hosting.enrolment import Member, members
from glaucofed_server.hosting.folder import SETTINGS, Server
from glaucofed_server.hosting.jobs import Job, jobs
from glaucofed_server.hosting.presence import PRESENCE, PROCESSES, Presence, Processes, Seen

if TYPE_CHECKING:
    from prometheus_client import Metric

RunState = Literal["queued", "running", "done", "failed", "cancelled"]


class SiteStatus(Seen):
    name: str
    state: Literal["online", "offline", "invited", "revoked"]


class RunStatus(BaseModel):
    name: str
    state: RunState
    submitted: datetime
    ended: datetime | None = None
    error: str | None = None
    task: str | None = None  # this and the rest: for a run that has begun and not ended
    step: str | None = None
    round: int | None = None
    loss: float | None = None
    waiting_for: list[str] = []

    @property
    def progress(self) -> str:
        """The latest step, and the sites that the next one waits for."""
        step = " ".join(str(part) for part in (self.step, self.round) if part)
        parts = [": ".join(filter(None, [self.task, step]))]
        parts += [f"waiting for {', '.join(self.waiting_for)}"] if self.waiting_for else []
        return "; ".join(filter(None, parts))


class Status(BaseModel):
    running: bool
    accepting: bool  # whether the gateway is up
    version: str = __version__
    address: str
    certificate_days: int | None  # until it ends; it is renewed before that
    warning: str | None
    processes: Processes
    sites: list[SiteStatus]
    runs: list[RunStatus]
    refusals: dict[str, int]


def status(server: Server) -> Status:
    running = is_locked(server.lock)
    processes = read_state(Processes, server.state / PROCESSES) if running else Processes()
    presence = read_state(Presence, server.state / PRESENCE)
    accepting = processes.superlink is not None and processes.superlink == presence.superlink
    sites = [
        _site(name, member, presence.sites.get(name, Seen()), accepting) for name, member in members(server).items()
    ]
    certificate = server.authority.credentials("server").certificate
    return Status(
        running=running,
        accepting=accepting,
        address=server.contact.address,
        certificate_days=int(days_left(read_certificate(certificate))) if certificate.exists() else None,
        warning=reach_warning(server),
        processes=processes,
        sites=sites,
        runs=[_run(job, job.name == processes.run, sites) for job in jobs(server)],
        refusals=presence.refusals,
    )


def reach_warning(server: Server) -> str | None:
    """Why sites on other machines may not get through."""
    listen = server.settings.listen
    if listen is None or server.settings.local:
        return None
    if is_loopback(str(listen)):
        return f"the server listens on loopback only, so no other machine reaches it; remove `listen` from {SETTINGS}"
    if listen.version == 6:
        return f"the server listens on IPv6 only, so sites on IPv4 cannot reach it; remove `listen` from {SETTINGS}"
    return None


def ago(time: datetime | None) -> str:
    if time is None:
        return "never"
    seconds = max((datetime.now(UTC) - time).total_seconds(), 0)
    for unit, length in ("d", 86400), ("h", 3600), ("min", 60):
        if seconds >= length:
            return f"{seconds // length:.0f} {unit} ago"
    return f"{seconds:.0f} s ago"


def _site(name: str, member: Member, seen: Seen, accepting: bool) -> SiteStatus:
    online = accepting and seen.online and member.standing == "enrolled"
    facts = seen.model_dump() | {"name": name, "online": online, "owes_reply": accepting and seen.owes_reply}
    if member.standing == "invited" and member.expires and member.expires < datetime.now(UTC):
        facts["problem"] = "its enrolment file has expired; enroll it again"
    state = member.standing if member.standing != "enrolled" else "online" if online else "offline"
    return SiteStatus.model_validate(facts | {"state": state})


def _run(job: Job, active: bool, sites: list[SiteStatus]) -> RunStatus:
    if ending := job.ending:
        return RunStatus(
            name=job.name, state=ending.state, submitted=job.submitted, ended=ending.time, error=ending.error
        )
    summary = RunStatus(name=job.name, state="running" if active else "queued", submitted=job.submitted)
    if steps := [event for event in read_events(job.folder) if event["event"] in ("round", "task_started")]:
        summary = summary.model_copy(update={key: steps[-1].get(key) for key in ("task", "step", "round", "loss")})
    if active:
        named = {entry.name for entry in job.run.sites}
        summary.waiting_for = [
            site.name if site.online else f"{site.name} ({site.state})"
            for site in sites
            if site.name in named and (site.owes_reply or not site.online)
        ]
    return summary


def metrics(server: Server) -> Iterator["Metric"]:
    from glaucofed_common.monitoring import metric

    now = status(server)
    sites, active = now.sites, [run for run in now.runs if run.state == "running"]
    states = dict.fromkeys(("queued", "running", "done", "failed", "cancelled"), 0) | Counter(r.state for r in now.runs)
    yield metric("gateway_up", "Whether sites can connect.", now.accepting)
    yield metric("certificate_days", "Days until the gateway's certificate ends.", now.certificate_days or 0)
    yield metric("restarts_total", "Processes started again.", now.processes.restarts, "process")
    yield metric("refusals_total", "Requests that the gateway refused.", now.refusals, "kind")
    yield metric("site_online", "Whether a site is online.", {s.name: s.online for s in sites}, "site")
    yield metric("site_requests_total", "Requests from a site.", {s.name: s.requests for s in sites}, "site")
    yield metric("site_received_bytes_total", "Bytes from a site.", {s.name: s.bytes_received for s in sites}, "site")
    yield metric("runs", "Runs in each state.", states, "state")
    yield metric(
        "round", "The latest round of the running task.", {r.task: r.round or 0 for r in active if r.task}, "task"
    )
    losses = {run.task: run.loss for run in active if run.task and run.loss is not None}
    yield metric("loss", "The training loss in that round.", losses, "task")
