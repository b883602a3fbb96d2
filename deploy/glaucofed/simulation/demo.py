"""The whole loop on three synthetic hospitals: devices, broker, stores, nodes, controller, and back to the devices."""

import tempfile
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import pandas as pd

from glaucofed.simulation.devices import Instruments, instruments, write_labels
from glaucofed.simulation.runner import build_sites, run_sites
from glaucofed.synthetic import write_consortium
from glaucofed_clients.edge.service import running
from glaucofed_clients.ingest import import_file
from glaucofed_clients.site import Site
from glaucofed_common.config import load
from glaucofed_common.runfile import Run
from glaucofed_common.settings.cnn_lstm import MOBILENET
from glaucofed_server.events import announce

QUARTER = pd.Timedelta(days=91)
COHORT: dict[str, Any] = {"patients": 100, "visits": 5, "photographed": 40, "pictured_visits": 2, "size": 128}
# Smaller than the defaults, to fit in two minutes.
VESSEL_STEPS = {"size": 192, "width": 16, "rounds": 9, "steps": 12, "learning_rate": 0.06}
PHOTO_STEPS = {"views": 2, "rounds": 6, "steps": 10, "learning_rate": 0.02}
RELATIONS = {"biomarkers": ["iop", "rnfl", "onh", "gcc"], "cross_validation": False, "batch": 32, "rounds": 4}
TASKS: tuple[dict[str, Any], ...] = (
    {"name": "vessels", "node": "vessel", "model": "unet", **VESSEL_STEPS},
    {"name": "diagnosis", "node": "tabular", "model": "mlp", "repeats": 1},
    {"name": "relations", "node": "tabular", "model": "tri_lstm", **RELATIONS},
    {"name": "vascular", "node": "vessel", "model": "mlp", "repeats": 1, "preferences": False},
    {"name": "photos", "node": "imaging", "model": "cnn_lstm", "backbone": MOBILENET, "size": 96, **PHOTO_STEPS},
    {"name": "fusion", "node": "fusion", "model": "fusion"},
)


def run_demo(out: Path) -> dict[str, Any]:
    """Each hospital imports its past visits. The latest visit of every eye arrives from its devices, over MQTT."""
    with ExitStack() as stack:
        data = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        announce("note", text="drawing three synthetic hospitals")
        run = load(Run, write_consortium(data, tasks=TASKS, **COHORT))
        latest = {entry.name: _take_latest_visits(data, entry.name) for entry in run.sites}
        sites, clinics = build_sites(run, data, out), {}
        for site in sites:
            stack.enter_context(running(site))
            clinics[site.name] = stack.enter_context(instruments(site))
            _send(site, clinics[site.name], latest[site.name], data)
        results = run_sites(run, sites, out)
        for name, clinic in clinics.items():
            _show_preference(name, clinic, latest[name].iloc[0])
    return results


def _take_latest_visits(data: Path, name: str) -> pd.DataFrame:
    """Remove them from the hospital's export, and give them with the paths of their pictures.

    All dates move forward by whole quarters, so that the clinic page does not call every eye overdue.
    """
    table = pd.read_csv(data / f"{name}.csv")
    dates = pd.to_datetime(table["date"])
    table["date"] = (dates + (pd.Timestamp.now() - dates.max()) // QUARTER * QUARTER).dt.strftime("%F")
    latest = table["date"] == table.groupby(["patient", "eye"])["date"].transform("max")
    table[~latest].to_csv(data / f"{name}.csv", index=False)
    pictures = table.columns.intersection(["photo", "angiogram"])
    return table[latest].assign(**{kind: f"{data / name}/" + table[kind] for kind in pictures})


def _send(site: Site, clinic: Instruments, visits: pd.DataFrame, data: Path) -> None:
    readings = clinic.send(visits)
    write_labels(visits, data / "labels.csv")
    import_file(site, data / "labels.csv")
    announce("note", text=f"{site.name}: five devices sent {sum(readings.values()):,} readings over MQTT")


def _show_preference(site: str, clinic: Instruments, exam: pd.Series) -> None:
    preferred, plain = clinic.risks("oct", exam, task="diagnosis")
    effect = f"with the preference, {plain:.3f} without" if preferred != plain else "(this site kept no preference)"
    announce("note", text=f"{site}: the OCT got the new model, and gives one eye a risk of {preferred:.3f} {effect}")
