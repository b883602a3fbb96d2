"""From a photo's file to what a network sees: a square around the disc, at one scale whatever the framing."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np
from PIL import Image
from scipy import ndimage

from glaucofed_clients.images import decode_image
from glaucofed_clients.photos.disc import DISC_CROP, Disc, find_disc
from glaucofed_clients.photos.field import resized, retina
from glaucofed_clients.photos.quality import DETAIL_SIZE, Unusable, check_detail, check_photo
from glaucofed_common.errors import InputError
from glaucofed_common.messages import Array

LONGEST = 1024  # pixels; a larger photo is reduced first
WHOLE_RETINA = 0.13  # a disc's radius over a photo's width, below which the photo is no crop


@dataclass(frozen=True)
class Prepared:
    """A usable photo without its border, and the square of it that a network sees."""

    photo: Array
    field: Array
    disc: Disc
    x: float  # the square's centre and side, in pixels of `photo`
    y: float
    side: float

    @property
    def shows_retina(self) -> bool:
        return bool(self.disc.radius < WHOLE_RETINA * max(self.field.shape))

    def camera(self) -> Array:
        """What tells cameras apart, as logarithms: red over green, green over blue, width over height, and width."""
        red, green, blue = np.median(self.photo[::4, ::4][self.field[::4, ::4]], axis=0) + 5
        height, width = self.field.shape
        return np.log([red / green, green / blue, width / height, width])

    def whole(self) -> Self:
        """The same photo, with a square that holds all of it."""
        height, width = self.field.shape
        return replace(self, x=width / 2, y=height / 2, side=max(height, width))

    def cut(self, image: Array, size: int, margin: float = 1.0) -> Array:
        """The square of a uint8 image laid out like `photo`, at `size` pixels. Past its edge, it is mirrored."""
        half = margin * self.side / 2
        rows = _mirrored(round(self.y - half), round(self.y + half), image.shape[0])
        columns = _mirrored(round(self.x - half), round(self.x + half), image.shape[1])
        square = Image.fromarray(image.take(rows, axis=0).take(columns, axis=1))
        return np.asarray(square.resize((size, size), Image.Resampling.BICUBIC, reducing_gap=2))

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
        photo = np.asarray(decode_image(Path(path), at_least=LONGEST * 2 // 3).convert("RGB"))
    except InputError:
        raise Unusable("the photo cannot be read") from None
    return resized(photo, LONGEST) if max(photo.shape) > LONGEST else photo


def prepare(photo: Array) -> Prepared:
    """The square around the disc. Raises `Unusable` for a photo that is blank, blurred, tiny or not of a fundus."""
    shape = photo.shape
    photo, field = retina(photo)
    if field.mean() > 0.96 and photo.shape != shape:  # a straight border leaves a dark line, which no rim would hide
        edge = max(shape) // 120 + 1
        photo, field = photo[edge:-edge, edge:-edge], field[edge:-edge, edge:-edge]
    check_photo(photo, field)
    disc = find_disc(photo, field)
    prepared = Prepared(photo, field, disc, disc.x, disc.y, disc.radius / DISC_CROP)
    check_detail(prepared.square(DETAIL_SIZE))
    return prepared
