"""From a photo's file to what a network sees: a square around the disc, at one scale and in standard colours."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
from PIL import Image, ImageOps
from scipy import ndimage

from glaucofed_clients.photos.disc import DISC_CROP, Disc, find_disc
from glaucofed_clients.photos.field import resized, retina
from glaucofed_clients.photos.quality import DETAIL_SIZE, Unusable, check_detail, check_photo
from glaucofed_common.messages import Array

LONGEST = 1024  # pixels; a larger photo is reduced first
MARGIN = 1.25  # a prepared square over what a network sees of it: room to shift, turn and zoom
Framing = Literal["disc", "retina"]


@dataclass(frozen=True)
class Prepared:
    """A usable photo without its border, and the square of it that a network sees."""

    photo: Array
    field: Array
    disc: Disc
    x: float  # the square's centre and side, in pixels of `photo`
    y: float
    side: float

    def cut(self, image: Array, size: int, margin: float = 1.0) -> Array:
        """The square of a uint8 image laid out like `photo`, at `size` pixels. Past its edge, it is mirrored."""
        half = margin * self.side / 2
        rows = _mirrored(round(self.y - half), round(self.y + half), image.shape[0])
        columns = _mirrored(round(self.x - half), round(self.x + half), image.shape[1])
        return np.asarray(Image.fromarray(image[rows][:, columns]).resize((size, size), Image.Resampling.BICUBIC))

    def square(self, size: int, margin: float = 1.0) -> Array:
        """The photo's square, with the black outside the field painted over: where a disc lies must not tell."""
        return painted_over(
            self.cut(self.photo, size, margin), self.cut(self.field * np.uint8(255), size, margin) > 250
        )


def _mirrored(start: int, stop: int, length: int) -> Array:
    places = np.arange(start, stop) % (2 * length)
    return np.minimum(places, 2 * length - 1 - places)


def painted_over(square: Array, inside: Array) -> Array:
    """The square with all that is outside the field, or in its dark rim, blended from the nearest retina."""
    if inside.all() or not inside.any():
        return square
    step = max(len(square) // 40, 1)
    dark = ~inside | (square[..., 0] < 0.5 * np.median(square[inside, 0]))
    lit = ndimage.distance_transform_edt(~ndimage.binary_propagation(~inside, mask=dark)) > step
    nearest = ndimage.distance_transform_edt(~lit, return_distances=False, return_indices=True)
    blend = ndimage.uniform_filter(square[tuple(nearest)], (3 * step, 3 * step, 1))
    return np.where(lit[..., None], square, blend)


def read_photo(path: str | Path) -> Array:
    try:
        with Image.open(path) as image:
            image.draft("RGB", (LONGEST, LONGEST))
            photo = np.asarray(ImageOps.exif_transpose(image).convert("RGB"))
    except (OSError, ValueError, Image.DecompressionBombError):
        raise Unusable("the photo cannot be read") from None
    return resized(photo, LONGEST) if max(photo.shape) > LONGEST else photo


def prepare(photo: Array, framing: Framing = "disc") -> Prepared:
    """Raises `Unusable` for a photo that is blank, blurred, tiny or not of a fundus."""
    photo, field = retina(photo)
    check_photo(photo, field)
    disc = find_disc(photo, field)
    close = Prepared(photo, field, disc, disc.x, disc.y, disc.radius / DISC_CROP)
    check_detail(close.square(DETAIL_SIZE))
    if framing == "disc":
        return close
    height, width = field.shape
    return Prepared(photo, field, disc, width / 2, height / 2, max(height, width))
