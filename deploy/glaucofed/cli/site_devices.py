"""A site's broker, its devices and its quarantine."""

import json
import sys
from collections.abc import Iterable, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from glaucofed.cli.site import Folder, Json
from glaucofed_common.errors import InputError

if TYPE_CHECKING:
    from glaucofed_clients.site import Site

device = typer.Typer(help="Add, revoke and list the instruments that send to this site.", no_args_is_help=True)
quarantine = typer.Typer(help="Readings that could not be stored.", no_args_is_help=True)
commands = typer.Typer()
commands.add_typer(device, name="device")
commands.add_typer(quarantine, name="quarantine")

DeviceName = Annotated[str, typer.Argument(metavar="NAME", help="Letters, digits, '-' and '_'.")]


@commands.command()
def broker(
    folder: Folder,
    use: Annotated[Literal["embedded", "mosquitto"] | None, typer.Option(help="Which broker devices send to.")] = None,
    host: Annotated[
        list[str] | None, typer.Option(help="A name or address by which devices reach Mosquitto; may be repeated.")
    ] = None,
    port: Annotated[int | None, typer.Option(help="The broker's port.")] = None,
) -> None:
    """Show or change the site's broker, and write its configuration again."""
    from glaucofed_clients.agent.state import lock_file
    from glaucofed_clients.edge import mosquitto, registry, setup
    from glaucofed_common.config import parse
    from glaucofed_common.processes import is_locked

    site = _open(folder)
    before = registry.broker_settings(site)
    changes = {"broker": use, "hosts": host or (() if use == "embedded" else None), "port": port}
    wanted = before.model_dump() | {key: value for key, value in changes.items() if value is not None}
    setup.configure(site, parse(registry.BrokerSettings, wanted, "broker"))
    settings = registry.broker_settings(site)
    if settings.broker == "embedded":
        print(f"The embedded broker serves 127.0.0.1:{settings.port} while the site runs.")
    else:
        print(f"Mosquitto serves {', '.join(settings.hosts) or 'this machine only'} on port {settings.port}, with TLS.")
        print(f"Start it with: {mosquitto.start_command(site)}")
    if settings != before and is_locked(lock_file(site)):
        print("The site is running with the old settings: stop it and its broker, and start both again.")
    if settings != before and registry.read_registry(site).active():
        print("Devices need new credentials: revoke each one and add it again.")


@device.command()
def add(
    folder: Folder,
    name: DeviceName,
    out: Annotated[Path | None, typer.Option(help="The folder for its credentials. Default: ./NAME")] = None,
) -> None:
    """Let a device in, and write the folder that it needs."""
    from glaucofed_clients.edge.setup import add_device

    out = out or Path(name)
    in_force = add_device(_open(folder), name, out)
    print(f"Added device '{name}'. Give it the folder {out}, which holds its password.")
    _remind(in_force)


@device.command()
def revoke(folder: Folder, name: DeviceName) -> None:
    """Shut a device out. What it sent before stays."""
    from glaucofed_clients.edge.setup import revoke_device

    in_force = revoke_device(_open(folder), name)
    print(f"Revoked device '{name}'.")
    _remind(in_force)


@device.command("list")
def list_devices(folder: Folder, as_json: Json = False) -> None:
    """Show each device's state, its readings and the models that it runs."""
    from glaucofed_clients.edge import overview, publisher

    site = _open(folder)
    states, offered = overview.devices(site), publisher.published(site)
    if as_json:
        print(json.dumps([asdict(state) for state in states], default=str))
        return
    rows = [
        (
            state.name,
            state.model,
            "revoked" if state.revoked else "online" if state.online else "offline",
            f"{state.last_seen:%Y-%m-%d %H:%M}" if state.last_seen else "never",
            *(f"{count:,}" for count in (state.stored, state.quarantined, state.missing, state.lost)),
            ", ".join(
                f"{task} {version}" + ("" if version == offered.get(task) else f" (site: {offered.get(task, 'none')})")
                for task, version in state.models.items()
            ),
        )
        for state in states
    ]
    header = "device", "model", "state", "last seen", "stored", "quarantined", "missing", "lost", "runs"
    _show(header, rows, f"No devices yet. Add one with: glaucofed site device add {folder} NAME")


@quarantine.command("list")
def list_quarantine(folder: Folder, limit: Annotated[int, typer.Option(min=1)] = 100, as_json: Json = False) -> None:
    """Show the newest entries, each with its reason."""
    from glaucofed_clients.edge import overview

    entries = overview.quarantine(_open(folder), limit)
    if as_json:
        print(json.dumps([asdict(entry) for entry in entries], default=str))
        return
    rows = [(str(e.id), f"{e.received:%Y-%m-%d %H:%M}", e.device, str(e.sequence or ""), e.reason) for e in entries]
    _show(("entry", "received", "device", "sequence", "reason"), rows, "The quarantine is empty.")


@quarantine.command()
def show(folder: Folder, entry: int) -> None:
    """Write an entry's payload to standard output, as it arrived. It may hold a patient's id."""
    from glaucofed_clients.edge import overview

    payload = overview.payload(_open(folder), entry)
    if sys.stdout.isatty():
        print(_printable(payload.decode(errors="replace")))
    else:
        sys.stdout.buffer.write(payload)


@quarantine.command()
def retry(folder: Folder) -> None:
    """Check every entry again, as after adding a device or declaring a biomarker, and store those that pass."""
    from glaucofed_clients.edge import overview

    before, after = overview.retry(_open(folder))
    print(f"Stored {before - after:,} of {before:,} entries.")


@quarantine.command()
def discard(
    folder: Folder,
    entries: Annotated[list[int] | None, typer.Argument(metavar="ENTRY...")] = None,
    everything: Annotated[bool, typer.Option("--all", help="Every entry.")] = False,
) -> None:
    """Delete entries for good."""
    from glaucofed_clients.edge import overview

    if everything == bool(entries):
        raise InputError("name the entries to discard, or give --all")
    site = _open(folder)
    chosen = set(entries or (entry.id for entry in overview.quarantine(site, None)))
    overview.discard(site, chosen)
    print(f"Discarded {len(chosen):,} entries.")


def _open(folder: Path) -> "Site":
    from glaucofed_clients.site import Site

    return Site.open(folder)


def _remind(in_force: bool) -> None:
    if not in_force:
        print("Mosquitto was not found running here. It learns of this when it starts, or when it is sent SIGHUP.")


def _show(header: Sequence[str], rows: Sequence[Iterable[str]], if_empty: str) -> None:
    if not rows:
        print(if_empty)
        return
    lines = [list(header), *(list(map(_printable, row)) for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        print("  ".join(cell.ljust(width) for cell, width in zip(line, widths, strict=True)).rstrip())


def _printable(text: str) -> str:
    """What a device wrote cannot steer the terminal."""
    return "".join(letter if letter.isprintable() else " " if letter.isspace() else "?" for letter in text)
