"""Whether a photo can be assessed. The limits lie just outside the worst photos that clinics graded in public sets."""

import numpy as np
from scipy import ndimage

from glaucofed_clients.photos.field import SKETCH, resized
from glaucofed_common.messages import Array

SMALLEST = 48  # pixels along the shorter side
LONGEST_ASPECT = 3
DETAIL_SIZE = 112  # the side at which `check_detail` takes the square around the disc
NOT_FUNDUS = "the image is not a colour fundus photo"


class Unusable(Exception):
    """A photo cannot be assessed. The text says why, and holds nothing of the photo."""


def check_photo(photo: Array, field: Array) -> None:
    """Refuse a photo, without its border, that is tiny or blank, or has not a fundus's colour and texture."""
    if min(field.shape) < SMALLEST:
        raise Unusable(f"the picture is under {SMALLEST} pixels across")
    if max(field.shape) > LONGEST_ASPECT * min(field.shape):
        raise Unusable(NOT_FUNDUS)
    sketch = resized(photo, SKETCH).astype(np.float32)
    inside = resized(field * np.uint8(255), SKETCH) > 250
    inside = ndimage.binary_erosion(inside, iterations=4, border_value=1)
    if not inside.any() or sketch[inside].std(axis=0).max() < 1.5:
        raise Unusable("the photo is blank")
    red, green, blue = sketch[inside].T + 2
    if np.mean((red > 1.05 * blue) & (red > 0.75 * green)) < 0.6:
        raise Unusable(NOT_FUNDUS)
    # Red light passes through the retina, so a fundus is smoother in red than fur, wood or skin.
    shade = np.log(sketch[..., 0] + 10)
    roughness = np.median(np.abs(shade - ndimage.gaussian_filter(shade, 2))[inside])
    if roughness > (0.027 if field.mean() > 0.96 else 0.045):
        raise Unusable(NOT_FUNDUS)


def check_detail(square: Array) -> None:
    """Refuse a square around the disc that shows no vessels, or only noise."""
    green = np.log(square[..., 1] + np.float32(10))
    finest, fine, coarse, coarsest = (ndimage.gaussian_filter(green, sigma) for sigma in (1, 2, 4, 8))
    detail, shapes = np.quantile(np.abs([finest - fine, coarse - coarsest]), 0.95, axis=(1, 2))
    vessels = np.quantile(ndimage.grey_closing(finest, 9) - finest, 0.95)
    if detail <= 0.26 * shapes or vessels < 0.022:
        raise Unusable("the photo is too blurred to show the disc's vessels")
    if detail > 1.8 * shapes:
        raise Unusable(NOT_FUNDUS)
