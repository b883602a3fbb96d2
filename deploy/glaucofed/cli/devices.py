"""Simulated instruments."""

import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from glaucofed.cli.research import Data
from glaucofed.cli.site import Folder
from glaucofed_common.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

    from glaucofed_clients.site import Site

SYNTHETIC = "synthetic"  # the note that marks a store as holding synthetic patients

devices = typer.Typer(help="Simulated instruments against a site's broker.", no_args_is_help=True)
commands = typer.Typer()
commands.add_typer(devices, name="devices")

Labels = Annotated[
    Path | None, typer.Option(metavar="FILE.csv", help="Where to write the diagnoses, for `glaucofed site import`.")
]


@devices.command()
def simulate(
    folder: Folder,
    patients: Annotated[int, typer.Option(min=1, max=100_000)] = 40,
    visits: Annotated[int, typer.Option(min=1, max=15, help="For each patient.")] = 2,
    seed: Annotated[int, typer.Option(min=0)] = 0,
    images: Annotated[bool, typer.Option(help="Draw fundus photos and angiograms.")] = True,
    labels: Labels = None,
) -> None:
    """Have a tonometer, cuff, perimeter, OCT and camera examine synthetic patients at a running site."""
    from glaucofed.synthetic import cohort
    from glaucofed_clients.edge.setup import check_broker
    from glaucofed_clients.site import Site

    site = Site.open(folder)
    _check_new(labels)
    if not site.store.note(SYNTHETIC) and not site.store.exams().empty:
        raise InputError(f"{folder} holds patients already, and synthetic ones would mix with them; use a new site")
    check_broker(site)
    site.store.set_note(SYNTHETIC, True)
    with tempfile.TemporaryDirectory() as scratch:
        pictures = ("photo", "angiogram") if images else ()
        table = cohort(patients, seed, visits=visits, folder=Path(scratch), pictures=pictures)
        _send(site, table.drop(columns="device"), labels, "synthetic examinations")


@devices.command()
def replay(
    folder: Folder,
    source: Annotated[Path, typer.Argument(metavar="SOURCE.toml", help="A source file, or a bare table.")],
    data: Data = None,
    labels: Labels = None,
) -> None:
    """Have the five instruments send a table's examinations to a running site."""
    from glaucofed_clients.ingest import read_exams
    from glaucofed_clients.site import Site

    site = Site.open(folder)
    _check_new(labels)
    with read_exams(source, data, labels=labels is not None) as table:
        if noted := table["note"].astype(bool).sum():
            print(f"{noted:,} rows have values that are set aside, and not sent; `site import --dry-run` says which.")
        # An instrument cannot declare a biomarker, so the site learns of the source file's own from here.
        declared = {
            name: kind for name, kind in table.attrs["biomarkers"].items() if name not in site.store.biomarkers()
        }
        site.store.put_derived(table.iloc[:0, :0], declared)
        stand_ins = f"{source.stem}-row-" + table["row"].astype(str)  # two tables without ids share no patient
        _send(site, table.assign(patient=table["patient"].astype(object).fillna(stand_ins)), labels, "examinations")


@devices.command()
def score(
    folder: Annotated[Path, typer.Argument(metavar="DEVICE_DIR", help="From `glaucofed site device add`.")],
    values: Annotated[list[str], typer.Argument(metavar="NAME=VALUE...", help="In the catalogue's units.")],
    task: Annotated[str | None, typer.Option(help="Needed where the site has several MLPs.")] = None,
    wait: Annotated[float, typer.Option(min=0, help="Seconds to wait for a first model.")] = 30,
) -> None:
    """Act as a device: fetch the site's model, and show its risk for some values with and without the preference."""
    from glaucofed_clients.edge.device import Device, make_reading

    numbers = dict(map(_name_and_number, values))
    with Device(folder, "") as device:
        if not device.catch_up(timeout=min(wait, 10)) and device.models:
            print("The site's broker was not reached, so this is the model that the device had.")
        update = device.wait_for_model(task, timeout=wait)
    known = update.rules.biomarkers
    given = {name: (number, known[name].unit if name in known else "") for name, number in numbers.items()}
    reading = make_reading("", given)
    for name in sorted(numbers.keys() - update.rules.usable(reading).keys()):
        print(f"{name} is left out: it is impossible, or belongs to an unreliable field")
    risk, plain = update.risk([reading]), update.without_preference().risk([reading])
    assert update.model
    card = update.model.card
    if risk is None or plain is None:
        raise InputError(
            f"model '{card.task.name}' has no usable measurement of the eye; it reads {', '.join(card.biomarkers)}"
        )
    origin = ", trained on synthetic data" if card.synthetic else ""
    print(f"Model '{card.task.name}', version {update.version}, preference {card.preference.version}{origin}")
    print(f"Risk {risk:.3f} with the preference, {plain:.3f} without. The threshold is {card.threshold:.3f}.")


def _name_and_number(text: str) -> tuple[str, float]:
    name, _, number = text.partition("=")
    try:
        return name, float(number)
    except ValueError:
        raise InputError(f"{text!r} is not NAME=VALUE; write it like iop=24.5") from None


def _check_new(labels: Path | None) -> None:
    if labels and labels.exists():
        raise InputError(f"--labels: {labels} exists; name a new file")


def _send(site: "Site", table: "pd.DataFrame", labels: Path | None, what: str) -> None:
    from glaucofed.simulation.devices import instruments, write_labels

    with instruments(site) as clinic:
        counts = clinic.send(table)
        refused = sum(device.quarantined for device in clinic.devices.values())
    each = ", ".join(f"{kind} {count:,}" for kind, count in counts.items())
    print(f"Site '{site.name}' has confirmed {sum(counts.values()):,} readings of {len(table):,} {what}: {each}.")
    if refused:
        print(f"{refused:,} are in quarantine: glaucofed site quarantine list {site.folder}")
    if labels:
        write_labels(table, labels)
        print(f"Devices know no diagnoses. To add them: glaucofed site import {site.folder} {labels}")
