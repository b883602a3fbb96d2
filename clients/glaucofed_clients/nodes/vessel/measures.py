"""Vascular biomarkers from a mask. Sizes are relative to the field of view, so resolution does not change them."""

import numpy as np
from scipy import ndimage
from skimage.morphology import remove_small_holes, remove_small_objects

from glaucofed_clients.nodes.vessel.skeleton import Skeleton, length, trace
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
    distance = np.hypot(rows - disc.y, columns - disc.x) / disc.radius if disc else np.zeros(())
    regions = {
        "density": field,
        "density_peripapillary": field & (distance >= RING[0]) & (distance < RING[1]),
        "density_superior": field & above,
        "density_inferior": field & ~above,
    }
    values = {name: 100 * _ratio((mask & region).sum(), region.sum()) for name, region in regions.items()}

    shape = tuple(max(round(side * size / max(mask.shape)), 1) for side in mask.shape)
    skeleton = trace(_standard(mask, shape))
    lengths = np.array([length(segment) for segment in skeleton.segments])
    chords = np.array([np.hypot(*(segment[-1] - segment[0])) for segment in skeleton.segments])
    long = chords > SHORTEST * size
    inner = ndimage.minimum_filter(rescale(field, shape) > 0.5, 2 * round(EDGE * size) + 1, mode="constant")
    return values | {
        "length": float(lengths.sum() / size),
        "calibre": 100 * min(_ratio(mask.sum() / max(mask.shape) ** 2, lengths.sum() / size), 1.0),
        "tortuosity": max(_ratio(lengths[long].sum(), chords[long].sum()), 1.0),
        "fractal_dimension": _fractal_dimension(skeleton, size),
        "branch_points": skeleton.branch_points,
        "endings": sum(bool(inner[pixel]) for pixel in skeleton.endings),
    }


def _ratio(part: float, whole: float) -> float:
    return float(part / whole) if whole else np.nan


def _standard(mask: Array, shape: tuple[int, ...]) -> Array:
    """The mask in this shape, without specks and pinholes. The low cut keeps the thinnest vessels whole."""
    speck = round((max(shape) / 130) ** 2)
    scaled = ndimage.gaussian_filter(rescale(mask, shape), 0.5) > 0.3
    return np.asarray(remove_small_objects(remove_small_holes(scaled, max_size=speck), max_size=speck, connectivity=2))


def _fractal_dimension(skeleton: Skeleton, size: int) -> float:
    """By counting the boxes that the centre lines pass through: 1 for a line, and 2 for a net that fills the field."""
    if not skeleton.segments:
        return np.nan
    points = np.vstack(skeleton.segments)
    counts = [len(np.unique((points * across // size) @ (across, 1))) for across in BOXES]
    return float(np.polyfit(np.log(BOXES), np.log(counts), 1)[0].clip(0, 2))
