"""The operator's commands."""

import shlex
import sys
from pathlib import Path
from typing import Annotated

import typer

from glaucofed.cli.research import RunFile
from glaucofed.cli.site import Json, check_unused

commands = typer.Typer()

Folder = Annotated[Path, typer.Argument(metavar="DIR", help="The server's folder.")]
SiteName = Annotated[str, typer.Argument(metavar="NAME", help="The site's name, as run files give it.")]
RunName = Annotated[str, typer.Argument(metavar="RUN", help="A run's name or number, as `server status` shows it.")]
Copy = Annotated[Path | None, typer.Option("--out", help="Also copy the results, models and report to this folder.")]
Wait = Annotated[bool, typer.Option(help="Show progress until the run ends. It goes on without this command.")]


@commands.command()
def init(
    folder: Folder,
    host: Annotated[
        list[str] | None,
        typer.Option(help="A name or address by which sites reach this machine; repeat for more. Default: localhost."),
    ] = None,
    port: Annotated[int, typer.Option(help="The one port that sites connect to.")] = 8443,
) -> None:
    """Create a server, with its own certificate authority."""
    from glaucofed_server.hosting.folder import SETTINGS, Server

    if not (folder / SETTINGS).exists():
        check_unused(folder)
    server = Server.create(folder, hosts=host or ["localhost"], port=port)
    print(f"Created a server in {folder}. Sites will connect to {server.contact.address}.")
    if server.settings.local:
        print(f"Only sites on this machine can reach it. For others, put its name first in {folder / SETTINGS}: hosts.")
    print(f"Next: glaucofed server enroll {shlex.quote(str(folder))} NAME")


@commands.command()
def enroll(
    folder: Folder,
    name: SiteName,
    out: Annotated[Path | None, typer.Option(help="The file to write. Default: NAME.enrolment.")] = None,
    renew: Annotated[bool, typer.Option("--renew", help="Replace the key of a site that is enrolled.")] = False,
    days: Annotated[float, typer.Option(min=0, max=365, help="How long the file can be used.")] = 14,
) -> None:
    """Write a file with which one site can enrol, once."""
    import tomli_w

    from glaucofed_common.errors import InputError
    from glaucofed_common.files import write_file
    from glaucofed_server.hosting.enrolment import invite
    from glaucofed_server.hosting.folder import Server

    heading = (
        "# A glaucofed enrolment file. Keep it secret until it is used: glaucofed site init DIR --enrolment FILE\n"
    )
    server, out = Server.open(folder), out or Path(f"{name}.enrolment")
    if out.is_dir() or (out.is_file() and out.stat().st_size and not out.read_bytes().startswith(heading.encode())):
        raise InputError(f"--out: {out} exists and is not an enrolment file; name another")
    invitation = invite(server, name, renew=renew, days=days)
    write_file(out, heading + tomli_w.dumps(invitation.model_dump(), multiline_strings=True))
    print(f"Wrote {out}. Send it to '{name}' as you would a password: it works once, for {days:g} days.")


@commands.command()
def revoke(folder: Folder, name: SiteName) -> None:
    """Shut a site out at once. To let it in again, enroll it anew."""
    from glaucofed_server.hosting import enrolment
    from glaucofed_server.hosting.folder import Server

    enrolment.revoke(Server.open(folder), name)
    print(f"Revoked '{name}': its key and any unused enrolment file no longer work.")


@commands.command()
def start(folder: Folder) -> None:
    """Serve sites and carry out runs, until stopped. An unfinished run resumes by itself."""
    from glaucofed_common.logs import start_logging
    from glaucofed_common.processes import stop_signal
    from glaucofed_server.hosting import page, supervisor
    from glaucofed_server.hosting.folder import Server
    from glaucofed_server.hosting.status import reach_warning

    server, stop = Server.open(folder), stop_signal()
    start_logging()
    with supervisor.running(server) as watcher:
        print(f"Sites connect to {server.contact.address}")
        if warning := reach_warning(server):
            print(f"Warning: {warning}")
        print(f"Operator's page: {watcher.processes.page}/?token={page.token(server)}")
        print(f"Metrics: {watcher.processes.metrics}", flush=True)
        watcher.watch(stop)


@commands.command()
def run(folder: Folder, run_file: RunFile, out: Copy = None, wait: Wait = True) -> None:
    """Train a run file's tasks on enrolled sites. A site needs only its name there."""
    from glaucofed.cli import server_runs
    from glaucofed_common.config import load
    from glaucofed_common.runfile import Run
    from glaucofed_server.hosting import jobs
    from glaucofed_server.hosting.folder import Server

    server, settings = Server.open(folder), load(Run, run_file)
    jobs.check(server, settings, run_file)
    if any("policy" in site.model_fields_set for site in settings.sites):
        print(
            f"Warning: {run_file}: `policy` is for simulation; each site follows its own policy.toml", file=sys.stderr
        )
    server_runs.check_ready(server, out, wait)
    server_runs.attend(server, jobs.submit(server, settings, run_file.stem), out, wait)


@commands.command()
def cancel(folder: Folder, name: RunName) -> None:
    """Stop a queued or running run. Its checkpoints stay."""
    from glaucofed_server.hosting import jobs
    from glaucofed_server.hosting.folder import Server

    job = jobs.find(Server.open(folder), name)
    job.cancel()
    print(f"Cancelled run {job.name}.")


@commands.command()
def resume(folder: Folder, name: RunName, out: Copy = None, wait: Wait = True) -> None:
    """Take up a failed or cancelled run at its last checkpoint, or follow one that is running."""
    from glaucofed.cli import server_runs
    from glaucofed_server.hosting import jobs
    from glaucofed_server.hosting.folder import Server

    server = Server.open(folder)
    job = jobs.find(server, name)
    server_runs.check_ready(server, out, wait, job)
    job.resume()
    server_runs.attend(server, job, out, wait)


@commands.command()
def status(folder: Folder, as_json: Json = False) -> None:
    """Show who is online and what is running."""
    from glaucofed.cli.server_runs import show_status
    from glaucofed_server.hosting import status as reader
    from glaucofed_server.hosting.folder import Server

    now = reader.status(Server.open(folder))
    if as_json:
        print(now.model_dump_json())
    else:
        show_status(now)
