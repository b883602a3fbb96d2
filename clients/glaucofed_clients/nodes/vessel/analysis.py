"""From one image to its vessels and their measures, or to the reason why it has none."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
from PIL import Image

from glaucofed_clients.nodes.vessel.measures import measure
from glaucofed_clients.nodes.vessel.segment import Segmenter
from glaucofed_clients.nodes.vessel.view import View, is_grey, look
from glaucofed_clients.parallel import side_by_side
from glaucofed_clients.photos.disc import DISC_CROP, Disc, find_disc
from glaucofed_clients.photos.prepare import Prepared
from glaucofed_clients.photos.quality import DETAIL_SIZE, SMALLEST, Unusable, check_detail, check_photo
from glaucofed_clients.progress import counted
from glaucofed_common.messages import Array
from glaucofed_common.settings.unet import ImageKind

FEWEST_VESSELS = 1.0  # % of the field; a mask with less tells of the image, and not of the eye
SCANNED_DISC = 0.18  # the disc's radius over the width of a disc-centred angiogram: 0.8 mm in a scan of 4.5 mm

Result = TypeVar("Result")


@dataclass(frozen=True)
class Analysis:
    view: View
    likeness: Array  # as `Segmenter.likeness`
    measures: dict[str, float]  # empty where the image cannot be assessed
    note: str = ""

    def mask(self) -> Array:
        """bool, at the size of the whole image."""
        return self.view.restore(self.likeness) > 127


def analyse(image: Image.Image, segmenter: Segmenter, kind: ImageKind | None = None) -> Analysis:
    """Any image gets a mask. Only one of sound quality gets measures, for blur would read as a loss of vessels."""
    view = look(image, segmenter.size, kind)
    likeness = segmenter.likeness(view)
    mask, field = likeness > 0.5, view.inside > 0.5
    try:
        if min(view.field.shape) < SMALLEST:
            raise Unusable(f"the picture is under {SMALLEST} pixels across")
        disc = _photographed_disc(view) if view.kind == "photo" else _scanned_disc(mask)
        if 100 * np.count_nonzero(mask) < FEWEST_VESSELS * np.count_nonzero(field):
            raise Unusable("the image shows too few vessels")
    except Unusable as reason:
        return Analysis(view, likeness, {}, f"cannot assess: {reason}")
    note = "" if disc else "the scan is not centred on the disc, so it has no peripapillary density"
    return Analysis(view, likeness, measure(mask, field, disc, max(view.working)), note)


def in_parallel(work: Callable[..., Result], *columns: Collection[object]) -> list[Result]:
    """As `map`, on several cores."""
    with side_by_side(work, *columns) as results:
        return list(counted(results, len(columns[0]), "images measured"))


def _photographed_disc(view: View) -> Disc:
    """At the standard scale, after the imaging node's quality checks, which a red-free photo may pass too."""
    if not is_grey(view.image):
        check_photo(view.image, view.field)
    disc = view.disc or find_disc(view.image, view.field)
    check_detail(Prepared(view.image, view.field, disc, disc.x, disc.y, disc.radius / DISC_CROP).square(DETAIL_SIZE))
    scale = max(view.working) / max(view.field.shape)
    return Disc(scale * disc.x, scale * disc.y, scale * disc.radius)


def _scanned_disc(mask: Array) -> Disc | None:
    """Large vessels crowd the middle of a disc scan, and avoid the middle of a macular one."""
    height, width = mask.shape
    middle = mask[height * 2 // 5 : height * 3 // 5, width * 2 // 5 : width * 3 // 5]
    return Disc(width / 2, height / 2, SCANNED_DISC * max(mask.shape)) if middle.mean() > 1.5 * mask.mean() else None
