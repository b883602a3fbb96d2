"""From images to vascular biomarkers: for one image, for a table of examinations, and into a site's store."""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from pandas import DataFrame

from glaucofed_clients.nodes.vessel.measures import MEASURES, measure
from glaucofed_clients.nodes.vessel.segment import Segmenter, site_segmenter
from glaucofed_clients.nodes.vessel.view import View, is_grey, look, read_image
from glaucofed_clients.photos.disc import DISC_CROP, Disc, find_disc
from glaucofed_clients.photos.prepare import Prepared
from glaucofed_clients.photos.quality import DETAIL_SIZE, SMALLEST, Unusable, check_detail, check_photo
from glaucofed_clients.site import Site
from glaucofed_common.errors import InputError
from glaucofed_common.files import write_file
from glaucofed_common.messages import Array
from glaucofed_common.modelfolder import Model
from glaucofed_common.settings.unet import IMAGE_KINDS, ImageKind

VERSION = 1  # of the cached measures
BIOMARKERS = {kind: [f"{kind}_vessel_{name}" for name in MEASURES] for kind in IMAGE_KINDS}
FEWEST_VESSELS = 1.0  # % of the field; a mask with less tells of the image, and not of the eye
SCANNED_DISC = 0.18  # the disc's radius over the width of a disc-centred angiogram: 0.8 mm in a scan of 4.5 mm


@dataclass(frozen=True)
class Analysis:
    kind: ImageKind
    mask: Array  # bool, at the size of the whole image
    measures: dict[str, float]  # empty where the image cannot be assessed
    note: str = ""


def analyse(image: Array, segmenter: Segmenter, kind: ImageKind | None = None) -> Analysis:
    """Any image gets a mask. Only one of sound quality gets measures, for blur would read as a loss of vessels."""
    view = look(image, segmenter.size, kind)
    whole = segmenter.map(view) > 0.5
    mask = whole[view.box]
    try:
        if min(mask.shape) < SMALLEST:
            raise Unusable(f"the picture is under {SMALLEST} pixels across")
        disc = _photographed_disc(view) if view.kind == "photo" else _scanned_disc(mask)
        if 100 * mask[view.field].mean() < FEWEST_VESSELS:
            raise Unusable("the image shows too few vessels")
    except Unusable as reason:
        return Analysis(view.kind, whole, {}, f"cannot assess: {reason}")
    note = "" if disc else "the scan is not centred on the disc, so it has no peripapillary density"
    return Analysis(view.kind, whole, measure(mask, view.field, disc, max(view.working)), note)


def _photographed_disc(view: View) -> Disc:
    """After the imaging node's quality checks. A red-free photo shows vessels well, so it may lack colour."""
    if not is_grey(view.image):
        check_photo(view.image, view.field)
    disc = find_disc(view.image, view.field)
    check_detail(Prepared(view.image, view.field, disc, disc.x, disc.y, disc.radius / DISC_CROP).square(DETAIL_SIZE))
    return disc


def _scanned_disc(mask: Array) -> Disc | None:
    """Large vessels crowd the middle of a disc scan, and avoid the middle of a macular one."""
    height, width = mask.shape
    middle = mask[height * 2 // 5 : height * 3 // 5, width * 2 // 5 : width * 3 // 5]
    return Disc(width / 2, height / 2, SCANNED_DISC * max(mask.shape)) if middle.mean() > 1.5 * mask.mean() else None


def derive(exams: DataFrame, model: Model | None, cache: Path | None = None) -> DataFrame:
    """The biomarkers of each row's `photo` and `angiogram`, on the same index; NaN where one cannot be assessed.

    Without a model they come from the ridge filter. `cache` is a site's, whose images are named by their content.
    """
    file = cache and cache / "vessels" / f"measures-{VERSION}-{model.hash if model else 'ridge'}.json"
    known: dict[str, dict[str, float]] = json.loads(file.read_bytes()) if file and file.exists() else {}
    rows: dict[int, dict[str, float]] = {index: {} for index in exams.index}
    segmenter = None  # loading it imports torch, so it waits for the first new image
    for kind in IMAGE_KINDS:
        for index, path in exams[kind].dropna().items():
            key = f"{kind} {Path(path).name if cache else path}"
            if key not in known:
                segmenter = segmenter or Segmenter.of(model)
                known[key] = _measures(path, segmenter, kind)
            rows[index] |= {f"{kind}_vessel_{name}": value for name, value in known[key].items()}
    if file and segmenter:
        write_file(file, json.dumps(known))
    columns = [name for kind in IMAGE_KINDS if exams[kind].notna().any() for name in BIOMARKERS[kind]]
    return DataFrame(list(rows.values()), exams.index, columns, float)


def _measures(path: str, segmenter: Segmenter, kind: ImageKind) -> dict[str, float]:
    try:
        return analyse(read_image(path), segmenter, kind).measures
    except InputError:
        return {}


def refresh(site: Site) -> None:
    """Bring the store's vascular biomarkers up to date with its images and its newest segmenter."""
    exams = site.store.exams().set_index("exam").dropna(how="all", subset=list(IMAGE_KINDS))
    derived = derive(exams, site_segmenter(site), site.cache)
    if not np.allclose(derived, exams.reindex(columns=derived.columns).astype(float), equal_nan=True):
        site.store.put_derived(derived)
