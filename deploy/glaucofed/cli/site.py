"""Setting up and running a site."""

import json
import os
import re
import shlex
import sys
import time
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from glaucofed_common.errors import Failure, InputError

if TYPE_CHECKING:
    from glaucofed_clients.agent.status import Status
    from glaucofed_clients.site import Site
    from glaucofed_common.contact import Invitation

commands = typer.Typer()

Folder = Annotated[Path, typer.Argument(metavar="DIR", help="The site's folder.")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]


def check_unused(folder: Path, *allowed: Path | None) -> None:
    """A new site or server makes its folder owner-only and fills it, so the folder must hold nothing else."""
    if folder.is_file():
        raise InputError(f"{folder} is a file; name a new folder")
    harmless = {path.resolve() for path in (*allowed, folder / "lost+found") if path}
    if folder.exists() and any(entry.resolve() not in harmless for entry in folder.iterdir()):
        raise InputError(f"{folder} holds other files; name a new or empty folder")


@commands.command()
def init(
    folder: Folder,
    enrolment: Annotated[
        Path | None, typer.Option("--enrolment", "--enrollment", help="The file from the server's operator.")
    ] = None,
    name: Annotated[str | None, typer.Option(help="Default: the name in the enrolment file, or the folder's.")] = None,
    host: Annotated[str | None, typer.Option(help="Reach the server by this name, not by that in the file.")] = None,
) -> None:
    """Create a site, or enrol one that exists. It needs no server."""
    from glaucofed_clients.agent.enrolment import connection, read_invitation
    from glaucofed_clients.edge.setup import configure
    from glaucofed_clients.site import SETTINGS, Site

    invitation = read_invitation(enrolment, host) if enrolment else None
    if host and not invitation:
        raise InputError("--host names the server, so it needs --enrolment")
    if invitation and name not in (None, invitation.site):
        raise InputError(f"--name: the enrolment file is for '{invitation.site}'; leave --name out")
    if invitation and (folder / SETTINGS).exists():
        site = Site.open(folder)
        if invitation.site not in (site.name, name) and connection(site):
            raise InputError(
                f"{folder} is enrolled as '{site.name}', and {enrolment} is for '{invitation.site}'; "
                f"ask the operator for this site's own file, or add --name {invitation.site} to rename the site"
            )
    else:
        if not (folder / SETTINGS).exists():
            check_unused(folder, enrolment)
        plain = re.sub(r"[^A-Za-z0-9_-]+", "-", folder.resolve().name).strip("-_")[:64] or "site"
        site = Site.create(folder, invitation.site if invitation else name or plain)
        configure(site)
        print(f"Created site '{site.name}' in {folder}.")
    if invitation:
        _enrol(site, invitation)
    typed = shlex.quote(str(folder))
    print(f"Next: glaucofed site import {typed} FILE, and glaucofed site start {typed}")


def _enrol(site: "Site", invitation: "Invitation") -> None:
    from glaucofed_clients.agent import enrolment
    from glaucofed_clients.agent.connection import Unreachable, certificate_fault

    enrolment.prepare(site, invitation)
    try:
        enrolment.complete(site)
    except Unreachable as failure:
        if certificate_fault(failure, invitation.server):
            raise
        print(f"Not enrolled yet: {failure}.\n`site start` will enrol once the server answers.", file=sys.stderr)
    else:
        print(f"Enrolled as '{invitation.site}' at {invitation.server.address}.")


@commands.command()
def start(folder: Folder) -> None:
    """Take readings from devices, serve the clinic page and answer the server, until stopped."""
    from glaucofed_common.processes import stop_signal

    stop = stop_signal()  # before the slow imports

    from glaucofed_clients.agent import service
    from glaucofed_clients.agent.status import status as read_status
    from glaucofed_clients.site import Site
    from glaucofed_common.logs import start_logging

    site = Site.open(folder)
    start_logging()
    with service.running(site) as started:
        print(f"Site '{site.name}' is running. Server: {read_status(site).server or 'none'}")
        print(f"Clinic page: {started.clinic_link}")
        print(f"gRPC: {started.services.grpc}\nMetrics: {started.services.metrics}", flush=True)
        started.watch(stop)
    os._exit(0)  # a training step may be under way, and torch aborts if Python shuts down around it


@commands.command()
def check(folder: Folder, as_json: Json = False) -> None:
    """Test the way to the server, the enrolment, the data, the broker and the disk. Each failure has its fix."""
    from glaucofed_clients.agent.check import check_site
    from glaucofed_clients.site import Site

    checks = check_site(Site.open(folder))
    failed = [check.name for check in checks if check.result == "failed"]
    if as_json:
        print(json.dumps({"ok": not failed, "checks": [asdict(check) for check in checks]}))
    else:
        print("\n".join(f"{check.result:8}{check.name:12}{check.message}" for check in checks))
    if failed:
        raise Failure(f"these checks failed: {', '.join(failed)}")


@commands.command()
def status(
    folder: Folder,
    wait: Annotated[float, typer.Option(min=0, help="Wait this many seconds for it to be up and connected.")] = 0,
    as_json: Json = False,
) -> None:
    """Show whether the site is running and connected, what it is doing, and which models it uses."""
    from glaucofed_clients.agent.status import status as read_status
    from glaucofed_clients.site import Site

    deadline = time.monotonic() + wait
    while not (now := read_status(Site.open(folder))).ready and time.monotonic() < deadline:
        time.sleep(0.2)
    print(now.model_dump_json() if as_json else _describe(now))
    if wait and not now.ready:
        raise Failure(f"the site is not up and connected after {wait:g} s; `glaucofed site check {folder}` says why")


def _describe(now: "Status") -> str:
    link = "connected" if now.connected else "not connected" if now.enrolled else "enrolment pending"
    lines = {
        "Site": f"{now.name}, {'running' if now.running else 'stopped'}",
        "Server": f"{now.server}, {link}" if now.server else "none",
        "Problem": now.problem,
        "Working on": now.working_on,
        "Last answer": now.last_answer and f"{now.last_answer:%F %T} UTC",
        "Models": ", ".join(f"{task} (version {version})" for task, version in now.models.items()) or "none",
        "Clinic page": now.clinic,
        "gRPC": now.grpc,
        "Metrics": now.metrics,
    }
    return "\n".join(f"{label + ':':13}{text}" for label, text in lines.items() if text)


@commands.command()
def models(folder: Folder, as_json: Json = False) -> None:
    """List the finished models that this site keeps."""
    from glaucofed_clients.agent.status import kept_models
    from glaucofed_clients.site import Site

    kept = kept_models(Site.open(folder))
    if as_json:
        print(json.dumps([model.model_dump(mode="json") for model in kept]))
        return
    for model in kept:
        notes = ["in use"] * model.in_use + ["synthetic data"] * model.synthetic
        print(f"{model.task}  version {model.version}  {model.kept:%F %T} UTC  {model.hash[:12]}  {', '.join(notes)}")
    if not kept:
        print("This site has no model yet.")


@commands.command()
def rollback(
    folder: Folder,
    task: Annotated[str, typer.Argument(metavar="TASK", help="The model's task.")],
    to: Annotated[int | None, typer.Option(help="Any kept version. Default: the one before that in use.")] = None,
) -> None:
    """Go back to an earlier model. No version is deleted."""
    from glaucofed_clients.site import Site
    from glaucofed_common.errors import suggest

    shelf = Site.open(folder).models
    if task not in shelf.tasks():
        raise InputError(f"this site has no model '{task}'; {suggest(task, shelf.tasks())}")
    earlier = [version for version in shelf.versions(task) if version < shelf.in_use(task)]
    if to is None and not earlier:
        raise InputError(f"model '{task}' has no version before {shelf.in_use(task)}")
    shelf.use(task, earlier[-1] if to is None else to)
    print(f"Model '{task}' is now at version {shelf.in_use(task)}.")
