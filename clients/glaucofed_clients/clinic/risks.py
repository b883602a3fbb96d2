"""The risk that a site shows for an examination, and what drives it. Every figure comes from `assess`."""

import threading
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import logit

from glaucofed_clients.assess import assess
from glaucofed_clients.site import Site
from glaucofed_common import scoring
from glaucofed_common.catalogue import CATALOGUE
from glaucofed_common.errors import InputError, suggest
from glaucofed_common.modelfolder import CARD, Model, load_model
from glaucofed_common.settings.cnn_lstm import CnnLstmTask
from glaucofed_common.settings.unet import IMAGE_KINDS

NO_MODEL = "this site has no model yet"
VESSELS = [name for name, known in CATALOGUE.items() if known.category == "vessel"]
# By node, best informed first.
SOURCES = {"fusion": "all sources together", "tabular": "biomarkers", "imaging": "photos", "vessel": "vessels"}


@dataclass(frozen=True)
class Driver:
    biomarker: str
    value: float
    average: float  # of the patients that the model learned from
    risk_if_average: float  # with this one value replaced by the average
    effect: float  # in log-odds, which tell drivers apart also where the risk is near 0 or 1


# Per site: which versions are in use, and their models. Callers tell a new model from an old one by identity.
_LOADED: dict[Path, tuple[dict[Path, int], list[Model]]] = {}
_LOADING = threading.Lock()


def site_models(site: Site, task: str | None = None) -> list[Model]:
    """The models that give a risk, best informed first; or only the one named."""
    folders = [(site.models.folder / name).resolve() for name in site.models.tasks()]
    versions = {folder: (folder / CARD).stat().st_mtime_ns for folder in folders}
    with _LOADING:
        if site.folder not in _LOADED or _LOADED[site.folder][0] != versions:
            _LOADED[site.folder] = versions, list(map(load_model, folders))
        models = _LOADED[site.folder][1]
    named = {model.card.task.name: model for model in models if model.card.task.kind.predict}
    if task is None:
        return sorted(named.values(), key=_precedence)
    if task not in named:
        raise InputError(f"this site has no model '{task}' that gives a risk; {suggest(task, named)}")
    return [named[task]]


def _precedence(model: Model) -> tuple[bool, int, bool]:
    task = model.card.task
    return _endpoint(model) is not None, list(SOURCES).index(task.node), task.model != "mlp"


def _endpoint(model: Model) -> str | None:
    """What a photo model predicts, if that is not the usual label."""
    task = model.card.task
    return task.endpoint if isinstance(task, CnnLstmTask) and task.endpoint != "label" else None


def source(model: Model) -> str:
    """What a model reads, in words."""
    return SOURCES[model.card.task.node] + (f", for the {_endpoint(model)} endpoint" if _endpoint(model) else "")


def _reads_vessels(model: Model) -> bool:
    return not set(VESSELS).isdisjoint(model.card.biomarkers)


def read_images(models: Sequence[Model]) -> bool:
    """Whether an examination with an image may be slow to assess."""
    return any(model.card.task.node == "imaging" or _reads_vessels(model) for model in models)


def with_vessels(site: Site, models: Sequence[Model], exams: pd.DataFrame, cache: Path | None) -> pd.DataFrame:
    """Adds the vessel measures that a model reads, for images that came after the last run measured them."""
    new = exams[list(IMAGE_KINDS)].notna().any(axis=1) & exams.reindex(columns=VESSELS).isna().all(axis=1)
    if not (any(map(_reads_vessels, models)) and new.any()):
        return exams
    from glaucofed_clients.nodes.vessel.derive import derive  # scikit-image is slow to import
    from glaucofed_clients.nodes.vessel.segment import site_segmenter

    measured = derive(exams[new], site_segmenter(site), cache).reindex(exams.index)
    return exams.assign(**measured.fillna(exams.reindex(columns=measured.columns)))


def leading_risks(models: Sequence[Model], exams: pd.DataFrame, cache: Path | None) -> pd.DataFrame:
    """Per examination: `risk`, `note`, `task` and `threshold` of the first model that can assess it."""
    leading = unassessed(exams, "" if models else NO_MODEL)
    for model in models:
        waiting = leading["risk"].isna()
        if waiting.any():  # a model may read a patient's earlier visits and other eye
            whole = exams[exams["patient"].isin(exams["patient"][waiting])]
            leading = fill_risks(leading, model, assess(model, whole, cache))
    return leading


def unassessed(exams: pd.DataFrame, note: str) -> pd.DataFrame:
    return pd.DataFrame({"risk": np.nan, "note": note, "task": "", "threshold": np.nan}, index=exams.index)


def fill_risks(leading: pd.DataFrame, model: Model, scored: pd.DataFrame) -> pd.DataFrame:
    """Take `model`'s risks where there are none yet. Where it has none either, the first reason stays."""
    note = scored["note"].fillna("").astype(str).str.replace("cannot assess: ", "")
    scored = scored.assign(note=note, task=model.card.task.name, threshold=model.card.threshold)
    scored = scored.reindex(leading.index)
    taken = leading["risk"].isna() & (scored["risk"].notna() | (leading["note"] == "") & scored["task"].notna())
    return leading.mask(taken, scored[leading.columns], axis=0)


def drivers(model: Model, exams: pd.DataFrame, row: int) -> list[Driver]:
    """What each measured biomarker adds to the risk of one row of a patient's examinations, largest first."""
    averages = {
        name: model.card.scaling[name].mean if name in model.card.scaling else float(model.weights[scoring.MEAN][place])
        for place, name in enumerate(model.card.biomarkers)
        if name in exams and pd.notna(exams.at[row, name])
    }
    if not averages:
        return []
    # The patient is copied once per biomarker, so that one call scores them all.
    copy, place = np.divmod(np.arange((len(averages) + 1) * len(exams)), len(exams))
    copies = exams.iloc[place].reset_index(drop=True)
    copies = copies.assign(patient=copy.astype(str), series=copies["series"] + copy * (exams["series"].max() + 1))
    rows = np.flatnonzero(exams.index[place] == row)
    for altered, (name, average) in zip(rows[1:], averages.items(), strict=True):
        copies.at[altered, name] = average
    risk, *others = assess(model, copies)["risk"].to_numpy(float)[rows].clip(1e-12, 1 - 1e-12).tolist()
    found = [
        Driver(name, float(exams.at[row, name]), average, other, float(logit(risk) - logit(other)))
        for (name, average), other in zip(averages.items(), others, strict=True)
    ]
    return sorted((driver for driver in found if abs(driver.effect) > 0), key=lambda driver: -abs(driver.effect))
