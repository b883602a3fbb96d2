"""Vascular biomarkers from a mask. Sizes are relative to the field of view, so resolution does not change them."""

import numpy as np
from scipy import ndimage
from skimage.morphology import remove_small_holes, remove_small_objects

from glaucofed_clients.nodes.vessel.skeleton import trace
from glaucofed_clients.nodes.vessel.view import rescale
from glaucofed_clients.photos.disc import Disc
from glaucofed_common.messages import Array
from glaucofed_common.settings.unet import SIZE

MEASURES = (
    "density",
    "density_peripapillary",
    "density_superior",
    "density_inferior",
    "length",
    "calibre",
    "tortuosity",
    "fractal_dimension",
    "branch_points",
    "endings",
)
RING = 1, 2  # the peripapillary ring, in disc radii from the disc's centre
BOXES = 16, 32, 64  # across the field, for the fractal dimension
SHORTEST = 0.03  # of the field's width: a shorter segment tells nothing of tortuosity
EDGE = 0.025  # of the field's width: a vessel that stops this near the field's edge has left it, and not ended


def measure(mask: Array, field: Array | None = None, disc: Disc | None = None, size: int = SIZE) -> dict[str, float]:
    """Each of `MEASURES`, NaN where the mask cannot give it. `mask` and `field` are bool, cut to the field of view.

    Densities are in % of the area. Superior and inferior part at the disc, or else at the middle. The skeleton is
    traced with the field `size` pixels wide; length is in widths of the field, and calibre in % of that width.
    """
    field = np.ones_like(mask) if field is None else field
    mask = mask & field
    rows, columns = np.arange(mask.shape[0])[:, None] + 0.5, np.arange(mask.shape[1]) + 0.5
    above = rows < (disc.y if disc else mask.shape[0] / 2)
    squared = ((rows - disc.y) / disc.radius) ** 2 + ((columns - disc.x) / disc.radius) ** 2 if disc else np.zeros(())
    regions = {
        "density": field,
        "density_peripapillary": field & (squared >= RING[0] ** 2) & (squared < RING[1] ** 2),
        "density_superior": field & above,
        "density_inferior": field & ~above,
    }
    values = {name: 100 * _share(mask, region) for name, region in regions.items()}

    shape = tuple(max(round(side * size / max(mask.shape)), 1) for side in mask.shape)
    skeleton = trace(_standard(mask, shape))
    lengths, long = skeleton.lengths, skeleton.chords > SHORTEST * size
    return values | {
        "length": float(lengths.sum() / size),
        "calibre": 100 * min(_ratio(mask.sum() / max(mask.shape) ** 2, lengths.sum() / size), 1.0),
        "tortuosity": max(_ratio(lengths[long].sum(), skeleton.chords[long].sum()), 1.0),
        "fractal_dimension": _fractal_dimension(skeleton.points, size),
        "branch_points": skeleton.branch_points,
        "endings": _within(rescale(field, shape) > 0.5, skeleton.endings, round(EDGE * size)),
    }


def _share(mask: Array, region: Array) -> float:
    return _ratio(int(np.count_nonzero(mask & region)), int(np.count_nonzero(region)))


def _ratio(part: float, whole: float) -> float:
    return float(part / whole) if whole else np.nan


def _standard(mask: Array, shape: tuple[int, ...]) -> Array:
    """The mask in this shape, without specks and pinholes. The low cut keeps the thinnest vessels whole."""
    speck = round((max(shape) / 130) ** 2)
    scaled = ndimage.gaussian_filter(rescale(mask, shape), 0.5) > 0.3
    return np.asarray(remove_small_objects(remove_small_holes(scaled, max_size=speck), max_size=speck, connectivity=2))


def _within(field: Array, points: Array, reach: int) -> int:
    """How many points have only field within `reach` pixels of them."""
    padded, side = np.pad(field, reach), 2 * reach + 1
    return sum(bool(padded[y : y + side, x : x + side].all()) for y, x in points.tolist())


def _fractal_dimension(points: Array, size: int) -> float:
    """By counting the boxes that the centre lines pass through: 1 for a line, and 2 for a net that fills the field."""
    if not len(points):
        return np.nan
    counts = [len(np.unique((points * across // size) @ (across, 1))) for across in BOXES]
    return float(np.polyfit(np.log(BOXES), np.log(counts), 1)[0].clip(0, 2))
