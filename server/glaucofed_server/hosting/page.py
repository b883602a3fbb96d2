"""The operator's page: sites, rounds, live curves, failures and past runs. It only reads."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from http import HTTPStatus
from typing import Any

from fastapi import FastAPI, HTTPException
from fastapi.responses import FileResponse, HTMLResponse
from markupsafe import Markup

from glaucofed_common.config import parse
from glaucofed_common.web.pages import render
from glaucofed_common.web.serving import Listener, load_token, new_app, serving
from glaucofed_server.events import read_events
from glaucofed_server.hosting.folder import SETTINGS, Server
from glaucofed_server.hosting.jobs import Job
from glaucofed_server.hosting.status import RunStatus, Status, ago, status

USUAL_PORT = 8700
REPORT = "report.html"
LATEST_ROUNDS = 12
REFRESH_SECONDS = 5  # while a run is under way


@dataclass
class Problem:
    """One cause at one site, however many rounds it lasted."""

    site: str
    cause: str
    first: str
    times: int = 0


@dataclass
class TaskView:
    name: str
    model: str
    state: str
    error: str | None = None
    rounds: list[dict[str, Any]] = field(default_factory=list)
    problems: dict[tuple[str, str], Problem] = field(default_factory=dict)

    def curve(self) -> Markup | None:
        from glaucofed_common.web.charts import Line, lines  # matplotlib is slow to import

        losses = [event["loss"] for event in self.rounds if "loss" in event]
        if not losses:
            return None
        line = Line("", range(1, len(losses) + 1), losses, marked=len(losses) <= 30)
        return lines(f"Training loss of {self.name} by round", [line], "Training round", "Loss")


def tasks_of(job: Job, run: RunStatus) -> list[TaskView]:
    tasks = {task.name: TaskView(task.name, task.model, run.state if run.ended else "queued") for task in job.run.tasks}
    for event in read_events(job.folder):
        if "task" not in event:
            continue
        task = tasks[event["task"]]
        match event["event"]:
            case "round":
                task.rounds.append(event)
            case "problem":
                site, cause, where = event["site"], event["cause"], f"{event['step']} {event['round'] or ''}".strip()
                task.problems.setdefault((site, cause), Problem(site, cause, where)).times += 1
            case "task_started":
                task.state, task.error = run.state, None
            case "task_done" | "task_failed":
                task.state, task.error = event["event"].removeprefix("task_"), event.get("error")
    return list(tasks.values())


@dataclass(frozen=True)
class Views:
    server: Server

    def overview(self) -> HTMLResponse:
        now = status(self.server)
        latest = next((run for run in now.runs if run.state == "running"), now.runs[-1] if now.runs else None)
        return self._show("overview.html", now, latest)

    def run(self, name: str) -> HTMLResponse:
        now = status(self.server)
        return self._show("run.html", now, _find(now, name))

    def file(self, name: str, path: str) -> FileResponse:
        """The report, and the figures and tables that it links to."""
        folder = self.server.runs / _find(status(self.server), name).name
        for file in folder / REPORT, *folder.glob("figures/*"), *folder.glob("tables/*"):
            if file.relative_to(folder).as_posix() == path and file.is_file():
                return FileResponse(file)
        raise HTTPException(HTTPStatus.NOT_FOUND, "This run has no such file.")

    def _show(self, template: str, now: Status, run: RunStatus | None) -> HTMLResponse:
        job = Job(self.server.runs / run.name) if run else None
        reports = {past.name for past in now.runs if (self.server.runs / past.name / REPORT).exists()}
        values = {"tasks": tasks_of(job, run), "settings": job.run} if job and run else {}
        values |= {"status": now, "run": run, "reports": reports, "ago": ago, "latest_rounds": LATEST_ROUNDS}
        values |= {"refresh": REFRESH_SECONDS}
        return HTMLResponse(render(__package__, template, **values))


def _find(now: Status, name: str) -> RunStatus:
    for run in now.runs:
        if run.name == name:
            return run
    raise HTTPException(HTTPStatus.NOT_FOUND, "This server has no such run.")


def app_for(server: Server) -> FastAPI:
    app, views = new_app(), Views(server)
    app.add_api_route("/", views.overview)
    app.add_api_route("/runs/{name}/", views.run)
    app.add_api_route("/runs/{name}/{path:path}", views.file)
    return app


def token(server: Server) -> str:
    return load_token(server.folder / "keys" / "page.token")


@contextmanager
def running(server: Server) -> Iterator[str]:
    """Serve the page, and give its address."""
    listener = parse(Listener, server.settings.page, f"{server.folder / SETTINGS}: [page]").within(server.folder)
    with serving(app_for(server), listener, token(server), USUAL_PORT) as address:
        yield address
