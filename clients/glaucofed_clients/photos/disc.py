"""Finding the optic disc: a bright, round place where the vessels meet.

Brightness alone is drawn to glare, atrophy and the rim of the pupil, and none of these has vessels running into it.
"""

from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy import ndimage

from glaucofed_clients.photos.field import convolved, resized
from glaucofed_common.messages import Array

RADIUS = 14  # pixels: a photo is searched at the size that gives its disc about this radius
FULL_PHOTO = 0.072  # a disc's usual radius over the width of a round field: 0.06 at 50 degrees, 0.1 at 30
DISC_CROP = 0.28  # a disc's usual radius over the side of a disc crop
# Where no round field tells the scale: each radius that is tried, and how strongly it must answer to be believed.
UNFRAMED = {DISC_CROP: 1.0, 0.17: 1.3, 0.11: 1.4, 0.07: 1.4}


@dataclass(frozen=True)
class Disc:
    """In pixels of the photo."""

    x: float
    y: float
    radius: float
    fills_photo: bool = False  # the photo is a disc crop already


@dataclass(frozen=True)
class _Search:
    strength: float
    x: float
    y: float
    scale: float  # pixels of the search per pixel of the photo
    smooth: Array  # log brightness without the vessels
    inside: Array


def find_disc(photo: Array, field: Array) -> Disc:
    """The disc in a full photo or in a crop of any width. `field` is the photo's field of view."""
    rows, columns = np.flatnonzero(field.any(axis=1)), np.flatnonzero(field.any(axis=0))
    height, width = len(rows), len(columns)
    corners = field[rows[[0, 0, -1, -1]], columns[[0, -1, 0, -1]]]
    if corners.sum() <= 1 and field.sum() < 0.96 * height * width:
        return _outline(_search(photo, field, FULL_PHOTO * max(height, width), spread=1.0))
    side = min(height, width)
    searches = {share: _search(photo, field, share * side, spread=0.4) for share in UNFRAMED}
    best = max(UNFRAMED, key=lambda share: searches[share].strength / UNFRAMED[share])
    if best != DISC_CROP and (disc := _outline(searches[best])).radius < 0.21 * side:
        return disc
    return Disc(float(columns.mean()) + 0.5, float(rows.mean()) + 0.5, DISC_CROP * side, fills_photo=True)


def _search(photo: Array, field: Array, radius: float, spread: float) -> _Search:
    """The likeliest centre of a disc with about this radius. `spread`: its usual way from the middle, in widths."""
    longest = round(max(field.shape) * RADIUS / radius)
    small = np.log(resized(photo, longest) + np.float32(10))
    inside = resized(field.astype(np.uint8) * 255, longest) > 250
    rim = ~ndimage.binary_erosion(inside, iterations=8, border_value=1)
    halo = rim & (small[..., 0] < ndimage.maximum_filter(small[..., 0], 9) - 0.4)
    inside = ndimage.binary_erosion(inside & ~halo, iterations=2, border_value=1)
    nearest = ndimage.distance_transform_edt(~inside, return_distances=False, return_indices=True)
    small = small[tuple(nearest)]
    vessels = ndimage.grey_closing(small[..., 1], size=(5, 5)) - small[..., 1]
    smooth = ndimage.grey_closing(small[..., :2].mean(axis=2), size=(5, 5))
    around = _local_mean(smooth, inside, 1.6 * RADIUS)
    bright = np.maximum(_local_mean(smooth, inside, 0.45 * RADIUS) - around, 0)
    score = np.sqrt(bright + 0.02) * np.maximum(_convergence(vessels, inside), 0) * np.where(rim, 0.5, 1) * inside
    down, across = (np.exp(-0.5 * (np.linspace(-0.5, 0.5, length) / spread) ** 2) for length in score.shape)
    score *= np.outer(down, across)
    y, x = np.unravel_index(score.argmax(), score.shape)
    return _Search(float(score[y, x]), float(x), float(y), longest / max(field.shape), smooth, inside)


def _local_mean(values: Array, inside: Array, sigma: float) -> Array:
    weight = ndimage.gaussian_filter(inside.astype(np.float32), sigma, mode="constant", truncate=2.5)
    total = ndimage.gaussian_filter(values * inside, sigma, mode="constant", truncate=2.5)
    return np.asarray(total / np.maximum(weight, 1e-3))


def _convergence(vessels: Array, inside: Array) -> Array:
    """Per pixel, how much vessel nearby points at it."""
    xx, yy, xy = (ndimage.gaussian_filter(-vessels, 1.1, order=order) for order in ((0, 2), (2, 0), (1, 1)))
    across = (xx - yy) + 2j * xy  # its angle is twice the direction across a line
    line = np.maximum(np.minimum(np.abs(across), 2 * (xx + yy)), 0) * inside
    line = np.minimum(line, np.quantile(line, 0.99))
    along = -line * across / (np.abs(across) + 1e-9)
    reach, spokes = _spokes()
    votes = convolved(along, spokes) + 0.25 * convolved(line, reach)
    return np.asarray(ndimage.gaussian_filter(votes, 0.2 * RADIUS))


@cache
def _spokes() -> tuple[Array, Array]:
    """How much a vessel counts by its place around a centre, and the same turned by twice its bearing."""
    y, x = np.mgrid[-3 * RADIUS : 3 * RADIUS + 1, -3 * RADIUS : 3 * RADIUS + 1]
    distance, bearing = np.hypot(x, y) / RADIUS, np.arctan2(y, x)
    reach = np.exp(-((distance / 1.5) ** 2)) * (0.4 + np.sin(bearing) ** 2)  # the arcades leave up and down
    reach /= reach.sum()
    return reach, reach * np.minimum(distance / 0.5, 1) * np.exp(-2j * bearing)


def _outline(search: _Search) -> Disc:
    """The circle near the search's centre across which brightness falls most evenly."""
    radii = RADIUS * np.geomspace(0.8, 1.55, 12)
    shifts = np.linspace(-0.7 * RADIUS, 0.7 * RADIUS, 15)
    angles = np.linspace(0, 2 * np.pi, 32, endpoint=False)
    dy, dx, radius = (grid.ravel() for grid in np.meshgrid(shifts, shifts, radii, indexing="ij"))
    height, width = search.smooth.shape
    rows = np.rint(search.y + dy[:, None] + radius[:, None] * np.sin(angles)).astype(int).clip(0, height - 1)
    columns = np.rint(search.x + dx[:, None] + radius[:, None] * np.cos(angles)).astype(int).clip(0, width - 1)
    down, right = (ndimage.gaussian_filter(search.smooth, 1.0, order=order) for order in ((1, 0), (0, 1)))
    fall = -(down[rows, columns] * np.sin(angles) + right[rows, columns] * np.cos(angles))
    evenness = (np.sign(fall) * np.sqrt(np.abs(fall))).mean(axis=1)
    usual = np.exp(-0.5 * (np.log(radius / RADIUS) / 0.7) ** 2 - 0.5 * (dx**2 + dy**2) / (1.2 * RADIUS) ** 2)
    best = (evenness * usual).argmax()
    x, y = search.x + dx[best] + 0.5, search.y + dy[best] + 0.5
    return Disc(float(x / search.scale), float(y / search.scale), float(radius[best] / search.scale))
