"""From images to vascular biomarkers: for a table of examinations, and into a site's store."""

import json
from functools import partial
from pathlib import Path

import numpy as np
from pandas import DataFrame, Series, concat

from glaucofed_clients.images import decode_image
from glaucofed_clients.nodes.vessel.analysis import analyse, in_parallel
from glaucofed_clients.nodes.vessel.measures import MEASURES
from glaucofed_clients.nodes.vessel.segment import Segmenter, site_segmenter
from glaucofed_clients.site import Site
from glaucofed_common.errors import InputError
from glaucofed_common.files import write_file
from glaucofed_common.modelfolder import Model
from glaucofed_common.settings.unet import IMAGE_KINDS, ImageKind

VERSION = 2  # of the cached measures
BIOMARKERS = {kind: [f"{kind}_vessel_{name}" for name in MEASURES] for kind in IMAGE_KINDS}


def derive(exams: DataFrame, model: Model | None, cache: Path | None = None) -> DataFrame:
    """The biomarkers of each row's `photo` and `angiogram`, on the same index; NaN where one cannot be assessed.

    Without a model they come from the ridge filter. `cache` is a site's, whose images are named by their content.
    """
    tables = [_table(exams[kind].dropna(), kind, model, cache) for kind in IMAGE_KINDS if exams[kind].notna().any()]
    return concat([exams[[]], *tables], axis=1)


def _table(paths: Series, kind: ImageKind, model: Model | None, cache: Path | None) -> DataFrame:
    method = f"{model.hash}-{model.card.threshold}" if model else "ridge"
    file = cache and cache / "vessels" / f"{kind}-{VERSION}-{method}.json"
    known: dict[str, dict[str, float]] = json.loads(file.read_bytes()) if file and file.exists() else {}
    keys = [Path(path).name if cache else path for path in paths]
    if new := {key: path for key, path in zip(keys, paths, strict=True) if key not in known}:
        known |= zip(new, in_parallel(partial(_measures, Segmenter.of(model), kind), new.values()), strict=True)
        if file:
            write_file(file, json.dumps(known))
    return DataFrame([known[key] for key in keys], paths.index, MEASURES, float).set_axis(BIOMARKERS[kind], axis=1)


def _measures(segmenter: Segmenter, kind: ImageKind, path: str) -> dict[str, float]:
    try:
        return analyse(decode_image(Path(path)), segmenter, kind).measures
    except InputError:
        return {}


def refresh(site: Site) -> None:
    """Bring the store's vascular biomarkers up to date with its images and its newest segmenter."""
    exams = site.store.exams().set_index("exam").dropna(how="all", subset=list(IMAGE_KINDS))
    derived = derive(exams, site_segmenter(site), site.cache)
    if not np.allclose(derived, exams.reindex(columns=derived.columns).astype(float), equal_nan=True):
        site.store.put_derived(derived)
