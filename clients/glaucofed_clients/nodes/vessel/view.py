"""An image as the segmenter sees it: cut to its field of view, at a standard scale, as local contrast."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from PIL import Image
from scipy import ndimage

from glaucofed_clients.photos.disc import Disc, find_disc
from glaucofed_clients.photos.field import bounds, locate
from glaucofed_common.messages import Array
from glaucofed_common.settings.unet import SIZE, ImageKind

ANGIOGRAM_SIZE = 0.75  # of a photo's size: at that, the vessels of both are about as wide
FIELD_IN_DISC_RADII = 11  # the width of a usual field of view, for a crop that shows no edge of it
UNFRAMED = 0.96  # a field that fills this much of its box has no round edge
SKETCH = 256  # pixels along the longer side, at which an image's kind and field are found
SPECKLE = 0.045  # fine detail over brightness, above which an image is an angiogram


@dataclass(frozen=True)
class View:
    kind: ImageKind
    shape: tuple[int, int]  # of the whole image
    box: tuple[Any, ...]  # the rows and columns of the whole image that the field of view spans
    image: Array  # RGB, cut to the box. One far above the standard scale is reduced
    field: Array  # bool, laid out like `image`
    working: tuple[int, int]  # the box's height and width at the standard scale
    disc: Disc | None = None  # in `image`, where the scale had to be taken from it

    @cached_property
    def inside(self) -> Array:
        """How much of each pixel is field of view, from 0 to 1, at the standard scale."""
        return _scaled(self.field * np.uint8(255), self.working) / np.float32(255)

    def contrast(self, channel: int = 1) -> Array:
        """One channel, green by default, at the standard scale. Vessels are positive and the spread is about 1.

        Illumination, exposure and pigment cancel, and all is zero outside the field of view.
        """
        grey = rescale(self.image[..., channel], self.working)
        reach = max(round(max(self.working) / 18), 5)
        if self.kind == "angiogram":  # here brightness is flow, and tells large vessels from capillaries
            flow = grey - _smooth(grey, 2 * reach)
            return np.asarray(flow / (flow.std() + 1), np.float32)
        inside = self._clear_of_edge(reach)
        if not inside.any():
            return np.zeros(self.working, np.float32)
        weight = np.maximum(_smooth(inside.astype(np.float32), reach), 1e-3)
        background = _smooth(grey * inside, reach) / weight
        detail = inside * (grey - background) / (background + 0.5 * background[inside].mean() + 1)
        nearby = np.maximum(_smooth(np.abs(detail), 2 * reach) / weight, 0)
        spread = 0.6 * (nearby + np.abs(detail[inside]).mean()) + 0.004  # the floor keeps a blank image blank
        return np.asarray(-2 * np.arcsinh(detail / spread / 2), np.float32)

    def _clear_of_edge(self, reach: int) -> Array:
        """The field at the standard scale, less the dark pixels along its edge, which would drown the vessels."""
        edge = "constant" if self.field.mean() < UNFRAMED else "nearest"
        field, red = self.inside > 0.99, rescale(self.image[..., 0], self.working)
        rim = ~ndimage.minimum_filter(field, reach // 2 | 1, mode=edge)
        falling = rim & (red < 0.55 * ndimage.maximum_filter(red, 7))
        return np.asarray(ndimage.minimum_filter(field & ~falling, 3, mode=edge))

    def restore(self, working: Array) -> Array:
        """A map from 0 to 1 at the standard scale, as uint8 levels over the whole image."""
        whole = np.zeros(self.shape, np.uint8)
        whole[self.box] = _scaled(np.rint(255 * working).astype(np.uint8), whole[self.box].shape)
        return whole


def look(image: Image.Image, size: int, kind: ImageKind | None = None) -> View:
    """The view of an RGB or grey image, in which a photo's field of view is `size` pixels wide."""
    width, height = (max(round(side * SKETCH / max(image.size)), 1) for side in image.size)
    sketch = np.asarray(image.resize((width, height), Image.Resampling.BILINEAR, reducing_gap=3).convert("RGB"))
    kind = kind or _recognise(sketch)
    field = _retina(sketch) if kind == "photo" else np.ones(sketch.shape[:2], bool)

    rows, columns = bounds(field)
    top, bottom = rows.start * image.height // height, math.ceil(rows.stop * image.height / height)
    left, right = columns.start * image.width // width, math.ceil(columns.stop * image.width / width)
    step = max(min(bottom - top, right - left) // max(size, SIZE), 1)
    bottom, right = bottom - (bottom - top) % step, right - (right - left) % step
    cut = np.asarray(image.reduce(step, (left, top, right, bottom)).convert("RGB"))
    field = _scaled(field[rows, columns] * np.uint8(255), cut.shape, Image.Resampling.BILINEAR) > 127

    across, disc = float(max(field.shape)), None
    if kind == "angiogram":
        across /= ANGIOGRAM_SIZE
    elif field.mean() >= UNFRAMED:
        disc = find_disc(cut, field)
        across = max(across, FIELD_IN_DISC_RADII * disc.radius)
    height, width = (max(round(side * size / across), 8) for side in field.shape)
    return View(kind, (image.height, image.width), np.s_[top:bottom, left:right], cut, field, (height, width), disc)


def _retina(sketch: Array) -> Array:
    """The field of view without the dim ring that some cameras leave around it. Of a stereo pair, the right one."""
    field = np.zeros(sketch.shape[:2], bool)
    box, located = locate(sketch)
    field[box] = located
    light = np.maximum.reduce(list(sketch.transpose(2, 0, 1)))
    outside = np.pad(~field, 1, constant_values=located.mean() < UNFRAMED)
    dim = np.pad(light < 0.35 * ndimage.maximum_filter(light, 25), 1)
    ring = ndimage.binary_dilation(outside, iterations=16, mask=dim) & dim
    lit = field & ~ring[1:-1, 1:-1]
    return np.asarray(lit if lit.any() else field)


def _recognise(sketch: Array) -> ImageKind:
    """Tell an angiogram from a photo, in colour or not: capillaries speckle it, and its vessels are bright lines."""
    middle = tuple(slice(side // 5, side - side // 5) for side in sketch.shape[:2])
    grey = sketch[middle].mean(axis=2, dtype=np.float32)
    if np.median(np.abs(grey - ndimage.uniform_filter(grey, 5))) > SPECKLE * (grey.mean() + 1):
        return "angiogram"
    bright_lines = is_grey(sketch) and ndimage.white_tophat(grey, 7).std() > 1.15 * ndimage.black_tophat(grey, 7).std()
    return "angiogram" if bright_lines else "photo"


def is_grey(image: Array) -> bool:
    return bool(np.ptp(image[::8, ::8], axis=2).mean() < 3)


def rescale(plane: Array, shape: tuple[int, ...]) -> Array:
    """A plane of any type as float32 with this height and width, without aliasing."""
    return _scaled(plane.astype(np.float32), shape)


def _scaled(plane: Array, shape: tuple[int, ...], method: Image.Resampling = Image.Resampling.BICUBIC) -> Array:
    return np.asarray(Image.fromarray(plane).resize((shape[1], shape[0]), method))


def _smooth(plane: Array, reach: int) -> Array:
    return np.asarray(ndimage.uniform_filter(ndimage.uniform_filter(plane, reach | 1), reach | 1))
