"""Synthetic cohorts as tables, as files with their source file, and as a whole consortium with its run file."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd
import tomli_w
from PIL import Image

from glaucofed.synthetic.course import Hospital, find_hospital, stream, truth
from glaucofed.synthetic.drawing import draw_angiogram, draw_fundus
from glaucofed.synthetic.tables import BIOMARKERS, measure
from glaucofed_common.catalogue import CATALOGUE
from glaucofed_common.errors import InputError, suggest
from glaucofed_common.files import write_file

ROLES = ("patient", "eye", "date", "sex", "device", "label", "label_disc", "label_field")
PICTURES = ("photo", "angiogram", "vessel_mask")
NOTICE = "# Synthetic data: no patient stands behind it.\n"

# Per hospital of the consortium: the categories that it does not measure, and the pictures that it holds.
MEMBERS = {
    "north": ((), ("photo", "vessel_mask")),
    "south": (("octa", "choroid", "gcc", "macula"), ("photo",)),
    "east": (("field", "quality", "onh"), ("angiogram", "vessel_mask")),
}
TASKS = (
    {"name": "vessels", "node": "vessel", "model": "unet"},
    {"name": "diagnosis", "node": "tabular", "model": "mlp"},
    {"name": "photos", "node": "imaging", "model": "cnn_lstm"},
)


def cohort(
    patients: int,
    seed: int = 0,
    *,
    hospital: Hospital | str = "north",
    visits: int = 1,
    eyes: int = 2,
    biomarkers: Sequence[str] = BIOMARKERS,
    folder: str | Path | None = None,
    pictures: Sequence[str] = ("photo",),
    size: int = 192,
) -> pd.DataFrame:
    """One row per visit of one eye, with the columns of `ROLES` and then `biomarkers`. Dates are ISO text.

    With a `folder`, each row's `pictures` are drawn into it, `size` pixels wide, and columns of those names hold
    their absolute paths. `vessel_mask` belongs to the photo, or else to the angiogram.
    """
    for key, names, known in ("biomarkers", biomarkers, BIOMARKERS), ("pictures", pictures, PICTURES):
        for name in set(names) - set(known):
            raise InputError(f"{key}: a synthetic cohort has no '{name}'; {suggest(name, known)}")
    hospital = find_hospital(hospital)
    hidden = truth(patients, seed, hospital=hospital, visits=visits, eyes=eyes)
    measured = measure(hidden.table_damage.to_numpy().reshape(patients, eyes, visits), seed, hospital)
    table = hidden.assign(device=hospital.device).join(measured)[[*ROLES, *biomarkers]]
    if folder is None or not pictures:
        return table
    if set(pictures) == {"vessel_mask"}:
        raise InputError("pictures: a vessel_mask needs its photo or angiogram; name one of them too")
    return table.join(_draw_all(hidden, hospital, Path(folder), pictures, size))


def _draw_all(
    hidden: pd.DataFrame, hospital: Hospital, folder: Path, pictures: Sequence[str], size: int
) -> pd.DataFrame:
    folder.mkdir(parents=True, exist_ok=True)
    paths = [_draw(row, hospital, folder.resolve(), pictures, size) for row in hidden.itertuples()]
    return pd.DataFrame(paths, hidden.index)


def _draw(row: Any, hospital: Hospital, folder: Path, pictures: Sequence[str], size: int) -> dict[str, str]:
    """Draw and save the pictures of one row of the truth, and give their paths."""
    seed = int(stream(0, row.patient, row.eye).integers(2**63))
    shot = {"vessel_loss": row.vessel_loss, "size": size, "visit": int(row.date.replace("-", ""))}
    drawings = {}
    if "photo" in pictures:
        drawings["photo"] = draw_fundus(seed, cup=row.cup, eye=row.eye, camera=hospital.camera, **shot)
    if "angiogram" in pictures:
        drawings["angiogram"] = draw_angiogram(seed, **shot)
    images = {role: drawing.image for role, drawing in drawings.items()}
    if "vessel_mask" in pictures:
        images["vessel_mask"] = next(iter(drawings.values())).vessels
    paths = {role: str(folder / f"{row.patient}-{row.eye}-{row.date}-{role}.png") for role in images}
    for role, image in images.items():
        Image.fromarray(image).save(paths[role], compress_level=1)
    return paths


def write_source(table: pd.DataFrame, path: str | Path) -> Path:
    """Write a cohort as the source file `path`, with its CSV table beside it. Pictures stay where they are."""
    path = Path(path)
    home, table = path.parent.resolve(), table.copy()
    columns: dict[str, Any] = {name: name for name in table}
    for role in set(PICTURES) & set(table):
        files = [Path(file).absolute() for file in table[role].dropna()]
        place = Path(os.path.commonpath([file.parent for file in files] or [home]))
        folder = place.relative_to(home) if place.is_relative_to(home) else place
        columns[role] = {"column": role, "folder": str(folder)}
        table.loc[table[role].notna(), role] = [str(file.relative_to(place)) for file in files]
    write_file(path.with_suffix(".csv"), table.to_csv(index=False), durable=False)
    source = {"table": path.with_suffix(".csv").name, "columns": columns}
    write_file(path, NOTICE + tomli_w.dumps(source), durable=False)
    return path


def write_consortium(
    folder: str | Path,
    *,
    patients: int = 120,
    seed: int = 0,
    visits: int = 2,
    photographed: int = 60,
    pictured_visits: int | None = None,
    size: int = 192,
    tasks: Sequence[Mapping[str, Any]] = TASKS,
) -> Path:
    """Write three hospitals that hold different biomarkers and pictures, and give the path of their run file.

    Each has `patients` patients, of whom the first `photographed` have pictures: at their last
    `pictured_visits` visits, or else at all.
    """
    folder = Path(folder)
    for name, (lacking, pictures) in MEMBERS.items():
        held = [biomarker for biomarker in BIOMARKERS if CATALOGUE[biomarker].category not in lacking]
        table = cohort(patients, seed, hospital=name, visits=visits, biomarkers=held)
        hidden = truth(patients, seed, hospital=name, visits=visits).head(photographed * 2 * visits)
        hidden = hidden.groupby(["patient", "eye"]).tail(pictured_visits or visits)
        paths = _draw_all(hidden, find_hospital(name), folder / name, pictures, size)
        write_source(table.join(paths), folder / f"{name}.toml")
    sites = [{"name": name, "sources": [f"{name}.toml"]} for name in MEMBERS]
    run = {"seed": seed, "synthetic": True, "sites": sites, "tasks": [dict(task) for task in tasks]}
    write_file(folder / "run.toml", NOTICE + tomli_w.dumps(run), durable=False)
    return folder / "run.toml"
