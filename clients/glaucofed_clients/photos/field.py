"""Where the retina is in a photo: its field of view, its border, and the halves of a stereo pair."""

import numpy as np
from PIL import Image
from scipy import fft, ndimage
from skimage.morphology import convex_hull_image

from glaucofed_common.messages import Array

SKETCH = 160  # pixels along the longer side, for decisions that need no detail
PAIR_ASPECT = 1.25  # a stereo pair is at least this much wider than high
PAIR_LIKENESS = 0.6  # correlation of its halves

Box = tuple[slice, slice]  # rows and columns


def resized(image: Array, longest: int) -> Array:
    """The image with its longer side at `longest` pixels."""
    height, width = image.shape[:2]
    scale = longest / max(height, width)
    size = max(round(width * scale), 1), max(round(height * scale), 1)
    return np.asarray(Image.fromarray(image).resize(size, Image.Resampling.BILINEAR, reducing_gap=3))


def convolved(image: Array, kernel: Array) -> Array:
    """The real part of a convolution, in the image's shape. scipy.signal has this too, but is slow to import."""
    padded = [fft.next_fast_len(length) for length in np.add(image.shape, kernel.shape) - 1]
    full = fft.ifft2(fft.fft2(image, padded) * fft.fft2(kernel, padded)).real
    top, left = np.subtract(kernel.shape, 1) // 2
    return np.asarray(full[top : top + image.shape[0], left : left + image.shape[1]])


def field_of_view(photo: Array) -> Array:
    """The mask of the retina, (height, width). It is convex, so a shadow on the retina never counts as border."""
    lit = _lit(resized(photo, SKETCH))
    if not lit.any():
        return np.ones(photo.shape[:2], bool)
    hull = Image.fromarray(convex_hull_image(lit).astype(np.uint8) * 255)
    return np.asarray(hull.resize(photo.shape[1::-1], Image.Resampling.BILINEAR)) > 127


def _lit(sketch: Array) -> Array:
    """Pixels that differ from a black, grey or white surround, less captions and specks."""
    corners = sketch[[0, 0, -1, -1], [0, -1, 0, -1]].astype(np.int16)
    plain = corners[(np.ptp(corners, axis=1) < 8) | (corners.max(axis=1) < 16)]
    channels = sketch.transpose(2, 0, 1).copy()  # a maximum over the first axis is many times as fast
    lit = channels.max(axis=0) > 6
    margin = np.clip(0.06 * np.median(channels.max(axis=0)), 5, 12)
    for surround in plain:
        lit &= np.abs(channels - surround[:, None, None]).max(axis=0) > margin
    regions, _ = ndimage.label(ndimage.binary_opening(lit, np.ones((3, 3))))
    areas = np.bincount(regions.ravel())
    areas[0] = 0
    return np.asarray((areas > 0.1 * areas.max())[regions])


def bounds(mask: Array) -> Box:
    """The smallest box around a mask that is not empty."""
    rows, columns = np.flatnonzero(mask.any(axis=1)), np.flatnonzero(mask.any(axis=0))
    return slice(int(rows[0]), int(rows[-1]) + 1), slice(int(columns[0]), int(columns[-1]) + 1)


def is_stereo(photo: Array) -> bool:
    """Whether a photo without its border holds two views side by side: they look alike, or a gutter parts them."""
    if photo.shape[1] < PAIR_ASPECT * photo.shape[0]:
        return False
    sketch = resized(photo, SKETCH)
    half = SKETCH // 2
    lit = _lit(sketch).sum(axis=0)
    if lit[half - 8 : half + 8].min() < 0.5 * min(lit[half // 2], lit[-half // 2]):
        return True
    green = np.log(sketch[..., 1] + 8.0)
    detail = ndimage.gaussian_filter(green, 1) - ndimage.gaussian_filter(green, 4)
    left, right = detail[:, :half], detail[:, half:]
    match = convolved(left, right[::-1, ::-1]).max()
    return bool(match > PAIR_LIKENESS * np.linalg.norm(left) * np.linalg.norm(right))


def locate(photo: Array) -> tuple[Box, Array]:
    """The box that leaves out the border, and the field of view inside it. Of a stereo pair, the right image's."""
    field = field_of_view(photo)
    rows, columns = bounds(field)
    if not is_stereo(photo[rows, columns]):
        return (rows, columns), field[rows, columns]
    middle = (columns.start + columns.stop) // 2
    field = field_of_view(photo[:, middle:])
    rows, columns = bounds(field)
    return (rows, slice(middle + columns.start, middle + columns.stop)), field[rows, columns]


def retina(photo: Array) -> tuple[Array, Array]:
    """The part of a photo that `locate` finds, and its field of view."""
    box, field = locate(photo)
    return photo[box], field
